"""What each release stored, as scripts/store_release.py left it under tests/releases/."""

import gzip
import hashlib
import io
import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import datetime

import sqlalchemy as sa

from greenroom.folders import state_dir
from greenroom.platform.maintenance.startup import read_key
from greenroom.platform.storage import tables
from greenroom.platform.storage.cipher import VaultKey
from greenroom.platform.storage.types import Sealed, Time, now
from tests.support.parts import ROOT
from tests.support.quick import starts

FOLDER = ROOT / "tests" / "releases"
RELEASES = sorted(
    (path.parent for path in FOLDER.glob("*/facts.json")),
    key=lambda path: [int(number) for number in path.name.split(".")],
)

# A bundle freezes its model's address, so it needs one with no port that could be taken. The
# scripted server answers for this one as its proxy.
MODEL_URL = "http://model.invalid/v1"
WORKSPACE = "/WORKSPACE"  # stands for the project's path, in sessions and trust records
RECEIVER = "http://receiver.invalid"  # stands for a test's own server, in unsent messages


def unpack_database(release, data_dir):
    starts("a database")
    data_dir.mkdir()
    shutil.copy(release / "vault.key", data_dir)
    file = data_dir / "greenroom.db"
    file.write_bytes(gzip.decompress((release / "greenroom.db.gz").read_bytes()))
    return file


def as_if_just_stored(db, release, stored_at, receiver):
    """Moves each time on, so that nothing has expired, and addresses messages to `receiver`."""
    key = VaultKey(read_key(release / "vault.key"))
    passed = now() - datetime.fromisoformat(stored_at)

    def renewed(column, row):
        if isinstance(column.type, Time):
            return row[column.name] + passed
        text = key.open(column, row)
        if RECEIVER not in text:
            return row[column.name]
        return key.seal(column, row, text.replace(RECEIVER, receiver))

    for table in tables.metadata.sorted_tables:
        columns = [c for c in table.c if isinstance(c.type, Time | Sealed) and not c.primary_key]
        for row in db.execute(table.select()).mappings().all():
            if values := {c.name: renewed(c, row) for c in columns if row[c.name]}:
                same = sa.and_(*(part == row[part.name] for part in table.primary_key))
                db.execute(table.update().where(same).values(values))


def pack_workspace(root, file):
    """Packs a project and the terminal's state, with words for all that depends on their paths."""
    words = _words_for(root)
    with tarfile.open(file, "w:gz") as archive:
        for path in sorted([*root.rglob("*"), *state_dir().rglob("*")]):
            member = tarfile.TarInfo(_replaced(bytes(path), words).decode().lstrip("/"))
            content = b"" if path.is_dir() else _replaced(path.read_bytes(), words)
            member.type = tarfile.DIRTYPE if path.is_dir() else tarfile.REGTYPE
            member.size = len(content)
            if path.suffix != ".sample":  # git's hooks
                archive.addfile(member, io.BytesIO(content))


def unpack_workspace(file, root):
    places = {word: text for text, word in _words_for(root).items()}
    with tarfile.open(file) as archive:
        for member in archive:
            path = root / _replaced(f"/{member.name}".encode(), places).decode()
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile():
                path.write_bytes(_replaced(archive.extractfile(member).read(), places))


def _words_for(root):
    digest, of_git = (hashlib.sha256(bytes(path)).hexdigest() for path in (root, root / ".git"))
    words = {str(root): WORKSPACE, str(state_dir()): "/STATE", of_git[:12]: "HASH-OF-GIT"}
    return words | {digest[:32]: "LONG-HASH", digest[:16]: "SHORT-HASH"}


def _replaced(content, replacements):
    if b"\0" not in content:  # In a binary file, that would shift what follows.
        for old, new in replacements.items():
            content = content.replace(old.encode(), new.encode())
    return content


def row_counts(file):
    with closing(sqlite3.connect(file)) as db:
        names = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        return {
            name: db.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for (name,) in names
        }
