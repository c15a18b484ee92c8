"""What a key may do, by its scopes, its team and its owner's roles."""

import pytest

from greenroom.platform.storage import tables


@pytest.fixture
def teams(platform):
    for team in ("sales", "support", "legal"):
        platform.post("/agents", {"name": team, "team": team, "spec": {}})
    platform.agent("teamless")
    platform.post("/people", {"name": "ana"})
    for role, team in (("release", "sales"), ("user", "support")):
        platform.post("/roles", {"role": role, "team": team, "person": "ana"})


def slugs(client):
    return [agent["slug"] for agent in client.get("/agents")]


def test_a_key_has_its_owners_role_in_each_team(platform, teams):
    key = platform.key("admin", owner="ana")

    assert slugs(key) == ["sales", "support"]
    key.get("/keys", status=403)
    key.delete("/agents/support", status=403)
    assert key.delete("/agents/legal", status=404)["detail"] == "There is no agent 'legal'."
    key.delete("/agents/sales")


def test_a_key_loses_what_its_owner_loses(platform, teams):
    key = platform.key("user", owner="ana")
    assert slugs(key) == ["sales", "support"]

    platform.sql(tables.roles.delete().filter_by(team="sales"))

    assert slugs(key) == ["support"]


def test_a_key_can_be_limited_to_a_team(platform, teams):
    assert slugs(platform.key("user", team="legal")) == ["legal"]
    assert slugs(platform.key("user", team="sales", owner="ana")) == ["sales"]
    platform.key("user", team="legal", owner="ana").get("/agents", status=403)
