"""The commands for people, roles and logins, and the server's settings for sign-in."""

import asyncio
import subprocess
from urllib.parse import parse_qsl, urlsplit

import pytest

from greenroom.cli.credentials import saved_login
from greenroom.cli.flags.identity import identity_provider
from greenroom.errors import ConfigError
from greenroom.folders import login_file
from greenroom.platform.identity import oidc
from tests.support.people import sign_in_as


def test_an_admin_grants_lists_and_offboards(platform, greenroom):
    greenroom.env = platform.env
    platform.post("/agents", {"name": "faq", "team": "Customer Support", "spec": {}})
    sign_in_as(platform, "Zoé", ["support"])
    assert "cannot sign in" in greenroom("people", "add", "bot").stderr
    assert "already a person 'Zoé'" in greenroom("people", "add", "zoe", status=1).stderr
    for_group = ["user", "--group", "support", "--team", "Customer Support"]
    assert greenroom("roles", "grant", *for_group).stderr == ""
    mistyped = greenroom(
        "roles", "grant", "release", "--person", "zoe", "--team", "Customer Suport"
    )
    assert "Did you mean 'Customer Support'?" in mistyped.stderr
    greenroom("roles", "grant", "admin", "--person", "bot", "--team", "x", status=2)
    greenroom("roles", "grant", "view", "--person", "bot", "--team", "", status=2)
    greenroom("roles", "grant", "view", status=2)

    [_, listed] = greenroom("people", "ls", "SUPPORT").stdout.splitlines()
    assert listed.endswith("release in Customer Suport, user in Customer Support (from support)")
    assert [team["agents"] for team in greenroom("teams", "ls", "--json").json] == [0, 1]
    assert "is no longer granted user" in greenroom("roles", "revoke", *for_group).stdout
    assert "was not granted" in greenroom("roles", "revoke", *for_group, status=1).stderr
    assert len(greenroom("roles", "ls").stdout.splitlines()) == 2
    assert "1 command-line login, 1 role" in greenroom("people", "offboard", "Zoé").stdout
    assert "can sign in again" in greenroom("people", "restore", "Zoé").stdout
    assert "has a `/` in it" in greenroom("people", "offboard", "a/b", status=2).stderr
    greenroom("people", "link", "bot", "--subject", "7")
    found = greenroom("audit", "--person", "admin", "bot", "subject").stdout.splitlines()[1]
    assert found.split()[3:7] == ["admin", "(key)", "person.link", "bot"]
    assert found.endswith("subject: 7")


def test_a_login_works_with_the_browser_on_another_machine(platform, provider, greenroom):
    page = provider.sign_in(platform)
    with greenroom.start("login", platform.url, "--sso", stdin=subprocess.PIPE) as login:
        address = next(line for line in login.stderr if line.startswith("http")).strip()
        assert "only if you have just run" in page.get(address).text
        ends_at = page.post("/sign-in/cli", **dict(parse_qsl(urlsplit(address).query))).json()["go"]
        said, asked = login.communicate(f"{ends_at[:-1]}\n {ends_at} \n")
    assert "Copy all of it" in asked and "as ana, with no role yet" in said
    client = platform.with_token(saved_login().token)
    assert client.get("/me")["person"] == "ana"

    assert greenroom("logout").stderr == ""

    client.get("/me", status=401)
    assert not login_file().exists() and page.get("/me").status_code == 200
    greenroom("login", platform.url, input=platform.token)
    assert "works until it is revoked" in greenroom("logout").stderr
    assert "not signed in" in greenroom("logout").stdout
    object.__setattr__(platform.core.config, "identity_provider", None)
    assert "no identity provider" in greenroom("login", platform.url, "--sso", status=2).stderr


def test_settings_are_checked_by_serve_and_the_provider_by_doctor(provider, greenroom):
    assert "--oidc-client-id" in greenroom("serve", "--oidc-issuer", provider.url, status=2).stderr
    for issuer in ("", "http://id.invalid", "id.invalid", "https://a:b@id.invalid", "https://["):
        with pytest.raises(ConfigError, match="--oidc-issuer"):
            identity_provider({"oidc_issuer": issuer, "oidc_client_id": "greenroom"})
    asyncio.run(oidc.check(provider.settings()))

    provider.metadata["jwks_uri"] += "-gone"
    env = {"GREENROOM_OIDC_ISSUER": f" {provider.url}/ ", "GREENROOM_OIDC_CLIENT_ID": "x"}
    assert "/keys-gone with HTTP 404" in greenroom("doctor", env=env, status=1).stdout
