"""Escape codes and markup from a model, a tool or a file are shown, never obeyed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom.models.messages import ToolCall
from greenroom.runtime.events import TaskInfo
from greenroom.text import printable
from greenroom.tui.drawing.entries import entry_rows
from greenroom.tui.state import entries
from greenroom.tui.state.entries import Conversation
from tests.support.model_server import Call, Turn
from tests.support.sessions import task
from tests.support.terminal import terminal

NASTY = "\x1b[2J[red]a[/][@click=quit]<b>\u202e"
SHOWN = r"\x1b[2J[red]a[/][@click=quit]<b>\u202e"


def every_entry(text):
    call = ToolCall("1", "Bash", text)
    info = TaskInfo("t", text, text, status="done", notes=(text,), report=text)
    simple = (entries.UserText, entries.Context, entries.AgentText, entries.Thought, entries.Note)
    return [
        *(kind(text) for kind in (*simple, entries.Verbatim)),
        entries.Patch(f"@@ -1 +1 @@\n+{text}"),
        entries.Listing(text, [(text, text)], text),
        entries.Line(((text, ""),)),
        entries.ToolUse(call, "failed", text),
        entries.TaskBlock(info, Conversation()),
        entries.Ended(info),
    ]


@pytest.mark.parametrize("entry", every_entry(NASTY), ids=lambda entry: type(entry).__name__)
def test_every_entry_shows_it_as_text(entry):
    assert SHOWN in "".join(line.text for line in entry_rows(200, entry, unfolded=True))


_PIECES = [
    NASTY,
    "&#x202e;",
    "\r",
    "\n",
    "\t",
    "\x9b",
    "```",
    "| a |\n|-|\n",
    "- ",
    "漢",
    "[a](b)",
    " ",
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=3)).map("".join), st.booleans())
def test_no_row_holds_a_control_code_or_a_link_or_overflows(text, unfolded):
    for entry in every_entry(text):
        for line in entry_rows(40, entry, unfolded):
            assert printable(line.text) == line.text and not {"\n", "\t"} & set(line.text)
            assert not any(part.style and part.style.link for part in line)
            assert line.cell_length <= 40


async def test_it_stays_text_on_the_whole_screen(repo, model):
    repo.write("nasty.txt", f"file {NASTY}")
    todos = [{"content": f"todo {NASTY}"}]
    first = [Call("Bash", {"command": "cat nasty.txt"}), Call("TodoWrite", {"todos": todos})]
    model.script(
        Turn(f"answer {NASTY}", first),
        Turn(calls=[task(f"task {NASTY}")]),
        Turn(calls=[Call("Bash", {"command": f"make '{NASTY}'"})]),
    )
    async with terminal(repo.path, (200, 50)) as ui:
        await ui.send(f"said {NASTY}")
        places = ("said", "answer", "todo", "task")
        await ui.sees("file " + SHOWN.removeprefix(r"\x1b[2J"))  # Bash drops escape codes.
        await ui.sees(*(f"{place} {SHOWN}" for place in places), f"  make '{SHOWN}'", "Allow once")
        assert printable(ui.text) == ui.text


def test_text_that_is_nested_too_deeply_for_markdown_is_still_shown():
    rows = entry_rows(80, entries.AgentText(">" * 30 + " the end"))
    assert "the end" in rows[0].text


def test_a_huge_text_shows_its_ends_and_says_what_is_left_out():
    rows = entry_rows(80, entries.AgentText("start" + "x" * 200_000 + "end"))
    text = "".join(row.text.strip() for row in rows)
    assert text.startswith("start") and text.endswith("end") and "[8 characters are not" in text
