import json
import re

import pytest

from greenroom.agents.agent import Agent
from greenroom.tui.app import GreenroomApp
from greenroom.tui.commands.table import COMMANDS
from tests.support.model_server import call
from tests.support.parts import ROOT
from tests.support.sessions import calls, opened, play, task
from tests.support.terminal import terminal

SKILL = "---\nname: notes\ndescription: Writes release notes\n---\nWrite notes for $ARGUMENTS.\n"


@pytest.mark.parametrize("name", ["help", "agents", "skills", "hooks", "status", "permissions"])
async def test_what_a_command_shows(repo, screen, name):
    repo.agent("reviewer", tools="ReadFile, Bash", permissionMode="read-only")
    repo.write(".agents/skills/notes/SKILL.md", SKILL)
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}]}
    repo.settings(hooks=hooks, permissions={"allow": ["Bash(make:*)"], "deny": ["WebFetch"]})
    async with terminal(
        repo.path, (80, 60 if name == "help" else 24), model="mock", trust=True
    ) as ui:
        await ui.send(f"/{name}")
        await ui.until(lambda: ui.app.main_screen.dialog or not ui.controller.jobs)
        assert (await ui.settled()).replace(ui.session.id, "0" * 12) == screen


def test_the_manual_has_every_command_and_key():
    page = (ROOT / "docs" / "reference" / "terminal.md").read_text().lower()
    keys = [binding.key.replace("escape", "esc") for binding in GreenroomApp.BINDINGS]
    keys = [{"pageup": "pgup", "pagedown": "pgdn"}.get(key, key) for key in keys]
    assert [name for name in (*keys, *(f"`/{c}" for c in COMMANDS)) if name not in page] == []


async def test_mcp_names_a_server_that_failed(repo):
    repo.settings(mcpServers={"broken": {"command": "false"}})
    async with terminal(repo.path, model="mock", trust=True) as ui:
        await ui.session.host.servers.shared.ready()
        await ui.send("/mcp")
        await ui.sees("MCP servers", "broken  failed")


async def test_diff_has_new_files_and_leaves_the_index(repo, screen):
    repo.write("README.md", "--- a rule\n")
    repo.write("new.txt", "fresh\n")
    async with terminal(repo.path, model="mock") as ui:
        await ui.send("/diff")
        await ui.sees("1 + --- a rule", "1 + fresh")
        assert await ui.idle() == screen
    assert repo.git("diff", "--cached") == ""


async def test_cost_by_agent(repo, model):
    play(model, go=[calls(task("look")), "Over."], look=["Seen."])
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.idle()
        await ui.send("/cost")
        await ui.sees("cost unknown · 30 in, 15 out", "10 in, 5 out · look")


async def test_model_by_picker_and_by_name(repo, model, screen):
    model.models = ["scripted", "other"]
    model.script("ok")
    async with terminal(repo.path) as ui:
        await ui.send("/model")
        await ui.sees("Pick a model")
        assert await ui.settled() == screen
        await ui.press(*"oth", "enter")
        await ui.sees("· openai/other")
        await ui.send("go")
        await ui.idle()
        await ui.send("/model nowhere/x")
        await ui.sees("no connection serves")
    assert model.requests[0].model == "other"


async def test_bypass_joins_the_cycle_once_chosen(repo):
    async with terminal(repo.path, model="mock") as ui:
        await ui.send("/permissions bypassPermissions")
        await ui.sees("bypass-permissions · mock")
        await ui.press(*["shift+tab"] * 4)
        assert ui.session.mode == "bypass-permissions"


async def test_a_skill_added_mid_session_is_a_command(repo, model):
    model.script("ok")
    async with terminal(repo.path) as ui:
        repo.write(".agents/skills/notes/SKILL.md", SKILL)
        await ui.send("/notes v2")
        await ui.sees("  ok")
        await ui.press(*"/not")
        await ui.sees("skill: Writes release notes")
    assert "Write notes for v2." in model.requests[0].user_texts[0]


async def test_an_unknown_command_is_not_sent_but_a_path_is(repo):
    async with terminal(repo.path, model="mock") as ui:
        await ui.send("/etc/hosts is odd")
        await ui.sees("[mock] /etc/hosts is odd")
        await ui.send("/compat now")
        await ui.sees("No command or skill is named /compat", "compact")
        assert ui.app.main_screen.composer.text == "/compat now"


async def test_fork_starts_from_the_conversation(repo, model):
    model.script("Hello.", "The fork's view.", "Noted.")
    async with terminal(repo.path) as ui:
        await ui.send("hi")
        await ui.idle()
        await ui.send("/fork try another way")
        await ui.sees("● fork  try another way", "│ The fork's view.", "Noted.")
    assert model.requests[1].user_texts == ["hi", "try another way"]


async def test_compact(repo, model):
    model.script("One.", "Two.", "A summary.")
    async with terminal(repo.path) as ui:
        await ui.send("/compact")
        await ui.sees("Nothing was compacted.")
        for text in ("a", "b", "/compact the tests"):
            await ui.send(text)
            await ui.idle()
        await ui.sees("Compacted the conversation.")
    assert "the tests" in model.requests[-1].system


