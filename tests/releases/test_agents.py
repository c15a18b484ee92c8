"""Files that 0.1.0 applied make the same bundles, and those send their model the same requests.

`0.1.0-agents/expected.json` is what `observe` returned with the code of that release.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from greenroom.agents.published import Publishing
from greenroom.agents.skill import read_skill
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.freeze import Catalog, freeze
from greenroom.agents.spec_files import load_files
from greenroom.evals.context import TrialContext
from greenroom.local.vault import PassingNotes
from greenroom.models.connection import Connection
from greenroom.models.messages import UserMessage
from greenroom.models.model import ToolSpec
from greenroom.runtime.call import Call
from greenroom.runtime.served.runner import Runner
from tests.support.evals import need_sandbox, run_case
from tests.support.model_server import KEY, WIRES, say
from tests.support.served import FakeHost

FOLDER = Path(__file__).with_name("0.1.0-agents")
CALLERS_TOOLS = [
    ToolSpec(name, "Theirs", {"type": "object", "properties": {}})
    for name in ("Read", "Bash", "open")
]


def bundles(wire):
    file = FOLDER / "skills/tone/SKILL.md"
    skill = read_skill(file.read_text(), str(file), file.parent).skill
    files = [FOLDER / name for name in ("plain.md", "limited.md", "specs.yaml")]
    content = load_files(files, Publishing(skills={"tone": skill})).content
    protocol = "anthropic" if wire == "messages" else "openai"
    catalog = Catalog(
        agents={agent.slug: agent for agent in content.agents},
        skills={skill.name: skill for skill in content.skills},
        connections={
            "main": Connection(
                "main", protocol, model="scripted", wire=wire, base_url="https://models.example.com"
            )
        },
    )
    return {agent.slug: freeze(agent.slug, catalog) for agent in content.agents}


async def observe(bundle, wire, server):
    """Returns the requests for a call in production, and for the first step of each evaluation."""

    class Redirecting(FakeHost):
        async def with_credentials(self, connection):
            return replace(connection, api_key=KEY, base_url=server.connection(wire).base_url)

    server.requests.clear()
    server.respond(lambda seen: say("ok"))
    said = [UserMessage.of("Hello, password=hunter22")]
    async with Runner(Redirecting(), memory=lambda *_: PassingNotes()) as runner:
        await runner.run(bundle, "prod", Call(said, "In French.", CALLERS_TOOLS))
        for case in (case for case in bundle.spec.cases if case.workspace):
            need_sandbox()
            await run_case(bundle, "stage", case, TrialContext(runner))
    return [request.body for request in server.requests]


def expected(wire):
    return json.loads((FOLDER / "expected.json").read_text())[wire]


@pytest.mark.parametrize("wire", WIRES)
def test_the_same_files_make_the_same_hashes(wire):
    hashes = {slug: bundle.hash for slug, bundle in bundles(wire).items()}
    assert hashes == {slug: then["hash"] for slug, then in expected(wire).items()}


@pytest.mark.parametrize("wire", WIRES)
async def test_a_stored_bundle_sends_the_same_requests(wire, model_server):
    for slug, then in expected(wire).items():
        stored = Bundle.from_document(then["bundle"])
        assert await observe(stored, wire, model_server) == then["requests"], slug
