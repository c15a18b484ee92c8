"""Which workspace files the user has agreed to. The record is kept outside the workspace."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from greenroom.atomic import replace_file
from greenroom.errors import GreenroomError
from greenroom.folders import files_in, state_dir

FORMAT_VERSION = 1
_VERSIONS_KEPT = 10  # of one file, so that going back to another branch does not ask again


@dataclass(frozen=True)
class Untrusted:
    path: Path
    withheld: tuple[str, ...]  # what the file would run or widen
    digest: str = ""  # of the content that `withheld` describes, and of its scripts
    scripts: tuple[Path, ...] = ()


def is_trusted(path: Path, digest: str) -> bool:
    return digest in _load(_record_path(path))[1]


def record_trust(untrusted: Iterable[Untrusted]) -> None:
    """Trusts the content that was shown, even if a file has changed since."""
    for item in untrusted:
        record = _record_path(item.path)
        earlier = [digest for digest in _load(record)[1] if digest != item.digest]
        digests = [item.digest, *earlier][:_VERSIONS_KEPT]
        entry = {"version": FORMAT_VERSION, "path": str(item.path), "digests": digests}
        try:
            replace_file(record, json.dumps(entry, indent=2) + "\n", new_mode=0o600)
        except OSError as error:
            fix = "make that folder writable, or set XDG_STATE_HOME"
            raise GreenroomError(f"cannot record trust in {record.parent}: {fix}") from error


def revoke_trust(root: Path) -> list[Path]:
    """Forgets every file under `root`, and returns them."""
    revoked = []
    for record in files_in(state_dir() / "trust", ".json"):
        path, _ = _load(record)
        if path.is_relative_to(root):
            record.unlink(missing_ok=True)
            revoked.append(path)
    return sorted(revoked)


def sha256(data: bytes) -> str:
    import hashlib  # loads OpenSSL, which a project that needs no trust can do without

    return hashlib.sha256(data).hexdigest()


def _record_path(path: Path) -> Path:
    # One record for each file, so that two processes never need a lock.
    return state_dir() / "trust" / f"{sha256(bytes(path))}.json"


def _load(record: Path) -> tuple[Path, list[str]]:
    """Reads a trust record. One that is missing, damaged or of another format trusts nothing."""
    try:
        entry = json.loads(record.read_bytes())
        if entry["version"] == FORMAT_VERSION:
            return Path(entry["path"]), list(entry["digests"])
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return Path(), []
