"""Changes to settings files that Greenroom makes on the user's word."""

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from greenroom.errors import ConfigError
from greenroom.folders import config_dir
from greenroom.session.atomic import replace_file
from greenroom.session.loading.gate import Gate
from greenroom.session.loading.narrowing import commands_of, narrow
from greenroom.session.loading.settings_merge import own_choices, personal_layer, read_settings
from greenroom.session.loading.settings_reader import read_layer
from greenroom.session.loading.sources import Sources
from greenroom.session.trust import Untrusted, record_trust


def personal_settings_path() -> Path:
    return config_dir() / "settings.json"


def edit_settings(path: Path, change: Callable[[dict[str, Any]], None]) -> None:
    """Applies `change` to the file's JSON, and writes it only if the result is valid.

    A new or trusted file stays trusted. An untrusted one stays untrusted, so that saving one
    rule does not approve whatever else a repository put there.
    """
    personal = path == personal_settings_path()
    root = path.parent.parent if path.parent.name == ".agents" else path.parent
    sources = Sources(Gate(Path(os.path.realpath(root))))
    if not personal:
        path = sources.root / path.relative_to(root)
    place = sources.personal(path) if personal else sources.workspace(path)
    target = Path(os.path.realpath(path))
    if not personal and not (target.is_relative_to(sources.root) and target.name == path.name):
        raise ConfigError(f"{path} leads to {target}: edit that file, or remove the link")
    try:
        with _locked(path.parent):
            before = read_settings(place) if os.path.exists(path) else b""
            written = read_layer(str(path), before, []).written
            stays_trusted = not personal and not _needs_trust(sources, path, before)
            change(written)
            text = json.dumps(written, indent=2, ensure_ascii=False) + "\n"
            read_layer(str(path), text.encode(), [])
            replace_file(path, text, new_mode=0o600 if personal else 0o666)
            if stays_trusted:
                record_trust(_needs_trust(sources, path, text.encode()))
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def save_allow_rules(root: Path, rules: Iterable[str]) -> None:
    def add(settings: dict[str, Any]) -> None:
        permissions = settings["permissions"] = settings.get("permissions") or {}
        permissions["allow"] = list(dict.fromkeys([*(permissions.get("allow") or []), *rules]))

    edit_settings(root / ".agents" / "settings.local.json", add)


def _needs_trust(sources: Sources, path: Path, content: bytes) -> list[Untrusted]:
    layer = read_layer(str(path), content, [])
    _, withheld = narrow(layer, own_choices(personal_layer(sources)), sources.in_workspace)
    gate = Gate(sources.root)
    gate.admits(path, content, withheld, commands_of(layer))
    return list(gate.untrusted.values())


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, which leaves no lock file in the user's repository."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
