"""Text into rows. All text passes through here or `markdown`, which show escape codes as text.

Colours are the terminal's own, on its own background, so they suit a light and a dark one.
None carries meaning alone: a sign or a word says the same, for NO_COLOR.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from greenroom.text import counted, printable
from greenroom.tui.state import clock
from greenroom.tui.state.entries import Span

Rows = Sequence[Strip]

ACCENT = "green"
POINTER = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "
BLANK = Strip([], 0)
SPINNER_STEP_S = 0.125
MOST_DRAWN = 200_000  # characters of one text, which is more than a command or a diff can have
MOST_LINES = 20_000
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_AGENT_COLORS = {"purple": "magenta", "orange": "color(208)", "pink": "color(205)"}
_MARKDOWN_STYLES = {
    **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "table.header"), "bold"),
    **dict.fromkeys(("item.bullet", "item.number", "hr", "table.border", "link_url"), "dim"),
    "code": "cyan",
    "code_block": "none",
    "list": "none",
    "block_quote": "italic",
    "link": "underline",
}
_console = Console(
    theme=Theme({f"markdown.{name}": style for name, style in _MARKDOWN_STYLES.items()}),
    markup=False,
    emoji=False,
    highlight=False,
    width=80,
    height=25,
)


def agent_color(name: str) -> str:
    return _AGENT_COLORS.get(name, name)


def spinner() -> str:
    return _SPINNER[int(clock.now() / SPINNER_STEP_S) % len(_SPINNER)]


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def duration(seconds: float) -> str:
    """Writes a time as minutes and seconds, or as nothing when it is under a second."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s" if rest else ""


def short_count(number: int) -> str:
    if number < 1000:
        return str(number)
    return f"{number / 1e3:.1f}k" if number < 1e6 else f"{number / 1e6:.1f}M"


@lru_cache(1024)
def row(width: int, *spans: Span, right: tuple[Span, ...] = ()) -> Strip:
    """One row. The left side is cut short to make room for the right."""
    left, end = _strip(spans, width), _strip(right, width)
    room = max(1, width - (end.cell_length + 2 if end.cell_length else 0))
    if left.cell_length > room:
        left = left.crop(0, room - 1) + _strip([("…", "dim")], 1)
    if end.cell_length:
        left = left.extend_cell_length(width - end.cell_length, Style.null()) + end
    return left


def wrapped(
    width: int, text: str, style: str = "", lead: Span = ("", ""), rail: bool = False
) -> Rows:
    """Wraps a whole text. `lead` starts the first row or, as a `rail`, each of them."""
    if len(text) > MOST_DRAWN or text.count("\n") > MOST_LINES:
        half, lines = min(len(text), MOST_DRAWN) // 2, MOST_LINES // 2
        start = "\n".join(text[:half].split("\n")[:lines])
        end = "\n".join(text[-half:].split("\n")[-lines:])
        text = f"{start}\n[{len(text) - len(start + end):,} characters are not shown]\n{end}"
    return (_wrap_short if len(text) < 5000 else _wrap_long)(width, text, style, lead, rail)


def _wrap(width: int, text: str, style: str, lead: Span, rail: bool) -> Rows:
    room, look, rows = width - cell_len(lead[0]), Style.parse(style), []
    for line in printable(text).expandtabs(4).split("\n"):
        if cell_len(line) <= room:  # Rich would take many times as long to leave it as it is.
            rows.append(Strip([Segment(line, look)]) if line else BLANK)
        else:
            rows += rendered(room, Text(line, style, overflow="fold"))
    return indented(rows, lead, rail)


# A text that streams leaves a copy for each frame, so few long ones are kept.
_wrap_short, _wrap_long = lru_cache(512)(_wrap), lru_cache(4)(_wrap)


def rendered(width: int, renderable: RenderableType) -> list[Strip]:
    options = _console.options.update_width(max(4, width))
    options.encoding = "utf-8"
    return [Strip(line) for line in _console.render_lines(renderable, options, pad=False)]


def indented(rows: Rows, lead: Span, rail: bool = False) -> list[Strip]:
    first = _strip([lead], 200)
    rest = first if rail else Strip.blank(first.cell_length, Style.null())
    return [(rest if number else first) + line for number, line in enumerate(rows)]


def more(width: int, hidden: int, lead: Span = ("  ", "")) -> Strip:
    return row(width, lead, (f"… {counted(hidden, 'more line')} (ctrl+o)", "dim"))


def window(size: int, most: int, chosen: int) -> range:
    """The indexes of a list to show, with the chosen one near the middle."""
    start = max(0, min(chosen - most // 2, size - most))
    return range(start, min(size, start + most))


def _strip(spans: Iterable[Span], width: int) -> Strip:
    return Strip(
        Segment(printable(text[: width * 4]).replace("\n", " ").expandtabs(1), Style.parse(style))
        for text, style in spans
    )
