"""A job as a conversation that goes on, in a real browser."""

import html
import re
import threading

import pytest
from playwright.sync_api import expect

from greenroom.models.messages import Text, ToolCall, ToolResult
from greenroom.platform.runs import event_log
from greenroom.runtime import events
from greenroom.server.console.conversation import ConversationView
from tests.support.browser import press
from tests.support.console import Console
from tests.support.evals import need_sandbox
from tests.support.jobs import answer, posted, refunder
from tests.support.model_server import Call, Turn, call
from tests.support.work import MAIN
from tests.support.workspaces import published

# Each entry's id, its parent's, and its words.
OUTLINE = """() => [...document.querySelectorAll("#said [id^=said]")].map(entry =>
    [entry.id, entry.parentNode.id, entry.textContent.replace(/\\s+/g, ""),
     entry.querySelector(".mark")?.ariaLabel])"""


def step(number, result="ok"):
    made = ToolCall("call_0", "look_up", f'{{"query": "{number}"}}')  # An id may come again.
    return events.ToolStarted(made), events.ToolFinished(
        made.name, ToolResult(made.id, (Text(result),))
    )


def append(platform, job, new):
    core = platform.core
    platform.run(core.database.change(lambda db: event_log.append(db, core.cipher, job, new)))


@pytest.mark.replicas
def test_a_job_is_followed_answered_followed_up_and_cancelled(page, platform, model_server, shop):
    platform.connect(model_server)
    platform.agent("clerk", **refunder(shop))
    platform.staged("desk", llm=MAIN, sub_agents=["clerk"])
    go_on = threading.Event()
    refunds = [Call("refund", {"amount": amount}) for amount in (2, 3)]
    model_server.script(
        call("ask_clerk", message="Refund both."),
        call("look_up", amount=1),
        Turn(calls=refunds, hold=go_on),
        "One is refunded.",
        "All done.",
        Turn(text="a b", then="stall"),
    )
    page.goto("/agents/desk/jobs#add")
    assert page.locator("[name=files], [name=repo]").count() == 0
    page.get_by_label("Task").fill("Sort it out.")
    press(page, "Start")
    looked_up, box = page.locator(".call .call").first, page.get_by_label("Follow-up")
    looked_up.locator("summary").click()
    box.fill("And say")
    go_on.set()
    expect(page.locator("#job-head")).to_contain_text("Waiting for 2 approvals")
    page.keyboard.type(" sorry.\n")
    expect(page.locator(".unread")).to_have_text("QueuedAnd say sorry.")
    expect(box).to_have_value("")
    expect(looked_up.locator("pre")).to_have_text(['{ "amount": 1 }', "ok"], use_inner_text=True)
    admin = Console(platform.url, platform.token)
    assert "Sort it out." in admin.get("/agents/desk/jobs?status=waiting").text

    reason = page.get_by_label("Reason").last
    reason.fill("Too")
    answer(platform.key("approve", name="on-call"), platform.get("/approvals")[0], reason="Fair.")
    expect(page.locator("#job-head")).to_contain_text("Waiting for 1 approval")
    page.keyboard.type(" much.")
    press(page, "Deny")
    expect(page.locator("#job-head")).to_contain_text("Passed")
    decided = ["Allowed by on-call: Fair.", "Denied by admin: Too much."]
    expect(page.locator(".call .decided")).to_have_text(decided)
    calls = ["ask_clerk(Refund both.)", "look_up", "refund", "refund"]
    expect(page.locator(".call > summary code")).to_have_text(calls)
    said = ["Sort it out.", "One is refunded.", "And say sorry.", "All done."]
    expect(page.locator(".said")).to_have_text(said)
    assert posted(shop) == [("look_up", 1), ("refund", 2)]

    box.fill("Once more.")
    press(page, "Send")
    expect(page.locator("#said > .said").last).to_have_text("Once more.")
    page.get_by_role("button", name="Cancel").hover()
    with page.expect_response("**/news*"):  # An update comes in the midst of the press.
        page.mouse.down()
    page.mouse.up()
    expect(page.locator("#said > .note")).to_have_text("It was cancelled.")
    expect(looked_up).to_have_attribute("open", "")
    followed = page.evaluate(OUTLINE)
    page.reload()
    assert page.evaluate(OUTLINE) == followed


