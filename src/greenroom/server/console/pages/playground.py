"""A streamed chat with a deployed agent, and turning one exchange into a test case."""

import json
import math
import secrets
import time
from functools import partial
from typing import Any

from fastapi import Request, Response
from pydantic import Field
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from greenroom.agents.problems import Problem
from greenroom.agents.spec.cases import Case, EarlierTurn
from greenroom.agents.spec.fields import Filled
from greenroom.agents.spec.kinds import Env
from greenroom.evals.attempt import earlier_messages
from greenroom.json_values import has_too_many_values
from greenroom.models.messages import Message, UserMessage
from greenroom.platform.agents.editing import add_case
from greenroom.platform.agents.views import get_agent
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Invalid
from greenroom.platform.metering.trace import MAX_TEXT
from greenroom.platform.releases.staging import preview_staging
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.feedback import NewFeedback, give_feedback
from greenroom.platform.runs.live import live_agent
from greenroom.platform.runs.suspension import waiting_note
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event, TextDelta, ToolStarted
from greenroom.server.api.routing import Who
from greenroom.server.console.conversation import ConversationView
from greenroom.server.console.forms import Fields, Form, shown
from greenroom.server.console.rendering import fragment, tab
from greenroom.server.console.routing import console_router
from greenroom.server.errors import as_refusal
from greenroom.server.gateway import exchange
from greenroom.server.gateway.relay import relay
from greenroom.threads import in_thread

_LONG_HTML = 100_000
_MOST_REDRAWN = 500_000  # characters of arguments, past which a turn is drawn only at its end

router = console_router("user", prefix="/agents/{slug}")


class ChatInput(Input):
    env: Env
    input: Filled
    user: str = ""
    history: list[EarlierTurn] = Field(default_factory=list)

    def messages(self) -> list[Message]:
        return [*earlier_messages(self.history), UserMessage.of(self.input)]


@router.get("/playground")
async def show(request: Request, who: Who, slug: str, env: Env = "stage") -> Response:
    agent = await get_agent(who, slug)
    staging = await preview_staging(who, slug) if env == "stage" else None
    return tab(request, "playground.html", agent, env=env, staging=staging)


@router.post("/playground")
async def chat(request: Request, who: Who, slug: str, form: Form) -> Response:
    asked = _with_history(form).read(ChatInput)
    who, call = who.naming(asked.user), Call(asked.messages())
    live = await live_agent(who, slug, asked.env)
    live = live.routed(who.caller.user, who.caller.key_id, call.opening)
    return _Stream(request, MeteredRun(who, live, "console"), call)


@router.post("/feedback/{env}")
async def rate(request: Request, who: Who, slug: str, env: Env, form: Form) -> Response:
    feedback = await give_feedback(who, slug, env, form.read(NewFeedback))
    return shown(request, "parts/rated.html", feedback=feedback)


@router.post("/cases")
async def save_case(request: Request, who: Who, slug: str, form: Form) -> Response:
    case = _with_history(form).read(Case, lists=["expect_tools"])
    id = f"case_{secrets.token_hex(12)}"
    named = case.document() | {"name": case.name or id}
    agent = await add_case(form.showing(who, "life", slug), slug, named, id)
    saved = {"slug": slug, "version": agent.version, "id": id}
    return shown(request, "agent/case_saved.html", **saved, back="Keep chatting")


def _with_history(form: Fields) -> Fields:
    """Reads the earlier turns as JSON. YAML would refuse characters that a message may have."""
    if "history" in form:
        if has_too_many_values(form["history"].encode()):
            raise Invalid.of(Problem("history", "is too long. Start a new chat."))
        try:
            form["history"] = json.loads(form["history"])
        except (ValueError, RecursionError):
            raise Invalid.of(Problem("history", "must be JSON.")) from None
    return form


class _Stream(Response):
    """Events of `{text}` to append, `{html}` to replace the reply, and at last `{html, answer}`."""

    def __init__(self, request: Request, run: MeteredRun, call: Call) -> None:
        super().__init__()
        self._request, self._run, self._call = request, run, call
        self._conversation = ConversationView()
        self._rest_until = 0.0
        self._argument_characters = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        run, response = self._run, exchange.Response(send)
        way = exchange.Exchange(
            run.actor, run.live.bundle.slug, run.live.env, self._request, response
        )
        try:
            answer = await relay(way, run, self._call, self._translate)
        except ClientDisconnect:
            return
        except Exception as error:
            last = {"html": await in_thread(partial(self._html, refusal=as_refusal(error)))}
        else:
            said = waiting_note(answer) if answer.job else answer.text
            last = {"html": await in_thread(partial(self._html, answer=answer)), "answer": said}
        await run.actor.platform.meter.flush()  # Its links and buttons may reach another replica.
        await response.stream(exchange.frame(last), last=True)

    def _translate(self, event: Event) -> bytes:
        if isinstance(event, TextDelta) and event.task is None:
            return exchange.frame({"text": event.text})
        if isinstance(event, ToolStarted):
            self._argument_characters += min(len(event.call.arguments), MAX_TEXT)
            if self._argument_characters > _MOST_REDRAWN:  # Indenting them would hold up the loop.
                self._rest_until = math.inf
        if not self._conversation.see(event) or time.monotonic() < self._rest_until:
            return b""
        began = time.thread_time()
        html = self._html()
        # Each event draws the whole turn again, so a long one is drawn less often.
        if len(html) > _LONG_HTML:
            self._rest_until = time.monotonic() + 10 * (time.thread_time() - began)
        return exchange.frame({"html": html})

    def _html(self, **ending: Any) -> str:
        entries = [entry for entry in self._conversation.entries if entry.kind != "user"]
        return fragment(self._request, "agent/turn.html", entries=entries, run=self._run, **ending)
