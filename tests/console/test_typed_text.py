"""What is typed in the console is saved as it was typed, or the page says what would change."""

import html
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.console import Console
from tests.support.remote_agents import RemoteAgent
from tests.support.triggers import SECRET, webhook

PATTERNS = {"emp": r"\bEMP-[0-9]{6}\b", "order": r"ORD #\d+", "ticket": r"[A-Z]{3}-\d{4}"}
SAMPLE = "EMP-123456 asks of ORD #77 in ABC-1234."
MASKED = r"\[EMP_\w{8}\] asks of \[ORDER_\w{8}\] in \[TICKET_\w{8}\]\."


@pytest.fixture
def console(platform):
    return Console(platform.url, platform.token)


def said(response):
    return html.unescape(response.json()["html"])


def rows(*patterns):
    """The fields of the DLP form for these names and regexes."""
    return {
        f"{field}_{row}": text
        for row, pattern in enumerate(patterns, 1)
        for field, text in zip(("name", "regex"), pattern, strict=True)
    }


def test_a_pattern_is_tried_and_saved_as_typed(page, platform):
    earlier = {"spaced": " ID \\d+ ", "verbose": "(?x) \\d{9}  # digits\n -Z"}
    platform.put("/governance", {"dlp": {"patterns": earlier}})
    page.goto("/dlp")
    page.get_by_label("Name").last.fill("order")
    page.get_by_label("Regex").last.fill("ORD #(")
    page.get_by_label("Sample").fill(SAMPLE)
    press(page, "Try on the sample")
    expect(page.locator(".note.bad")).to_contain_text("Regex: is not a valid Python regex")
    expect(page.get_by_label("Regex").last).to_be_focused()
    page.get_by_label("Regex").last.fill(PATTERNS["order"])
    press(page, "Try on the sample")
    expect(page.locator(".result pre")).to_have_text(re.compile(r"asks of \[ORDER_\w{8}\] in"))
    assert platform.get("/governance")["dlp"]["patterns"] == earlier
    earlier |= {"from-another-tab": "X"}  # It takes the place where the new one was typed.
    platform.put("/governance", {"dlp": {"patterns": earlier}})
    press(page, "Save rules")
    press(page, "Show the latest")
    expect(page.get_by_label("Regex")).to_have_count(4)
    press(page, "Save rules")
    expect(page.locator(".toast")).to_contain_text("spaced: It starts or ends with a space")
    assert platform.get("/governance")["dlp"]["patterns"] == earlier | {"order": PATTERNS["order"]}


def test_a_remote_agent_gets_what_the_sample_showed(console, platform):
    form = rows(*PATTERNS.items())
    tried = re.search(MASKED, said(console.post("/dlp", **form, sample=SAMPLE, **{"try": "yes"})))
    assert console.post("/dlp", **form).json()["warnings"] == []
    with RemoteAgent() as remote:
        platform.staged("far", remote={"url": remote.url})
        remote.script("Noted.")
        platform.chat("far", SAMPLE)
        assert remote.requests[0].body["messages"][-1]["content"] == tried[0]
    console.post("/dlp", **rows(("", ""), ("order", PATTERNS["order"])))
    assert platform.get("/governance")["dlp"]["patterns"] == {"order": PATTERNS["order"]}


def test_a_pattern_that_cannot_be_meant_is_named(console, platform):
    for patterns, fault in [
        ([("emp", "")], 'data-path="regex_1"'),
        ([("a", "x"), ("a", "y")], 'data-path="name_2"'),
        ([("my id", "x")], 'data-path="name_1"'),
        ([("a", "x*")], "matches the empty text"),
        ([("a", "x")], 'data-path="sample"'),
    ]:
        assert fault in said(console.post("/dlp", **rows(*patterns), **{"try": "yes"}))
    quoted = rows(("emp", f'"{PATTERNS["emp"]}"'))
    tried = said(console.post("/dlp", **quoted, sample=SAMPLE, **{"try": "yes"}))
    assert "Nothing is masked" in tried and 'must have the " around it' in tried
    # As YAML read "\b" when patterns were typed in it.
    platform.put("/governance", {"dlp": {"patterns": {"emp": "\bEMP\b"}}})
    assert r"reads \x08EMP\x08. Type it again." in console.get("/dlp").text


