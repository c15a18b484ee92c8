"""Reads the spec files that a command is given, with the skills that their definitions name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from greenroom.agents.published import Publishing
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import ENVS
from greenroom.agents.spec_files import STDIN, Loaded, load_files


async def read_spec_files(
    paths: Sequence[Path], *, model: str | None = None, needs_model: bool = True
) -> Loaded:
    loaded = await _load(paths, model=model, without_model="refuse" if needs_model else "warn")
    for agent in (each for each in loaded.content.agents if each.spec.harness):
        from greenroom.runtime.harness.settings import unhonoured

        bundle, where = Bundle(slug=agent.slug, spec=agent.spec), loaded.origins[agent.slug]
        texts = dict.fromkeys(text for env in ENVS for text in unhonoured(bundle, env))
        loaded.warnings.extend(f"{where}: {agent.slug}: {text}" for text in texts)
    return loaded


async def _load(paths: Sequence[Path], **how: Any) -> Loaded:
    holders = [path for path in paths if path.is_dir() or path.suffix.lower() == ".md"]
    if not holders:  # A spec needs no project, unless it has `sandbox` or `knowledge`.
        loaded = load_files(paths, Publishing(**how))
        specs = [agent.spec for agent in loaded.content.agents]
        if STDIN in paths or not any(spec.sandbox or spec.knowledge for spec in specs):
            return loaded
    from greenroom.local.project import load_project

    project = await load_project(_workspace_of((holders or paths)[0].absolute()))
    return load_files(paths, project.publishing(**how))


def _workspace_of(path: Path) -> Path:
    return next((at.parent for at in (path, *path.parents) if at.name == ".agents"), Path.cwd())
