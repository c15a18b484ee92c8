"""Uploaded files in the database: reading them for a run, and deleting those that nobody holds."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta

import sqlalchemy as sa

from greenroom.agents.file_store import FileStore, ReadFiles
from greenroom.errors import GreenroomError
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.tables import agent_files, catalog_files, file_uploads, files
from greenroom.platform.storage.types import now

UPLOAD_LIFE = timedelta(hours=24)  # for its key to attach it to something
_BATCH = 1000


class StoredFiles(FileStore):
    """Reads a bundle's files. They were checked against its author's key when it was saved."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read_each(self, refs: Collection[str]) -> Mapping[str, bytes]:
        return await self._database.read(lambda db: _all_of(db, refs))


def reader_beside(db: sa.Connection) -> ReadFiles:
    """Returns a reader for slow work, which has no transaction. A file's content never changes."""

    def read(refs: Collection[str]) -> Mapping[str, bytes]:
        with db.engine.connect() as own:
            return _all_of(own, refs)

    return read


def _all_of(db: sa.Connection, refs: Collection[str]) -> Mapping[str, bytes]:
    found = contents_of(db, refs)
    if lost := next((ref for ref in refs if ref not in found), None):
        raise GreenroomError(f"The server no longer has the file {lost}. Apply the agent again.")
    return found


def contents_of(db: sa.Connection, refs: Iterable[str]) -> dict[str, bytes]:
    query = sa.select(files.c.ref, files.c.data)
    rows = (row for some in batches(refs) for row in db.execute(query.where(files.c.ref.in_(some))))
    return {row.ref: row.data for row in rows}


def batches(refs: Iterable[str]) -> Iterator[list[str]]:
    """Splits references into as many as one statement takes."""
    every = list(dict.fromkeys(refs))
    return (every[start : start + _BATCH] for start in range(0, len(every), _BATCH))


async def sweep_files(database: Database) -> int:
    """Deletes the files that no agent, catalog entry or recent upload holds, and counts them."""
    expired = file_uploads.delete().where(file_uploads.c.uploaded_at < now() - UPLOAD_LIFE)
    await database.record(lambda db: db.execute(expired))
    holders = (agent_files, catalog_files, file_uploads)
    unheld = [~sa.exists().where(table.c.ref == files.c.ref) for table in holders]
    found = await database.read(lambda db: db.scalars(sa.select(files.c.ref).where(*unheld)).all())

    async def delete(refs: list[str]) -> int:
        # A change takes turns with uploads and saves, one of which may have claimed a file since.
        those = files.delete().where(files.c.ref.in_(refs), *unheld)
        return await database.change(lambda db: db.execute(those).rowcount)

    return sum([await delete(refs) for refs in batches(found)])
