"""Whose a key is, who may make one, and how commands name it."""

from tests.support.console import Console
from tests.support.end_users import browser_of
from tests.support.people import console_as, sign_in_as


def new(name, scope="invoke", **fields):
    return {"name": name, "scopes": [scope], **fields}


def test_a_person_has_their_own_keys_and_none_stronger_than_they_are(platform):
    ana = sign_in_as(platform, "ana")
    platform.post("/roles", {"role": "user", "team": "sales", "person": "ana"})
    others = platform.post("/keys", new("laptop"))

    key = ana.post("/keys", new("laptop", "user"))

    assert (key["owner"], key["warnings"]) == ("ana", [])
    assert [each["id"] for each in ana.get("/keys")] == [key["id"]]
    for fields in ({"scope": "release"}, {"team": "legal"}, {"names_users": True}):
        ana.post("/keys", new("more", **fields), status=422)
    for fields in ({"no_owner": True}, {"owner": "nobody"}):
        ana.post("/keys", new("more", **fields), status=403)
    for method, path in (("POST", "/keys"), ("GET", "/keys"), ("DELETE", "/keys/laptop")):
        platform.with_token(key["key"]).call(method, path, status=403)
    ana.delete(f"/keys/{others['id']}", status=404)
    assert ana.delete("/keys/laptop")["deleted"] == key["id"]
    ana.post("/keys", new(" padded ", owner="Ana"))
    ana.delete("/keys/padded")
    page = console_as(platform, "ana").get("/keys").text
    assert others["id"] not in page and 'value="user"' in page and 'value="release"' not in page


def test_a_name_that_is_anothers_id_makes_no_key_of_theirs(platform):
    id = platform.post("/people", {"name": "ana"})["id"]
    platform.post("/roles", {"role": "release", "person": "ana"})
    sign_in_as(platform, id).post("/keys", new("theirs", "release", owner=id), status=422)


def test_an_admins_key_is_no_way_to_outlast_them(platform):
    platform.staged("faq")
    bea = sign_in_as(platform, "bea")
    platform.post("/people", {"name": "ana"})
    platform.post("/roles", {"role": "admin", "person": "bea"})
    assert bea.post("/keys", new("ci", no_owner=True))["owner"] is None
    assert "ana has no role" in bea.post("/keys", new("hers", owner="ANA"))["warnings"][0]
    admin_key, site = bea.key("admin"), bea.key("invoke", names_users=True)
    assert admin_key.post("/keys", new("made by a key"))["owner"] == "bea"
    admin_key.post("/keys", new("x", no_owner=True), status=403)
    admin_key.post("/keys", new("x", owner="ana"), status=403)
    browsers = [browser_of(minter, "faq", "customer") for minter in (bea, admin_key, site)]
    assert [browser.get("/me")["user"] for browser in browsers] == ["customer"] * 3
    browsers[0].get("/keys", status=403)

    platform.post("/roles", {"role": "user", "person": "bea"})
    revoked = platform.post("/roles/revoke", {"role": "admin", "person": "bea"})

    assert "No person is an admin" in revoked["warnings"][0]
    for key in (bea, admin_key, site):
        assert not key.get("/me")["names_users"]
    for browser in browsers:
        browser.get("/me", status=401)
    assert admin_key.get("/me")["scope"] == "user"


def test_commands_take_a_keys_name(platform, greenroom):
    greenroom.env = platform.env
    greenroom("keys", "create", "bob")
    assert "a key 'bob' already" in greenroom("keys", "create", "bob", status=1).stderr
    twin = platform.post("/keys", new("bob"))  # as 0.1.0's route took it
    assert "a key 'bob' already" in twin["warnings"][0]
    assert twin["id"] in greenroom("keys", "rm", "bob", status=1).stderr
    limit = {"scope_type": "key", "scope": "bob", "amount_usd": 1}
    assert twin["id"] in platform.post("/budgets", limit, status=422)["detail"]
    greenroom("keys", "rm", twin["id"])
    platform.post("/people", {"name": "ana"})
    greenroom("keys", "create", "bob", "--owner", "ana", "--team", "sales", "--scope", "view")
    assert "all in sales" in greenroom("keys", "ls").stdout
    assert platform.post("/budgets", limit | {"scope": "ana/bob"})["key_name"] == "bob"
    greenroom("keys", "rm", "ana/bob")
    assert "Did you mean 'bob'" in greenroom("keys", "rm", "bobb", status=1).stderr
    greenroom("keys", "rm", "bob")
    assert [key["name"] for key in platform.get("/keys")] == ["admin"]


def test_an_absent_agent_and_the_last_admin_key_are_named_first(platform):
    platform.agent("faq")
    console, [admin] = Console(platform.url, platform.token), platform.get("/keys")
    asked = console.post("/keys", name="site", scopes="invoke", agents="faqq").json()
    assert "no agent 'faqq'" in asked["warnings"][0] and asked["confirm"]
    asked = console.post("/keys/delete", id=admin["id"]).json()
    assert "last admin key" in asked["warnings"][0] and "signed out" in asked["question"]
    assert platform.get("/keys") == [admin]
    assert "Did you mean 'faq'" in platform.post("/keys", new("a", agents=["faqq"]))["warnings"][0]
    platform.post("/people", {"name": "ana"})
    platform.post("/keys", new("no admin's", "admin", owner="ana"))
    second = platform.with_token(platform.post("/keys", new("second", "admin"))["key"])
    assert second.delete("/keys/admin")["warnings"] == []
    assert "Nobody can manage" in second.delete("/keys/second")["warnings"][0]


def test_runs_name_their_key_or_person_also_after_a_revocation(start):
    with start() as platform:
        platform.staged("faq")
        ana = sign_in_as(platform, "ana")
        platform.post("/roles", {"role": "user", "person": "ana"})
        for caller in (ana, ana.key("user"), platform.key("user", name="old")):
            caller.chat("faq", "Hi")
        platform.delete("/keys/old")
        names = {run["key_name"] for run in platform.get("/runs")}
        assert names == {"ana", "ana/user", "old (revoked)"}
        platform.post("/people/ana/offboard")
        assert (
            "ana/user (revoked)"
            in Console(platform.url, platform.token).get("/agents/faq/runs").text
        )
