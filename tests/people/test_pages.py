"""The console's forms for people and roles."""

from tests.support.console import Console
from tests.support.people import sign_in_as


def confirmed(console, path, **fields):
    fields["seen"] = console.seen()
    headers = {"X-Confirm": console.post(path, **fields).json()["confirm"]}
    headers["X-CSRF-Token"] = console.token()
    return console.http.post(path, data=fields, headers=headers).json()


def test_an_admin_adds_grants_revokes_and_offboards(platform):
    admin, name = Console(platform.url, platform.token), "<i id=planted>"
    admin.post("/people", name=name, email="ana@example.com")
    grant = {"person": name, "role": "user", "team": name}
    assert "No agent belongs" in admin.post("/people/grant", **grant).json()["warnings"][0]
    login = sign_in_as(platform, name, [name])
    for shown in ("people", "roles", "teams"):
        page = admin.get(f"/people?show={shown}").text
        assert "&lt;i id=planted&gt;" in page and name not in page
    before, trail = admin.seen(), platform.get("/audit")
    [person] = platform.get("/people")
    admin.post("/people/link", name=name, email=person["email"], subject=person["subject"])
    assert platform.get("/audit") == trail  # It was saved as it was.

    assert "no longer granted" in confirmed(admin, "/people/revoke", **grant)["notice"]
    assert login.get("/me")["scope"] is None
    assert "1 command-line login" in confirmed(admin, "/people/offboard", name=name)["notice"]
    login.get("/me", status=401)

    assert admin.post("/people/restore", name=name, seen=before).json()["refused"]
    assert "can sign in again" in admin.post("/people/restore", name=name).json()["notice"]
