"""Uploading files, and attaching them to what is saved.

A key has the files that it uploaded and those that its agents hold. To that key, every other file
is missing, whether or not it is stored, so a hash alone opens nothing.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from greenroom.agents.file_store import (
    MAX_FILE_BYTES,
    MAX_FOLDER_FILES,
    REFERENCE,
    Manifest,
    ReadFiles,
    is_reference,
    read_manifest,
    reference_to,
)
from greenroom.agents.problems import Lines, Location, Problem, SpecError
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import Section, matching
from greenroom.agents.spec.paths import PathField, path_fields
from greenroom.agents.spec.rows.frozen import faults_in_rows, paths_in_rows
from greenroom.agents.spec.schema import Spec
from greenroom.errors import GreenroomError
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Invalid, NotFound, TooLarge
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.files import batches, contents_of, reader_beside
from greenroom.platform.storage.tables import agent_files, catalog_files, file_uploads, files, links

MAX_UPLOADED_BYTES = 2 << 30  # by one key, within the life of an upload
# A listing takes about 120 bytes for each file.
_MOST_LOADED = {"datasets": 200 << 20, "folder listings": 16 << 20}

_Rows = tuple[list[tuple[Location, str]], list[PathField]]
Reference = Annotated[str, matching(REFERENCE, "sha256: and 64 lower-case hexadecimal digits")]

_NOT_UPLOADED = (
    "which this key has not uploaded and its agents do not have. Write the path in a file, and "
    "run `greenroom apply` on that. `greenroom export --output FOLDER` fetches a server's files."
)


class References(Input):
    refs: list[Reference] = Field(max_length=MAX_FOLDER_FILES)


class Contents(BaseModel):
    """Holds files in base64, by reference. Unlike a spec, it has room for large values."""

    model_config = ConfigDict(extra="forbid")

    files: dict[Reference, str] = Field(max_length=MAX_FOLDER_FILES)


class Missing(View):
    missing: list[str]


class Uploaded(View):
    files: int
    bytes: int


@reads("user")
def find_missing(tx: Tx, asked: References) -> Missing:
    """Says which of these files the key must upload before it can save a spec that names them."""
    had = _sizes(tx, asked.refs)
    return Missing(missing=[ref for ref in dict.fromkeys(asked.refs) if ref not in had])


@changes("user")
def upload(tx: Tx, sent: Contents) -> Uploaded:
    """Stores files, each under the hash of its content. The key has a day to attach them."""
    contents = {ref: _decoded(ref, text) for ref, text in sent.files.items()}
    size = sum(map(len, contents.values()))
    so_far = sa.select(sa.func.sum(files.c.size)).join_from(file_uploads, files)
    so_far = so_far.where(file_uploads.c.key_id == tx.caller.key_id)
    if (tx.db.scalar(so_far) or 0) + size > MAX_UPLOADED_BYTES:
        raise TooLarge(f"A key can upload {MAX_UPLOADED_BYTES >> 30} GB in a day. Try again later.")
    for refs in batches(contents):
        new = set(refs) - set(tx.db.scalars(sa.select(files.c.ref).where(files.c.ref.in_(refs))))
        rows = [{"ref": ref, "size": len(contents[ref]), "data": contents[ref]} for ref in new]
        upsert(tx.db, files, rows)
    stamp = {"key_id": tx.caller.key_id, "uploaded_at": tx.now}
    upsert(tx.db, file_uploads, [{"ref": ref, **stamp} for ref in contents])
    tx.audit("files.upload", "files", files=len(contents), bytes=size)
    return Uploaded(files=len(contents), bytes=size)


@reads("view")
def download(tx: Tx, asked: References) -> Contents:
    """Gives the first of these files, as many as fit in 20 MB. Ask again for the rest."""
    sizes = _sizes(tx, asked.refs)
    if missing := next((ref for ref in asked.refs if ref not in sizes), None):
        raise NotFound(f"This key has not uploaded {missing}, and its agents do not have it.")
    chosen, room = [], MAX_FILE_BYTES
    for ref in dict.fromkeys(asked.refs):
        if (room := room - sizes[ref]) < 0:
            break
        chosen.append(ref)
    contents = contents_of(tx.db, chosen)
    return Contents(files={ref: base64.b64encode(contents[ref]).decode() for ref in chosen})


@reads("view")
def list_folders(tx: Tx, refs: list[str]) -> list[dict[str, int]]:
    """Gives the size of each file, by its path, in each of these folders that the key has."""
    found = contents_of(tx.db, _sizes(tx, refs))
    manifests = [manifest_of(tx, ref, found[ref]) for ref in refs if ref in found]
    sizes = _sizes(tx, (each.ref for manifest in manifests for each in manifest.values()))
    return [{path: sizes.get(each.ref, 0) for path, each in listed.items()} for listed in manifests]


def check_files(
    tx: Tx,
    section: Section,
    at: Location = (),
    lines: Lines | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> set[str]:
    """Returns every file that a section needs. Raises `SpecError` if one is lacking or unsound.

    `earlier` is the spec that it replaces, whose datasets have been checked already.
    """
    needed = _check_fields(tx, path_fields(section), at, lines)
    if isinstance(section, Spec) and section.datasets:
        rows = load_files(tx, "datasets", needed & {each.file for each in section.datasets})
        nothing: _Rows = [], []
        faults, named = tx.apart(_read_rows, section, rows, earlier or {}, meanwhile=nothing)
        if faults:
            raise SpecError(Problem.at((*at, *place), text, lines) for place, text in faults)
        needed |= _check_fields(tx, named, at, lines)
    return needed


def load_files(tx: Tx, kind: str, refs: Iterable[str]) -> dict[str, bytes]:
    """Loads files to check them. Many agents may name one, so a request has a limit on them all."""
    found: dict[str, bytes] = {}
    for ref in sorted(set(refs)):
        found |= contents_of(tx.db, [ref])
        tx.loaded[kind] += len(found.get(ref, b""))
        if tx.loaded[kind] > (most := _MOST_LOADED[kind]):
            raise TooLarge(
                f"One request can name {most >> 20} MB of {kind}, counted for each agent that "
                "names them. Save fewer agents at once, or give each fewer."
            )
    return found


def manifest_of(tx: Tx, ref: str, data: bytes) -> Manifest:
    """Parses a folder's listing, outside the transaction."""
    return tx.apart(read_manifest, data, key=ref, meanwhile={})


