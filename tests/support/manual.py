"""The README and the pages under docs/, read as a markdown viewer reads them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property

from markdown_it import MarkdownIt

from tests.support.parts import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*/*.md"))]


@dataclass(frozen=True)
class Block:
    place: str
    section: str
    language: str
    text: str
    file: str | None  # named at the end of the paragraph before it, as in "save `a/b.md`:"

    @property
    def is_output(self):
        return self.language == "text" and not self.file

    @property
    def commands(self):
        """Those of a shell block, each whole."""
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text, re.MULTILINE)
        # A line ends a command, unless it is escaped or in single quotes.
        whole = re.findall(r"(?:\s#.*|\"[^\"\n]*\"|'[^']*'|\\\n|.)+", self.text)
        return [command.replace("\\\n", "") for command in whole] if self.language == "sh" else []


class Page:
    def __init__(self, name):
        self.name, self.path = name, ROOT / name
        self.text = self.path.read_text()
        self._tokens = MarkdownIt().enable("table").parse(self.text)
        self._inline = [child for token in self._tokens for child in token.children or ()]

    @cached_property
    def blocks(self):
        blocks, section, lead = [], "", ""
        for before, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type == "inline":
                lead = token.content
                section = lead if before.tag == "h2" else section
            elif token.type in ("fence", "code_block"):
                named = re.search(r"`([\w./~-]+\.\w+)`:$", lead)
                place = f"{self.name}:{token.map[0] + 1}"
                blocks.append(Block(place, section, token.info, token.content, named and named[1]))
                lead = ""
        return blocks

    @property
    def spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        written = [token.attrs.get("href") or token.attrs.get("src") for token in self._inline]
        return [*filter(None, written), *re.findall(r'<img src="([^"]+)"', self.text)]

    @cached_property
    def anchors(self):
        """As GitHub makes them."""
        titles = Counter(
            re.sub(r"[^\w\- ]", "", title.content.lower()).replace(" ", "-")
            for opening, title in zip(self._tokens, self._tokens[1:], strict=False)
            if opening.type == "heading_open"
        )
        return {f"{title}-{n}" if n else title for title in titles for n in range(titles[title])}


page = cache(Page)


def blocks(*languages):
    return [block for name in PAGES for block in page(name).blocks if block.language in languages]
