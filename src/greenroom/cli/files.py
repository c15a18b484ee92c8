"""Sends the files that specs name to a server, and fetches them into an export."""

import base64
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from greenroom.agents.file_store import (
    MAX_FOLDER_FILES,
    FileStore,
    MemoryFiles,
    read_manifest,
    reference_to,
)
from greenroom.agents.spec.entries import ApplyFile
from greenroom.agents.spec.paths import PathField, path_fields, with_paths
from greenroom.agents.spec.rows.frozen import paths_in_rows, with_paths_in_rows
from greenroom.agents.yaml_text import write_yaml
from greenroom.cli.client import Client
from greenroom.errors import ConfigError, GreenroomError
from greenroom.sandbox.sandbox import File

EXPORT_FILE = "agents.yaml"
_REQUEST_BYTES = 4 << 20


async def find_missing(client: Client, content: ApplyFile, local: MemoryFiles) -> list[str]:
    """Lists the files that `content` needs and that this key does not have on the server."""
    fields = path_fields(content)
    fields += paths_in_rows(fields, local.contents)
    needed = {field.value for field in fields}
    for folder in {field.value for field in fields if field.content.folder} & local.contents.keys():
        needed |= {each.ref for each in read_manifest(local.contents[folder]).values()}
    refs, missing = sorted(needed), []
    for start in range(0, len(refs), MAX_FOLDER_FILES):
        asked = {"refs": refs[start : start + MAX_FOLDER_FILES]}
        missing += (await client.request("POST", "files", "missing", body=asked))["missing"]
    return missing


async def upload(client: Client, contents: Mapping[str, bytes]) -> None:
    for batch in _batches(contents):
        await client.request("POST", "files", body={"files": batch})


def _batches(contents: Mapping[str, bytes]) -> Iterator[dict[str, str]]:
    batch: dict[str, str] = {}
    size = 0
    for ref, data in contents.items():
        if batch and (size + len(data) > _REQUEST_BYTES or len(batch) == MAX_FOLDER_FILES):
            yield batch
            batch, size = {}, 0
        batch[ref] = base64.b64encode(data).decode()
        size += len(data)
    if batch:
        yield batch


class ServerFiles(FileStore):
    """Reads the files that a key has on its server."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def read_each(self, refs: Collection[str]) -> Mapping[str, bytes]:
        found: dict[str, bytes] = {}
        while waiting := [ref for ref in refs if ref not in found]:
            asked = {"refs": waiting[:MAX_FOLDER_FILES]}
            answer = await self._client.request("POST", "files", "download", body=asked)
            sent = map(base64.b64decode, answer["files"].values())
            found |= {reference_to(data): data for data in sent}
            if waiting[0] not in found:
                raise GreenroomError(f"{self._client.url} sent other content for {waiting[0]}.")
        return found


async def write_export(document: dict[str, Any], store: FileStore, folder: Path) -> int:
    """Writes an apply file with paths for its references, and their files. Counts those files."""
    content = ApplyFile.model_validate(document)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise ConfigError(f"{folder} is not empty. Name a new folder.")
        count, fields = 0, path_fields(content)
        rows = await store.read_each({field.value for field in fields if field.content.rows})
        fields += paths_in_rows(fields, rows)
        for path, field in {_path_for(field): field for field in fields}.items():
            if field.content.folder:
                (folder / path).mkdir(parents=True)
                files = await store.tree(field.value)
            elif field.content.rows:  # The paths in its rows start at its own folder.
                files = {"": File(with_paths_in_rows(field, rows[field.value], _name_for))}
            else:
                files = {"": File(await store.read(field.value))}
            for name, file in files.items():
                _write(folder / path / name, file)
            count += len(files)
        if count:
            note = b"# All of these count, whatever the project around them ignores.\n!*\n"
            _write(folder / "files" / ".gitignore", File(note))
        # Last, so that an export that broke off cannot be applied.
        text = write_yaml(with_paths(content, _path_for).document())
        _write(folder / EXPORT_FILE, File(text.encode()))
    except OSError as error:
        raise ConfigError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    return count


def _path_for(field: PathField) -> str:
    return f"files/{_name_for(field)}"


def _name_for(field: PathField) -> str:
    key = next(step for step in reversed(field.location) if isinstance(step, str))
    digits = field.value.removeprefix("sha256:")[:12]
    return f"cases-{digits}.jsonl" if field.content.rows else f"{key}-{digits}"


def _write(path: Path, file: File) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o777 if file.executable else 0o666, exist_ok=False)
    path.write_bytes(file.data)