def _read_rows(spec: Spec, rows: Mapping[str, bytes], earlier: Mapping[str, Any]) -> _Rows:
    """Returns the faults of a spec's datasets or, if they have none, the paths that they name."""
    faults = list(faults_in_rows(spec, rows, earlier))
    return faults, [] if faults else paths_in_rows(path_fields(spec), rows)


def _check_fields(tx: Tx, fields: list[PathField], at: Location, lines: Lines | None) -> set[str]:
    needed: set[str] = set()
    problems = []
    counted: defaultdict[Location, list[int]] = defaultdict(list)
    # Many cases may share one folder, which is checked at the first of them.
    for field in {(f.value, f.content): f for f in reversed(fields)}.values():
        try:
            shared = counted[field.location[:-1]] if field.content.documents else []
            needed |= _files_of(tx, field, shared)
        except TooLarge:
            raise
        except GreenroomError as error:
            problems.append(Problem.at((*at, *field.location), str(error), lines))
    if problems:
        raise SpecError(problems)
    return needed


def attach_to_agent(tx: Tx, slug: str, refs: set[str], member: str | None = None) -> None:
    """Keeps files for as long as an agent exists, like its versions and bundles."""
    if refs:
        holder = {"agent": slug, "member": member or slug}
        new = refs - set(tx.db.scalars(sa.select(agent_files.c.ref).filter_by(**holder)))
        if new:
            tx.db.execute(agent_files.insert(), [{**holder, "ref": ref} for ref in new])


def attach_to_entries(tx: Tx, kind: str, refs: Mapping[str, set[str]]) -> None:
    """Replaces the files that each named catalog entry keeps."""
    tx.db.execute(catalog_files.delete().filter_by(kind=kind).where(catalog_files.c.name.in_(refs)))
    if rows := [{"kind": kind, "name": name, "ref": ref} for name in refs for ref in refs[name]]:
        tx.db.execute(catalog_files.insert(), rows)


