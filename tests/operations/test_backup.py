import gzip
import json
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
import sqlalchemy as sa

from greenroom.errors import ConfigError
from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.config import Config
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.migrate import migrating, upgrade
from tests.support.files import upload_folder
from tests.support.model_server import KEY, Turn, call
from tests.support.platform import PlatformServer
from tests.support.work import Echo, ended, halfway

TEXT = "Naïve “quotes”, 日本語, \u2028, \\ and\nlines"


@contextmanager
def engine_of(config):
    engine = Database(config.database).engine
    try:
        yield engine
    finally:
        engine.dispose()


def saved(server, file, with_key=True):
    return back_up(server.config, server.core.database.engine, file, with_key=with_key)


def restored(file, folder, url=""):
    config = Config(data_dir=folder, database_url=url)
    with engine_of(config) as engine:
        return restore(config, engine, file)


def contents(config):
    with engine_of(config) as engine, engine.connect() as db:
        return {
            name: db.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in tables.metadata.tables.items()
        }


@pytest.fixture
def small(tmp_path):
    """A backup with its key, from a server that has stopped."""
    with PlatformServer(tmp_path / "old") as server:
        server.staged("faq")
        saved(server, tmp_path / "backup")
    return tmp_path / "backup"


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_every_table_comes_back_the_same_on_either_database(
    platform, model_server, postgres, tmp_path, target
):
    platform.connect(model_server, price_in_per_mtok=0.1, price_out_per_mtok=0.7)
    platform.put("/settings", {"keep_transcripts_days": 30, "keep_usage_days": None})
    platform.put("/secrets", {"name": "crm", "value": "a-value"})
    platform.staged("faq", llm={"connection": "main"}, instructions=TEXT, memory={"scope": "agent"})
    platform.promote("faq")
    folder = upload_folder(platform, {f"{n}.bin": bytes(range(n)) for n in range(0, 256, 10)})
    platform.post("/catalog/skills", skill := {"name": "pdf", "content": "Run.", "files": folder})
    platform.agent("reader", skills=[skill])
    model_server.script(call("memory__remember", content="The hotel limit is 180."), "Noted.")
    platform.chat("faq", TEXT)
    platform.get("/runs")
    done = saved(platform, tmp_path / "backup")
    assert done.rows["files"] == done.rows["agent_files"] == done.rows["catalog_files"] == 27
    assert done.rows.keys() == tables.metadata.tables.keys()

    url = postgres.new_database() if target == "postgresql" else ""
    assert restored(tmp_path / "backup", tmp_path / "new", url).rows == done.rows
    copy = PlatformServer(tmp_path / "new", database_url=url, token=platform.token)
    assert contents(copy.config) == contents(platform.config)
    with copy:
        assert copy.get("/usage") == platform.get("/usage") != []
        assert len(copy.get("/runs?text=naive+hotel")) == 1
        model_server.respond(
            lambda seen: Turn(seen.last) if seen.results else call("memory__recall", query="hotel")
        )
        assert "180" in copy.chat("faq", "Limit?")["reply"]
        assert model_server.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
        copy.agent("more")  # numbering goes on where it was
        assert copy.get("/audit")[0]["id"] == platform.get("/audit")[0]["id"] + 1


def test_a_backup_under_writes_is_one_moment(platform, tmp_path):
    enough = threading.Event()

    def write():
        for number in count():
            platform.agent(f"agent-{number}")
            if enough.is_set():
                return

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            counts = [saved(platform, tmp_path / f"backup-{n}").rows for n in range(3)]
        finally:
            enough.set()
        writing.result()
    assert counts[-1]["agents"]
    assert all(rows["agents"] == rows["agent_versions"] == rows["audit"] for rows in counts)


def test_a_test_run_that_was_under_way_goes_on_after_a_restore(tmp_path, model_server):
    echo = Echo(model_server)
    with PlatformServer(tmp_path / "old") as server:
        server.connect(model_server)
        run = halfway(server, echo)
        saved(server, tmp_path / "backup")
    echo.release()
    restored(tmp_path / "backup", tmp_path / "new")
    with PlatformServer(tmp_path / "new", token=server.token) as copy:
        assert ended(copy, run)["summary"] == "2 passed"
    assert len(echo.asked("quick")) == 1


