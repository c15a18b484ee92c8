"""An agent's triggers, with what has come to each."""

from fastapi import Request, Response

from greenroom.platform.agents.views import get_agent
from greenroom.platform.errors import Invalid
from greenroom.platform.triggers.operations import Firing, TriggerFilter, fire, list_triggers
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import console_router

router = console_router(prefix="/agents/{slug}/triggers")


@router.get("")
async def show(request: Request, who: Who, slug: str) -> Response:
    agent = await get_agent(who, slug)
    triggers = await list_triggers(who, TriggerFilter(agent=slug, deliveries=20))
    return tab(request, "triggers.html", agent, triggers=triggers)


@router.post("/{id}/fire")
async def fire_one(who: Who, slug: str, id: str, form: Form) -> Response:
    delivery = await fire(who, slug, id, form.read(Firing, documents=["payload"]))
    if not delivery.job:
        raise Invalid(f"It started no job. {delivery.reason}")
    return done(f"/agents/{slug}/jobs/{delivery.job}")
