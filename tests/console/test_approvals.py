"""The inbox of approvals, in a real browser."""

import pytest
from playwright.sync_api import expect

from greenroom.server.console.exact import pieces
from tests.support.browser import go, press, say, sign_in
from tests.support.console import Console, routes
from tests.support.evals import need_sandbox
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.work import MAIN

TOPS = "cards => cards.map(card => card.getBoundingClientRect().top + scrollY)"


@pytest.fixture
def refund(platform, model_server, shop):
    """Starts a job that waits to refund an amount."""
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop))
    model_server.respond(
        lambda seen: Turn("Done.") if seen.results else call("refund", amount=int(seen.last))
    )
    return lambda amount: platform.post("/agents/clerk/job", {"task": str(amount)})["approvals"][0]


def test_on_a_phone_nothing_moves_and_a_late_answer_is_told_so(
    visitor, platform, refund, shop, model_server
):
    page, on_call = visitor, platform.key("approve", name="on-call")
    page.set_viewport_size({"width": 390, "height": 800})
    first, second, third = map(refund, (1, 2, 3))
    sign_in(page, platform.key("approve").token, "/approvals")
    cards = page.locator(".approval")
    cards.nth(1).get_by_label("Reason").fill("Too")
    before = cards.evaluate_all(TOPS)

    answer(on_call, first)
    fourth = refund(4)
    expect(cards.first).to_contain_text("Allowed by on-call")
    expect(cards).to_have_count(4)
    assert cards.evaluate_all(TOPS)[:3] == before
    page.keyboard.type(" late.")
    press(cards.nth(1), "Deny")
    expect(cards.nth(1)).to_contain_text("Denied by approve")
    stopped(platform, second["job"])
    assert any("said: Too late" in str(seen.results) for seen in model_server.requests)

    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # no more updates
    press(cards.nth(3), "Allow")
    expect(cards.nth(3)).to_contain_text("Allowed by approve")
    answer(on_call, third, "deny")
    press(cards.nth(2), "Allow")
    expect(page.locator("#toasts")).to_contain_text("already answered by on-call, who denied it")
    expect(cards.nth(2)).to_contain_text("Denied by on-call")
    assert cards.evaluate_all(TOPS)[:3] == before
    for each in (first, third, fourth):
        stopped(platform, each["job"])
    assert sorted(posted(shop)) == [("refund", 1), ("refund", 4)]


def test_a_press_on_an_approval_that_has_just_come_does_nothing(page, platform, refund):
    go(page, "Approvals")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    page.evaluate("""new MutationObserver(() => {
        const allow = document.querySelector("[value=allow]");
        allow.click();
        document.body.dataset.sent = Boolean(allow.ariaBusy);
    }).observe(document.getElementById("inbox"), {childList: true})""")
    approval = refund(1)
    expect(page.locator("body")).to_have_attribute("data-sent", "false")
    expect(page.get_by_text("Nothing waits")).to_be_hidden()
    platform.post(f"/jobs/{approval['job']}/cancel")
    expect(page.locator(".approval")).to_contain_text("The call ended before anybody answered.")