def attach_bundle(tx: Tx, bundle: Bundle) -> None:
    """Keeps a bundle's files, which must outlive the catalog entries and subagents it froze."""
    read = reader_beside(tx.db)
    for member in bundle.walk():
        sections = (member.spec, *member.skills.values(), *member.plugins.values())
        fields = [field for section in sections for field in path_fields(section)]
        # An agent has held what its own rows name since it was saved.
        datasets = [] if member is bundle else [each.file for each in member.spec.datasets]
        refs = {field.value for field in fields}
        if datasets or any(field.content.folder for field in fields):
            key = member.hash, bool(datasets)
            refs = tx.apart(_files_named, fields, datasets, read, key=key, meanwhile=refs)
        attach_to_agent(tx, bundle.slug, refs, member.slug)


def _files_named(fields: list[PathField], datasets: list[str], read: ReadFiles) -> set[str]:
    """Returns the files that some fields name, with those in their folders and their datasets."""
    fields = [*fields, *(paths_in_rows(fields, read(datasets)) if datasets else ())]
    refs = {field.value for field in fields}
    for folder in {field.value for field in fields if field.content.folder}:
        refs.update(each.ref for each in read_manifest(read([folder])[folder]).values())
    return refs


def _files_of(tx: Tx, field: PathField, counted: list[int]) -> set[str]:
    """Checks one field. `counted` has the sizes of the files that share its limits."""
    ref = field.value
    if not is_reference(ref):
        raise GreenroomError(
            f"'{ref[:200]}' is a path, and the server reads no path. Put the spec in a file and "
            "run `greenroom apply` on it, which uploads what its paths lead to."
        )
    sizes = _sizes(tx, [ref])
    if not sizes:
        if tx.dry_run:
            return set()
        raise GreenroomError(f"names {ref}, {_NOT_UPLOADED}")
    members = [ref]
    if field.content.folder:
        manifest = manifest_of(tx, ref, load_files(tx, "folder listings", [ref])[ref])
        members = [each.ref for each in manifest.values()]
        sizes = _sizes(tx, members[: field.content.most_files])
    counted += (sizes.get(each, 0) for each in members)
    if excess := field.content.excess(len(counted), sum(counted)):
        raise GreenroomError(f"{excess}.")
    if (lacking := next((each for each in members if each not in sizes), None)) and not tx.dry_run:
        raise GreenroomError(f"is a folder that holds {lacking}, {_NOT_UPLOADED}")
    return {ref, *sizes}


def _sizes(tx: Tx, refs: Iterable[str]) -> Mapping[str, int]:
    """Gives the size of each of these files that the caller has."""
    caller = tx.caller

    def held(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
        return sa.exists().where(table.c.ref == files.c.ref, *conditions)

    ways = [
        held(file_uploads, file_uploads.c.key_id == caller.key_id),
        held(
            agent_files, caller.visible(agent_files.c.agent), caller.visible(agent_files.c.member)
        ),
    ]
    # Catalog entries count for those who can export them.
    if caller.has("release"):
        released = caller.visible(links.c.agent, "release")
        used = sa.select(links.c.name).where(links.c.kind == "skill", released)
        within = [] if caller.reached("release") is None else [catalog_files.c.name.in_(used)]
        ways.append(held(catalog_files, catalog_files.c.kind == "skills", *within))
    if caller.has("admin") and caller.reached() is None:
        ways.append(held(catalog_files))
    query = sa.select(files.c.ref, files.c.size).where(sa.or_(*ways))
    found = (tx.db.execute(query.where(files.c.ref.in_(some))) for some in batches(refs))
    return {row.ref: row.size for rows in found for row in rows}


def _decoded(ref: str, text: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise Invalid(f"The content of {ref} is not base64.") from None
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"{ref} is over the limit of {MAX_FILE_BYTES >> 20} MB for one file.")
    if (actual := reference_to(data)) != ref:
        raise Invalid(f"The content that was sent as {ref} has the hash {actual}.")
    return data
