"""Saves a run as a test case."""

from fastapi import Request, Response

from greenroom.agents.yaml_text import write_yaml
from greenroom.platform.agents.run_cases import NewCase, save_case
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, shown
from greenroom.server.console.routing import console_router
from greenroom.threads import in_thread

router = console_router(prefix="/agents/{slug}")


@router.post("/runs/{id}/case")
async def save(request: Request, who: Who, id: str, form: Form) -> Response:
    made = await save_case(who, id, form.read(NewCase, lists=["expect_calls", "expect_no_calls"]))
    saved = {"slug": made.agent, "version": made.version, "id": id, "warnings": made.warnings}
    case = await in_thread(write_yaml, made.case)
    return shown(request, "agent/case_saved.html", **saved, case=case, back="Close")
