"""The files of one agent's recordings: one for each trial, and those that trials share."""

import hashlib
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenroom.atomic import write_whole
from greenroom.errors import GreenroomError
from greenroom.evals.replay.shape import check_shape
from greenroom.folders import RECORDINGS
from greenroom.json_values import has_too_many_values
from greenroom.text import slugify

FORMAT = 1
MOST_BYTES, _MOST_VALUES = 64 << 20, 2_000_000  # of one file
Document = dict[str, Any]

# Most cases of an agent have the same of these, so each is written once, under its hash.
_SHARED = ("prompt", "tools", "servers")
_SHARED_FILE = re.compile(r"shared/[a-z]+-[0-9a-f]{12}\.json")
_TRIAL_FILE = re.compile(r"(.*-[0-9a-f]{8})(?:\.(\d+))?\.json")
_LINES = (
    "|"  # as in YAML. A text is stored line by line, so that a diff shows the one that changed.
)
_FREE_FORM = "arguments"  # The model chose the keys below this one.


class Unusable(GreenroomError):
    """A recording is damaged."""


class RecordingStore:
    """Reads and writes the folder of one agent, beside the file that describes it."""

    def __init__(self, agent_file: Path, slug: str) -> None:
        own = agent_file.stem if slugify(agent_file.stem) == slug else f"{agent_file.stem}.{slug}"
        self.slug = slug
        self.folder = agent_file.parent / RECORDINGS / own
        self._shared: dict[str, Any] = {}
        self._written: set[str] = set()
        self._changed = False

    def path(self, case: str, number: int = 1, fallback: str = "") -> Path:
        """Names the file of a case's trial. The hash keeps apart names that read alike."""
        digest = hashlib.sha256(case.encode(errors="replace")).hexdigest()[:8]
        run = f".{number}" if number > 1 else ""
        return self.folder_of(fallback) / f"{slugify(case) or 'case'}-{digest}{run}.json"

    def folder_of(self, fallback: str) -> Path:
        return self.folder / f"fallback-{slugify(fallback)}" if fallback else self.folder

    def read(self, path: Path) -> Document | None:
        """Returns a recording, or None if there is none. Raises `GreenroomError`."""
        if not path.exists():
            return None
        try:
            document = _read(path)
            if document["format"] > FORMAT:
                raise GreenroomError(
                    f"{path.name} has format {document['format']}, and this version of Greenroom "
                    f"reads format {FORMAT}. Upgrade Greenroom."
                )
            check_shape(recording := dict(_with_shared(document, self._fetch)))
            return recording
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            fix = "Run `greenroom test --record`."
            raise Unusable(f"Its recording {path.name} cannot be read ({error}). {fix}") from None

    def write(self, path: Path, recording: Document) -> None:
        self._write(path, _encoded(_with_shared({"format": FORMAT, **recording}, self._share)))

    def keep_only(self, repeats: dict[Path, int]) -> int:
        """Removes the trials of other cases, and those past a case's repeats. Counts the files.

        `repeats` is keyed by the path of each case's first trial.
        """
        removed = 0
        for path in self._trials():
            named = _TRIAL_FILE.fullmatch(path.name)
            if named and int(named[2] or 1) > repeats.get(path.with_name(f"{named[1]}.json"), 0):
                path.unlink()
                removed, self._changed = removed + 1, True
        return removed

    def tidy(self) -> None:
        """Removes the shared files that no trial names any more, and empty folders."""
        if not self._changed:
            return
        texts = (path.read_text("utf-8", "replace") for path in self._trials())
        used = {name for text in texts for name in _SHARED_FILE.findall(text)}
        for path in self.folder.glob("shared/*.json"):
            if _SHARED_FILE.fullmatch(name := f"shared/{path.name}") and name not in used:
                path.unlink()
        for folder in self.folder.glob("*/"):
            with suppress(OSError):
                folder.rmdir()

    def _trials(self) -> Collection[Path]:
        return [*self.folder.glob("*.json"), *self.folder.glob("fallback-*/*.json")]

    def _fetch(self, key: str, name: str) -> Any:
        if name not in self._shared:
            if not _SHARED_FILE.fullmatch(name):
                raise ValueError(f"`{key}` names no shared file")
            self._shared[name] = _read(self.folder / name)
        return self._shared[name]

    def _share(self, key: str, value: Any) -> str:
        text = _encoded(value)
        name = f"shared/{key}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
        if name not in self._written:
            self._write(self.folder / name, text)
            self._written.add(name)
        return name

    def _write(self, path: Path, text: str) -> None:
        if excess := _excess(text.encode()):
            raise GreenroomError(f"Cannot write {path}: {excess}. Make the case shorter.")
        self._changed = True
        try:
            write_whole(path, text)
        except OSError as error:
            raise GreenroomError(f"Cannot write {path}: {error.strerror}.") from None


def with_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """Copies a JSON value with each text changed."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _with_shared(value: Any, change: Callable[[str, Any], Any]) -> Any:
    if isinstance(value, list):
        return [_with_shared(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    changed = dict(value)
    for key, item in value.items():
        if key in _SHARED:
            changed[key] = change(key, item)
        elif key not in (_FREE_FORM, "options"):
            changed[key] = _with_shared(item, change)
    return changed


def _encoded(value: Any) -> str:
    by_line = with_texts(value, lambda text: {_LINES: text.split("\n")} if "\n" in text else text)
    text = json.dumps(by_line, ensure_ascii=False, indent=2)
    return text.encode(errors="backslashreplace").decode() + "\n"  # half a surrogate pair


def _read(path: Path) -> Any:
    def joined(fields: Document) -> Any:
        return "\n".join(fields[_LINES]) if fields.keys() == {_LINES} else fields

    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if excess := _excess(data):
        raise ValueError(excess)
    return json.loads(data, object_hook=joined)


def _excess(data: bytes) -> str:
    """Says how a file is too large for a recording, if it is."""
    if len(data) > MOST_BYTES or has_too_many_values(data, _MOST_VALUES):
        return f"it has over {MOST_BYTES >> 20} MiB, or over {_MOST_VALUES:,} values and lines"
    return ""
