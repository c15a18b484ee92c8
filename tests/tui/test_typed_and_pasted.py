"""Text arrives as it was given, and only what was typed starts a command."""

import json
import random
import threading
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from textual import events

from greenroom.folders import state_dir
from greenroom.tui.keyboard import InputParser
from greenroom.tui.state.completion import complete_file
from greenroom.tui.state.draft import Draft
from greenroom.tui.state.history import InputHistory
from tests.support.model_server import Turn, call
from tests.support.terminal import terminal

LOG = "! Undefined control sequence.\n" + "Some words.\n" * 12 + "touch marker"
SKILL = "---\ndescription: Marks\n---\n!`touch marker`"
LOOK_ALIKES = "山田\u3000太郎 10\u00a0km \u0645\u06cc\u200c\u062e 👩\u200d💻 \U0001fae8 \uf8ff"


@pytest.mark.parametrize("text", [LOG, "!touch marker", "\n!touch marker", "/mark", "/quit"])
async def test_a_paste_is_a_message_and_stays_one_when_recalled(repo, model, text):
    repo.write(".agents/skills/mark/SKILL.md", SKILL)
    model.script("one", "two")
    async with terminal(repo.path, trust=True) as ui:
        await ui.paste(text)
        await ui.press("enter")
        await ui.sees("  one")
    async with terminal(repo.path, trust=True) as ui:
        await ui.press("up", "enter")
        await ui.sees("  two")
    assert [seen.user_texts for seen in model.requests] == [[text.strip()]] * 2
    assert not (repo.path / "marker").exists()


@pytest.mark.parametrize(
    "steps",
    [
        ["x", ["!touch marker"], "home", "delete"],
        ["!", "backspace", ["!touch marker"]],
        ["!", "home", ["!touch marker #"]],
        [["!touch marker"], "f7", "!", "ctrl+z"],
        [["/"], *"cost"],
        ["x", "f7", ["!touch marker"], "ctrl+z", "ctrl+y"],
    ],
)
async def test_no_edit_turns_a_paste_into_a_command(repo, model, steps):
    model.script("ok")
    async with terminal(repo.path) as ui:
        for step in steps:
            await (ui.press(step) if isinstance(step, str) else ui.paste(*step))
        await ui.sees("only a typed ! or / starts a command")
        await ui.press("enter")
        await ui.sees("  ok")
    assert not (repo.path / "marker").exists()


async def test_a_typed_mark_runs_a_paste_in_sight_and_again_when_recalled(repo):
    async with terminal(repo.path, model="mock") as ui:
        await ui.paste("echo ran >> marker")
        await ui.press("home", "!", "end")
        await ui.paste("\ntrue" * 12)
        await ui.sees("enter runs this in the shell", "true")
        await ui.press("enter")
        await ui.idle()
    async with terminal(repo.path, model="mock") as ui:
        await ui.press("up", "enter")
        await ui.idle()
    assert repo.read("marker") == "ran\nran\n"


def test_a_message_is_found_as_the_command_that_sent_it(repo):
    history = InputHistory(repo.path)
    history.add(typed := Draft("/skill:plan  a trip", True))
    assert history.as_sent("/plan a trip") == typed
    assert history.as_sent("/plan another") == Draft("/plan another")


def test_the_history_of_an_earlier_release_recalls_its_commands_but_not_its_pastes(repo):
    InputHistory(repo.path).add(Draft("x"))
    (path,) = (state_dir() / "history").iterdir()
    path.write_text("".join(json.dumps({"format": 1, "text": t}) + "\n" for t in (LOG, "!ls")))
    history = InputHistory(repo.path)
    assert [history.step(-1, Draft("")) for _ in "12"] == [Draft("!ls", True), Draft(LOG)]


