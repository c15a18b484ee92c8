"""`permissions` binds every tool of a served agent, and narrows through `sub_agents`."""

import random
from itertools import count

import pytest

from greenroom.models.messages import UserMessage
from greenroom.policy.actions import Internal
from greenroom.policy.rights import Rights
from greenroom.runtime.call import Call
from greenroom.runtime.served.runner import Runner
from greenroom.tools.tool import ToolWrapper
from tests.support import model_server
from tests.support.model_server import Turn, call, say
from tests.support.served import FakeHost, Site, bundle_of
from tests.support.stubs import Stubs

METHODS = {"lookup": "GET", "refund": "POST", "close": "DELETE"}


def http_tools(site, names=METHODS):
    return [{"name": name, "method": METHODS[name], "url": f"{site.url}/{name}"} for name in names]


async def serve(model, spec, agents=None, **asked):
    bundle = bundle_of(spec, connection=model.connection(), agents=agents)
    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        return await runner.run(bundle, "prod", Call([UserMessage.of("main")], **asked))


@pytest.mark.parametrize(
    ("permissions", "reached"),
    [
        ({"disallowed_tools": ["refund"]}, ["/lookup", "/close"]),
        ({"mode": "read-only"}, ["/lookup"]),
        ({"mode": "plan"}, ["/lookup"]),
        ({"tools": ["Read"]}, ["/lookup", "/refund", "/close"]),  # its own count as listed
    ],
)
async def test_what_is_denied_is_not_offered_and_does_not_run(model, permissions, reached):
    model.script(*map(call, METHODS), "done")
    async with Site() as site:
        await serve(model, {"tools": http_tools(site), "permissions": permissions})
    assert [request.path for request in site.requests] == reached
    assert model.requests[0].tools == sorted(path[1:] for path in reached)


async def escapes(model, seed):
    """Runs a random chain of agents. Returns the calls that ran, and those an ancestor forbids."""
    chance = random.Random(seed)
    names = ["main", "middle", "last"]

    def permissions():
        listed = [*chance.sample(list(METHODS), 2), "ask_last"]
        given = {
            "tools": listed,
            "disallowed_tools": chance.sample(list(METHODS), 1),
            "mode": chance.choice(["read-only", "plan", "accept-edits", "bypass-permissions"]),
        }
        return {key: value for key, value in given.items() if chance.random() < 0.35}

    limits = {name: permissions() for name in names}
    own = {name: chance.sample(list(METHODS), 2) for name in names}
    sandbox = {name: chance.random() < 0.3 for name in names}
    stubs = {chance.choice(list(METHODS)): "ok"}  # A stub is one more wrapper around a tool.

    def forbids(name, tool):
        limit = limits[name]
        return (
            tool in limit.get("disallowed_tools", ())
            or (limit.get("mode") in ("read-only", "plan") and METHODS[tool] != "GET")
            or (tool not in limit.get("tools", [tool]) and tool not in own[name])
        )

    ran = []

    def respond(seen):
        name = seen.user_texts[0]
        if seen.turn:
            ran.extend(
                (name, t) for t, text in zip(METHODS, seen.results, strict=False) if text == "ok"
            )
            return say("done")
        below = names[names.index(name) + 1 :][:1]
        asks = [model_server.Call(f"ask_{each}", {"message": each}) for each in below]
        return Turn(calls=[*map(model_server.Call, METHODS), *asks])

    model.respond(respond)
    async with Site() as site:
        specs = {
            name: {
                "tools": http_tools(site, own[name]),
                "permissions": limits[name],
                "sandbox": sandbox[name],
                "sub_agents": names[place + 1 :][:1],
            }
            for place, name in enumerate(names)
        }
        await serve(model, specs.pop("main"), specs, tester=Stubs(**stubs))
    above = {name: names[: names.index(name) + 1] for name in names}
    return ran, [(seed, n, t) for n, t in ran if any(forbids(each, t) for each in above[n])]


async def test_no_served_subagent_runs_what_an_ancestor_forbids(model):
    found = [await escapes(model, seed) for seed in range(30)]
    assert [escape for _, escaped in found for escape in escaped] == []
    assert sum(name == "last" for ran, _ in found for name, _ in ran) > 10


BROKEN = {
    "a wrapper drops the action": (ToolWrapper, "action", lambda self, args: Internal()),
    "a child forgets its parent": (Rights, "lineage", property(lambda rights: (rights,))),
}


@pytest.mark.parametrize("fault", BROKEN)
async def test_the_property_fails_when_the_clamp_is_broken(model, monkeypatch, fault):
    monkeypatch.setattr(*BROKEN[fault])
    for seed in count():
        assert seed < 30
        if (await escapes(model, seed))[1]:
            break


async def test_a_deploy_names_the_tools_that_a_list_keeps_from_a_subagent(model):
    tools = [{"name": "refund", "url": "https://shop.example.com", "method": "POST"}]
    spec = {"sub_agents": ["clerk"], "permissions": {"tools": ["Read"]}}
    bundle = bundle_of(spec, connection=model.connection(), agents={"clerk": {"tools": tools}})
    async with Runner(FakeHost()) as runner:
        assert "keeps refund from 'clerk'" in "".join(await runner.warnings(bundle, "prod"))
