"""The audit log says who changed what, and finds it."""

import json

import pytest

from greenroom.platform.core.changes import changed
from tests.support.console import Console
from tests.support.people import sign_in_as
from tests.support.platform import PlatformServer
from tests.support.releases import RELEASES, unpack_database


def test_entries_are_found_by_person_and_by_what_changed(start):
    def found(**query):
        return [(each["action"], each["target"]) for each in platform.get("/audit", params=query)]

    with start() as platform:
        zoe = sign_in_as(platform, "Zoé")
        platform.post("/roles", {"role": "user", "person": "Zoé"})
        zoe.post("/agents", {"name": "Équipe 100%", "slug": "one", "spec": {}})
        zoe.key("user", name="laptop").patch("/agents/one", {"instructions": "Привет"})
        platform.post("/agents", {"name": "Equipe 1000", "slug": "two", "spec": {}})

        [update] = platform.get("/audit", params={"person": " ZOE", "q": "привет INSTRUCTIONS"})
        assert (update["person"], update["credential"]) == ("Zoé", "key laptop")
        assert found(q="équipe") == [("agent.create", "two"), ("agent.create", "one")]
        assert found(q="100%") == found(q="equipe", person="zoé") == [("agent.create", "one")]
        assert found(person=update["key_id"]) == [("agent.update", "one")]
        assert found(person="zo") == found(q="\0") == []
        assert platform.get("/audit?target=two")[0]["person"] is None
        page = Console(platform.url, platform.token).get("/audit?person=zoe&q=EQUIPE").text
        assert "name: Équipe 100%" in page and "Equipe 1000" not in page


def test_each_kind_of_change_has_its_before_and_after_and_no_secret(platform):
    def last(action, field):
        sides = platform.get(f"/audit?action={action}")[0]["detail"]["changes"][field]
        return sides["before"], sides["after"]

    platform.agent("faq")
    for n in (1, 2):
        hush = f"hush-{n}-hush"
        platform.put("/secrets", {"name": "crm", "value": hush, "hosts": [f"{n}.example.com"]})
        llm = {"name": "main", "base_url": "https://m.example.com/v1", "api_key": hush}
        platform.post("/catalog/llm", llm | {"model_name": f"m{n}"})
        mcp = {"name": "crm", "url": f"https://example.com/?k={hush}", "headers": {"X-Id": hush}}
        platform.post("/catalog/mcps", mcp)
        platform.post("/catalog/skills", {"name": "tone", "description": "d", "content": f"c{n}"})
        cases = [{"name": "a", "input": hush, "expect_contains": "x"}]
        platform.patch("/agents/faq", {"owner": f"o{n}", "instructions": f"i{n}", "tests": cases})
        platform.deploy("faq")
        platform.post("/budgets", {"scope_type": "company", "amount_usd": n})
        platform.put("/settings", {"keep_transcripts_days": n})
        platform.put("/agents/faq/text", {"keep": n == 1})
        platform.put("/governance", {"dlp": {"patterns": {"id": f"ID{n}"}}})
    platform.post("/agents/faq/stop", {})
    for path in ("/secrets/crm", "/catalog/skills/tone", "/agents/faq"):
        platform.delete(path)

    assert last("secret.put", "hosts") == (["1.example.com"], ["2.example.com"])
    assert last("secret.put", "value") == last("llm.key", "key") == ("(hidden)", "(replaced)")
    assert last("llm.put", "model_name") == ("m1", "m2")
    assert last("mcps.put", "headers.X-Id") == ("(hidden)", "(hidden)")
    assert last("skills.put", "content") == ("c1", "c2")
    assert last("agent.update", "owner") == ("o1", "o2")
    assert last("agent.update", "instructions") == ("i1", "i2")
    assert len(set(last("agent.update", "tests"))) == 2
    assert last("agent.deploy", "stage.version") == (2, 3)
    assert last("budget.update", "amount_usd") == (1, 2)
    assert last("settings.put", "keep_transcripts_days") == (1, 2)
    assert last("agent.text", "keep") == (True, False)
    assert last("governance.put", "dlp.patterns.id") == ("ID1", "ID2")
    assert last("agent.stop", "stage.version") == (3, None)
    assert last("secret.delete", "hosts") == (["2.example.com"], None)
    assert last("skills.delete", "content") == ("c2", None)
    assert last("agent.delete", "owner") == ("o2", None)
    assert "hush" not in json.dumps(platform.get("/audit?limit=1000"))
    assert platform.get("/audit?q=hush") == []


def test_a_long_value_is_cut_to_where_it_differs():
    old = "a" * 5000 + "old" + "z" * 5000
    [(before, after)] = map(
        dict.values, changed({"x": old}, {"x": old.replace("old", "new")})["changes"].values()
    )
    assert "aoldz" in before and "anewz" in after and len(before) < 500
    assert changed({"x": [], "y": 1}, {"y": 1}) == {}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_entries_can_be_searched(release, tmp_path):
    unpack_database(release, tmp_path / "data")
    with PlatformServer(
        tmp_path / "data", admin_token="the-token-of-the-tests", works=False
    ) as platform:
        created = platform.get("/audit?action=agent.create")
        assert created and platform.get("/audit?q=AGENT.CREATE") == created
