"""Cuts a document into passages, each under the headings that lead to it."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple

from greenroom.agents.documents import Markup

PASSAGE_BYTES = 1200  # Bytes follow a model's tokens in every script, and characters do not.
_TITLE_LENGTH = 80

_FRONTMATTER = re.compile(r"---[ \t]*\n(?=[\w\"']+:).*?\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"^title:[ \t\"']*(.*)", re.MULTILINE)
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_HASHES = re.compile(r" {0,3}(#{1,6})\s(.*)")
_UNDERLINE = re.compile(r"(={3,}|-{3,})\s*")
# Where a passage may end, best first.
_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "\u3002", "\u0964", "\u061f"), (" ",))


class Passage(NamedTuple):
    headings: tuple[str, ...]  # outermost first
    text: str


class _Heading(NamedTuple):
    start: int
    end: int
    level: int
    title: str


def passages_of(text: str, markup: Markup) -> Iterator[Passage]:
    """Yields passages that, joined, are the whole document. Of HTML they hold only the text."""
    if markup == "html":
        text, headings = _Page.read(text)
    else:
        headings = list(_headings(text, markup))
    above: list[_Heading] = []
    start = body = 0
    for heading in [*headings, _Heading(len(text), len(text), 0, "")]:
        # A heading with nothing under it stays with the section that follows.
        if text[body : heading.start].strip() or not heading.level:
            titles = (" ".join(each.title.split())[:_TITLE_LENGTH] for each in above)
            trail = tuple(dict.fromkeys(filter(None, titles)))
            yield from (Passage(trail, piece) for piece in _pieces(text[start : heading.start]))
            start = heading.start
        above = [*(each for each in above if each.level < heading.level), heading]
        body = heading.end


def _headings(text: str, markup: Markup) -> Iterator[_Heading]:
    """Finds underlined headings and, in markdown, a `title` and those with `#` outside code."""
    at, fence, before = 0, "", ""
    if markup == "markdown" and (frontmatter := _FRONTMATTER.match(text)):
        at, title = frontmatter.end(), _TITLE.search(frontmatter[0])
        yield _Heading(0, at, -1, title[1].rstrip("\"' ") if title else "")
    for line in text[at:].split("\n"):
        end, plain = at + len(line) + 1, ""
        if fence:
            fence = "" if line.strip().startswith(fence) else fence
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif markup == "markdown" and (hashes := _HASHES.match(line)):
            yield _Heading(at, end, len(hashes[1]), re.sub(r"\s#+$", "", hashes[2].rstrip()))
        elif before[:1].isalnum() and _UNDERLINE.fullmatch(line):
            yield _Heading(at - len(before) - 1, end, 1 if line[0] == "=" else 2, before)
        else:
            plain = line
        at, before = end, plain


def _pieces(section: str) -> Iterator[str]:
    at = 0
    while at < len(section):
        piece = section[at : at + PASSAGE_BYTES].encode()[:PASSAGE_BYTES].decode(errors="ignore")
        if at + len(piece) < len(section):
            ends = (max(piece.rfind(mark) + len(mark) for mark in marks) for marks in _BREAKS)
            piece = piece[: next((end for end in ends if end > len(piece) // 3), None)]
        at += len(piece)
        yield piece


class _Page(HTMLParser):
    """Collects what a reader sees of a page. It builds no tree, which would take far longer."""

    _UNSEEN = frozenset({"script", "style", "template", "noscript", "svg", "nav"})
    _LEVELS = {"title": -1} | {f"h{level}": level for level in range(1, 7)}
    _GAPS = (
        dict.fromkeys(("td", "th"), " | ")
        | dict.fromkeys(("br", "li", "tr", "dt", "dd", "div", "option", "caption"), "\n")
        | dict.fromkeys(("p", "pre", "table", "ul", "ol", "dl", "blockquote", "hr"), "\n\n")
        | dict.fromkeys(("section", "article", "main", "header", "footer", "aside"), "\n\n")
        | dict.fromkeys(("details", "summary", "figure", "figcaption", *_LEVELS), "\n\n")
    )

    @classmethod
    def read(cls, html: str) -> tuple[str, list[_Heading]]:
        page = cls()
        # Some Pythons raise at a marked section that they do not know, such as Word writes.
        page.feed(html.replace("<![", "<!"))
        # A tag or a comment that never ends hides the rest, as in a browser. Some Pythons would
        # read to the end again from each `<` in it.
        if not page.rawdata.startswith("<"):
            page.close()
        return "".join(page._parts), page._headings

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._headings: list[_Heading] = []
        self._length = 0
        self._gap = ""  # the widest that is due before the next words
        self._unseen: list[str] = []
        self._level = 0  # of the heading that is open
        self._heading_start: int | None = None
        self._in_pre = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._at_tag(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        self._at_tag(tag, opens=False)

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        words = data if self._in_pre else " ".join(data.split())
        if words != data and data[0].isspace():
            self._gap = self._gap or " "
        if not words:
            return
        added = (self._gap if self._parts else "") + words
        self._parts.append(added)
        self._length += len(added)
        self._gap = " " if words != data and data[-1].isspace() else ""
        if self._level and self._heading_start is None:
            self._heading_start = self._length - len(words)
            self._headings.append(_Heading(self._heading_start, self._length, self._level, words))
        elif self._level:
            last = self._headings[-1]
            title = (last.title + added)[: 2 * _TITLE_LENGTH]
            self._headings[-1] = last._replace(end=self._length, title=title)

    def _at_tag(self, tag: str, *, opens: bool) -> None:
        if tag in self._UNSEEN and opens:
            self._unseen.append(tag)
        elif self._unseen[-1:] == [tag]:
            self._unseen.pop()
        elif not self._unseen and (gap := self._GAPS.get(tag)):
            self._gap = max(gap, self._gap, key=lambda each: each.count("\n"))
            self._in_pre = opens if tag == "pre" else self._in_pre
            if gap == "\n\n":
                self._level, self._heading_start = self._LEVELS.get(tag, 0) * opens, None
