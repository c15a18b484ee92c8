"""A run of production becomes a test case."""

import json

import pytest

from greenroom.agents.yaml_text import write_yaml
from greenroom.platform.storage import tables
from tests.support.console import Console
from tests.support.end_users import naming
from tests.support.files import write_files
from tests.support.jobs import answer, stopped
from tests.support.quality import counts, feedback
from tests.support.traffic import POLITE, asked, in_production, shop_spec

CHECK = {"expect_contains": "please"}
PRINT = {"type": "function", "function": {"name": "print", "description": "Prints a label."}}
SCAN = {"type": "function", "function": {"name": "scan"}}


def draft(api, run, *, status=200, **new):
    return api.post(f"/runs/{run}/case/draft", new, status=status)


def outcome(platform, case):
    """The result of a case on the agent as it is."""
    platform.patch("/agents/desk", {"tests": [case]})
    return platform.post("/agents/desk/test")["results"][0]


def test_after_a_thumbs_down_the_case_fails_until_the_agent_is_fixed(
    greenroom, platform, model_server, shop
):
    text = f"\ufeff# Ours\n{write_yaml(shop_spec(shop))}# The end".replace("\n", "\r\n")
    write_files(greenroom.cwd, {"agents/desk.yaml": text.encode(), "desk.json": '{"a": 1}'})
    file, greenroom.env = greenroom.cwd / "agents/desk.yaml", platform.env
    platform.connect(model_server)
    greenroom("apply", file)
    in_production(platform, model_server, None)
    run = asked(platform, "Where is it? lookup(order=17)")
    feedback(platform, run, slug="desk", comment="Rude. Write to me at ana@example.com")

    done = greenroom("runs", "to-test", run)
    assert done.stdout.startswith("Added this case to agents/desk.yaml.")
    before, _, end = text.rpartition("# The end")
    written = file.read_bytes().decode()
    assert written.startswith(before)
    assert written.endswith("\r\n# The end" + end)
    assert "Rude. Write to me at [EMAIL_" in written
    assert "has this case already" in greenroom("runs", "to-test", run, status=2).stderr

    greenroom("apply", file)
    assert f"({run})" in greenroom("test", "desk", "-y", status=1).stdout
    file.write_bytes(written.replace("instructions: Wait.", "instructions: Wait, please.").encode())
    greenroom("apply", file)
    greenroom("test", "desk")
    assert len(shop.requests) == 1


def test_the_case_runs_as_the_conversation_did(platform, model_server, shop):
    llm = {"connection": "main", "client_tools": True}
    in_production(platform, model_server, shop_spec(shop, llm=llm))
    first = [{"role": "system", "content": "It is Monday."}, "Hello lookup(order=3)"]
    asked(platform, *first)
    earlier = [*first, {"role": "assistant", "content": "Wait. Order 3 is late."}]
    schema = {"name": "a", "schema": {"type": "object"}}
    options = {"tools": [PRINT, SCAN]}
    options["response_format"] = {"type": "json_schema", "json_schema": schema}
    run = asked(platform, *earlier, "And lookup(order=17) lookup(order=18)", **options)
    in_the_run = model_server.requests[-1]

    case = draft(platform, run, expect_contains="Order 17 is late. Order 18")["case"]
    assert (case["system"], case["input"]) == (
        "It is Monday.",
        "And lookup(order=17) lookup(order=18)",
    )
    assert [rule["when"] for rule in case["stub_rules"]] == [{"order": "17"}, {"order": "18"}]
    assert list(case["stubs"]) == ["lookup", "refund", "print", "scan"]  # so that none is live
    shop.requests.clear()
    assert outcome(platform, case)["passed"]
    in_the_test = model_server.requests[-1]
    assert in_the_test.entries == in_the_run.entries
    for key in ("tools", "response_format"):
        assert in_the_test.body[key] == in_the_run.body[key]
    assert not shop.requests


def test_the_results_of_the_callers_tools_are_stubs_and_earlier_calls_are_history(
    platform, model_server, shop
):
    llm = {"connection": "main", "client_tools": True}
    in_production(platform, model_server, shop_spec(shop, llm=llm, tools=[]))

    def printed(id, result):
        call = {"id": id, "type": "function", "function": {"name": "print", "arguments": "{}"}}
        made = {"role": "assistant", "tool_calls": [call]}
        return ["print()", made, {"role": "tool", "tool_call_id": id, "content": result}]

    said = [
        *printed("a", "Jammed."),
        {"role": "assistant", "content": "No."},
        *printed("b", "Done."),
    ]
    case = draft(platform, asked(platform, *said, tools=[PRINT]), expect_contains="Done")["case"]
    in_the_run = model_server.requests[-1]
    assert case["history"][1]["calls"] == [{"tool": "print", "arguments": {}, "result": "Jammed."}]
    assert case["stubs"] == {"print": "Done."}
    assert outcome(platform, case)["passed"]
    assert model_server.requests[-1].entries == in_the_run.entries

    # The user speaks next, with no word of the agent's between.
    run = asked(platform, *printed("a", "Jammed."), *printed("b", "Dry."), "Why?", tools=[PRINT])
    in_the_run = model_server.requests[-1]
    assert outcome(platform, draft(platform, run, expect_contains="Wait")["case"])["passed"]
    assert model_server.requests[-1].entries == in_the_run.entries


