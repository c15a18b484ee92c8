import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from greenroom.errors import ConfigError, GreenroomError
from greenroom.platform.core.settings import company_dlp
from greenroom.platform.identity.keys import FROM_ENVIRONMENT
from greenroom.platform.identity.sign_ins import sign_in, signed_in
from greenroom.platform.maintenance import rotation
from greenroom.platform.maintenance.startup import find_key
from greenroom.platform.runs import event_log
from greenroom.platform.runs.owners import Owner
from greenroom.platform.storage import tables
from greenroom.platform.storage.cipher import FINGERPRINT, VaultKey
from greenroom.runtime.events import Logged
from greenroom.runtime.transcript import encode
from tests.support.command import wait_until
from tests.support.end_users import browser_of
from tests.support.gateway import ask, user
from tests.support.model_server import KEY, Call, Turn
from tests.support.platform import PlatformServer

OLD, NEW = "the-old-vault-key-of-the-tests", "the-new-vault-key-of-the-tests"


def rotate(server, **changes):
    return rotation.rotate(replace(server.config, **changes), server.core.database.engine)


def opened(server):
    """Every sealed value, opened with the key that the database names."""
    with server.core.database.engine.connect() as db:
        key = find_key(server.config, db.scalar(FINGERPRINT))
        return {
            column.table.name: sorted(
                key.open(column, row) for row in db.execute(column.table.select()).mappings()
            )
            for column in rotation.sealed_columns()
        }


def test_all_that_was_sealed_works_on_every_replica_with_no_restart(start, model_server, greenroom):
    with start() as first, start(token=first.token) as second:
        first.connect(model_server)
        first.put("/secrets", {"name": "crm", "value": "a-value"})
        session = first.run(sign_in(first.core, first.token))
        calculator = {"type": "builtin", "name": "calculator"}
        first.staged("faq", llm={"connection": "main"}, tools=[calculator])
        both = [Call("calculator", {"expression": "6*7"}), Call("look")]
        model_server.script(Turn(calls=both), "Done.")
        tools = [{"type": "function", "function": {"name": "look"}}]
        asked = ask(first.openai("faq"), tools=tools).choices[0].message
        before, old_key = opened(first), first.config.vault_key_file.read_text()
        old_masks = second.run(company_dlp(second.core.cache, second.core.cipher)).key

        browser = browser_of(first, "faq", "customer-17")

        env = {"GREENROOM_DATABASE_URL": first.config.database_url}
        flags = ["--data-dir", first.config.data_dir, "--json"]
        done = greenroom("vault", "rotate", *flags, env=env).json

        assert done["resealed"] == {name: len(values) for name, values in before.items()}
        assert opened(first) == before
        result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "Seen."}
        ask(second.openai("faq"), [user("Hello"), asked, result], tools=tools)
        assert b"42" in model_server.requests[-1].raw  # the hidden round
        assert model_server.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
        assert second.run(signed_in(second.core, session, "")).caller.scope == "admin"
        new_masks = find_key(first.config, done["fingerprint"]).derive("dlp")
        assert new_masks != old_masks
        for each in (first, second):
            parts = each.core.cache, each.core.cipher
            wait_until(lambda e=each, p=parts: e.run(company_dlp(*p)).key == new_masks)
        assert first.get("/audit")[0]["action"] == "vault.rotate"
        browser.get("/me", status=401)
        renewed = second.with_token(browser_of(first, "faq", "customer-17").token)
        assert renewed.get("/me")["user"] == "customer-17"
    with open(done["old_key_file"]) as kept:
        assert kept.read() == old_key
    with pytest.raises(ConfigError, match="does not hold"):
        start(secret_key=old_key.strip()).__enter__()


def test_what_is_sealed_during_rotations_is_never_under_a_retired_key(platform, monkeypatch):
    monkeypatch.setattr(rotation, "_BATCH", 3)
    enough, core = threading.Event(), platform.core

    platform.agent("faq")

    def write():
        number = 0
        while number < 8 or not enough.is_set():
            number += 1
            platform.put("/secrets", {"name": f"secret-{number}", "value": "value"})
            platform.run(
                event_log.keep(
                    core, str(number), "faq", Owner("", FROM_ENVIRONMENT), [Logged("round")]
                )
            )
        return number

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for _ in range(8):
                rotate(platform)
        finally:
            enough.set()
        written = writing.result()
    rotate(platform)
    found = opened(platform)
    assert found["secrets"] == ["value"] * written
    assert found["event_log_records"] == [encode(Logged("round"))] * written


def test_with_keys_in_the_environment_a_replica_that_lacks_the_new_one_says_so(start, model_server):
    with (
        start(secret_key=OLD, new_secret_key=NEW) as prepared,
        start(secret_key=OLD, token=prepared.token) as forgotten,
    ):
        prepared.connect(model_server)
        prepared.staged("faq", llm={"connection": "main"})
        with pytest.raises(ConfigError, match="GREENROOM_NEW_SECRET_KEY"):
            rotate(forgotten)
        assert rotate(prepared).fingerprint == VaultKey(NEW).fingerprint
        assert rotate(prepared).resealed == {}
        model_server.script("Hello.")
        assert prepared.chat("faq", "Hi")["reply"] == "Hello."
        refused = forgotten.put("/secrets", {"name": "crm", "value": "value"}, status=503)
        assert "was rotated" in refused["detail"]
        wait_until(lambda: forgotten.request("GET", "/ready").status_code == 503)
        assert not list(prepared.config.data_dir.glob("vault.key*"))
    with start(secret_key=NEW, token=prepared.token) as later:
        assert opened(later)["connection_keys"] == [KEY]


@pytest.mark.parametrize("step", ["_reseal", "_replace_file"])
def test_a_rotation_that_dies_leaves_a_database_that_opens(tmp_path, monkeypatch, step):
    def die(*arguments):
        raise KeyboardInterrupt

    with PlatformServer(tmp_path) as server, monkeypatch.context() as patch:
        server.put("/secrets", {"name": "crm", "value": "value"})
        patch.setattr(rotation, step, die)
        with pytest.raises(KeyboardInterrupt):
            rotate(server)
    new_key = server.config.new_vault_key_file.read_text()
    with PlatformServer(tmp_path) as again:
        assert opened(again)["secrets"] == ["value"]
        rotate(again)
        assert opened(again)["secrets"] == ["value"]
    assert server.config.vault_key_file.read_text() == new_key


def test_a_value_moved_to_another_row_does_not_open_and_stops_the_rotation(platform):
    platform.put("/secrets", {"name": "crm", "value": "value"})
    platform.sql(tables.secrets.update().values(name="other"))
    before = platform.sql(FINGERPRINT)
    with pytest.raises(GreenroomError, match="table secrets is damaged"):
        rotate(platform)
    assert platform.sql(FINGERPRINT) == before


def test_nothing_is_sealed_for_a_column_that_rotation_would_miss():
    plain = sa.Table("future", sa.MetaData(), sa.Column("token", sa.Text))
    with pytest.raises(TypeError, match="a rotation would miss it"):
        VaultKey(OLD).seal(plain.c.token, {}, "value")
