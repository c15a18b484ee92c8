"""Tries every route, gateway path, page and admin MCP tool in each role, in two teams.

The doors are found by themselves. A form or a tool that is not named below must take `user`.
"""

import json
import re
from dataclasses import dataclass
from itertools import count, product
from urllib.parse import urlencode

import pytest
import sqlalchemy as sa

from greenroom.platform.core.callers import included
from greenroom.platform.runs import feedback, responses
from greenroom.platform.storage import tables
from greenroom.server.admin_mcp.route import TOOLS
from tests.server.test_routes import LEAST_SCOPE, OPEN
from tests.support.console import Console, routes
from tests.support.people import console_as
from tests.support.two_teams import in_team, member, populate

# Each person's roles. The last may do all in another team, which must count for nothing here.
PEOPLE = {role: {"home": role} for role in ("view", "user", "release", "approve")}
PEOPLE["mixed"] = {"home": "view", "next": "release approve"}

NOBODY = "admin"  # No role in a team is enough.
NEEDS = {
    "POST /api/catalog/skills": NOBODY,  # Every team shares the catalog.
    "console GET /new": "user",
    "console POST /agents/{slug}/delete": "release",
    "console POST /agents/{slug}/ship": "release",
    "console POST /agents/{slug}/runs/text": NOBODY,
    "console POST /approvals/{id}": "approve",
    "console POST /catalog/": NOBODY,
    "tool promote_to_production": "release",
    "tool ship_agent": "release",
}

ABSENT = {"slug": "tapir", "team": "gazelle", "file": f"sha256:{'0' * 64}"}
ABSENT |= {kind: f"{kind}_{'0' * 24}" for kind in ("run", "test", "job", "approval", "promotion")}
ABSENT |= {"response": f"resp_{'0' * 32}", "bundle": "1" * 64}