def test_a_subagent_runs_again_and_an_approved_call_is_allowed(platform, model_server, shop):
    platform.connect(model_server)
    platform.agent("clerk", **shop_spec(shop, instructions="Found.\nlookup(order=5)"))
    spec = shop_spec(shop, sub_agents=["clerk"], permissions={"ask": ["refund"]})
    in_production(platform, model_server, spec)
    case = draft(platform, asked(platform, "ask_clerk(message=Go)"), **CHECK)["case"]
    assert case["stubs"]["lookup"] == "Order 5 is late."
    assert "ask_clerk" not in case["stubs"]

    chat = platform.chat("desk", "refund(order=5)", "prod")
    answer(platform, platform.get("/approvals")[0])
    assert stopped(platform, chat["job"])["status"] == "passed"
    run = platform.get("/runs", params={"agent": "desk"})[0]["id"]
    case = draft(platform, run, expect_calls=["refund"])["case"]
    assert (case["input"], case["approvals"]) == ("refund(order=5)", {"refund": "allow"})
    assert outcome(platform, case)["passed"]
    assert [request.path for request in shop.requests] == ["/lookup", "/refund"]


def test_one_value_has_one_mask_and_nothing_personal_stays(platform, model_server, shop):
    spec = shop_spec(shop, instructions="Write to help@shop.example.")
    spec["tools"][0]["headers"] = {"X-User": "{caller.user}"}
    in_production(platform, model_server, spec)
    platform.put("/governance", {"dlp": {"mask": ["cpf"], "patterns": {"badge": r"EMP-\d+"}}})
    key, card = "sk-" + "a1" * 20, "4111111111111111"
    shop.routes["/lookup"] = lambda request: json.dumps(
        {"of": request.query["order"], "user": "cust/77", "card": int(card), "password": "hunter22"}
    )
    said = (
        f"I am cust%2F77, EMP-12, with {key} and hunter22, and wrote to help@shop.example. "
        "lookup(order=Ana@example.com) lookup(order=bo@example.com)"
    )
    run = asked(naming(platform, "cust/77"), said)
    case = draft(platform, run, expect_regex="help@shop", expect_contains="ana@example.com")["case"]
    text = json.dumps(case).lower()
    for value in ("cust", "emp-12", key, card, "hunter22", "ana@", "bo@"):
        assert value not in text
    assert (case["user"], case["input"].count("help@shop.example")) == ("end-user", 1)
    for rule in case["stub_rules"]:
        assert json.loads(rule["result"])["of"] == rule["when"]["order"]
        assert f"order={rule['when']['order']}" in case["input"]
    assert outcome(platform, case)["passed"]
    assert len(shop.requests) == 2


def test_an_id_that_is_a_number_stays_one_and_a_comment_keeps_no_secret(
    platform, model_server, shop
):
    in_production(platform, model_server, shop_spec(shop))
    run = asked(naming(platform, "42"), "I am 42, of order 1420. lookup(order=42)")
    feedback(platform, run, slug="desk", comment="It lost my password: hunter22")
    case = draft(platform, run)["case"]
    assert case["input"] == "I am 99, of order 1420. lookup(order=99)"
    assert "password: [SECRET_1]" in case["judge"]
    assert draft(platform, run, expect_regex="a{42}")["case"]["expect_regex"] == "a{42}"


def test_checks_come_from_the_request_else_the_monitors_else_the_feedback(
    platform, model_server, shop
):
    monitors = [
        {"name": "calm", "expect_not_contains": "late", "expect_no_calls": ["refund"]},
        {"name": "careful", "expect_no_calls": ["lookup"]},
        {"name": "short", "expect_regex": "^Wait"},
    ]
    in_production(platform, model_server, shop_spec(shop, monitors=monitors))
    bad, good, plain = (asked(platform, said) for said in ("lookup(order=1)", "Hi", "Hello"))
    counts(platform, "desk")
    feedback(platform, good, 1, slug="desk")

    def checks(run, **new):
        case = draft(platform, run, **new)["case"]
        return {key: case[key] for key in case if key.startswith(("expect", "judge"))}

    assert checks(bad, **CHECK) == CHECK
    assert checks(bad) == {"expect_not_contains": "late", "expect_no_calls": ["refund", "lookup"]}
    assert list(checks(good)) == ["judge"]
    assert "would check nothing" in draft(platform, plain, status=409)["detail"]
    feedback(platform, plain, slug="desk")
    assert list(checks(plain)) == ["judge", "expect_regex"]
    weak = draft(platform, plain, expect_contains="Wait")
    assert "passes the checks that were given" in weak["warnings"][0]
    assert outcome(platform, weak["case"])["status"] == "failed"


