"""Markdown, a block at a time, so that a streaming answer redraws only its last block."""

from functools import lru_cache
from itertools import pairwise
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown as rich_markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.syntax import Syntax
from textual.strip import Strip

from greenroom.text import printable
from greenroom.tui.drawing.lines import BLANK, Rows, rendered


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
        code = Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)
        yield Padding(code, (0, 0, 0, 2), expand=False)


class _Markdown(rich_markdown.Markdown):
    elements: ClassVar = {
        **rich_markdown.Markdown.elements,
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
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
def markdown(width: int, text: str) -> Rows:
    source = printable(text)
    lines = source.split("\n")
    starts = [token.map[0] for token in _OUTLINE.parse(source) if token.map and not token.level]
    rows: list[Strip] = []
    for start, end in pairwise([*starts, len(lines)]):
        rows += [BLANK, *_block(width, "\n".join(lines[start:end]).rstrip())]
    return rows[1:]


@lru_cache(512)
def _block(width: int, source: str) -> Rows:
    rows = rendered(width, _Markdown(source))
    filled = [number for number, line in enumerate(rows) if line.text.strip()]
    return rows[filled[0] : filled[-1] + 1] if filled else []
