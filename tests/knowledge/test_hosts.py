"""One folder of documents in a file, in the terminal, in a test and on a server."""

import os

import pytest

from greenroom.agents.definition import read_definition
from greenroom.agents.file_store import MemoryFiles
from greenroom.agents.problems import SpecError
from greenroom.agents.spec.advice import bundle_warnings
from greenroom.agents.spec_files import load_files
from greenroom.local.inspection.explanation import explain
from greenroom.local.inspection.lint import lint_project
from greenroom.local.project import load_project
from greenroom.runtime.served.runner import Runner
from tests.support.command import wait_until
from tests.support.files import add_folder, upload_folder, write_files
from tests.support.harnesses import harness_bundle, use_harnesses, use_tool
from tests.support.jobs import run_job
from tests.support.model_turns import call, say
from tests.support.served import FakeHost, bundle_of
from tests.support.sessions import calls, play, run, seen_by, task

SEARCH = call("knowledge__search", query="kettle")
DEFINITION = """---
description: Helps.
knowledge: [./handbook]
permissionMode: read-only
tools: Task
tests: [{input: go, expect_contains: refunds.md}]
---
Help.
"""
HANDBOOK = {
    "refunds.md": "---\ntitle: Refunds\n---\nA kettle is refunded. Any kettle.",
    "more/repairs.html": "<h1>Repairs</h1><p>A kettle is repaired within a week.",
    "private/margins.txt": "The margin on a kettle is half.",
}


@pytest.fixture
def project(repo):
    write_files(repo.path / ".agents/agents", {"helper.md": DEFINITION})
    write_files(repo.path / ".agents/agents/handbook", HANDBOOK)
    return repo.path


def repeat(seen):
    return say(seen.last)


@pytest.mark.parametrize("value", ["[react, tax law]", "An expert in tax", "{sources: [./a]}"])
def test_knowledge_of_another_shape_stays_a_note(value):
    reading = read_definition(f"---\ndescription: x\nknowledge: {value}\n---\n", "a.md")
    assert reading.agent.knowledge is None
    assert [(each.severity, each.line) for each in reading.problems] == [("note", 3)]


def test_what_is_left_out_is_named_and_what_cannot_work_is_refused(repo):
    def load(spec):
        return load_files([write_files(repo.path, {"a.yaml": spec}) / "a.yaml"])

    others = {"scan.pdf": "%PDF", "old.txt": b"caf\xe9", ".draft.md": "", "out/a.md": ""}
    write_files(repo.path / "docs", HANDBOOK | others | {".ignore": "out/\n*.png", "a.png": ""})
    loaded = load("knowledge: [docs, docs/refunds.md]")
    assert [text.split(" without ")[1].partition(", as ")[0] for text in loaded.warnings] == [
        ".draft.md, out/",
        "scan.pdf",
        "old.txt",
    ]
    assert len(loaded.files.contents) == len(HANDBOOK) + 2
    for number in range(6):
        (big := write_files(repo.path, {f"big/{number}.txt": ""}) / f"big/{number}.txt").touch()
        os.truncate(big, 18 << 20)
    for spec, refusal in {
        "knowledge: [big]": "limit of 100 MB",
        "knowledge: [..]": "outside the project",
        "knowledge: [docs]\nremote: {url: 'https://a.example.com', protocol: a2a}": "remote agent",
        "knowledge: [docs]\ntools: [{name: knowledge__read, url: 'https://a.test'}]": "already",
    }.items():
        with pytest.raises(SpecError, match=refusal):
            load(spec)


def test_the_folders_of_one_agent_share_the_limit_on_a_server(platform):
    folders = [
        upload_folder(platform, {f"{n}.md": word for n in range(5001)}) for word in (b"a", b"b")
    ]
    entry = {"name": "a", "spec": {"knowledge": folders}}
    assert "limit of 10,000 files" in str(platform.post("/agents", entry, status=422))


async def test_a_session_reads_at_its_first_search_and_obeys_deny_rules(project, model, home):
    play(
        model,
        go=[SEARCH, repeat],
        hello=["Hi."],
        ask=[calls(task("sub")), "Done."],
        sub=[SEARCH, repeat],
    )
    await run(project, "hello", agent="helper")
    assert model.requests[0].tools == ["Task", "knowledge__read", "knowledge__search"]
    assert not (home / ".cache/greenroom/knowledge").exists()
    assert "margins.txt" in (await run(project, agent="helper")).outcome.text

    settings = '{"permissions": {"deny": ["Read(**/private/**)"]}}'
    edited = {"settings.json": settings, "agents/handbook/new.md": "A kettle whistles."}
    write_files(project / ".agents", edited)
    await run(project, "ask", agent="helper")
    found = seen_by(model, "sub")[-1].last
    assert "whistles" in found
    assert "margin" not in found

    loaded = await load_project(project)
    assert (list(loaded.agents), lint_project(loaded)) == (["helper"], [])
    rights = {tool.name: tool for tool in explain(loaded, "helper", (), None).tools}
    assert rights["knowledge__search"].granted
    assert rights["knowledge__search"].reason.endswith("on ./handbook")