def test_a_run_that_cannot_become_a_case_says_why(platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop))
    long, expired = asked(platform, "word " * 50_000), asked(platform, "Hi")
    platform.put("/agents/desk/text", {"keep": False})
    unkept = asked(platform, "Hi")
    platform.get("/runs")
    platform.sql(tables.run_traces.delete().filter_by(id=expired))
    for run, cause in ((long, "only a part"), (expired, "has expired"), (unkept, "text on desk")):
        assert cause in draft(platform, run, **CHECK, status=409)["detail"]
    draft(platform, "run_0", status=404)
    draft(platform, long, expect_regex="(", status=422)
    platform.agent("other")
    for key in (platform.key("invoke"), platform.key("user", agents=["other"])):
        draft(key, long, status=403)
        key.post(f"/runs/{long}/case", status=403)


DEFINITION = "---\nname: Desk\nmodel: main\ntests:\n  - file: ../../cases.csv\n---\nWait.\n"


def test_it_writes_into_a_dataset_or_a_definition_or_prints_the_case(
    greenroom, platform, model_server
):
    files = {".agents/agents/a.md": DEFINITION, "cases.csv": "input;expect_contains\nHi;Wait"}
    write_files(greenroom.cwd, files)
    greenroom.env = platform.env
    platform.connect(model_server)
    greenroom("apply", ".agents/agents/a.md")
    in_production(platform, model_server, None)
    simple = asked(platform, "Hello")
    longer = asked(platform, "Hello", {"role": "assistant", "content": "Wait."}, "Still?")

    def to_test(run, *flags, **options):
        return greenroom("runs", "to-test", run, "--expect-contains", "please", *flags, **options)

    to_test(simple, "--dataset", "cases.csv")
    rows = files["cases.csv"] + '\n"Hello";"please"\n'
    assert "cases.csv has this case already" in to_test(simple, status=2).stderr
    refused = to_test(longer, "--dataset", "cases.csv", status=1)
    assert "no column for `history`" in refused.stderr
    assert refused.stdout == to_test(longer, "--dry-run").stdout
    assert (greenroom.cwd / "cases.csv").read_text() == rows

    write_files(greenroom.cwd, {"old/desk.yaml": "instructions: Old\n"})
    assert "Several files hold desk" in to_test(longer, status=1).stderr
    made = to_test(longer, "--file", ".agents/agents/a.md", "--name", "still", "--json").json
    assert (made["file"], made["case"]["name"]) == (".agents/agents/a.md", "still")
    greenroom("apply", ".agents/agents/a.md")
    assert platform.post("/agents/desk/test")["cases"] == ["Hi", "Hello", "still"]


def test_a_trusted_file_stays_trusted(greenroom, platform, model_server, shop):
    spec = json.dumps({"tools": shop_spec(shop)["tools"]})
    write_files(greenroom.cwd, {".agents/agents/desk.md": f"---\nspec: {spec}\n---\nWait.\n"})
    in_production(platform, model_server, shop_spec(shop))
    greenroom("trust", "--yes")
    greenroom("runs", "to-test", asked(platform, "Hi"), "--judge", "Kind.", env=platform.env)
    greenroom("test", "desk", "-m", "mock", "--allow-skipped")


@pytest.mark.parametrize("way", ["a run", "the playground"])
def test_a_case_from_the_console_comes_into_the_file_as_apply_says(
    greenroom, platform, model_server, shop, way
):
    write_files(greenroom.cwd, {"desk.yaml": write_yaml(shop_spec(shop, monitors=[POLITE]))})
    greenroom.env = platform.env
    platform.connect(model_server)
    greenroom("apply", "desk.yaml")
    in_production(platform, model_server, None)
    run, console = asked(platform, "Hi <b>"), Console(platform.url, platform.token)
    assert "Save as a test case" in console.get(f"/agents/desk/runs/{run}").text
    if way == "a run":
        saved = console.post(f"/agents/desk/runs/{run}/case", name="rude", judge="Kind.")
        assert "Hi &lt;b&gt;" in saved.json()["html"]
    else:
        saved = console.post("/agents/desk/cases", name="rude", input="Hi", judge="Kind.")
    platform.sql(tables.run_traces.delete())

    kept = greenroom("apply", "desk.yaml")
    assert "unchanged, v2" in kept.stdout
    command = kept.stderr.partition("Bring it into the file with `")[2].partition("`")[0]
    assert command in saved.json()["html"]
    greenroom(*command.split()[1:])
    applied = greenroom("apply", "desk.yaml")
    assert "unchanged, v2" in applied.stdout
    assert "rude" not in applied.stderr
