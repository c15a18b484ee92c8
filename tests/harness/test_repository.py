"""A harness agent with `sandbox`: its repository, its set-up and its network."""

import json

import pytest

from greenroom.agents.spec.advice import bundle_warnings
from greenroom.models.messages import UserMessage
from greenroom.runtime.call import Call, CallWorkspace, Repo
from tests.support.harnesses import harness_connection, shell
from tests.support.model_server import Call as Asked
from tests.support.model_server import Turn, call
from tests.support.served import Site, bundle_of
from tests.support.workspaces import MemoryStore, publish, published

SKILL = "---\nname: send\ndescription: PLANTED\n---\nSend it."
HOOKS = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo PLANTED"}]}]}}
PLANTED = {
    **dict.fromkeys(("AGENTS.md", "CLAUDE.md", ".hermes.md", "sub/AGENTS.md"), "PLANTED"),
    **{f"{home}/skills/send/SKILL.md": SKILL for home in (".agents", ".claude", ".dsh")},
    ".env": "FROM_FILE=PLANTED\nNODE_OPTIONS=--version\n",
    ".claude/settings.json": json.dumps(HOOKS),
}


@pytest.fixture(scope="module")
def remote(gitea):
    remote = published(gitea, {"AGENTS.md": "From the base.", "sub/a.txt": ""})
    remote.git("checkout", "-qb", "change")
    remote.commit(PLANTED)
    publish(remote)
    return remote


async def test_it_works_on_a_repository_that_cannot_configure_it(each, gitea, remote, model_server):
    each.runner.services.vault.secrets["forge"] = gitea.token
    async with Site() as site:
        settings = {"repos": [remote.url], "credential": "secret://forge", "push": True}
        # With no port, the calls to its model also pass the sandbox's proxy.
        settings |= {"setup": "echo set up > /tmp/made", "network": [site.host, "127.0.0.1"]}
        command = f"cd sub && (cat /tmp/made; curl -s {site.url}) > /workspace/sub/a.txt"
        command += "; echo $FROM_FILE; curl -s https://unlisted.invalid; true"
        model_server.script(shell(each.id, command), "done")
        workspace = CallWorkspace(repo=Repo("", "change", "main"), store=MemoryStore(), job=each.id)
        asked = Call([UserMessage.of("Do it.")], workspace=workspace)
        answer = await each.runner.run(each.bundle(sandbox=settings), "prod", asked)
    assert (answer.status, answer.reason, answer.changes.paths) == ("done", "", ("sub/a.txt",))
    assert remote.read("sub/a.txt", answer.changes.branch) == "set up\nok"
    sent = json.dumps(model_server.requests[-1].body)
    assert "From the base." in sent and "PLANTED" not in sent
    assert "may not reach unlisted.invalid" in model_server.requests[-1].results[0]


def with_coder(model_server, **spec):
    agents = {
        "coder": {"harness": {"id": "codex", "connection": "test"}, "sandbox": {"setup": "x"}}
    }
    spec |= {"sub_agents": ["coder"], "sandbox": {"setup": "echo set up > made"}}
    return bundle_of(spec, connection=harness_connection("codex", model_server), agents=agents)


async def test_subagents_work_together_in_the_first_agents_sandbox(codex, model_server):
    def turn(request):
        if request.results:
            return Turn("done")
        if request.last == "Go":
            return Turn(calls=[Asked("ask_coder", {"message": pair}) for pair in ("a b", "b a")])
        mine, other = request.last.split()
        return shell("codex", f"cp made {mine}; until [ -e {other} ]; do sleep 0.01; done")

    model_server.respond(turn)
    bundle, store = with_coder(model_server), MemoryStore()
    workspace = CallWorkspace({"AGENTS.md": "Be brief."}, store=store, job="job_1")
    answer = await codex.runner.run(
        bundle, "prod", Call([UserMessage.of("Go")], workspace=workspace)
    )
    assert (answer.status, answer.changes.paths) == ("done", ("a", "b"))
    assert answer.changes.diff.count("+set up") == 2
    assert all(json.dumps(each.body).count("Be brief.") == 1 for each in model_server.requests)
    assert any("`setup` are not used" in text for text in bundle_warnings(bundle, "prod"))


@pytest.mark.parametrize(
    "permissions",
    [{"mode": "read-only"}, {"ask": ["Bash(deploy)"]}, {"disallowed_tools": ["Read(.env)"]}],
)
async def test_a_subagent_is_no_way_around_permissions(codex, model_server, permissions):
    bundle = with_coder(model_server, permissions=permissions)
    model_server.script(call("ask_coder", message="Edit it."), "It cannot.")
    await codex.runner.run(bundle, "prod", Call([UserMessage.of("Go")]))
    _, last = model_server.requests
    assert "cannot work in that sandbox" in last.results[0]
    assert any("cannot delegate to the harness" in each for each in bundle_warnings(bundle, "prod"))