def test_headers_are_kept_as_typed(console, platform):
    headers = {"X-Tag": "team #1", "Accept": "*/*", "X-Match": '"a\\b"', "X-At": "12:30: no"}
    typed = "\n".join(f"{name}: {value}" for name, value in headers.items())
    connection = {"name": "main", "base_url": "http://127.0.0.1:1/v1"}
    for wrong in ("X-Tag blue", "Accept: text/plain"):
        assert "line 5" in said(
            console.post("/catalog/llm", **connection, headers=f"{typed}\n{wrong}")
        )
    console.post("/catalog/llm", **connection, headers=f"\n{typed}\n".replace("\n", "\r\n"))
    assert platform.get("/catalog")["llm_connections"][0]["headers"] == headers
    assert typed in html.unescape(console.get("/catalog").text)


def test_no_field_of_yaml_is_cut_or_changes_its_types(console, platform):
    platform.put("/secrets", {"name": "hook", "value": SECRET})
    platform.staged("bot", harness={"id": "codex"}, triggers=[webhook(task="{issue}")])
    fire, text = "/agents/bot/triggers/hook/fire", "Order #12"
    for path, fields in {
        "/catalog/mcps": {"entry": f"name: a\ndescription: {text}"},
        "/catalog/plugins": {"entry": f"name: a\ndescription: {text}"},
        "/agents/bot/jobs": {"task": "Go", "files": f"a: b\nnote.txt: {text}"},
        fire: {"payload": f"a: b\nissue: {text}"},
    }.items():
        assert re.search("line 2: .*is cut: YAML takes '#12'", said(console.post(path, **fields)))
    issue = '{"number": 12, "draft": false, "title": "12"}'
    job = console.post(fire, payload=f'{{"issue": {issue}}}').json()["go"].rpartition("/")[2]
    assert issue in platform.get(f"/jobs/{job}")["task"]


def test_the_editor_warns_of_cut_text_on_its_line(page, platform):
    platform.agent("faq", instructions="Send people to the")
    page.goto("/agents/faq")
    editor = page.get_by_label("Spec, as YAML")
    editor.fill("# Ours\ninstructions: Send people to the #support channel\nskills: [] # none")
    expect(page.locator("#problems li")).to_have_text([re.compile("Line 2.*'#support channel'")])
    editor.fill("instructions: Send people to the #support channel")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text(re.compile("Nothing to save.*is cut", re.S))


def test_a_prompt_with_stray_white_space_stays_a_block_everywhere(page, platform, greenroom):
    platform.agent("faq", instructions="One. \n\tTwo.\nThree.\n")
    platform.promote("faq")
    page.goto("/agents/faq")
    editor = page.get_by_label("Spec, as YAML")
    block = "instructions: |\n  One. \n  \tTwo.\n  Three.\n"
    expect(editor).to_have_value(block)
    editor.fill(block.replace("Three.", "Three. "))
    press(page, "Review and save")
    with page.expect_navigation():
        press(page.locator("#review"), "Save")
    assert platform.get("/agents/faq")["spec"] == {"instructions": "One. \n\tTwo.\nThree. \n"}
    for tab in ("versions", "deploy"):
        page.goto(f"/agents/faq/{tab}")
        added = page.locator(".added-line td:last-child")
        assert added.all_text_contents() == ["  Three. "]
        expect(added.locator(".blank")).to_have_count(1)
    assert "|\n      One. \n      \tTwo.\n" in greenroom("export", "faq", env=platform.env).stdout
