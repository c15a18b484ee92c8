"""Reads an AGENTS.md with the files that it imports, wherever a host keeps them."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from greenroom.agents.frontmatter import is_markdown
from greenroom.agents.problems import Problem, Unreadable
from greenroom.threads import in_thread

FILE_NAME = "AGENTS.md"
MAX_DEPTH = 5
MAX_IMPORTED = 200_000  # characters, for one AGENTS.md
_MOST_MENTIONS = 200
_MENTION = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s#\0])+)")
_PATH = re.compile(
    r"/|\.\w"
)  # A plain word is a handle or a decorator, whatever file has its name.

# Gives the path that links lead to and the text, or None if there is no such file.
ReadText = Callable[[Path], Awaitable[tuple[Path, str] | None]]


@dataclass(frozen=True)
class Instructions:
    """One file of instructions, with those that it imports."""

    name: str  # from the project's top, so that every checkout gives the same prompt
    path: Path
    real: Path  # where its links lead
    text: str
    imports: tuple["Instructions", ...] = ()

    def walk(self) -> Iterator["Instructions"]:
        yield self
        for each in self.imports:
            yield from each.walk()

    def importing_only(self, wanted: Callable[["Instructions"], bool]) -> "Instructions":
        """Leaves out each import that is not wanted, with all that it imports."""
        kept = (each.importing_only(wanted) for each in self.imports if wanted(each))
        return replace(self, imports=tuple(kept))

    def __str__(self) -> str:
        return "\n\n".join(f"From {each.name}:\n\n{each.text}" for each in self.walk() if each.text)


async def read_instructions(
    path: Path, top: Path, read: ReadText, problems: list[Problem]
) -> Instructions | None:
    """Reads a file and its imports, each of them once. What is left out is added to `problems`."""
    return await _Reader(top, read, problems).file(path, 0)


class _Reader:
    def __init__(self, top: Path, read: ReadText, problems: list[Problem]) -> None:
        self._top, self._read, self._problems = top, read, problems
        self._seen: set[Path] = set()
        self._room = MAX_IMPORTED
        self._mentions = 0

    async def file(self, path: Path, depth: int) -> Instructions | None:
        try:
            found = await self._read(path)
        except Unreadable as error:
            self._problems.append(error.in_file(str(path)))
            return None
        if found is None or found[0] in self._seen:
            return None
        real, text = found[0], re.sub(r"\r\n?", "\n", found[1]).strip("\n")
        if depth > MAX_DEPTH:
            self._leave_out(path, f"it is more than {MAX_DEPTH} imports deep")
            return None
        if depth and len(text) > self._room:
            self._leave_out(path, f"imports may hold {MAX_IMPORTED:,} characters in all")
            return None
        self._seen.add(real)
        self._room -= len(text) if depth else 0
        imports = await self._imports(real, text, depth) if is_markdown(path) else ()
        name = path.relative_to(self._top) if path.is_relative_to(self._top) else path
        return Instructions(str(name), path, real, text.strip(), imports)

    async def _imports(self, source: Path, text: str, depth: int) -> tuple[Instructions, ...]:
        found = []
        if not any(map(_PATH.search, _MENTION.findall(text))):
            return ()
        for name in await in_thread(lambda: dict.fromkeys(_mentions(text))):
            self._mentions += 1
            if self._mentions > _MOST_MENTIONS:
                self._leave_out(source, f"only the first {_MOST_MENTIONS} @ names are looked up")
                break
            path = Path(os.path.normpath(source.parent / os.path.expanduser(name)))
            found.append(await self.file(path, depth + 1))
        return tuple(filter(None, found))

    def _leave_out(self, path: Path, why: str) -> None:
        self._problems.append(Problem.ignored(str(path), 1, why))


def _mentions(text: str) -> Iterator[str]:
    """Finds each `@path` that stands outside code and comments."""
    from markdown_it import MarkdownIt  # slow to import, and most files have no import

    # With these on, `__init__.md` would be bold and `a\ b` would lose its escape.
    for block in MarkdownIt().disable(["emphasis", "escape"]).parse(text):
        prose = [token.content for token in block.children or () if token.type == "text"]
        if block.type == "html_block" and not block.content.lstrip().startswith("<!--"):
            prose = [block.content]
        for name in filter(_PATH.search, _MENTION.findall("\n".join(prose))):
            yield name.rstrip(".,;:!?)*").replace("\\ ", " ")
