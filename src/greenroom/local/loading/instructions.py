"""Reads a project's AGENTS.md files, and holds back the imports that are not trusted."""

import os
from functools import partial
from pathlib import Path

from greenroom.agents.frontmatter import is_markdown
from greenroom.agents.instructions import FILE_NAME, Instructions, read_instructions
from greenroom.local.loading.files import decode
from greenroom.local.loading.sources import Sources


def instruction_paths(sources: Sources) -> list[Path]:
    """Lists where an AGENTS.md for the whole workspace may be, the nearest last."""
    folders = (*reversed(sources.root.parents), sources.root)
    return [folder / FILE_NAME for folder in folders[len(sources.top.parents) :]]


async def load_instructions(sources: Sources, paths: list[Path]) -> list[Instructions]:
    """Reads those of these files that exist."""
    await sources.fetch(paths)
    found = []
    for path in paths:
        if sources.workspace(path).files.has(path):
            read = partial(_read, sources, path)
            found.append(await read_instructions(path, sources.top, read, sources.problems))
    return [_admitted(sources, each) for each in found if each]


async def _read(sources: Sources, first: Path, path: Path) -> tuple[Path, str] | None:
    files = sources.workspace(path).files
    real = await files.real_file(path)
    if real is None and path == first:
        real = path  # Reading it says what is wrong with it.
    return None if real is None else (real, decode(files.read(str(real))))


def _admitted(sources: Sources, file: Instructions) -> Instructions:
    """Returns an instruction file with only the imports that are allowed.

    An import could show the model a key, so all but the project's markdown need trust.
    """

    def is_harmless(each: Instructions) -> bool:
        return is_markdown(each.real) and sources.in_workspace(str(each.real))

    _, *imports = file.walk()
    targets = sorted(str(each.real) for each in imports if not is_harmless(each))
    content = b"\0".join([b"imports", *map(os.fsencode, targets)])
    if sources.trust.admits(file.path, content, [f"its import of {each}" for each in targets]):
        return file
    return file.importing_only(is_harmless)
