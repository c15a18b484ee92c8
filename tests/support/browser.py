"""Real Chromium, and a tab that fails its test when the page logs an error."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.parts import need

# Chromium reads only the last such list, so this one repeats what matters of Playwright's.
_NOT_WANTED = (
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,MediaRouter,"
    "PaintHolding,OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch,"
    # Its own toolbar as web pages, and processes started ahead, cost a second for each window.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,"
    "PreloadTopChromeWebUI,SpareRendererForSitePerProcess,RenderDocument"
)
_FLAGS = [
    f"--disable-features={_NOT_WANTED}",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Even with those, it looks up its maker's services.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
_PATIENCE_MS = 60_000


@contextmanager
def chromium():
    need("chromium", path := shutil.which("chromium"))
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def tab(browser, url, **options):
    """`page.errors` has what was logged. A test that expects an error removes it."""
    with browser.new_context(base_url=url, ignore_https_errors=True, **options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.errors = errors = []
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
        assert errors == [], errors


def sign_in(page, key, home="/"):
    page.goto("/sign-in")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile(rf":\d+{home}$"))


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    """By a link at the top, or an agent's tab."""
    with page.expect_navigation():
        page.locator(".top, .tabs").get_by_role("link", name=name, exact=True).click()


def say(page, message):
    page.get_by_label("Message").fill(message)
    page.keyboard.press("Enter")
