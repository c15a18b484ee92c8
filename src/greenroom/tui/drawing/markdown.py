"""Markdown, a block at a time, so that a streaming answer redraws only its last block."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown as rich_markdown
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from textual.strip import Strip

from greenroom.text import printable
from greenroom.tui.drawing.lines import BLANK, MOST_DRAWN, Rows, indented, rendered, wrapped
from greenroom.tui.state.entries import Span

_PIECE = re.compile(r"(?s:.{1,1000})[^\n]*\n?")  # whole lines
_PART_LINES = 25
# Past these a text, or one block of it, is drawn as it was written.
_MARKED_LINES = 5000
_MOST_CELLS = 20_000
_BLOCK_LINES = 500
_BLOCK_CHARACTERS = 20_000


def _parser() -> MarkdownIt:
    # These rules would hide text, or turn `&#x202e;` into the character that it names.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    return parser.disable(["entity", "reference", "image"])


_WHOLE = _parser()
_OUTLINE = _parser().disable("inline")


class _Heading(rich_markdown.Heading):
    LEVEL_ALIGN: ClassVar = {**rich_markdown.Heading.LEVEL_ALIGN, "h1": "left"}


class _Code(rich_markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text = str(self.text).removesuffix("\n")
        lexer = self.lexer_name if len(text) <= _BLOCK_CHARACTERS else "text"  # Lexers backtrack.
        code = Syntax(text, lexer, theme=self.theme, word_wrap=True)
        yield Padding(code, (0, 0, 0, 2), expand=False)


class _Table(rich_markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # A long path must not lose its end.
            yield table


class _Markdown(rich_markdown.Markdown):
    elements: ClassVar = {
        **rich_markdown.Markdown.elements,
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        # The light theme has no bright colours, so it reads on both backgrounds.
        super().__init__("", code_theme="ansi_light", hyperlinks=False)
        self.parsed = _WHOLE.parse(source)
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":  # In a chat, a new line is meant.
                    child.type = "hardbreak"


@lru_cache(128)
def markdown(width: int, text: str, rail: Span = ("  ", "")) -> Rows:
    if len(text) > MOST_DRAWN or text.count("\n") > _MARKED_LINES or _cells(text) > _MOST_CELLS:
        return wrapped(width, text, "", rail, True)
    gap = indented([BLANK], rail)
    rows: list[Strip] = []
    for source in _blocks(text):
        rows += gap
        for part in _parts(source):
            rows += _block(width, part, rail)
    return rows[1:]


def _cells(text: str) -> int:
    """The most that its tables can have. A short row is filled up to the widest."""
    tables = (part.split("\n") for part in text.split("\n\n") if "|" in part and "-" in part)
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in tables)


def _blocks(text: str) -> Iterator[str]:
    """Splits a text into blocks a piece at a time, so that unchanged pieces come from the cache."""
    last = unread = ""
    for piece in _PIECE.finditer(text):
        unread += piece[0]
        # A long block is read again only once it has grown by a quarter.
        if len(unread) * 4 >= len(last) or piece.end() == len(text):
            *whole, last = _split(last + unread)
            unread = ""
            yield from whole
    if last.strip():
        yield last


@lru_cache(256)
def _split(text: str) -> list[str]:
    source = printable(text)
    lines = source.split("\n")
    starts = [token.map[0] for token in _OUTLINE.parse(source) if token.map and not token.level]
    blocks = ["\n".join(lines[start:end]) for start, end in pairwise([*starts, len(lines)])]
    return blocks or [""]


def _parts(source: str) -> list[str]:
    """Splits a block into parts that are drawn separately.

    A list is drawn by items. Code is coloured in parts until its fence closes.
    """
    if source.startswith(("- ", "* ")):
        return re.split(r"\n+(?=[-*] )", source.rstrip())
    if not source.startswith("```") or source.rstrip().endswith("```"):
        return [source.rstrip()]
    fence, *lines = source.split("\n")
    starts = range(0, len(lines), _PART_LINES)
    return ["\n".join([fence, *lines[start : start + _PART_LINES], ""]) for start in starts]


@lru_cache(1024)
def _block(width: int, source: str, rail: Span) -> Rows:
    long = len(source) > _BLOCK_CHARACTERS or source.count("\n") > _BLOCK_LINES
    block = None if long and not source.startswith("```") else _Markdown(source)
    # The parser drops what is nested deeper than it goes.
    if not block or any(token.level >= _WHOLE.options["maxNesting"] - 1 for token in block.parsed):
        return wrapped(width, source, "", rail, True)
    rows = rendered(width - cell_len(rail[0]), block)
    filled = [number for number, line in enumerate(rows) if line.text.strip()]
    if filled and not source.startswith("```"):  # Rich pads lists and tables with empty rows.
        rows = rows[filled[0] : filled[-1] + 1]
    return indented(rows, rail, rail=True)
