"""The editor, the playground, forms and the keyboard, in a real browser."""

import threading

from playwright.sync_api import expect

from tests.support.browser import press, say, sign_in
from tests.support.model_server import Turn, call

ON_MAIN = {"llm": {"connection": "main"}}


def editor_of(page, slug):
    page.goto(f"/agents/{slug}")
    return page.get_by_label("Spec, as YAML")


def test_problems_show_at_their_lines_as_you_type(page, platform):
    platform.agent("faq")
    editor_of(page, "faq").press_sequentially("llm:\nmax_step: 3")
    expect(page.locator("#editor-lines > div").nth(1)).to_contain_text("Did you mean 'max_steps'?")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text("line 2: llm.max_step")
    page.keyboard.press("Escape")
    page.get_by_label("Spec, as YAML").fill("instructions: Hi\nllm: {connection: absent}")
    expect(page.locator("#problems")).to_contain_text(
        "Line 2llm.connection: there is no connection"
    )
    expect(page.locator("#editor-lines .bad")).to_have_count(0)


def test_a_save_by_someone_else_is_shown_before_it_can_be_replaced(page, platform):
    platform.agent("faq", instructions="First.")
    editor = editor_of(page, "faq")
    platform.key("user").patch("/agents/faq", {"instructions": "Theirs."})
    editor.fill("instructions: Mine.")
    expect(page.locator("#overtaken")).to_contain_text("user has saved version 2")
    page.keyboard.press("Control+s")
    expect(page.locator("#review .added-line").first).to_contain_text("Theirs.")
    expect(page.locator("#review .note.warn")).to_be_focused()  # so Enter overwrites nothing
    platform.patch("/agents/faq", {"instructions": "During the review."})
    press(page, "Save over their version")
    expect(page.locator("#review .result")).to_contain_text("admin changed 'faq'")
    press(page, "Keep editing")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text("During the review.")
    press(page, "Save over their version")
    expect(page.locator("#toasts")).to_contain_text("Saved as version 4.")
    assert platform.get("/agents/faq")["spec"] == {"instructions": "Mine."}


def test_the_playground_streams_shows_calls_and_saves_a_case(page, platform, model_server):
    platform.connect(model_server)
    platform.agent("adder", **ON_MAIN, tools=[{"type": "builtin", "name": "calculator"}])
    platform.agent("lead", **ON_MAIN, sub_agents=["adder"])
    gate = threading.Semaphore(1)
    model_server.script(
        Turn(text=["Hello", " there"], gate=gate),
        call("ask_adder", message="2+3"),
        call("calculator", expression="2+3"),
        "Five.",
        "It is five.",
    )
    page.goto("/agents/lead/playground")
    press(page, "Stage v1")
    expect(page.locator("#toasts")).to_contain_text("Stage now runs version 1.")
    say(page, "Hi")
    expect(page.locator(".turn")).to_have_text("Hello")
    gate.release()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    say(page, "Add 2 and 3")
    turn = page.locator(".turn").nth(1)
    expect(turn.locator(".call .call summary")).to_have_text("calculator(2+3)")
    press(turn, "Save as a test case")
    page.get_by_label("The answer contains").fill("five")
    press(page, "Add to the spec")
    expect(page.locator("#case")).to_contain_text("Version 2 has the new case.")
    assert model_server.requests[1].user_texts == ["Hi", "Add 2 and 3"]
    [case] = platform.get("/agents/lead")["spec"]["tests"]
    assert case == {
        "name": "Add 2 and 3",
        "input": "Add 2 and 3",
        "history": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "Hello there"},
        ],
        "expect_contains": "five",
        "expect_tools": ["ask_adder"],
    }


def test_a_chat_that_fails_or_is_stopped_gives_the_message_back(page, platform, model_server):
    platform.connect(model_server)
    platform.staged("faq", **ON_MAIN)
    model_server.script(Turn(status=400, error="no such model"), Turn(text="a b", then="stall"))
    page.goto("/agents/faq/playground")
    say(page, "Hello")
    expect(page.locator(".turn .note")).to_contain_text("no such model")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    press(page, "Send")
    expect(page.locator(".turn .answer")).to_be_visible()
    press(page, "Stop")
    expect(page.locator(".turn").last).to_contain_text("Stopped.")


