"""What holds for all pages: text stays text, nothing overflows, and size adds no query."""

import pytest
from playwright.sync_api import expect

from greenroom.platform.storage import tables
from tests.support.browser import press, say
from tests.support.console import Console, routes
from tests.support.console_scene import traffic
from tests.support.evals import need_sandbox, verdict, write
from tests.support.model_server import Turn, call
from tests.support.platform import PlatformServer
from tests.support.promotions import waiting_promotion
from tests.support.runs import record

CUT_OFF = """[...document.querySelectorAll(".panel:not(.scrolls)")]
    .filter(panel => panel.scrollWidth > panel.clientWidth)
    .map(panel => panel.innerText.slice(0, 80))"""
MARKUP = "</textarea></pre>'\"><i id=planted>x</i><script>planted=1</script>"


def addresses(platform, slug, promotion, **ids):
    """Of every page. `ids` has an id for each tab that takes one."""
    paths = [path for method, path, scope in routes(platform) if method == "GET" and scope]
    paths = [path for path in paths if not path.endswith(("/patch", "/text"))]  # plain text
    paths = [path.replace("/approvals/{id}", f"/approvals/{promotion['id']}") for path in paths]
    known = {"slug": slug, "bundle": promotion["against_bundle"]}
    filled = [p.format(**known, id=ids[p.split("/")[3]] if "{id}" in p else "") for p in paths]
    return filled + [f"/catalog?kind={kind}" for kind in ("skills", "mcps", "plugins")]


def a_job(platform, task):
    platform.staged("coder", harness={"id": "codex"})
    return platform.post("/agents/coder/job", {"task": task})["id"]


def test_markup_is_shown_as_text_and_nothing_overflows_a_phone(page, platform, model_server):
    need_sandbox()
    text = MARKUP + "W" * 80
    platform.connect(model_server, model_name=text)
    platform.post("/catalog/skills", {"name": "tone", "description": text, "content": text})
    platform.post("/keys", {"name": MARKUP, "scopes": ["user"]})
    workspace = {"files": {"said": text}, "check": "cat said; false"}
    cases = [{"name": text, "input": text, "judge": text, "workspace": workspace}]
    spec = {"llm": {"connection": "main"}, "instructions": text, "skills": ["tone"], "tests": cases}
    platform.post("/agents", {"name": MARKUP, "slug": "faq", "objective": text})
    platform.put("/agents/faq/spec", spec)
    promotion = waiting_promotion(platform, "faq", f"{text}!")
    model_server.script(write("<b>new", text), text)
    model_server.respond(lambda seen: verdict(False, text))
    test = platform.post("/agents/faq/test", {})
    exchange = call("absent", query=text), Turn(text=text, reasoning=text)
    model_server.script(*exchange)
    ids = {"tests": test["id"], "runs": platform.chat("faq", text)["run"]}
    platform.staged(
        "clerk", llm={"connection": "main"}, sandbox=True, permissions={"ask": ["Bash"]}
    )
    model_server.script(call("Bash", command=text, **{text: [text]}))
    waiting = platform.post("/agents/clerk/job", {"task": text})
    assert waiting["approvals"]

    def check(where):
        assert page.locator("#planted").count() == 0, where
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, where
        assert page.evaluate(CUT_OFF) == [], where

    page.set_viewport_size({"width": 390, "height": 800})
    for address in addresses(platform, "faq", promotion, **ids, jobs=waiting["id"]):
        if address.endswith("/news"):  # parts of a page
            assert "<i id=planted" not in page.request.get(address).text(), address
            continue
        assert page.goto(address).ok, address
        check(address)
    page.goto("/agents/faq/tests")
    for part in (".answer", ".added-line", ".output pre"):
        expect(page.locator(f".case {part}").last).to_contain_text(MARKUP)
    page.goto("/agents/faq/playground")
    model_server.script(*exchange)
    say(page, text)
    expect(page.locator(".turn footer")).to_be_visible()
    expect(page.locator(".turn .answer")).to_have_text(text)
    check("the playground")
    page.goto("/agents/faq")
    page.get_by_label("Spec, as YAML").fill(f"{MARKUP}: 1")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text(MARKUP)
    expect(page.locator("#problems")).to_contain_text(MARKUP)
    check("the editor")


def grow(platform, first, last, calls):
    slugs = [f"agent-{number}" for number in range(first, last)]
    platform.post("/apply", {"agents": [{"name": slug} for slug in slugs]})
    rows = traffic(["agent-0", *slugs], calls)
    record(platform, rows[:2000])  # which are enough for the totals
    if rows[2000:]:
        platform.sql(tables.runs.insert(), rows[2000:])


def queries_of(platform, console, address):
    with platform.queries() as seen:
        for _ in range(2):  # the first may also fill a cache
            seen.clear()
            assert console.get(address).status_code == 200, address
    assert seen, address
    return len(seen)


@pytest.mark.timeout(600)
def test_no_page_makes_more_queries_with_1000_agents_and_100000_runs(tmp_path):
    with PlatformServer(tmp_path) as first:
        grow(first, 0, 9, 10)
        promotion = waiting_promotion(first, "agent-0")
        ids = {"tests": first.post("/agents/agent-0/test", {})["id"], "jobs": a_job(first, "Hi")}
        pages = addresses(
            first, "agent-0", promotion, **ids, runs=first.chat("agent-0", "Hi")["run"]
        )
    # With no worker, whose polls would be counted.
    with PlatformServer(tmp_path, token=first.token, works=False) as platform:
        console = Console(platform.url, platform.token)
        with_ten = {address: queries_of(platform, console, address) for address in pages}
        grow(platform, 9, 999, 100_000)
        assert {address: queries_of(platform, console, address) for address in pages} == with_ten
        assert "agent-998" in console.get("/?q=AGENT-998").text
        assert "page=20" in console.get("/?page=19").text
        assert "page=21" not in console.get("/?page=20").text
