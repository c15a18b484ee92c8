"""Renders templates, with the links and filters that all of them use. All text is escaped."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from greenroom.agents.yaml_text import write_yaml
from greenroom.platform.agents.views import AgentView
from greenroom.platform.core.callers import Need
from greenroom.server.console import formats
from greenroom.server.console.exact import listed_arguments, pieces
from greenroom.server.console.formats import diff_lines, file_changes
from greenroom.server.console.wording import worded
from greenroom.text import counted, percent, printable
from greenroom.threads import in_thread

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class NavLink(NamedTuple):
    title: str
    path: str
    scope: Need = "view"  # a key without it is not shown the link


SECTIONS = (
    NavLink("Agents", "/"),
    NavLink("Approvals", "/approvals", "any"),
    NavLink("Catalog", "/catalog"),
    NavLink("Vault", "/vault", "admin"),
    NavLink("People", "/people", "admin"),
    NavLink("Keys", "/keys", "person"),
    NavLink("Budgets", "/budgets", "admin"),
    NavLink("DLP", "/dlp", "admin"),
    NavLink("Audit", "/audit", "admin"),
)

# Under /agents/SLUG.
TABS = (
    NavLink("Spec", ""),
    NavLink("Tests", "/tests"),
    NavLink("Versions", "/versions"),
    NavLink("Deploy", "/deploy"),
    NavLink("Playground", "/playground", "user"),
    NavLink("Runs", "/runs"),
    NavLink("Quality", "/quality"),
    NavLink("Jobs", "/jobs"),
    NavLink("Triggers", "/triggers"),
    NavLink("Usage", "/usage"),
    NavLink("Connect", "/connect"),
)


_templates.globals |= {"SECTIONS": SECTIONS, "TABS": TABS}
_templates.filters |= formats.FILTERS | {
    "counted": counted,
    "diff_lines": diff_lines,
    "file_changes": file_changes,
    "listed_arguments": listed_arguments,
    "percent": percent,
    "pieces": pieces,
    "printable": printable,
    "worded": worded,
    "yaml": write_yaml,
}


def fragment(request: Request, template: str, /, **context: Any) -> str:
    actor = getattr(request.state, "actor", None)
    csrf = getattr(request.state, "csrf", "")
    shared = {"request": request, "me": actor and actor.caller, "csrf": csrf}
    html = _templates.get_template(template).render(shared | context)
    return html.encode(errors="replace").decode()  # a model may send half of a surrogate pair


class Rendered(Response):
    """Makes its body in a thread as it is sent, since a page may show megabytes of text."""

    def __init__(self, make: Callable[[], str], media_type: str) -> None:
        super().__init__(media_type=media_type)
        self._make = make

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.body = await in_thread(lambda: self._make().encode())
        self.headers["content-length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


def page(request: Request, template: str, /, **context: Any) -> Response:
    return Rendered(lambda: fragment(request, template, **context), "text/html")


def tab(request: Request, template: str, agent: AgentView, /, **context: Any) -> Response:
    base = f"/agents/{agent.slug}"
    return page(request, f"agent/{template}", agent=agent, base=base, **context)
