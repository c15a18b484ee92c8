"""Sign-in by OpenID Connect: what is taken, what is refused, and who someone then is."""

import html
import re
import time
from dataclasses import replace

from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.console import Console
from tests.support.end_users import complete
from tests.support.people import login_from


def refusal(response):
    assert "greenroom_session" not in response.cookies
    return html.unescape(re.search(r'class="note bad" role="alert">(.*?)</p>', response.text)[1])


def people(platform):
    return {person["name"]: person for person in platform.get("/people")}


def reconfigure(platform, **settings):
    config = platform.core.config
    object.__setattr__(config, "identity_provider", replace(config.identity_provider, **settings))


def test_a_token_with_any_fault_is_refused(platform, provider, monkeypatch):
    past = int(time.time()) - 3600
    for claims, named in [
        ({"nonce": "another"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"iss": "https://another.example"}, "iss"),
        ({"aud": "another"}, "aud"),
        ({"aud": [provider.client_id, "another"], "azp": "another"}, "azp"),
        ({"exp": past, "iat": past - 60}, "expired"),
    ]:
        arrival = provider.sign_in(platform, **claims).arrival
        assert arrival.status_code == 401 and named in refusal(arrival), claims
    for sign, named in [
        (provider.sign_with_another_key, "signature"),
        (provider.leave_unsigned, "none"),
    ]:
        monkeypatch.setattr(provider, "sign", sign)
        assert named in refusal(provider.sign_in(platform).arrival)
    assert people(platform) == {}


def test_only_the_browser_that_began_a_sign_in_ends_it_and_only_once(platform, provider):
    ana, other = Console(platform.url), Console(platform.url)
    first, second = provider.way_back(ana), provider.way_back(ana)  # in two tabs
    others = provider.way_back(other, "bob")
    cookies = dict(ana.http.cookies)
    for console, address in [(other, first), (ana, first[:-1] + "x"), (ana, "/sign-in/callback")]:
        assert "did not begin in this browser" in refusal(console.get(address))
    with_anas_code = first.partition("&")[0] + "&" + others.partition("&")[2]
    assert "invalid_grant" in refusal(other.get(with_anas_code))  # which PKCE refuses

    assert ana.get(second).headers["location"] == "/me"

    again = Console(platform.url)
    again.http.cookies.update(cookies)
    assert "invalid_grant" in refusal(again.get(second))
    assert list(people(platform)) == ["ana"]


def test_a_sign_in_leads_to_the_page_that_was_asked_for_on_this_server(platform, provider):
    platform.post("/roles", {"role": "view", "group": "all"})
    for wanted, reached in [("/catalog?kind=skills", "/catalog?kind=skills"), ("//x.example", "/")]:
        ana = provider.sign_in(platform, groups=["all"], next=wanted)
        assert ana.arrival.headers["location"] == reached


def test_a_person_is_their_subject_whatever_their_name_or_address(platform, provider):
    platform.post("/people", {"name": "Bea", "email": "Bea@Example.com"})
    platform.post("/people", {"name": "cy", "subject": "17"})
    provider.sign_in(platform, "ana", sub="1")
    provider.sign_in(platform, "ana.renamed", sub="1")
    provider.sign_in(platform, "AN\u200bA", sub="2")
    provider.sign_in(platform, "bea", sub="3", email="bea@example.com", email_verified=False)
    provider.sign_in(platform, "b", sub="4", email="BEA@example.com", email_verified=True)
    provider.sign_in(platform, "b", sub="5", email="bea@example.com", email_verified=True)
    provider.sign_in(platform, "c/y", sub="17")
    subjects = {name: person["subject"] for name, person in people(platform).items()}
    assert subjects == {"ana": "1", "ANA-2": "2", "bea-2": "3", "Bea": "4", "b": "5", "cy": "17"}


def test_a_person_moves_to_another_account(platform, provider):
    old = provider.sign_in(platform, "ana", sub="1")
    assert (
        "already ana's"
        in platform.post("/people", {"name": "x", "subject": "1"}, status=422)["detail"]
    )
    platform.put("/people/ana/account", {"subject": "2"})
    assert old.get("/me").status_code == 303
    provider.sign_in(platform, "other", sub="2")
    assert list(people(platform)) == ["ana"]