@pytest.mark.parametrize("text", ["!touch marker", "/quit"])
async def test_a_queued_paste_comes_back_as_a_message(repo, model, text):
    model.script(Turn("never", hold=(hold := threading.Event())), "ok")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.until(lambda: model.requests)
        await ui.paste(text)
        await ui.press("enter")
        await ui.sees("queued")
        await ui.press("escape")
        await ui.until(lambda: ui.app.main_screen.composer.text == text)
        hold.set()
        await ui.press("enter")
        await ui.sees("  ok")
    assert model.requests[-1].last == text and not (repo.path / "marker").exists()


async def test_a_rewound_paste_comes_back_as_a_message(repo, model):
    repo.write(".agents/skills/mark/SKILL.md", SKILL)
    model.script("one", "two")
    async with terminal(repo.path, trust=True) as ui:
        await ui.paste("/mark")
        await ui.press("enter")
        await ui.sees("  one")
        await ui.idle()
        await ui.send("/rewind")
        for question in ("Rewind to before", "What should go back?"):
            await ui.sees(question)
            await ui.press("enter")
        await ui.sees("only a typed ! or / starts a command")
        await ui.press("enter")
        await ui.sees("  two")
    assert not (repo.path / "marker").exists()


async def test_a_paste_at_an_approval_allows_nothing_and_arrives_whole(repo, model):
    model.script(call("Bash", command="touch marker"), "ok")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("wants to run a command")
        await ui.paste("1\r2\r!3\r")
        await ui.press("\u3000", "x")
        await ui.sees("[pasted #1: 3 lines]")
        await ui.press("enter")
        await ui.sees("  ok")
    assert "1\n2\n!3\u3000x" in model.requests[-1].last and not (repo.path / "marker").exists()


async def test_a_paste_at_a_question_with_no_written_answer_waits_in_the_input(repo):
    async with terminal(repo.path, model="mock") as ui:
        await ui.send("/permissions")
        await ui.sees("No rules yet")
        await ui.paste("4")
        await ui.press("escape")
        await ui.idle()
        assert (ui.app.main_screen.composer.text, ui.session.mode) == ("4", "accept-edits")


async def test_typed_characters_arrive_whatever_they_look_like(repo, model):
    model.script("ok")
    async with terminal(repo.path) as ui:
        await ui.press("\uff01", *LOOK_ALIKES, "enter")
        await ui.sees("  ok")
    assert model.requests[0].last == f"\uff01{LOOK_ALIKES}"


@pytest.mark.parametrize(
    "text", ["C:\\Users\\", "a\u2028b\x0cc", "[pasted #1: 14 lines]", "\ta\tb"]
)
async def test_a_paste_is_not_changed(repo, model, text):
    model.script("ok")
    async with terminal(repo.path) as ui:
        await ui.paste(LOG)
        await ui.press("backspace")
        await ui.paste(text)
        await ui.press("enter")
        await ui.sees("  ok")
    assert model.requests[0].last == text


@pytest.mark.parametrize("seed", range(20))
def test_escape_codes_in_a_paste_press_no_keys_however_it_is_read(seed):
    chance = random.Random(seed)
    pieces = ["\x1b[31m", "\x1b", "\x1b[A", "\x1b[20", "1\r", "!ls\r", "x" * 40, "\x1b[200~"]
    text = "".join(chance.choices(pieces, k=30))
    rest, parser, heard = f"\x1b[A\x1b[200~{text}\x1b[201~b" * 2, InputParser(), []
    while rest:
        size = chance.randint(1, chance.choice([3, 50, 1000]))
        heard, rest = [*heard, *parser.feed(rest[:size])], rest[size:]
    told = [event.text if isinstance(event, events.Paste) else event.key for event in heard]
    assert told == ["up", text, "b"] * 2


def test_an_install_gets_only_the_textual_that_these_tests_ran_on():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"textual=={version('textual')}" in project["dependencies"]


def test_a_file_is_completed_by_how_its_name_looks():
    names = ["cafe\u0301.md", "9.41\u202fAM.png"]
    assert complete_file("@caf\u00e9", names)[0].text == f"@{names[0]}"
    assert complete_file("@41AM", names)[0].text == f'@"{names[1]}"'
