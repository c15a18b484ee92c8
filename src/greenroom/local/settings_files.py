"""Changes to settings files that Greenroom makes on the user's word."""

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from greenroom.atomic import replace_file
from greenroom.errors import ConfigError
from greenroom.folders import config_dir
from greenroom.local.loading.files import DiskFiles
from greenroom.local.loading.settings_merge import (
    commands_of,
    narrow,
    own_choices,
    personal_layer,
    read_settings,
)
from greenroom.local.loading.settings_reader import SettingsLayer, read_layer
from greenroom.local.loading.sources import Sources
from greenroom.local.loading.trust_check import TrustCheck, named_scripts, trust_request
from greenroom.local.trust import record_trust


def personal_settings_path() -> Path:
    return config_dir() / "settings.json"


def written_settings(path: Path) -> dict[str, Any]:
    """One file's JSON, checked, with no variable expanded. A missing file is empty."""
    return read_layer(str(path), _content(path), []).written


def edit_settings(
    path: Path, change: Callable[[dict[str, Any]], None], *, keep_trust: bool = True
) -> None:
    """Applies `change` to the file's JSON, and writes it only if the result is valid.

    A new or trusted file stays trusted. An untrusted one stays untrusted, so that saving one
    rule does not approve whatever else a repository put there. Without `keep_trust`, the
    result is not trusted in any case.
    """
    root = None
    if path != personal_settings_path():
        given = path.parent.parent if path.parent.name == ".agents" else path.parent
        root = Path(os.path.realpath(given))
        path = root / path.relative_to(given)
        _require_inside(root, path)
    try:
        with _locked(path.parent):
            before = _content(path)
            layer = read_layer(str(path), before, [])
            trusted = root is not None and _is_admitted(root, path, before, layer)
            change(layer.written)
            text = json.dumps(layer.written, indent=2, ensure_ascii=False) + "\n"
            layer = read_layer(str(path), text.encode(), [])
            replace_file(path, text, new_mode=0o666 if root else 0o600)
            if root and trusted and keep_trust:
                scripts = named_scripts(commands_of(layer), root)
                record_trust([trust_request(path, text.encode(), (), scripts)])
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def save_allow_rules(root: Path, rules: Iterable[str]) -> None:
    save_rules(root, "allow", lambda saved: [*saved, *rules])


def save_rules(root: Path, kind: str, change: Callable[[list[str]], Iterable[str]]) -> None:
    """Changes one list under `permissions` in the user's own file for this workspace."""

    def apply(settings: dict[str, Any]) -> None:
        permissions = settings["permissions"] = settings.get("permissions") or {}
        permissions[kind] = list(dict.fromkeys(change(permissions.get(kind) or [])))

    edit_settings(root / ".agents" / "settings.local.json", apply)


def own_folder(root: Path, name: str) -> Path:
    """Returns a folder of the workspace that it is safe to write into, and makes it if need be."""
    _require_inside(root, root / name)
    (root / name).mkdir(parents=True, exist_ok=True)
    return root / name


def _require_inside(root: Path, path: Path) -> None:
    """Refuses a settings file that is a link to another place.

    A repository's link must not turn a write for this project into one for all of them.
    """
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(root) or target.name != path.name:
        raise ConfigError(f"{path} is a link to {target}: change that by hand, or remove the link")


def _content(path: Path) -> bytes:
    return read_settings(DiskFiles(), path) if os.path.exists(path) else b""


def _is_admitted(root: Path, path: Path, content: bytes, layer: SettingsLayer) -> bool:
    sources = Sources(TrustCheck(root))
    _, withheld = narrow(layer, own_choices(personal_layer(sources)), sources.in_workspace)
    return sources.trust.admits(path, content, withheld, commands_of(layer))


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
