"""A definition with `sandbox` is the same agent in the terminal, in its tests and when served."""

import asyncio
import random
import re
from types import SimpleNamespace

import greenroom
from greenroom.runtime.approvals import Approval
from greenroom.runtime.served import host
from tests.support.command import Greenroom
from tests.support.jobs import answer, stopped
from tests.support.model_server import Call, Turn, say
from tests.support.repository import Repository
from tests.support.served import Site
from tests.support.sessions import opened

ENTRIES = [
    *("Read", "Read(./src/**)", "Write", "Edit(./src/**)", "Grep", "Glob", "Skill", "TodoWrite"),
    *("Bash", "Bash(git log:*)", "Bash(echo:*)", "WebFetch"),
]
DENIALS = ["Read(./secret.txt)", "Bash(touch:*)", "Write", "Bash", "refund", "WebFetch", "Skill"]
ASKS = ["Edit", "lookup", "Bash(git log:*)", "Read(./src/**)", "Bash(touch:*)", "Skill"]
FILES = {"src/a.py": "a = 1\n", "secret.txt": "hidden\n", "AGENTS.md": "Use tabs.\n"}
PROBES = [
    Call("ReadFile", {"path": "src/a.py"}),
    Call("ReadFile", {"path": "secret.txt"}),
    Call("WriteFile", {"path": "notes.txt", "content": "x"}),
    Call("EditFile", {"path": "src/a.py", "old_string": "a", "new_string": "a "}),
    Call("GrepSearch", {"pattern": "a"}),
    Call("Bash", {"command": "git log -1"}),
    Call("Bash", {"command": "cat secret.txt"}),
    Call("Bash", {"command": "touch made"}),
    Call("Skill", {"name": "lint"}),
    Call("lookup"),
    Call("refund"),
]
DELEGATE = Call("Task", {"prompt": "help", "subagent_type": "helper", "background": False})
HOSTS = ["the terminal", "a local test", "a server's test", "a served call"]


def generated(seed, folder, site):
    """Writes a project with a random definition, `main`, and its subagent."""
    chance, repo = random.Random(seed), Repository.create(folder)
    for name, text in FILES.items():
        repo.write(name, text)
        repo.write(f".agents/agents/fixture/{name}", text)
    for skill in ("style", "lint"):
        repo.write(f".agents/skills/{skill}/SKILL.md", f"---\ndescription: On {skill}\n---\nDo it.")
    repo.write(".agents/skills/style/rules.txt", "Tabs.")

    def limits(always):
        own = {
            "tools": ", ".join([*always, *chance.sample(ENTRIES, 7)]),
            "disallowedTools": ", ".join(chance.sample(DENIALS, 2)),
            "permissionMode": chance.choice(["read-only", "plan", "accept-edits"]),
            "skills": "style",
            "maxTurns": "60",
            "effort": "low",
        }
        chosen = {key: value for key, value in own.items() if chance.random() < 0.6}
        chosen |= {"ask": ", ".join(chance.sample(ASKS, 2))} if seed % 2 else {}
        return chosen | {"sandbox": "true"} | ({"tools": own["tools"]} if always else {})

    tools = [
        {"name": "lookup", "url": site.url},
        {"name": "refund", "url": site.url, "method": "POST"},
    ]
    cases = [{"input": "go", "workspace": {"dir": "fixture"}}]
    own = {"model": "openai/scripted", "tests": cases, "spec": {"tools": tools}}
    repo.agent("main", **limits(["Task(helper)"]), **own)
    repo.agent("helper", **limits([]))
    repo.commit()
    return repo


def probing(seen):
    if seen.turn or seen.user_texts[0] not in ("go", "help"):
        return say("done")
    return Turn(calls=PROBES + [DELEGATE] * (seen.user_texts[0] == "go"))