def test_a_refused_form_keeps_what_was_typed_and_a_key_is_shown_once(page, platform):
    page.goto("/keys#add")
    page.get_by_role("textbox", name="Name").fill("Intranet")
    page.get_by_placeholder("Every agent").fill("Not_A_Slug!")
    press(page, "Create")
    expect(page.locator("#add .result")).to_contain_text("Agents: 'Not_A_Slug!'")
    expect(page.get_by_placeholder("Every agent")).to_be_focused()
    page.get_by_placeholder("Every agent").fill("faq, desk")
    page.get_by_label("Expires").fill("2999-01-01")
    press(page, "Create")
    press(page.locator("#confirm"), "Create")  # although there are no such agents yet
    key = page.locator("#add pre").inner_text()
    me = platform.with_token(key).get("/me")
    assert (me["name"], me["scope"], me["agents"]) == ("Intranet", "invoke", ["desk", "faq"])
    page.get_by_role("link", name="Done").click()
    press(page.get_by_role("row", name="Intranet"), "Revoke")
    assert key not in page.content()
    press(page.locator("#confirm"), "Revoke")
    expect(page.locator("#toasts")).to_contain_text("revoked")
    platform.with_token(key).get("/me", status=401)


def test_an_edit_outlives_its_session(page, platform):
    platform.agent("faq")
    editor = editor_of(page, "faq")
    page.context.clear_cookies()
    editor.fill("instructions: Kept.")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text("Your session has ended.")
    sign_in(page.context.new_page(), platform.token)
    press(page, "Keep editing")
    press(page, "Review and save")
    press(page, "Save")
    expect(page.locator("#toasts")).to_contain_text("Saved as version 2.")
    page.errors[:] = [error for error in page.errors if "401" not in error and "403" not in error]


def test_an_agent_is_added_edited_and_tested_by_keyboard_alone(page):
    def reach(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            label = "(e = document.activeElement) && (e.ariaLabel ?? e.textContent.trim())"
            if page.evaluate(label) == name:
                return
        raise AssertionError(f"Tab never reaches {name}")

    def use(name):
        reach(name)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    use("Add Policy Q&A")
    reach("Spec, as YAML")
    page.keyboard.press("Control+End")
    page.keyboard.type("channels: [web]")
    reach("Review and save")  # so the editor does not trap Tab
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Save", exact=True)).to_be_focused()
    with page.expect_navigation():
        page.keyboard.press("Enter")
    use("Tests")
    use("Run tests")
    expect(page.locator(".verdict")).to_contain_text("4 skipped")


def test_a_run_with_every_case_skipped_is_never_shown_as_passed(page, platform):
    platform.agent("faq", tests=[{"name": "one", "input": "Hi", "expect_contains": "Hello"}])
    for _ in range(2):
        platform.post("/agents/faq/test")
    for path in ("/", "/agents/faq/tests", "/agents/faq/deploy"):
        page.goto(path)
        expect(page.locator(".mark.skipped").first).to_be_visible()
        assert page.locator(".mark.passed").count() == 0
        assert "passed" not in page.locator("main").inner_text()
    expect(page.locator("#gate")).to_contain_text("The gate is open, and nothing was tested")


def test_only_a_listed_origin_can_call_an_agent(visitor, platform, model_server):
    listed = model_server.root
    platform.staged("faq", cors={"origins": [listed]})
    ask = """([url, key]) => fetch(url, {
        method: "POST",
        headers: {Authorization: `Bearer ${key}`, "Content-Type": "application/json"},
        body: JSON.stringify({messages: [{role: "user", content: "Hello"}]}),
    }).then(r => r.json()).then(j => j.choices[0].message.content, error => error.name)"""
    target = [f"{platform.gateway('faq')}/v1/chat/completions", platform.token]
    visitor.goto(f"{listed}/v1/models")
    assert visitor.evaluate(ask, target) == "[mock:faq] Hello"
    visitor.goto(f"{listed.replace('127.0.0.1', 'localhost')}/v1/models")
    assert visitor.evaluate(ask, target) == "TypeError"
    assert len(platform.get("/runs")) == 1
    visitor.wait_for_load_state("networkidle")
    assert any("CORS" in error for error in visitor.errors)
    visitor.errors.clear()