async def test_clear_keeps_the_agent_and_mode_and_resume_goes_back(repo, screen):
    repo.agent("writer")
    async with terminal(repo.path, model="mock", agent="writer") as ui:
        await ui.send("the first topic")
        await ui.idle()
        first = ui.session.id
        await ui.press("shift+tab")
        await ui.send("/clear")
        assert "first topic" not in await ui.idle()
        assert (ui.session.agent.name, ui.session.mode) == ("writer", "plan")
        assert not ui.session.thread.messages

        await ui.send("/resume")
        await ui.sees("Resume a session")
        assert re.sub(r"\w{3} \d\d \d\d:\d\d · \w{6}", "WHEN · ID", await ui.settled()) == screen
        await ui.press("enter")
        await ui.sees("[mock] the first topic")
        await ui.send("/resume nonesuch")
        await ui.sees("/resume lists them")
        assert ui.session.id == first


async def test_clear_ends_one_session_before_it_starts_the_next(repo):
    events = ("SessionStart", "SessionEnd")
    log = {
        name: [{"hooks": [{"type": "command", "command": f"cat >> log # {name}"}]}]
        for name in events
    }
    repo.settings(hooks=log)
    async with terminal(repo.path, model="mock", trust=True) as ui:
        await ui.send("/clear")
        await ui.idle()
    heard = [json.loads(line) for line in repo.read("log").splitlines()]
    assert [each["hook_event_name"] for each in heard] == [*events, *events]
    assert [each["reason"] for each in heard[1::2]] == ["clear", "prompt_input_exit"]


async def test_a_session_that_cannot_open_loses_nothing(repo):
    async with opened(repo.path, model="mock") as other, terminal(repo.path, model="mock") as ui:
        await other.run("held open")
        await ui.send("mine")
        await ui.idle()
        await ui.send(f"/resume {other.id}")
        await ui.sees("is open in another process", "[mock] mine")
        await ui.press("ctrl+c")
        repo.write(".agents/settings.json", "{broken")
        await ui.send("/clear")
        await ui.sees("settings.json", "[mock] mine")
        await ui.press("ctrl+c")
        await ui.send("still here")
        await ui.sees("[mock] still here")


async def test_clear_is_a_source_for_claude_codes_hooks_and_a_start_for_ours(repo):
    def logs(name, matcher, **more):
        command = f"grep -o '\"source\": *\"[a-z]*' | cut -d'\"' -f4 >> {name}"
        return {"matcher": matcher, "hooks": [{"command": command, **more}]}

    entries = [logs("theirs", "", dialect="claude"), logs("ours", "startup")]
    repo.settings(hooks={"SessionStart": entries})
    async with terminal(repo.path, model="mock", trust=True) as ui:
        first = ui.session
        await ui.send("/clear")
        await ui.until(lambda: ui.controller.opened and ui.session is not first)
    assert (repo.read("theirs"), repo.read("ours")) == ("startup\nclear\n", "startup\nstartup\n")


async def test_a_guard_that_fails_for_a_subagent_is_seen_in_the_main_conversation(repo, model):
    guard = {"command": "echo KeyError >&2; exit 1", "dialect": "claude"}
    repo.settings(hooks={"PreToolUse": [{"matcher": "Write", "hooks": [guard]}]})
    write = call("WriteFile", path="made", content="")
    play(model, go=[calls(task("work")), "Over."], work=[write, "Done."])
    async with terminal(repo.path, trust=True) as ui:
        await ui.send("go")
        await ui.sees("default: PreToolUse hook", "KeyError", "unguarded", "Over.")


async def test_a_skill_keeps_its_name_unless_it_is_reserved_and_both_can_be_run(repo, model):
    repo.write(".agents/skills/undo/SKILL.md", "---\ndescription: d\n---\nOWN UNDO")
    repo.write(".claude/commands/plan.md", "OWN PLAN")
    model.script("One.", "Two.")
    async with terminal(repo.path) as ui:
        await ui.sees("For your own, type /skill:plan.")
        for line, answer in (("/undo x", "One."), ("/skill:plan x", "Two.")):
            await ui.send(line)
            await ui.sees(answer)
            await ui.idle()
        await ui.send("/plan")
        await ui.until(lambda: ui.session.mode == "plan")
        await ui.send("/builtin:undo")
        await ui.sees("Nothing to undo")
    first, second = ("".join(request.user_texts) for request in model.requests)
    assert "OWN UNDO" in first and "OWN PLAN" in second


async def test_hooks_lists_an_agents_own_and_marks_a_guard_that_waits(repo):
    agent = Agent(name="a", hooks={"Stop": [{"hooks": [{"command": "make lint"}]}]})
    async with terminal(repo.path, model="mock", agent=agent) as ui:
        guard = {"command": "check", "dialect": "claude"}
        repo.settings(hooks={"PreToolUse": [{"hooks": [guard]}]})
        await ui.controller.switch(resume=None)
        await ui.send("/hooks")
        await ui.sees("check · waits for trust", "make lint")