# By a path's last part or a tool's name: enough to get past the check of the body.
MESSAGES = {"model": "{slug}", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
BODIES = {
    "job jobs run_harness_job": {"task": "Hi"},
    "chat chat_with_agent {id}/messages send_job_message": {"message": "Hi"},
    "rollback rollback_agent": {"version": 2},
    "completions v1/messages count_tokens": MESSAGES,
    "responses input_tokens": {"model": "{slug}", "input": "Hi"},
    "download missing": {"refs": ["{file}"]},
    "llm": {"name": "new"},
    "skills": {"name": "new", "content": "New."},
    "mcps": {"entry": "{name: new, url: 'http://127.0.0.1/'}"},
    "plugins": {"entry": "name: new"},
    "{id}": {"decision": "deny"},
    "case draft": {"expect_contains": "home"},
    "tokens": {"user": "customer-17"},
    "traffic": {"conversations": 1},
    "feedback {env}": {"run": "{run}", "score": 1},
    "text": {"keep": True},
    "register_agent": {"name": "Registered"},
    "removals": {"agents": ["{slug}"]},
}
FILTERS = {"agent": "{slug}", "slug": "{slug}", "team": "{team}", "job": "{job}"}
FILTERS |= {"job_id": "{job}", "before": "{run}"}

_FOUND = []


@dataclass(frozen=True)
class Door:
    name: str
    need: str
    kind: str  # "api", "console" or "tool"
    method: str
    path: str  # or a tool's name. It and the body have `{slug}`, `{run}` and the like.
    body: str

    @property
    def things(self):
        return set(re.findall(r"\{(\w+)\}", self.path + self.body))

    def is_at(self, request):
        """Says whether a request of the console, such as `GET /agents/mine`, comes to it."""
        return re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", self.name), f"console {request}")

    @property
    def reads(self):
        return self.method == "GET"


def door(name, need, kind, method, path, **arguments):
    need = next((listed for start, listed in NEEDS.items() if name.startswith(start)), need)
    fitting = (ends for ends in BODIES for end in ends.split() if f"/{path}".endswith(f"/{end}"))
    body = BODIES.get(next(fitting, ""), {})
    if name == "console GET /approvals/{id}":
        path = "/approvals/{promotion}"
    path = path.replace("/{id}/fire", "/{name}/fire").replace("models/ID", "models/{slug}")
    path = re.sub(r"/(run|test|job|approval|promotion|response)s/(\{id\}|ID)", r"/\1s/{\1}", path)
    for blank, value in {"name": "nightly", "env": "stage", "kind": "llm"}.items():
        path = path.replace(f"{{{blank}}}", value)
    path = re.sub(rf"\{{(?!({'|'.join(ABSENT)})\}}).*?\}}", "absent", path)
    return Door(name, need, kind, method, path, json.dumps(body | arguments))


@pytest.fixture
def doors(platform):
    """Every server has the same, and its OpenAPI document is slow to make."""
    if not _FOUND:
        _FOUND.extend(find_doors(platform))
    return _FOUND


def find_doors(platform):
    documented = platform.get("/openapi.json")["paths"]
    for route, need in LEAST_SCOPE.items():
        if need is OPEN or route in ("POST /mcp", "POST /api/logout"):
            continue
        method, path = route.split()
        yield door(route, need, "api", method, path)
        for each in documented.get(path, {}).get(method.lower(), {}).get("parameters", ()):
            if each["in"] == "query" and (name := each["name"]) in FILTERS and need != "admin":
                plain = door(route, need, "api", method, path)
                query = f"?{name}={FILTERS[name]}"
                yield Door(route + query, need, "api", method, plain.path + query, "{}")
    for method, path, scope in routes(platform):
        if scope and path != "/sign-out":
            need = "user" if (method, scope) == ("POST", "view") else scope
            yield door(f"console {method} {path}", need, "console", method, path)
    for tool in (each.listing for each in TOOLS):
        method, need = ("GET", "view") if tool.annotations.read_only_hint else ("POST", "user")
        named = {"slug", "job_id"} & tool.input_schema["properties"].keys()
        named -= {"slug"} if tool.name == "register_agent" else set()
        arguments = {name: FILTERS[name] for name in named}
        yield door(f"tool {tool.name}", need, "tool", method, tool.name, **arguments)


class Visitor:
    def __init__(self, api, console=None):
        self.api, self.console = api, console or Console(api.url, api.token)
        self.csrf = {"X-CSRF-Token": self.console.token()}

    @classmethod
    def of(cls, platform, name):
        return cls(member(platform, name, **PEOPLE[name]), console_as(platform, name))

    def knock(self, door, things):
        """Returns the status and the text of the answer."""
        path, body = (
            re.sub(r"\{(\w+)\}", lambda blank: things[blank[1]], text)
            for text in (door.path, door.body)
        )
        api, body = self.api, json.loads(body)
        if door.kind == "tool":
            return self._call(path, body)
        if door.kind == "api":
            body = body if door.method in ("POST", "PUT", "PATCH") else None
            answer = api.http.request(door.method, api.url + path, json=body, headers=api.headers)
        elif door.reads:
            answer = self.console.get(path)
        else:
            form = urlencode(body | {"seen": 10**9})
            answer = self.console.http.post(path, content=form, headers=self.csrf)
        sent_away = answer.status_code == 303  # as an approver is from the list of agents
        return 403 if sent_away else answer.status_code, answer.text

    def _call(self, tool, arguments):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
        call["params"] = {"name": tool, "arguments": arguments}
        headers = self.api.headers | {"Accept": "application/json"}
        answer = self.api.http.post(f"{self.api.url}/mcp", json=call, headers=headers)
        refused = re.search(r"(needs?|takes) the \w+ (role|scope)", answer.text)
        return 403 if refused else answer.status_code, answer.text


@pytest.fixture
def add_team(platform, model_server, shop, monkeypatch):
    for module in (feedback, responses):  # They wait for an id that another replica may write.
        monkeypatch.setattr(module, "PATIENCE_S", 0)
    return lambda team, slug: populate(platform, model_server, shop, team, slug)


def steady(answer, things=()):
    """Leaves out what differs between any two answers, and the names that the request gave."""
    status, text = answer
    for kind in things:
        text = text.replace(things[kind], kind)
    return status, re.sub(r'<time.*?</time>|data-seen="\d+"', "", text)


def traces(platform, model_server):
    """Counts what a refused request must leave as it is."""
    platform.run(platform.core.meter.flush())
    counted = tables.audit, tables.runs, tables.jobs, tables.run_feedback
    counts = (sa.select(sa.func.count()).select_from(table) for table in counted)
    return [len(model_server.requests), *map(platform.sql, counts)]


def is_allowed(roles, door):
    """Files and stored responses are their key's, so a role in any team will do for those."""
    of_an_agent = re.search(r"\{(?!file|response)\w+\}", door.path + door.body)
    held = [roles["home"]] if of_an_agent else roles.values()
    return door.need in ("any", "person", *included(*" ".join(held).split()))


def test_another_team_changes_no_answer_and_its_things_do_not_exist(
    platform, model_server, add_team, doors
):
    ours = add_team("home", "mine")
    visitors = {name: Visitor.of(platform, name) for name in PEOPLE}
    key = platform.key("release", scopes=["release", "approve"], team="home", agents=["mine"])
    visitors["key"] = Visitor(key)

    def all_that_is_read():
        return {
            (name, door.name): steady(visitors[name].knock(door, ours))
            for door in doors
            for name in ("mixed", "approve")
            if door.reads
        }

    alone = all_that_is_read()
    assert "mine" in alone["mixed", "console GET /"][1]
    assert "mine" in alone["approve", "GET /api/approvals"][1]
    theirs = add_team("zebra", "okapi")
    for asked, answer in all_that_is_read().items():
        assert answer == alone[asked], asked

    before = traces(platform, model_server)
    for door in (door for door in doors if door.things):
        # Also their run or job, under the address of our agent.
        owns = [{}, {"slug": "mine"}] if "{slug}" in door.path and len(door.things) > 1 else [{}]
        for (name, visitor), own in product(visitors.items(), owns):
            real, absent = (
                steady(visitor.knock(door, things | own), things) for things in (theirs, ABSENT)
            )
            assert real == absent and real[0] < 500, (door.name, name)
            assert not re.search("zebra|okapi", real[1]), (door.name, name)
    assert traces(platform, model_server) == before


def test_each_role_is_refused_what_it_lacks_and_no_page_offers_that(
    platform, model_server, add_team, doors
):
    ours = add_team("home", "mine")
    platform.post("/agents/mine/stop")  # so that the pages offer to stage it
    pages = [door for door in doors if door.kind == "console"]
    for name, roles in PEOPLE.items():
        visitor, before = Visitor.of(platform, name), traces(platform, model_server)
        for door in (door for door in doors if not is_allowed(roles, door)):
            assert visitor.knock(door, ours)[0] == 403, (door.name, name)
        shown = (door for door in pages if door.reads and is_allowed(roles, door))
        html = "".join(visitor.knock(door, ours)[1] for door in shown)
        offered = {f"POST {path}" for path in re.findall(r'action="(/[^"?]*)', html)}
        # The logo, which leads to `/`, takes each person to their own first page.
        offered |= {f"GET {path}" for path in re.findall(r'<a [^>]*href="(/[^"?#]+)', html)}
        led_to = [door for door in pages if any(map(door.is_at, offered))]
        assert led_to and [d.name for d in led_to if not is_allowed(roles, d)] == [], name
        assert ('name="env" value="prod"' in html) is (name == "release"), name
        for path in ("deploy", "stop") if name != "release" else ():
            visitor.api.post(f"/agents/mine/{path}", {"env": "prod"}, status=403)
        assert traces(platform, model_server) == before, name


def test_each_role_may_do_what_it_has_in_its_own_team(platform, add_team, doors):
    ours, numbers = add_team("home", "mine"), count()
    for role in ("view", "approve", "user", "release"):
        visitor = Visitor.of(platform, role)
        for door in (door for door in doors if is_allowed(PEOPLE[role], door)):
            things = ours
            if re.search(r"(DELETE /api/agents.*|/delete|/removals|/stop|PUT .*spec)$", door.name):
                things = ours | {"slug": in_team(platform, "home", f"spare{next(numbers)}")["slug"]}
            status, text = visitor.knock(door, things)
            assert status not in (401, 403, 500) and "is no agent" not in text, (door.name, role)
