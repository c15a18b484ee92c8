"""What a migration that is yet to be written may do to a SQLite database."""

import gzip
import shutil
from contextlib import closing
from pathlib import Path
from sqlite3 import connect

import pytest
import sqlalchemy as sa
from alembic import command

from greenroom.errors import GreenroomError
from greenroom.platform.backup.restore import restore
from greenroom.platform.config import Config
from greenroom.platform.storage import migrate, tables
from greenroom.platform.storage.database import Database
from tests.support.quick import starts
from tests.support.releases import RELEASES, row_counts, unpack_database

COPY_EVERY_PARENT = """
    for table in ("agents", "runs"):
        with op.batch_alter_table(table, recreate="always") as batch:
            batch.add_column(sa.Column("added", sa.Text))
"""


@pytest.fixture
def file(tmp_path):
    return unpack_database(RELEASES[-1], tmp_path / "data")


@pytest.fixture
def engine(file):
    engine = Database(f"sqlite:///{file}").engine
    with migrate.migrated(engine):
        pass
    yield engine
    engine.dispose()


@pytest.fixture
def add_migration(engine, tmp_path, monkeypatch):
    def add(body):
        with engine.connect() as db:
            head = migrate.revision_of(db)
        folder = tmp_path / "migrations"
        shutil.copytree(Path(migrate.__file__).with_name("migrations"), folder)
        (folder / "versions/next.py").write_text(
            "import sqlalchemy as sa\nfrom alembic import op\n"
            f"revision, down_revision = 'next', {head!r}\ndef upgrade():{body}"
        )
        monkeypatch.setattr(migrate, "__file__", str(tmp_path / "migrate.py"))

    return add


def test_copying_a_table_keeps_the_rows_that_refer_to_it(file, engine, add_migration):
    before = row_counts(file)
    assert before["agent_versions"] and before["run_traces"]
    add_migration(COPY_EVERY_PARENT)
    with migrate.migrated(engine) as db:
        assert migrate.revision_of(db) == "next"
    assert row_counts(file) == before

    with engine.begin() as db:  # and afterwards a deletion cascades again
        db.execute(sa.text("DELETE FROM agents"))
    assert row_counts(file)["agent_versions"] == 0


def test_a_migration_that_leaves_orphans_is_rolled_back(file, engine, add_migration):
    before = row_counts(file)
    add_migration(' op.execute("DELETE FROM runs")')
    with pytest.raises(GreenroomError, match=r"run_\w+ would refer"), migrate.migrated(engine):
        pass
    assert row_counts(file) == before


def test_a_new_migration_has_boolean_defaults_that_postgresql_takes(engine, add_migration):
    add_migration(" pass")
    flags = (sa.Column(str(on), sa.Boolean, server_default=on) for on in (sa.true(), sa.false()))
    table = sa.Table("flags", tables.metadata, *flags)
    try:
        with migrate.migrated(engine) as db:
            script = command.revision(migrate.alembic_config(db), "Add", autogenerate=True)
    finally:
        tables.metadata.remove(table)
    text = Path(script.path).read_text()
    assert "server_default=sa.true()" in text and "server_default=sa.false()" in text


def test_a_backup_with_orphans_is_refused(tmp_path):
    starts("a database")
    whole = gzip.decompress((RELEASES[-1] / "backup.jsonl.gz").read_bytes())
    damaged = tmp_path / "damaged"
    damaged.write_bytes(gzip.compress(whole.replace(b'["sums"', b'["other"', 1)))
    config = Config(data_dir=tmp_path / "new")
    engine = Database(config.database).engine
    with pytest.raises(GreenroomError, match="damaged"):
        restore(config, engine, damaged)
    engine.dispose()
    assert not config.vault_key_file.exists()
    with closing(connect(config.data_dir / "greenroom.db")) as db:
        assert db.execute("SELECT name FROM sqlite_schema").fetchall() == []