def test_the_commands_say_whether_the_key_is_in_it(greenroom, tmp_path):
    old = ["--data-dir", tmp_path / "old"]
    assert "no Greenroom database" in greenroom("backup", *old, status=2).stderr
    with PlatformServer(tmp_path / "old") as server:
        server.staged("faq")
        assert "is NOT in it" in greenroom("backup", "bare", *old).stdout
        whole = greenroom("backup", "--with-key", "--json", *old).json
    key = server.config.vault_key_file.read_bytes()
    assert whole["includes_vault_key"]
    assert stat.S_IMODE((greenroom.cwd / whole["file"]).stat().st_mode) == 0o600
    assert key.strip() not in gzip.decompress((greenroom.cwd / "bare").read_bytes())

    assert "No server will start" in greenroom("restore", "bare", "--data-dir", "one").stderr
    assert greenroom("restore", whole["file"], "--data-dir", "two").stderr == ""
    assert (greenroom.cwd / "two" / "vault.key").read_bytes() == key


def test_nothing_that_is_there_is_replaced(platform, small, tmp_path):
    platform.agent("mine")
    before, file = contents(platform.config), small.read_bytes()
    with pytest.raises(ConfigError, match="already holds a Greenroom database"):
        restored(small, platform.config.data_dir, platform.config.database_url)
    with pytest.raises(ConfigError, match="already exists"):
        saved(platform, small)
    assert (contents(platform.config), small.read_bytes()) == (before, file)

    (key := tmp_path / "keyed" / "vault.key").parent.mkdir()
    key.write_text("another database's key")
    with pytest.raises(ConfigError, match="never replaces it"):
        restored(small, key.parent)
    assert key.read_text() == "another database's key"


@pytest.mark.unmigrated
def test_a_bad_file_restores_nothing_and_a_good_one_may_follow(small, start, tmp_path):
    data, config = small.read_bytes(), start().config
    lines = gzip.decompress(data).splitlines(keepends=True)

    def with_manifest(**changes):
        first = json.dumps(json.loads(lines[0]) | changes).encode() + b"\n"
        return gzip.compress(b"".join([first, *lines[1:]]))

    for content, said in [
        (b"", "not a file that"),
        (b"SQLite format 3\0", "not a file that"),
        (gzip.compress(b"[1]\n"), "not a file that"),
        (data[:-20], "damaged|not a file"),
        (data[:-8] + bytes(8), "damaged|not a file"),
        (gzip.compress(b"".join(lines[:-1])), "damaged"),
        (gzip.compress(b"".join([*lines[:-1], b"[1]\n", lines[-1]])), "damaged"),
        (with_manifest(format=2), "Upgrade Greenroom"),
        (with_manifest(revision="9999"), "Upgrade Greenroom"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ConfigError, match=said):
            restored(tmp_path / "bad", config.data_dir, config.database_url)
        assert not config.vault_key_file.exists()
    assert restored(small, config.data_dir, config.database_url).rows["agents"] == 1


@pytest.mark.unmigrated
def test_a_backup_of_an_earlier_release_is_brought_up_to_date(start, tmp_path):
    config = start().config
    config.data_dir.mkdir()
    with engine_of(config) as engine:
        with migrating(engine) as db:
            upgrade(db, "0001")
            db.execute(tables.state.insert().values(id=1, revision=7, vault_fingerprint="f"))
            db.execute(sa.text("CREATE TABLE of_a_neighbour (id INTEGER)"))
        rows = back_up(config, engine, tmp_path / "backup", with_key=False).rows
    assert "sign_ins" not in rows and "of_a_neighbour" not in rows
    restored(tmp_path / "backup", tmp_path / "new")
    now = contents(Config(data_dir=tmp_path / "new"))
    assert (now["platform_state"], now["sign_ins"]) == ([(1, 7, "f")], [])