def test_groups_come_from_the_token_or_from_userinfo_at_each_sign_in(platform, provider):
    def groups(**claims):
        assert provider.sign_in(platform, **claims).arrival.status_code == 303
        return people(platform)["ana"]["groups"]

    assert groups(groups=["b", "a"]) == ["a", "b"]
    assert provider.asked["scope"] == "openid profile email"
    provider.userinfo, provider.metadata["scopes_supported"] = {"groups": "Équipe A"}, ["groups"]
    assert groups() == ["Équipe A"]
    assert provider.asked["scope"] == "openid profile email groups"
    reconfigure(platform, groups_claim="realm.roles", scopes=("roles",))
    assert groups(realm={"roles": ["c"]}) == ["c"] and provider.asked["scope"] == "openid roles"
    assert groups(**{"realm.roles": ["d"]}) == ["d"]
    assert groups() == []
    [last, *_] = platform.get("/audit?action=person.groups")
    assert last["detail"]["changes"] == {"groups": {"before": ["d"], "after": []}}
    provider.userinfo = {"sub": "another", "realm": {"roles": ["admins"]}}
    assert "sub does not match" in refusal(provider.sign_in(platform).arrival)


def test_a_new_signing_key_a_secret_in_the_body_and_a_public_client_work(platform, provider):
    provider.sign_in(platform)
    provider.rotate()
    provider.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    assert provider.sign_in(platform).get("/me").status_code == 200
    provider.client_secret = None
    reconfigure(platform, client_secret="")
    assert provider.sign_in(platform).get("/me").status_code == 200


def test_a_person_with_no_role_is_told_whom_to_ask(platform, provider):
    ana = provider.sign_in(platform)
    assert ana.get("/").headers["location"] == "/me"
    assert "Ask whoever runs this server" in ana.get("/me").text
    platform.post("/roles", {"role": "admin", "group": "ops"})
    bea = provider.sign_in(
        platform, "bea", groups=["ops"], email="b@x.example", email_verified=True
    )
    assert "Ask bea (b@x.example)" in ana.get("/me").text
    assert bea.post("/people/grant", role="view", person="ana").json()["go"]
    assert ana.get("/").status_code == 200


def test_a_provider_that_fails_is_named_and_keys_go_on(platform, provider):
    def said():
        response = Console(platform.url).get("/sign-in/start")
        assert response.status_code == 503 and provider.url in refusal(response)
        return refusal(response)

    console = Console(platform.url)
    denied = re.sub(r"code=\w+", "error=access_denied", provider.way_back(console))
    assert "did not sign you in: access_denied" in refusal(console.get(denied))
    reconfigure(platform, client_secret="wrong")
    assert "client's id and secret" in refusal(provider.sign_in(platform).arrival)
    usual = provider.metadata
    for metadata, named in [
        (usual | {"issuer": "https://another.example"}, "another address"),
        (usual | {"jwks_uri": None}, "no jwks_uri"),
        (usual | {"id_token_signing_alg_values_supported": ["HS256"]}, "public key"),
        (["not", "metadata"], "does not answer as OpenID Connect"),
        (None, "HTTP 404"),
    ]:
        provider.metadata = metadata
        assert named in said()
    provider.__exit__()
    assert "cannot be reached" in said()
    assert Console(platform.url, platform.token).get("/keys").status_code == 200


def test_a_login_takes_its_own_code_and_verifier_and_a_persons_session(platform, provider):
    ana, anybody = provider.sign_in(platform), platform.with_token(None)
    form = {"challenge": "0" * 64, "port": 5000}
    address, _, code = ana.post("/sign-in/cli", **form).json()["go"].partition("?code=")
    assert address == "http://127.0.0.1:5000/"
    anybody.post("/login", {"code": code, "verifier": "a guess"}, status=401)
    assert ana.post("/sign-in/cli", **form | {"port": "5000@x.example"}).json()["refused"]
    assert Console(platform.url, platform.token).post("/sign-in/cli", **form).status_code == 403
    login = login_from(ana, platform)
    assert login.get("/me")["person"] == "ana"
    platform.with_token(ana.http.cookies["greenroom_session"]).get("/me", status=401)
    platform.sql(tables.sign_ins.update().values(expires_at=now()))
    assert "greenroom login" in login.get("/me", status=401)["detail"]


def test_a_sign_in_empties_no_cache_and_a_warm_call_makes_no_query(platform, provider):
    def revision():
        with platform.core.database.engine.connect() as db:
            return db.execute(tables.state.select()).one().revision

    platform.post("/agents", {"name": "faq", "team": "sales", "spec": {}})
    platform.deploy("faq")
    platform.post("/roles", {"role": "user", "team": "sales", "group": "sales"})
    before = revision()
    Console(platform.url, platform.token)
    provider.sign_in(platform, groups=["sales"])  # a first one
    login = login_from(provider.sign_in(platform, groups=["sales"]), platform)
    assert revision() == before

    for client in (login, login.key("invoke")):
        assert platform.queries_when_warm(lambda client=client: complete(client, "faq")) == []
    provider.sign_in(platform, groups=[])
    complete(login, "faq", status=403)
