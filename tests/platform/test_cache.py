"""What a process keeps in memory, and what makes it look again."""

import pytest

from greenroom.platform.storage import tables
from tests.support.command import wait_until


def served(server, slug, env="stage"):
    """The version that answers, or else the status of the refusal."""
    response = server.request("POST", f"/agents/{slug}/chat", {"message": "Hi", "env": env})
    return response.json().get("version", response.status_code)


@pytest.fixture
def other(platform, start):
    with start(token=platform.token) as replica:
        yield replica


def test_a_change_to_one_agent_has_no_other_loaded_again(platform):
    for slug in ("faq", "busy"):
        platform.staged(slug)
        served(platform, slug)
    platform.patch("/agents/faq", {"instructions": "Not deployed."})
    platform.patch("/agents/busy", {"instructions": "Deployed."})
    platform.deploy("busy")
    with platform.queries() as seen:
        assert (served(platform, "faq"), served(platform, "busy")) == (1, 2)
    assert sum("FROM bundles" in query for query in seen) == 1


def test_each_change_to_a_deployment_holds_here_at_once_and_soon_elsewhere(platform, other):
    def expect(stage, prod):
        def answers(server):
            return served(server, "faq", "stage"), served(server, "faq", "prod")

        assert answers(platform) == (stage, prod)
        wait_until(lambda: answers(other) == (stage, prod))

    platform.staged("faq")
    platform.promote("faq")
    expect(1, 1)
    platform.patch("/agents/faq", {"instructions": "New."})
    platform.deploy("faq")
    platform.promote("faq")
    expect(2, 2)
    platform.deploy("faq", "prod", bundle="previous")
    expect(2, 1)
    platform.post("/agents/faq/stop", {"env": "stage"})
    expect(503, 1)
    platform.deploy("faq")
    expect(2, 1)
    platform.delete("/agents/faq")
    expect(404, 404)


def test_a_database_that_went_back_in_time_is_believed(platform, other):
    platform.staged("faq")
    assert served(platform, "faq") == 1
    wait_until(lambda: served(other, "faq") == 1)

    def go_back(db):
        for table in (tables.deployments, tables.outdated):
            db.execute(table.delete())
        db.execute(tables.state.update().values(revision=-1))

    platform.run(platform.core.database.change(go_back))
    wait_until(lambda: served(other, "faq") == 503)
