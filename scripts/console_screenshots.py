"""Makes docs/images/console-*.png from a real server, on a scripted model with made-up traffic.

Run it from the repository's root: python -m scripts.console_screenshots
With `--all FOLDER` it photographs every page there, light and dark, wide and narrow.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

from playwright.sync_api import expect

from benchmarks.measure import clean_folder
from scripts.console_jobs_scene import set_jobs
from tests.support.browser import chromium, press, say, sign_in, tab
from tests.support.console_scene import set_scene
from tests.support.gitea import Gitea
from tests.support.model_server import ModelServer
from tests.support.platform import PlatformServer

IN_DOCS = ("agents", "tests", "deploy", "spec", "playground", "job", "approvals")
AGENT = "/agents/travel-policy"


def mistype(page):
    editor = page.get_by_label("Spec, as YAML")
    editor.fill(editor.input_value().replace("main\n", "main\n  temperture: 0.2\n", 1))
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("#problems")).to_contain_text("Line 3")


def review(page):
    editor = page.get_by_label("Spec, as YAML")
    editor.fill(editor.input_value().replace("two or three", "at most four"))
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text("Save as version")


def chat(page):
    say(page, "Add CSV export\nFix a crash on empty files\nBump the linter")
    expect(page.get_by_role("button", name="Save as a test case")).to_be_visible()


def ask_for_a_refund(page):
    say(page, "My lamp came broken.")
    expect(page.get_by_role("link", name="Open the job")).to_be_visible()


def views(platform):
    """Each picture's address, and what is done there first."""
    run = platform.chat("travel-policy", "Four days in Tokyo?")["run"]
    return {
        "agents": ("/", None),
        "spec": (AGENT, mistype),
        "review": (AGENT, review),
        **{n: (f"{AGENT}/{n}", None) for n in ("tests", "versions", "deploy", "runs", "usage")},
        "quality": (f"{AGENT}/quality", None),
        "code-tests": ("/agents/code-fixer/tests?case=fixes+the+median", None),
        "playground": ("/agents/release-notes/playground", chat),
        "run": (f"{AGENT}/runs/{run}", None),
        "new-key": ("/keys#add", None),
        "connect": (f"{AGENT}/connect", None),
        "connection": ("/catalog#add", None),
        **{n: (f"/{n}", None) for n in ("new", "catalog", "vault", "keys")},
        **{n: (f"/{n}", None) for n in ("budgets", "dlp", "audit")},
        "sign-in": ("/sign-in", None),
    }


def job_views(platform, model):
    with Gitea() as gitea:
        ended, waiting, cancelled = set_jobs(platform, model, gitea)
    return {
        "jobs": ("/agents/fixer/jobs", None),
        "new-job": ("/agents/fixer/jobs#add", None),
        "job": (f"/agents/fixer/jobs/{ended}", None),
        "job-waiting": (f"/agents/fixer/jobs/{waiting}", None),
        "job-cancelled": (f"/agents/fixer/jobs/{cancelled}", None),
        "approvals": ("/approvals", None),
        "playground-waiting": ("/agents/shop-desk/playground", ask_for_a_refund),
    }


def photograph(platform, known, names, folder, *, everything):
    wanted = {name: view for name, view in known.items() if not names or name in names}
    looks = product(("light", "dark"), (1280, 390)) if everything else [("light", 1280)]
    with chromium() as browser:
        for scheme, width in looks:
            options = {"color_scheme": scheme, "viewport": {"width": width, "height": 800}}
            with tab(browser, platform.url, device_scale_factor=2 - everything, **options) as page:
                sign_in(page, platform.token)
                for name, (address, prepare) in wanted.items():
                    page.goto("about:blank")  # or a change after the `#` would load nothing
                    page.goto(address)
                    if prepare:
                        prepare(page)
                    file = f"{name}-{width}-{scheme}" if everything else f"console-{name}"
                    page.screenshot(path=folder / f"{file}.png", full_page=everything)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", help="only these pictures")
    options = parser.parse_args()
    elsewhere = options.all
    folder = (elsewhere or Path("docs/images")).absolute()
    with clean_folder() as data, ModelServer() as model, PlatformServer(data / "data") as platform:
        set_scene(platform, model)
        names = options.names or (() if elsewhere else IN_DOCS)
        take = partial(photograph, platform, names=names, folder=folder, everything=bool(elsewhere))
        take(views(platform))
        take(job_views(platform, model))  # afterwards, so that its agents are in no other picture


if __name__ == "__main__":
    main()
