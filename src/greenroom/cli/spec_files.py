"""Reads the spec files that a command is given, with the skills that their definitions name."""

from collections.abc import Sequence
from pathlib import Path

from greenroom.agents.spec.files import Loaded, load_files
from greenroom.agents.spec.published import Publishing


async def read_spec_files(
    paths: Sequence[Path], *, model: str | None = None, needs_model: bool = True
) -> Loaded:
    skills = {}
    if holders := [path for path in paths if path.is_dir() or path.suffix.lower() == ".md"]:
        from greenroom.session.project import load_project

        skills = dict((await load_project(_workspace_of(holders[0].absolute()))).skills)
    return load_files(paths, Publishing(model=model, needs_model=needs_model, skills=skills))


def _workspace_of(path: Path) -> Path:
    return next((at.parent for at in (path, *path.parents) if at.name == ".agents"), Path.cwd())
