"""Files that are known by their content's hash, and the manifest that makes a folder of them."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass

from greenroom.errors import GreenroomError
from greenroom.json_values import has_too_many_values
from greenroom.sandbox.sandbox import File

MANIFEST_FORMAT = 1
REFERENCE = "sha256:[0-9a-f]{64}"
MAX_FILE_BYTES = 20 << 20
MAX_FOLDER_BYTES = 100 << 20
MAX_FOLDER_FILES = 10_000


def reference_to(data: bytes) -> str:
    """Returns the name that content goes by in a spec, a manifest and a store."""
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def is_reference(text: str) -> bool:
    return re.fullmatch(REFERENCE, text) is not None


@dataclass(frozen=True, slots=True)
class Member:
    """One file of a folder."""

    ref: str
    executable: bool


Manifest = Mapping[str, Member]  # by relative path


def write_manifest(manifest: Manifest) -> bytes:
    """Returns the one spelling of a folder, whose hash is the folder's reference."""
    files = {path: asdict(member) for path, member in manifest.items()}
    document = {"format": MANIFEST_FORMAT, "files": files}
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def read_manifest(data: bytes) -> Manifest:
    """Parses a manifest. It takes only what a folder on disk could have produced."""
    try:
        document = {} if has_too_many_values(data) else json.loads(data)
        if (version := int(document["format"])) > MANIFEST_FORMAT:
            raise GreenroomError(
                f"The folder's manifest has format {version}, and this version of Greenroom reads "
                f"format {MANIFEST_FORMAT}. Upgrade Greenroom."
            )
        manifest = {
            path: Member(str(member["ref"]), bool(member["executable"]))
            for path, member in document["files"].items()
        }
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        manifest = None
    if manifest is None or write_manifest(manifest) != data:
        raise GreenroomError("The content is not a folder's manifest.")
    # In this order, a path comes right before those that would take it for a folder.
    paths = sorted(manifest, key=lambda path: path.replace("/", "\0"))
    for path, before in zip(paths, ["", *paths], strict=False):
        is_sound = is_portable(path) and is_reference(manifest[path].ref)
        if not is_sound or path.startswith(f"{before}/"):
            raise GreenroomError(f"A folder's manifest cannot list {path[:200]!r}.")
    return manifest


def is_portable(path: str) -> bool:
    """Says whether a path is relative, not hidden, and fit to be written to another disk."""
    if len(path) > 1000 or re.search(r"[\x00-\x1f\x7f\\\ud800-\udfff]", path):
        return False
    return all(0 < len(part.encode()) <= 255 and part[0] != "." for part in path.split("/"))


ReadFiles = Callable[[Collection[str]], Mapping[str, bytes]]  # gives content by reference


class FileStore(ABC):
    """Gives the content behind the references in a bundle."""

    @abstractmethod
    async def read_each(self, refs: Collection[str]) -> Mapping[str, bytes]:
        """Returns the content of every reference, or raises `GreenroomError`."""

    async def read(self, ref: str) -> bytes:
        return (await self.read_each([ref]))[ref]

    async def tree(self, ref: str) -> dict[str, File]:
        """Returns a folder's files, by relative path."""
        manifest = read_manifest(await self.read(ref))
        contents = await self.read_each({member.ref for member in manifest.values()})
        return {path: File(contents[each.ref], each.executable) for path, each in manifest.items()}


class MemoryFiles(FileStore):
    """Holds what was read from this machine's disk, so that a later edit changes no run."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}

    def add(self, data: bytes) -> str:
        ref = reference_to(data)
        self.contents.setdefault(ref, data)
        return ref

    async def read_each(self, refs: Collection[str]) -> Mapping[str, bytes]:
        if missing := next((ref for ref in refs if ref not in self.contents), None):
            raise GreenroomError(
                f"The content of {missing} is not on this machine. Write its path in its place, or "
                "fetch it with `greenroom export --output FOLDER`."
            )
        return {ref: self.contents[ref] for ref in refs}
