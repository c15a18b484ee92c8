"""A harness agent with `sandbox`: its repository, its set-up and its network."""

import json

from greenroom.models.messages import UserMessage
from greenroom.runtime.call import Call, CallWorkspace, Repo
from tests.support.harnesses import shell
from tests.support.served import Site
from tests.support.workspaces import MemoryStore, publish, published

SKILL = "---\nname: send\ndescription: PLANTED\n---\nSend it."
HOOKS = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo PLANTED"}]}]}}
PLANTED = {
    **dict.fromkeys(("AGENTS.md", "CLAUDE.md", ".hermes.md", "sub/AGENTS.md"), "PLANTED"),
    **{f"{home}/skills/send/SKILL.md": SKILL for home in (".agents", ".claude", ".dsh")},
    ".claude/settings.json": json.dumps(HOOKS),
}


async def test_it_works_on_a_repository_that_cannot_configure_it(each, gitea, model_server):
    remote = published(gitea, {"AGENTS.md": "From the base.", "sub/a.txt": ""})
    remote.git("checkout", "-qb", "change")
    remote.commit(PLANTED)
    publish(remote)
    each.runner.services.vault.secrets["forge"] = gitea.token
    async with Site() as site:
        settings = {"repos": [remote.url], "credential": "secret://forge", "push": True}
        # With no port, the calls to its model also pass the sandbox's proxy.
        settings |= {"setup": "echo set up > /tmp/made", "network": [site.host, "127.0.0.1"]}
        command = f"cd sub && (cat /tmp/made; curl -s {site.url}) > /workspace/sub/a.txt"
        model_server.script(shell(each.id, command), "done")
        workspace = CallWorkspace(repo=Repo("", "change", "main"), store=MemoryStore(), job="job_1")
        asked = Call([UserMessage.of("Do it.")], workspace=workspace)
        answer = await each.runner.run(each.bundle(sandbox=settings), "prod", asked)
    assert (answer.status, answer.reason, answer.changes.paths) == ("done", "", ("sub/a.txt",))
    assert remote.read("sub/a.txt", answer.changes.branch) == "set up\nok"
    sent = json.dumps(model_server.requests[-1].body)
    assert "From the base." in sent and "PLANTED" not in sent