def test_a_job_on_a_repository_shows_its_changes_and_branch(page, platform, model_server, gitea):
    need_sandbox()
    remote = published(gitea, {"a.txt": "old\n"})
    platform.connect(model_server)
    platform.put("/secrets", {"name": "forge", "value": gitea.token, "hosts": ["127.0.0.1"]})
    sandbox = {"repos": [f"{gitea.url}/acme/*"], "credential": "secret://forge", "push": True}
    platform.staged("fixer", llm=MAIN, sandbox=sandbox | {"setup": "echo It is set up."})
    platform.promote("fixer")
    model_server.script(call("Bash", command="echo new > a.txt"), "Done.")
    page.goto("/agents/fixer/jobs#add")
    for name, value in {
        "task": "Renew it.",
        "repo": remote.url,
        "ref": "-x",
        "base": "main",
    }.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_label("Where").select_option("Production")
    press(page, "Start")
    expect(page.locator("#add .result")).to_contain_text("-x")
    page.locator("[name=ref]").fill("main")
    press(page, "Start")
    expect(page.locator("#job-head")).to_contain_text("Passed")
    expect(page.locator("#job-changes .part")).to_contain_text(re.compile(r"a.txt.*old.*new", re.S))
    [branch] = remote.branches().keys() - {"main"}
    expect(page.locator("#job-source")).to_contain_text(branch)


def test_a_long_job_keeps_its_place_and_an_update_costs_no_more(page, platform, model_server, shop):
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop))
    model_server.respond(lambda seen: call("refund", amount=1))
    short, long = (platform.post("/agents/clerk/job", {"task": "Go."})["id"] for _ in range(2))
    append(platform, long, [event for number in range(1000) for event in step(number)])

    page.goto(f"/agents/clerk/jobs/{long}")
    calls, log = page.locator(".entry"), page.locator(".chat")
    expect(calls).to_have_count(1001)
    log.evaluate("log => log.scrollTop = 5000")
    append(platform, long, [*step("large", "a" * 20_000 + "middle" + "z" * 20_000)])
    expect(calls).to_have_count(1002)
    assert log.evaluate("log => log.scrollTop") == 5000
    whole = calls.last.locator("h4 a").get_attribute("href")
    assert "middle" in page.request.get(whole).text()
    log.evaluate("log => log.scrollTop = log.scrollHeight")
    append(platform, long, [*step("last"), events.Logged("A line of its own.")])
    expect(calls).to_have_count(1003)
    expect(calls.last).to_be_in_viewport()
    expect(page.locator("#log")).to_have_text("A line of its own.")
    page.goto("about:blank")

    with platform.replica(works=False) as replica:
        console = Console(replica.url, platform.token)

        def cost_of_a_step(job):
            address = f"/agents/clerk/jobs/{job}"
            for _ in range(4):
                found = re.search('data-news="(.*?)"', console.get(address).text)
                address = html.unescape(found[1])
            append(platform, job, step("next"))
            with replica.queries() as seen:
                console.get(address)  # which may also fill a cache
                seen.clear()
                return len(console.get(address).text), len(seen)

        (size, queries), (long_size, long_queries) = map(cost_of_a_step, (short, long))
    assert long_queries == queries and long_size < size + 50


def test_a_background_subagent_stays_under_its_call_however_the_log_is_read():
    def task(status, call_id="call_0"):
        return events.TaskUpdated(
            events.TaskInfo("t", "helper", "Help", None, call_id, status=status)
        )

    started, finished = step("delegating")
    log = [started, task("queued"), finished, task("running"), *step("same id")]
    log += [events.Notice("Inside.", task="t"), task("done")]
    log += [task("running", ""), events.Notice("Woken.", task="t"), task("error", "")]
    shown, unfinished = {}, []
    for number, event in enumerate(log, 1):
        conversation = ConversationView()
        for earlier in unfinished:
            conversation.see(log[earlier - 1], earlier)
        conversation.changed.clear()
        conversation.see(event, number)
        for entry in conversation.changed:
            shown[entry.key] = entry.text, entry.parent.text if entry.parent else entry.status
        unfinished = conversation.unfinished()
    assert unfinished == []
    assert list(shown.values()) == [
        ("look_up(delegating)", "passed"),
        ("look_up(same id)", "passed"),
        ("Inside.", "look_up(delegating)"),
        ("helper: Help", "error"),
        ("Woken.", "helper: Help"),
    ]
