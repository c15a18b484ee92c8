"""Offboarding, on two replicas of each database."""

from concurrent.futures import ThreadPoolExecutor

from greenroom.platform.identity.accounts import Account, admit
from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.end_users import browser_of, complete
from tests.support.people import login_from

ANA = {"groups": ["sales"], "email": "ana@example.com", "email_verified": True}


def test_all_that_a_person_holds_ends_on_every_replica(start, provider):
    with (
        start(identity_provider=provider.settings(), public_url="http://127.0.0.1:1") as one,
        start(
            identity_provider=provider.settings(), public_url="http://127.0.0.1:1", token=one.token
        ) as two,
    ):

        def sign_in(**claims):
            """It begins at one replica, and ends at the other."""
            console = Console(one.url)
            back = provider.way_back(console, **ANA | claims).replace("http://127.0.0.1:1", two.url)
            return console, console.get(back)

        one.staged("faq")
        page, _ = sign_in()
        one.post("/roles", {"role": "admin", "person": "ana"})
        one.post("/roles", {"role": "user", "group": "sales"})
        login = login_from(page, two)
        wait_until(lambda: login.get("/me")["scope"] == "admin")
        key, for_ci = login.key("user", names_users=True), login.key("invoke", no_owner=True)
        held = [login, key, *(browser_of(minter, "faq", "customer") for minter in (login, key))]
        for client in held:
            complete(client, "faq")  # which the second replica now has in its cache

        ended = one.post("/people/ana/offboard")

        assert ended["summary"] == (
            "Offboarded ana. That ended 1 console session, 1 command-line login, 2 roles and "
            "1 key (user)."
        )
        assert "still work: invoke" in ended["warnings"][0]
        assert [page.get(f"{each.url}/me").status_code for each in (one, two)] == [303, 303]
        login.get("/agents", status=401)  # An operation does not wait for the cache.
        for client in held:
            wait_until(
                lambda client=client: complete(client, "faq", status=None).status_code == 401
            )
            one.with_token(client.token).get("/me", status=401)
        complete(for_ci, "faq")
        for claims in ({}, {"sub": "a new account with her address"}):
            assert "ana was offboarded" in sign_in(**claims)[1].text
        one.post("/keys", {"name": "new", "scopes": ["user"], "owner": "ana"}, status=409)
        assert one.post("/people/ana/offboard")["keys"] == []

        one.post("/people/ana/restore")

        assert login_from(sign_in()[0], one).get("/me")["scope"] == "user"
        one.post("/roles", {"role": "admin", "person": "ana"})
        for client in held:
            one.with_token(client.token).get("/me", status=401)
        assert page.get("/me").status_code == 303

        def arrive(number):
            server, account = (one, two)[number % 2], Account("i", str(number // 2), "bo", "", [])
            return server.run(admit(server.core, account))

        with ThreadPoolExecutor(8) as pool:  # four accounts of one name, each at both replicas
            assert len(set(pool.map(arrive, range(8)))) == 4