async def test_its_own_rule_on_read_binds_every_host_and_any_other_is_named(project):
    lead = "---\ndescription: x\nsandbox: true\ntools: Task(helper)\nask: Read(refunds.md)\n---\n"
    own = DEFINITION.replace("tools: Task", "disallowedTools: Read(**/private/**)")
    settings = '{"permissions": {"ask": ["Read(*.html)"], "deny": ["Read(.env)"]}}'
    files = {"settings.json": settings, "agents/lead.md": lead, "agents/helper.md": own}
    write_files(project / ".agents", files)

    how = (await load_project(project)).publishing(without_model="allow")
    loaded = load_files([project / ".agents/agents"], how)

    assert not any(b"margin" in data for data in loaded.files.contents.values())
    said = "\n".join(loaded.warnings)
    assert "without private/margins.txt, as the agent's own rule" in said
    assert "hides more/repairs.html, refunds.md only in the terminal" in said


async def test_documents_outside_the_workspace_need_trust(repo, model):
    definition = DEFINITION.replace("./handbook", "../../docs, ../../../shared, ./gone")
    files = {"app/.agents/agents/helper.md": definition, "app/docs/a.md": "A kettle inside."}
    write_files(repo.path, files | {"shared/b.md": "A kettle beside.", "c.md": "A kettle linked."})
    (repo.path / "app/docs/c.md").symlink_to("../../c.md")
    untrusted = await load_project(root := repo.path / "app")
    assert untrusted.agents["helper"].knowledge is None
    assert "knowledge outside the workspace" in untrusted.left_off[0]
    assert "no knowledge ./gone" in lint_project(await load_project(root, trust=True))[0].message

    (root / ".agents/agents/gone").mkdir()
    play(model, go=[SEARCH, repeat])
    found = (await run(root, agent="helper", trust=True)).outcome.text
    assert [word in found for word in ("inside", "beside", "linked")] == [True, True, False]


@pytest.mark.parametrize("by_task", [False, True])
async def test_a_served_subagent_searches_its_own_documents(model_server, by_task):
    files = MemoryFiles()
    clerk = {"knowledge": [add_folder(files, HANDBOOK)], "permissions": {"mode": "read-only"}}
    lead, ask = {"sub_agents": ["clerk"]}, call("ask_clerk", message="sub")
    if by_task:
        lead = {"sandbox": True, "permissions": {"tools": ["Task(clerk)", "knowledge__*"]}}
        ask = call("Task", subagent_type="clerk", description="Look", prompt="sub")
    bundle = bundle_of(lead, agents={"clerk": clerk}, connection=model_server.connection())
    play(model_server, go=[ask, repeat], sub=[SEARCH, repeat])
    async with Runner(FakeHost(), files=files) as runner:
        assert "[1] refunds.md" in (await run_job(runner, bundle, "prod", "go")).result


def test_a_deploy_names_the_tools_that_a_parents_list_keeps_from_its_subagent():
    clerk = {"knowledge": [add_folder(MemoryFiles(), HANDBOOK)], "memory": {"scope": "user"}}
    lead = {"sandbox": True, "permissions": {"tools": ["Task(clerk)", "knowledge__read"]}}
    said = "".join(bundle_warnings(bundle_of(lead, agents={"clerk": clerk}), "prod"))
    assert "keeps memory__recall, memory__remember, knowledge__search from 'clerk'" in said


async def test_a_harness_gets_the_tools(model_server, monkeypatch):
    use_harnesses(monkeypatch, "codex")
    files = MemoryFiles()
    bundle = harness_bundle("codex", model_server, knowledge=[add_folder(files, HANDBOOK)])
    model_server.script(use_tool("codex", "knowledge__search", query="kettle"), say("Done."))
    async with Runner(FakeHost(), files=files, allow_hosts=["127.0.0.1"]) as runner:
        await run_job(runner, bundle, "stage", "go")
    assert "[1] refunds.md" in model_server.requests[-1].last


def test_it_ranks_alike_everywhere_and_a_file_is_sent_once(project, greenroom, platform, model):
    play(model, go=[SEARCH, repeat])
    platform.connect(model)
    write_files(project / ".agents/agents/handbook", {"scan.pdf": "%PDF"})
    in_terminal = greenroom("code", "--agent", "helper", "-p", "go").stdout.strip()
    assert in_terminal.startswith("[1] refunds.md: Refunds\n")
    tested = greenroom("test", "helper")
    assert "without scan.pdf" in tested.stdout + tested.stderr
    assert model.requests[-1].last == in_terminal

    greenroom.env |= {"GREENROOM_URL": platform.url, "GREENROOM_TOKEN": platform.token}
    apply = "apply", ".agents/agents", "-m", "main", "--json"
    applied = greenroom(*apply).json
    assert applied["uploaded"]["files"] == 4
    assert "without scan.pdf" in str(applied["warnings"])
    platform.deploy("helper")
    cache = platform.core.config.data_dir / "cache/knowledge"
    wait_until(lambda: list(cache.glob("*/index.db")))  # before any call asks for it
    assert (
        platform.post("/agents/helper/job", {"task": "go", "env": "stage"})["result"] == in_terminal
    )

    write_files(project / ".agents/agents/handbook", {"refunds.md": "No kettle is refunded.\n"})
    assert greenroom(*apply).json["uploaded"]["files"] == 2  # it, and the list of files
    assert "+No kettle is refunded." in greenroom("diff", "helper", "1", "2").stdout
    greenroom("export", "helper", "-o", "copy")
    assert greenroom("apply", "copy", "--json").json["agents"][0]["action"] == "unchanged"
