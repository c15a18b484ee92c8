"""Two people sign in through a real Gitea. One ships, the other approves, and the first leaves."""

import os
import socket

from playwright.sync_api import expect

from tests.support.browser import go, press, tab
from tests.support.command import wait_until
from tests.support.end_users import complete
from tests.support.replicas import replica


def sign_in(page, gitea, user):
    page.goto("/")
    page.get_by_role("link", name=f"Continue with {gitea.host}").click()
    gitea.sign_in(page, user)
    expect(page.locator(".who")).to_contain_text(user)
    page.errors.clear()  # On a busy machine, Gitea's pages log that they are slow.


def log_in(greenroom, url, page, folder):
    """Runs `greenroom login` in a terminal, with the page as the browser that it opens."""
    opener, opened = folder / "browser", folder / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}.new; mv {opened}.new {opened}\n')
    opener.chmod(0o755)
    keyboard, terminal = os.openpty()
    with greenroom.start("login", url, stdin=terminal, env={"BROWSER": str(opener)}) as login:
        wait_until(lambda: opened.exists() or login.poll() is not None)
        page.goto(opened.read_text().strip())
        press(page, "Allow")
        expect(page.locator("body")).to_contain_text("The command line is signed in.")
        said = login.communicate()[0]
    os.close(keyboard)
    os.close(terminal)
    return said


def test_one_ships_the_other_approves_and_one_is_offboarded(
    browser, gitea, greenroom, model_server, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://localhost:{port}"  # another site than Gitea's, as a real provider is
    for user in ("ana", "bea"):
        gitea.add_user(user)
    gitea.add_group("shop", "sales", "ana")
    client = gitea.add_client(f"{url}/sign-in/callback")
    with (
        replica(greenroom, "--port", port, "--public-url", url, **client) as server,
        tab(browser, url) as ana,
        tab(browser, url) as bea,
    ):
        server.connect(model_server)
        model_server.script("180", "180")
        server.post("/roles", {"role": "release", "team": "sales", "group": "shop:sales"})
        server.put("/promotion-rules", {"team": "sales", "when": "always"})
        sign_in(ana, gitea, "ana")
        sign_in(bea, gitea, "bea")
        expect(bea.get_by_role("heading", name="You have no role yet")).to_be_visible()
        server.post("/roles", {"role": "approve", "team": "sales", "person": "bea"})

        assert "as ana, with roles in sales" in log_in(greenroom, url, ana, tmp_path)
        spec = "llm: {connection: main}\ntests: [{name: limit, input: Hi, expect_contains: 180}]"
        (greenroom.cwd / "faq.yaml").write_text(spec)
        greenroom("apply", "-f", "faq.yaml")
        greenroom("ship", "faq", status=3)
        bea.goto("/approvals")
        bea.get_by_role("link", name="Review", exact=True).click()
        press(bea, "Approve")
        expect(bea.locator("main")).to_contain_text("Approved by bea")
        ana.goto("/agents/faq/deploy")
        press(ana, "Promote to production")
        expect(ana.locator("#toasts")).to_contain_text("Production now runs version 1.")
        go(ana, "Keys")
        press(ana, "Create key")
        ana.get_by_label("Name").fill("laptop")
        press(ana, "Create")
        key = server.with_token(ana.locator(".final pre").inner_text())
        complete(key, "faq", "prod")

        ended = greenroom("people", "offboard", "ana", env=server.env).stdout

        assert "1 console session, 1 command-line login, 1 role and 1 key (laptop)" in ended
        ana.evaluate("dispatchEvent(new Event('focus'))")
        expect(ana.locator("#signed-out")).to_be_attached()
        assert "login has ended" in greenroom("ls", status=1).stderr
        complete(key, "faq", "prod", status=401)
        ana.goto("/agents/faq")
        ana.get_by_role("link", name="Continue with").click()
        expect(ana.get_by_role("alert").first).to_contain_text("ana was offboarded")
        ana.errors[:] = [each for each in ana.errors if "403" not in each]
        assert bea.goto("/me").ok and "sales" in bea.locator("main").inner_text()
        entries = server.get("/audit?target=faq")
        assert {
            ("agent.create", "ana", "command line"),
            ("promotion.allow", "bea", "console"),
            ("agent.deploy", "ana", "console"),
        } <= {(each["action"], each["person"], each["credential"]) for each in entries}