def test_the_exact_call_is_shown(page, platform, model_server, shop):
    need_sandbox()
    platform.connect(model_server)
    asks = {"ask": ["Bash", "WriteFile", "refund"]}
    editor = refunder(shop, sandbox=True, permissions=asks)
    editor["tools"][0]["parameters"] = {"type": "object", "properties": {"x\u2066": {}}}
    platform.agent("editor", **editor)
    platform.staged("lead", llm=MAIN, sandbox=True, sub_agents=["editor"])
    command = "\necho " + "long " * 5000 + "\r\nmv אב גד #\u202e\u200b end"
    calls = [
        Call("WriteFile", {"path": "a.txt", "content": "so\u00adft\n"}),
        Call("Bash", {"timeout": 5, "command": command}),
        Call("refund", {"x\u2066": {"y": "\U000e0041"}}),
    ]
    model_server.script(call("ask_editor", message="Go."), Turn(calls=calls))
    platform.post("/agents/lead/job", {"task": "Go."})

    go(page, "Approvals")
    cards = page.locator(".approval")
    edit, shell, posting = (cards.filter(has_text=f"to call {each.name}") for each in calls)
    expect(edit.locator(".facts")).to_contain_text(
        "Agentlead Subagenteditor Wherestage Expiresin 23 h"
    )
    expect(edit.locator(".added-line")).to_contain_text("soU+00ADft")
    shown = shell.locator(".command")
    named = command.replace("\r", "U+000D").replace("\u202e\u200b", "U+202E U+200B")
    assert shown.text_content() == named
    assert shown.evaluate("pre => pre.scrollHeight <= pre.clientHeight")
    source, target = (word.bounding_box()["x"] for word in shown.locator("bdi").all())
    assert source < target
    expect(shell.locator("h4")).to_have_text(["command", "timeout number"])
    expect(posting.locator("h4")).to_have_text(["xU+2066 map"])
    expect(posting).to_contain_text('"y": "U+E0041"')


@pytest.mark.parametrize(
    ("text", "special"),
    [
        ("é 漢字\nab", []),
        ("a\u00a0b\ud800\u3164", [("unseen", "U+00A0"), ("unseen", "U+D800 U+3164")]),
        ("a \nb\tc  ", [("blank", " "), ("blank", "\t"), ("blank", "  ")]),
        ("שָׁלוֹם 1", [("leftward", "שָׁלוֹם")]),
    ],
)
def test_which_characters_are_pointed_out(text, special):
    assert [piece for piece in pieces(text) if piece[0] != "plain"] == special


def test_what_each_scope_sees(platform, refund):
    approval, admin = refund(5), Console(platform.url, platform.token)
    platform.agent("other")

    def key(**fields):
        made = admin.post("/keys", name=" ".join(fields.values()), **fields).json()["html"]
        return made.split("<pre")[1].split(">")[1].split("<")[0]

    for fields in ({"scopes": "approve"}, {"scopes": "invoke", "approve": "on"}):
        approver = Console(platform.url)
        assert approver.post("/sign-in?next=/keys", key=key(**fields)).json()["go"] == "/approvals"
        assert approver.get("/").headers["location"] == "/approvals"
        inbox = approver.get("/approvals").text
        assert 'value="allow"' in inbox and "/agents/" not in inbox and "/catalog" not in inbox
    for method, path, scope in routes(platform):
        if scope not in (None, "any") and path != "/":
            address = path.format(
                slug="clerk", id=approval["job"], kind="llm", env="prod", bundle=0
            )
            assert (approver.post if method == "POST" else approver.get)(address).status_code == 403
    assert "invoke + approve" in admin.get("/keys").text

    user = Console(platform.url, key(scopes="user"))
    for address in ("/approvals", f"/agents/clerk/jobs/{approval['job']}"):
        assert approval["id"] in user.get(address).text
        assert 'name="decision"' not in user.get(address).text
    elsewhere = Console(platform.url, key(scopes="user", approve="on", agents="other"))
    assert approval["id"] not in elsewhere.get("/approvals").text
    assert "<time" not in elsewhere.get(f"/approvals/news?open={approval['id']}").text
    assert elsewhere.get(f"/agents/other/jobs/{approval['job']}/news").status_code == 403
    for refused in (user, elsewhere):
        assert refused.post(f"/approvals/{approval['id']}", decision="allow").status_code == 403


def test_the_playground_says_that_a_call_waits(page, refund, shop):
    page.goto("/agents/clerk/playground")
    say(page, "7")
    expect(page.locator(".turn .note")).to_contain_text("waits for a person to approve refund")
    expect(page.get_by_label("Message")).to_have_value("")
    page.goto(page.get_by_role("link", name="Open the job").get_attribute("href"))
    press(page, "Allow")
    expect(page.locator(".said")).to_have_text(["7", "Done."])
    assert posted(shop) == [("refund", 7)]