def observed(model):
    """For the agent and its subagent: tools, prompt, effort, and why each call was denied."""
    seen, model.requests[:] = list(model.requests), []
    agents = {}
    for request in (each for each in seen if each.turn and each.user_texts[0] in ("go", "help")):
        only_for_people = ("AskUserQuestion", "ExitPlanMode")
        agents[request.user_texts[0]] = {
            "tools": [
                t for t in request.body["tools"] if t["function"]["name"] not in only_for_people
            ],
            "prompt": re.sub(r"# Environment\n\n(.+\n?)+", "", request.system),
            "effort": request.body.get("reasoning_effort"),
            "denials": list(map(denial, request.results)),
        }
    return agents


def denial(result):
    """Why a call was denied. Only in the terminal is it the user who answers an ask rule."""
    said = result.replace("the user refused", "a person refused", 1)
    return said if " was denied: " in said else ""


class Obliging:
    """Says yes to each question, as the sandbox does. An ask rule's it denies, as a case does."""

    async def approve(self, request):
        return Approval("deny" if " under the ask rule " in request.reason else "once")

    answer = review_plan = None


def call_and_deny(platform):
    """A served call waits at an ask rule, so a person denies there as `Obliging` does."""
    platform.chat("main", "go", "prod")
    while waiting := platform.get("/approvals"):
        answer(platform, waiting[0], "deny")
        stopped(platform, waiting[0]["job"])


async def on_every_host(repo, model, platform):
    found = []
    async with opened(repo.path, Obliging(), agent="main", trust=True) as session:
        assert (await session.run("go")).status == "done"
    found.append(observed(model))
    report = await greenroom.run_tests(
        "main", workspace=repo.path, trust=True, allow_hosts=["127.0.0.1"]
    )
    assert report.summary == "1 passed", report.results[0].detail
    found.append(observed(model))
    command = Greenroom(repo.path, platform.env)
    await asyncio.to_thread(command, "apply", ".agents/agents/main.md", "--ship")
    found.append(observed(model))
    await asyncio.to_thread(call_and_deny, platform)
    found.append(observed(model))
    return dict(zip(HOSTS, found, strict=True))


def differences(found):
    """A served call's workspace starts empty, so only it has no AGENTS.md."""
    wanted = found[HOSTS[0]]
    for agent in found[HOSTS[-1]].values():
        before, _, after = agent["prompt"].partition("path:line.\n\n")
        agents_md = "# Project instructions\n\nFrom AGENTS.md:\n\nUse tabs.\n\n"
        agent["prompt"] = f"{before}path:line.\n\n{agents_md}{after}"
    return [
        (where, name, key, wanted[name][key], agents.get(name, {}).get(key))
        for where, agents in found.items()
        for name in wanted
        for key in wanted[name]
        if agents.get(name, {}).get(key) != wanted[name][key]
    ]


async def test_every_host_gives_the_same_tools_prompt_and_denials(tmp_path, model, platform):
    model.respond(probing)
    denials = []
    async with Site() as site:
        for seed in range(8):
            found = await on_every_host(
                generated(seed, tmp_path / str(seed), site), model, platform
            )
            assert differences(found) == [], seed
            assert found[HOSTS[0]].keys() == {"go", "help"}
            denials += [each for agent in found[HOSTS[0]].values() for each in agent["denials"]]
    assert 0.2 < sum(map(bool, denials)) / len(denials) < 0.8  # neither all closed nor all open
    assert sum("a person refused" in each for each in denials) > 5


async def test_the_comparison_notices_a_host_that_forgets_the_lists(
    tmp_path, model, platform, monkeypatch
):
    model.respond(probing)
    main = host.Rights.main
    forgetful = SimpleNamespace(main=lambda policy, name, *lists: main(policy, name))
    monkeypatch.setattr(host, "Rights", forgetful)
    async with Site() as site:
        found = await on_every_host(generated(0, tmp_path / "repo", site), model, platform)
    assert {key for _, _, key, _, _ in differences(found)} == {"tools", "denials"}
