"""The file that `greenroom agents new` writes."""

import json
import re
from pathlib import Path

from greenroom.agents.definition import read_definition
from greenroom.errors import ConfigError
from greenroom.folders import config_dir
from greenroom.local.project import Project
from greenroom.local.settings_files import own_folder

_TEMPLATE = """\
---
name: {name}
description: Say what this agent does and when to use it. The main agent picks by this line.
# Remove the next two lines to inherit the session's tools and mode.
tools: ReadFile, GrepSearch, GlobSearch, Bash
permissionMode: read-only
# maxTurns: 30
# Its tests and production get the terminal's tools and prompt, in a sandbox.
sandbox: true
spec:
  # Its tests may not change anything in production.
  live_writes: false
---

Say here how the agent should work, and what its report should hold.
This text is added to the standard system prompt.
"""


def write_starter(project: Project, name: str, personal: bool = False) -> Path:
    name = name.strip()
    # A name may hold anything, so the file gets a safe form of it.
    stem = re.sub(r"\W+", "-", name.lower()).strip("-")[:60]
    if not stem:
        raise ConfigError("give the agent a name with a letter or a digit in it")
    plain = re.fullmatch(r"\w[\w .-]*", name)
    text = _TEMPLATE.format(name=name if plain else json.dumps(name, ensure_ascii=False))
    reading = read_definition(text, f"{stem}.md")
    if reading.agent is None or reading.name != name:
        cause = reading.problems[0].message if reading.problems else "it is more than one line"
        raise ConfigError(f"cannot use the name {name!r}: {cause.removeprefix('ignored: ')}")
    try:
        folder = config_dir() / "agents" if personal else own_folder(project.root, ".agents/agents")
        existing = project.agents.get(name)
        if existing and existing.path and Path(existing.path).is_relative_to(folder):
            raise ConfigError(f"{name} is already defined in {existing.path}: edit that file")
        path = folder / f"{stem}.md"
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot create {error.filename}: {error.strerror}") from None
    return path
