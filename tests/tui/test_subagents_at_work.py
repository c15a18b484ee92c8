import threading

import pytest

from tests.support.model_server import Call, Turn, call
from tests.support.sessions import calls, play, seen_by, task
from tests.support.subagent_scene import play_scene, set_stage
from tests.support.terminal import terminal


def held(text="", *made):
    return Turn(text, list(made), hold=threading.Event())


@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=["80x24", "160x50"])
async def test_subagents_at_work(home, model_server, screen, size):
    async with terminal(set_stage(home, model_server).path, size) as ui:
        assert await play_scene(ui) == screen
        await ui.press("escape")
        await ui.until(lambda: len(seen_by(model_server, "Test the edge cases")) == 3)
        await ui.press("ctrl+t", "down")
        assert await ui.settled() == screen(name="switcher")
        assert ui.style_of("●").color.name == "magenta"


async def test_a_background_report_wakes_the_session(repo, model, screen):
    repo.agent("scout", permissionMode="bypass-permissions")
    work = held("Found it.")
    main = [calls(task("look", "scout", True)), "It is under way.", "The scout found it."]
    play(model, go=main, look=[work])
    async with terminal(repo.path, trust=True) as ui:
        await ui.send("go")
        await ui.sees("It is under way.", "Thinking")
        await ui.until(lambda: seen_by(model, "look"))
        assert await ui.idle() == screen
        work.hold.set()
        await ui.sees("scout reported", "The scout found it.", "1 done")


async def test_open_an_agent_follow_up_and_go_back(repo, model):
    play(model, go=[calls(task("look")), "Over."], look=["First report", "Second report"])
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("● Task  look", "Over.")
        await ui.press("down", "down", "enter")
        await ui.sees("Message default", "First report")
        assert "Over." not in ui.text
        await ui.send("once more")
        await ui.sees("Second report")
        await ui.press("escape")
        await ui.sees("Over.", "│ First report", "│ Second report")
        await ui.click("First report")
        await ui.sees("once more")
    assert seen_by(model, "look")[-1].last == "once more"


async def test_x_stops_only_the_chosen_agent(repo, model):
    main = [calls(task("one", background=True), task("two", background=True)), "Waiting."]
    play(model, go=main, one=[held()], two=[held()])
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("2 running", "Waiting.")
        await ui.press("ctrl+t", "x")  # On the main agent's row, it only moves to a task.
        assert (ui.controller.viewing, ui.app.main_screen.composer.text) == ("task-1", "")
        await ui.press("down", "x")
        await ui.sees("1 running · 1 stopped")
        assert [t.info.status for t in ui.session.tasks.values()] == ["running", "cancelled"]
        await ui.press("up", *"fix")  # Words are a message, and their x stops nothing.
        assert ui.app.main_screen.composer.text == "fix"
        assert ui.session.tasks["task-1"].info.active


async def test_a_running_subagent_follows_the_mode(repo, model):
    write = held("", Call("WriteFile", {"path": "new.txt", "content": "x"}))
    play(model, go=[calls(task("write")), "Over."], write=[write, "Refused."])
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.until(lambda: seen_by(model, "write"))
        await ui.press("shift+tab")
        write.hold.set()
        await ui.sees("Over.")
        await ui.press("ctrl+t", "down")
        await ui.sees("⊘ WriteFile", "denied")
    assert not (repo.path / "new.txt").exists()


async def test_many_subagents_leave_room_and_each_can_be_reached(repo, model, screen):
    jobs = [f"job {number}" for number in range(1, 15)]
    play(model, go=[calls(*map(task, jobs))], **{job: [held()] for job in jobs})
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.until(lambda: len(model.requests) == 9)
        assert await ui.settled() == screen
        await ui.press("ctrl+t", "up")
        await ui.until(lambda: ui.text.count("Task  job 14") == 2)


async def test_a_nested_agent_is_listed_under_its_parent(repo, model):
    repo.settings(subagentDepth=2)
    main = [calls(task("outer"), task("other")), "Over."]
    play(model, go=main, outer=[calls(task("inner")), "a"], inner=["b"], other=["c"])
    async with terminal(repo.path, (160, 50), trust=True) as ui:
        await ui.send("go")
        await ui.sees("Over.", "└ ● Task  inner")
        assert [b.info.description for b in ui.controller.conversations.blocks] == [
            "outer",
            "inner",
            "other",
        ]


async def test_a_resumed_session_looks_as_it_did(repo, model):
    look = [call("ReadFile", path="README.md"), "A sample."]
    play(model, go=[Turn("Asking.", [task("look")]), "Over."], look=look)
    async with terminal(repo.path) as ui:
        await ui.send("go")
        before = await ui.idle()
    async with terminal(repo.path, resume="latest") as ui:
        assert (await ui.idle()).split("\n")[:-2] == before.split("\n")[:-2]
        await ui.press("ctrl+t", "down")
        await ui.sees("✓ ReadFile README.md")


async def test_a_definition_added_mid_session_is_used_at_the_next_turn(repo, model):
    model.script("one", calls(task("look", "latecomer")), "seen", "two")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.idle()
        repo.agent("latecomer")
        await ui.send("again")
        await ui.sees("● latecomer  look", "│ seen")
