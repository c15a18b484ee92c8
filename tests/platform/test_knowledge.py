"""An agent's documents on each database, from their upload until their text is gone."""

from greenroom.platform.storage.tables import file_uploads
from tests.support.command import wait_until
from tests.support.files import upload_folder
from tests.support.model_turns import call, say


def test_a_deleted_agents_text_leaves_the_cache_and_anothers_stays(start, model_server):
    search = call("knowledge__search", query="kettle")
    model_server.respond(lambda seen: say(seen.last) if seen.turn else search)
    with start() as platform:
        platform.connect(model_server)
        for slug in ("gone", "kept"):
            folder = upload_folder(platform, {"a.md": f"# Café\nThe kettle is {slug}.".encode()})
            platform.staged(slug, llm={"connection": "main"}, knowledge=[folder])
            found = platform.chat(slug, "Kettle?")["reply"]
            assert found == f"[1] a.md: Café\n# Café\nThe kettle is {slug}."
        platform.delete("/agents/gone")
        platform.sql(file_uploads.delete())  # as after a day

    cache = platform.config.data_dir / "cache/knowledge"
    with start(token=platform.token):  # A process sweeps at its start.
        wait_until(lambda: len([*cache.iterdir()]) == 1)
    (index,) = cache.glob("*/index.db")
    assert b"The kettle is kept." in index.read_bytes()
