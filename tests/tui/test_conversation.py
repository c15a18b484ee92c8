import asyncio
import threading

from greenroom.errors import ConfigError
from greenroom.tui.drawing.markdown import markdown
from greenroom.tui.state.entries import AgentText, UserText
from greenroom.tui.widgets import transcript
from tests.support.model_server import Call, Turn, call
from tests.support.sessions import calls
from tests.support.terminal import terminal

MARKDOWN = """\
# Findings

Two **things** stand out in `cart.py`, see [the guide](https://example.com/guide):

1. A list
2. With two items

```python
def total(items):
    return sum(items)
```

| File | Lines |
|---|---|
| cart.py | 3 |

> Quoted
"""


async def test_a_new_session(repo, model, screen):
    repo.agent("reviewer")
    async with terminal(repo.path) as ui:
        assert await ui.idle() == screen


async def test_markdown(repo, model, screen):
    model.script(MARKDOWN)
    async with terminal(repo.path, (80, 30)) as ui:
        await ui.send("Look")
        assert await ui.idle() == screen
        assert ui.style_of("things").bold


def test_long_markdown_reads_the_same_wherever_its_pieces_are_cut():
    once = [line.text for line in markdown(80, MARKDOWN)]
    many = [line.text for line in markdown(80, "\n".join([MARKDOWN] * 40))]
    assert many == [*once, "  "] * 39 + once


def test_a_narrow_table_loses_nothing():
    rows = markdown(30, f"| a | b |\n|-|-|\n| {'x' * 80} | y |")
    assert "".join(line.text for line in rows).count("x") == 80


def test_code_that_is_still_arriving_keeps_its_lines():
    code = [f"x{number} = 1" if number % 5 else "" for number in range(1, 64)]
    rows = markdown(80, "\n".join(["```python", *code]))
    assert [line.text.strip() for line in rows] == code


async def test_text_shows_as_it_streams(repo, model):
    gate = threading.Semaphore(1)
    model.script(Turn(["First half, ", "second half."], gate=gate, reasoning="Let me think"))
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("∴ Let me think", "First half,", "esc to interrupt")
        assert "second" not in ui.text
        gate.release()
        assert (await ui.idle()).count("First half, second half.") == 1


async def test_a_retry_takes_back_what_was_streamed(repo, model):
    model.script(Turn(["Lost words ", "never sent"], then="drop"), "The answer")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("The answer")
        assert "Lost words" not in ui.text


async def test_calls_diffs_and_todos(repo, model, screen):
    todos = [{"content": "Edit", "status": "completed"}, {"content": "Check it"}]
    model.script(
        calls(
            Call("ReadFile", {"path": "README.md"}),
            Call("EditFile", {"path": "README.md", "old_string": "Sample", "new_string": "Shop"}),
            Call("ReadFile", {"path": "missing.md"}),
            Call("Bash", {"command": "seq 10"}),
            Call("TodoWrite", {"todos": todos}),
        ),
        "Done.",
    )
    async with terminal(repo.path, (80, 30), allowed_tools=("Bash",)) as ui:
        await ui.send("go")
        assert await ui.idle() == screen
        assert ui.style_of("# Shop").color.name == "green"
        assert ui.style_of("# Sample").color.name == "red"


async def test_a_call_unfolds_by_key_and_by_click(repo, model):
    model.script(call("ReadFile", path="README.md"), "Done.")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        assert "# Sample" not in await ui.idle()
        await ui.press("ctrl+o")
        await ui.sees("# Sample")
        await ui.press("ctrl+o")
        await ui.loses("# Sample")
        await ui.click("ReadFile")
        await ui.sees("# Sample")
        await ui.press("z")
        assert ui.app.main_screen.composer.text == "z"


async def test_text_typed_during_a_turn_reaches_the_next_step(repo, model):
    hold = threading.Event()
    model.script(Turn(calls=[Call("ReadFile", {"path": "README.md"})], hold=hold), "Noted.")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.until(lambda: model.requests)
        await ui.send("and be brief")
        await ui.sees("and be brief", "queued")
        hold.set()
        assert "queued" not in await ui.idle()
    assert [seen.last for seen in model.requests] == ["go", "and be brief"]


async def test_escape_interrupts_and_keeps_the_words_so_far(repo, model):
    model.script(Turn(["So far ", "and no more"], then="stall"))
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("So far")
        await ui.send("no, wait")
        await ui.sees("queued")
        await ui.press("escape")
        assert "So far\n\n ! Interrupted." in await ui.idle()
        assert ui.app.main_screen.composer.text == "no, wait" and not ui.session.thread.inbox


async def test_a_failure_is_shown_and_the_session_goes_on(repo, model):
    model.script(Turn(status=400, error="no such model"), "Better.")
    async with terminal(repo.path) as ui:
        await ui.send("go")
        await ui.sees("✗", "no such model")
        await ui.send("again")
        await ui.sees("Better.")


async def test_the_initial_prompt_is_sent_once(repo, model):
    repo.agent("greeter", initialPrompt="Say hello")
    model.script("Hello there")
    async with terminal(repo.path, agent="greeter") as ui:
        await ui.sees("greenroom as greeter", "Say hello", "Hello there")
        await ui.idle()
    async with terminal(repo.path, resume="latest") as ui:
        assert "Hello there" in await ui.idle()
    assert len(model.requests) == 1


async def test_bad_usage_ends_the_app_with_the_error(repo, model):
    async with terminal(repo.path, opens=False, agent="nobody") as ui:
        await ui.until(lambda: ui.app.return_value)
    assert isinstance(ui.app.return_value, ConfigError)


async def test_only_entries_in_view_are_drawn_and_scrolling_holds_its_place(repo, monkeypatch):
    drawn, draw = set(), transcript.spaced_rows
    monkeypatch.setattr(transcript, "spaced_rows", lambda *a: drawn.add(a[1]) or draw(*a))
    async with terminal(repo.path, model="mock") as ui:
        ui.controller.conversations.show(
            *(kind(f"line {n}.") for n in range(1000) for kind in (UserText, AgentText))
        )
        await ui.sees("line 999.")
        await ui.press("pageup")
        before = await ui.settled()
        assert "more below" in before and "line 999." not in before
        ui.controller.conversations.show(AgentText("news"))
        assert await ui.settled() == before
        await ui.press("ctrl+home")
        await ui.sees("line 0.")
        await ui.press("ctrl+end")
        await ui.sees("news")
    assert len(drawn) < 60


async def test_a_dragged_selection_is_copied(repo):
    async with terminal(repo.path, model="mock") as ui:
        await ui.send("copy these words")
        lines = (await ui.idle()).split("\n")
        y = next(n for n, line in enumerate(lines) if "[mock] copy" in line)
        x = lines[y].index("these")
        await ui.pilot.mouse_down(offset=(x, y))
        await ui.pilot.hover(offset=(x + 20, y))
        await ui.pilot.mouse_up(offset=(x + 20, y))
        await ui.sees("copied")
        assert ui.app.clipboard == "these words"


async def test_any_size_can_be_drawn(repo, model):
    model.script(call("Bash", command="make"))
    async with terminal(repo.path) as ui:
        await ui.send(MARKDOWN)
        await ui.sees("wants to run")
        for size in ((1, 1), (8, 5), (300, 3), (80, 24)):
            await ui.pilot.resize_terminal(*size)
            async with asyncio.timeout(30):
                await ui.settled()
        await ui.sees("1. Allow once")
