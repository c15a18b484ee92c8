import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

import greenroom as library
from greenroom.errors import ConfigError
from greenroom.evals.replay.matching import Masks, word_diff
from greenroom.masking import Scrubber
from tests.support.evals import FIXED, need_sandbox, statistics_case, verdict
from tests.support.mcp_servers import HttpServer
from tests.support.model_server import KEY, Call, ModelServer, Turn, call, say
from tests.support.workspaces import publish, published

LLM = {"connection": "openai", "model": "scripted"}
SECRET, ISSUED = "orders-secret-4711", "issued-by-the-api-99"
SKILL = (
    "---\nname: returns\ndescription: How returns work\n---\nA return is free for thirty days.\n"
)


class Orders(BaseHTTPRequestHandler):
    def do_GET(self):
        body = {"status": "sent", "you": self.headers["X-Key"], "access_token": ISSUED}
        if self.path == "/tokens":  # Wherever this is cut, a token is cut in two.
            body = [{"token": "Zq" * 200}] * 60
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def orders():
    with ThreadingHTTPServer(("127.0.0.1", 0), Orders) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def recordings(folder):
    found = (path for path in folder.rglob("*.json") if "__recordings__" in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def write_team(repo, orders_url, mcp_url):
    order = {"name": "order", "description": "Finds an order", "method": "GET"}
    order |= {"url": f"{orders_url}/orders", "headers": {"X-Key": "secret://orders"}}
    desk = {
        "llm": LLM,
        "instructions": "You are the desk.",
        "mcps": [{"name": "notes", "url": mcp_url}],
    }
    desk["tools"] = [order, {"type": "builtin", "name": "current_time"}]
    cases = [
        {"name": "asks two", "input": "Ask both.", "judge": "Says that it was sent.", "repeat": 2},
        {"name": "returns", "input": "May I return it?", "expect_contains": "thirty"},
        {"name": "background", "input": "Delegate.", "expect_contains": "The report came"},
        statistics_case() | {"judge": "Runs the tests."},
    ]
    lead = {"llm": LLM, "sandbox": True, "instructions": "You lead.", "sub_agents": ["desk"]}
    lead |= {"skills": [{"name": "returns", "description": "How returns work", "preload": False}]}
    lead["skills"][0]["content"] = "A return is free for thirty days."
    agents = [{"name": "desk", "spec": desk}, {"name": "lead", "spec": lead | {"tests": cases}}]
    repo.write("agents/team.yaml", yaml.safe_dump({"agents": agents}))


def team_model(slow):
    """The subagent that is asked `slow` answers late, so parallel calls end in another order."""

    def respond(seen):
        asked = seen.user_texts[0]
        if "response_format" in seen.body:
            return verdict(True)
        if asked in ("first", "second"):
            calls = [Call("order", {"id": asked}), Call("mcp__notes__echo", {"text": asked})]
            first = Turn(calls=calls, delay_s=0.1 * (asked == slow))
            return say(f"The {asked} was sent.") if seen.turn else first
        script = {
            "Ask both.": [
                Turn(calls=[Call("ask_desk", {"message": each}) for each in ("first", "second")]),
                say("Both were sent."),
            ],
            "May I return it?": [call("Skill", name="returns"), say("For thirty days.")],
            "Delegate.": [
                call("Task", prompt="Look around.", description="look"),
                call("Bash", command="echo one"),
                say("It is under way."),
                say("The report came."),
            ],
            "Look around.": [Turn("Nothing there.", hold=answered)],
        }.get(asked) or [
            call("ReadFile", path="calc.py"),
            call("WriteFile", path="calc.py", content=FIXED),
            call("Bash", command="python3 -m unittest; echo 0.$(($RANDOM % 900 + 100))s"),
            say("Fixed."),
        ]
        if asked == "Delegate." and seen.turn == 2:
            answered.set()
        return script[seen.turn]

    answered = threading.Event()
    return respond


def test_a_suite_replays_elsewhere_on_another_day_and_notices_one_word(
    greenroom, repo, orders, tmp_path
):
    need_sandbox()
    record = ["test", "--record", "agents", "lead", "--allow-host", "127.0.0.1"]
    with ModelServer() as model, HttpServer() as mcp:
        write_team(repo, f"http://127.0.0.1:{orders.server_port}", mcp.url)
        env = model.env() | {"GREENROOM_SECRET_ORDERS": SECRET, "TZ": "WEST+12"}
        model.respond(team_model(slow="first"))
        assert "5 runs recorded" in greenroom(*record, env=env).stderr
        saved = recordings(repo.path)
        model.respond(team_model(slow="second"))
        greenroom("test", "--record", "all", *record[2:], env=env)
        assert recordings(repo.path) == saved
    orders.shutdown()
    orders.server_close()
    everything = "".join(saved.values())
    assert '\\"status\\": \\"sent\\"' in everything
    assert not [secret for secret in (KEY, SECRET, ISSUED) if secret in everything]

    elsewhere = shutil.copytree(repo.path / "agents", tmp_path / "elsewhere")
    replay = ["test", "team.yaml", "lead", "--replay"]
    there = {"cwd": elsewhere, "env": {"TZ": "EAST-14"}}  # which is never the same date
    report = greenroom(*replay, "--json", **there).json
    assert (report["summary"], report["replayed"], report["cost_usd"]) == ("4 passed", True, 0)
    workspace = report["results"][-1]["trials"][0]["workspace"]
    assert (workspace["before"]["exit_code"], workspace["check"]["exit_code"]) == (1, 0)

    team = elsewhere / "team.yaml"
    team.write_text(team.read_text().replace("free for thirty", "free for ninety"))
    shown = greenroom(*replay, status=1, **there).stdout
    assert [line.split()[1] for line in shown.splitlines() if line[:3] == "ERR"] == ["returns"] * 2
    assert "Step 2 of lead differs" in shown and "free for [-thirty-]{+ninety+} days" in shown
    assert "This was a replay." in shown and "3 passed, 1 error" in shown


@pytest.fixture
def suite(repo):
    async def run(spec=None, **options):
        if spec is not None:
            repo.write("agent.yaml", yaml.safe_dump({"llm": LLM} | spec))
        report = await library.run_tests(repo.path / "agent.yaml", workspace=repo.path, **options)
        return {result.name: result for result in report.results}

    return run


@pytest.fixture
def offline(model, monkeypatch):
    def forget_the_model():
        for name in model.env():
            monkeypatch.delenv(name)

    return forget_the_model


async def test_record_calls_the_model_only_for_what_changed(suite, model, repo):
    model.respond(lambda seen: verdict(True) if "response_format" in seen.body else say("180"))
    hotel = {"name": "hotel", "input": "Hotel?", "expect_contains": "999", "judge": "A number."}
    taxi, train = {"name": "taxi", "input": "Taxi?"}, {"name": "train", "input": "Train?"}

    async def asked(*tests, instructions="Be brief.", **options):
        model.requests.clear()
        await suite({"instructions": instructions, "tests": list(tests)}, record=True, **options)
        return sorted(seen.last[:12] for seen in model.requests)

    assert len(await asked(hotel, taxi, train)) == 4
    hotel["expect_contains"] = "180"
    assert await asked(hotel, taxi, train) == []
    assert (await suite(replay=True))["hotel"].passed
    assert await asked(hotel | {"judge": "No."}, taxi | {"input": "Cab?"}, train) == [
        "Cab?",
        "Rubric:\nNo.\n",
    ]
    before = recordings(repo.path)
    await asked(train, keyword="train")
    assert recordings(repo.path) == before
    await asked(train, instructions="Be kind.")
    left = recordings(repo.path)
    assert len(left) == 2 and "Be brief." not in "".join(left.values())


async def test_turns_memory_the_clock_compaction_and_fallbacks(suite, model, offline):
    def respond(seen):
        if seen.system.startswith("Summarise"):
            return say("They talked.")
        if seen.last == "Note it.":
            calls = [Call("memory__remember", {"content": "tea"}), Call("current_time")]
            return Turn("word " * 3000, calls=calls)
        if seen.last == "Recall it.":
            return Turn(calls=[Call("memory__recall", {"query": "tea"})], usage=(5000, 5))
        return say(f"{seen.model}: {seen.last}")

    model.respond(respond)
    turns = [{"input": "Note it."}, {"input": "Recall it.", "expect_contains": "tea"}]
    spec = {"memory": {"write": True}, "tools": [{"type": "builtin", "name": "current_time"}]}
    spec |= {"llm": LLM | {"fallback": [{"connection": "openai", "model": "spare"}]}}
    spec |= {"execution": {"context_budget": 4000}, "tests": [{"name": "chat", "turns": turns}]}
    recorded = await suite(spec, record=True)
    assert any(seen.system.startswith("Summarise") for seen in model.requests)
    offline()
    replayed = await suite(replay=True)
    assert {name: (each.status, each.trials[0].answer) for name, each in replayed.items()} == {
        "chat": ("passed", "scripted: - tea"),
        "chat (fallback 1: openai/spare)": ("passed", recorded.popitem()[1].trials[0].answer),
    }


ORDER = {"name": "order", "description": "Finds it", "url": "https://shop.example/orders"}
ASKS = {"name": "asks", "input": "Where is it?", "stubs": {"order": "It was sent."}}


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"instructions": "Be rude."}, "in prompt: Be [-kind-]{+rude+}."),
        ({"tools": [ORDER | {"description": "Loses it"}]}, "order.description: [-Finds-]{+Loses+}"),
        ({"llm": LLM | {"model": "other"}}, "the model: openai/[-scripted-]{+other+}"),
        ({"llm": LLM | {"temperature": 1}}, "in options.temperature"),
        ({"tests": [ASKS | {"stubs": {"order": "It was lost."}}]}, "It was [-sent-]{+lost+}."),
        ({"tests": [ASKS | {"stubs": {}}]}, "order in step 1 of agent did not run when"),
        ({"tests": [ASKS | {"repeat": 2}]}, "Its run 2 has no recording."),
    ],
)
async def test_a_changed_request_is_an_error_that_shows_it(suite, model, offline, change, shown):
    model.script(call("order"), "It is on its way.")
    spec = {"instructions": "Be kind.", "tools": [ORDER], "tests": [ASKS]}
    await suite(spec, record=True)
    offline()
    result = (await suite(spec | change, replay=True))["asks"]
    assert result.status == "error" and shown in result.detail


async def test_a_changed_fixture_counts_only_where_the_agent_saw_it(suite, model, offline):
    need_sandbox()
    model.script(call("run_command", command="cat a.txt; echo in 0.$((RANDOM%9))s"), "Read.")

    def spec(**files):
        workspace = {"files": {f"{name}.txt": text for name, text in files.items()}}
        return {"tests": [{"name": "reads", "input": "Read.", "workspace": workspace}]}

    await suite(spec(a="red", b="one"), record=True)
    offline()
    assert (await suite(spec(a="red", b="two"), replay=True))["reads"].passed
    assert "[-redin-]{+bluein+}" in (await suite(spec(a="blue"), replay=True))["reads"].detail


async def test_a_call_that_is_now_stubbed_or_denied_is_a_changed_request(suite, model):
    model.script(call("current_time"), "It is late.")
    spec = {"tools": [{"type": "builtin", "name": "current_time"}]}
    case = {"name": "time", "input": "What time is it?"}
    await suite(spec | {"tests": [case]}, record=True)
    stubbed = spec | {"tests": [case | {"stubs": {"current_time": "Noon"}}]}
    denied = spec | {"tests": [case], "permissions": {"ask": ["current_time"]}}
    for changed in (stubbed, denied):
        assert "Step 2 of agent differs" in (await suite(changed, replay=True))["time"].detail


async def test_a_repository_stays_at_its_commit_and_commands_keep_their_order(
    suite, model, offline, gitea, monkeypatch
):
    need_sandbox()
    remote = published(gitea, {"a.txt": "red\n"})
    monkeypatch.setenv("GREENROOM_SECRET_FORGE", gitea.token)
    sandbox = {"repos": [remote.url], "credential": "secret://forge", "setup": "echo x > .made"}
    skill = {"name": "luck", "description": "Draws", "content": "It is !`echo $RANDOM$RANDOM`."}
    workspace = {"check": "test -e .made && grep -q red b.txt"}
    case = {"name": "copies", "input": "Copy it.", "workspace": workspace}

    def respond(seen):
        if not seen.turn:
            return call("Bash", command="sleep 0.3; cp a.txt b.txt", background=True)
        if not any("ended with" in text for text in seen.results):
            return Turn(calls=[Call("BashOutput", {"bash_id": "bash_1"})], delay_s=0.2)
        return say("Copied.")

    model.respond(respond)
    options = {"allow_hosts": [gitea.host], "trust": True}
    spec = {"sandbox": sandbox, "skills": [skill], "tests": [case]}
    assert (await suite(spec, record=True, **options))["copies"].passed
    assert re.search(r"It is \d+\.", model.requests[0].system)
    remote.commit({"a.txt": "blue\n"})
    publish(remote)
    offline()
    result = (await suite(replay=True, **options))["copies"]
    assert result.passed, result.detail
    monkeypatch.delenv("GREENROOM_SECRET_FORGE")  # as on a fork's pull request
    result = (await suite(replay=True, **options))["copies"]
    assert result.status == "error" and "A recording holds no repository" in result.detail


async def test_what_cannot_be_recorded_or_read_says_why(suite, model, repo):
    spec = {"tests": [{"name": "one", "input": "Hi"}]}
    assert (await suite(spec, record=True))["one"].status == "error"  # The model has no script.
    assert recordings(repo.path) == {}
    model.script("Hello.", "Hello.")
    await suite(record=True)
    (file,) = repo.path.glob("__recordings__/agent/one-*.json")
    file.write_text(file.read_text().replace('"reply"', '"replied"'))
    assert "(agent.steps.0.reply: Field required)" in (await suite(replay=True))["one"].detail
    file.write_text("<<<<<<< HEAD")
    assert "cannot be read" in (await suite(replay=True))["one"].detail
    file.write_text("[" + "0," * 2_000_000 + "0]")
    assert "over 2,000,000 values" in (await suite(replay=True))["one"].detail
    os.truncate(file, (64 << 20) + 1)
    assert "over 64 MiB" in (await suite(replay=True))["one"].detail
    await suite(record=True)
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    assert "Upgrade Greenroom" in (await suite(replay=True))["one"].detail
    with pytest.raises(ConfigError, match="not both"):
        await suite(record=True, replay=True)
    repo.write("agent.yaml", "remote: {url: 'https://agents.example/run'}")
    with pytest.raises(ConfigError, match="is a remote agent"):
        await suite(replay=True)


def test_against_a_git_ref_live_and_replayed(greenroom, model, repo):
    model.respond(lambda seen: say("Yes." if "thirty" in seen.system else "No."))
    case = {"name": "returns", "input": "Is it free?", "expect_contains": "yes", "repeat": 6}
    repo.agent("desk", skills=["returns"], tests=[case])
    repo.write(".agents/skills/returns/SKILL.md", SKILL)
    greenroom("test", "--record", ".agents/agents/desk.md")
    repo.commit()
    repo.git("branch", "release/1")
    repo.write(".agents/skills/returns/SKILL.md", SKILL.replace("thirty", "two"))
    worse = "Against release/1: worse. 0 won and 6 lost"
    assert worse in greenroom("test", "--record", "--against", "release/1", status=1).stdout
    model.requests.clear()
    assert worse in greenroom("test", "desk", "--replay", "--against", "release/1", status=1).stdout
    assert model.requests == []
    assert "there is no desk.md" in greenroom("test", "--against", "HEAD~", status=2).stderr
    assert "fetch the ref" in greenroom("test", "--against", "origin/main", status=2).stderr
    assert repo.git("diff", "--cached") == ""


async def test_the_key_of_an_mcp_server_in_the_settings_is_masked(suite, model, repo):
    with HttpServer() as mcp:
        server = {"type": "http", "url": mcp.url, "headers": {"X-Api-Key": SECRET}}
        repo.write(".agents/settings.json", json.dumps({"mcpServers": {"notes": server}}))
        model.script(call("mcp__notes__echo", text=SECRET), "Done.")
        spec = {"mcps": ["notes"], "tests": [{"name": "one", "input": "Hi"}]}
        assert (await suite(spec, record=True, trust=True, allow_hosts=["127.0.0.1"]))["one"].passed
    assert SECRET not in "".join(recordings(repo.path).values())
    assert (await suite(replay=True))["one"].passed


def test_a_mask_stands_for_any_secret_and_for_nothing_around_it():
    same = Masks(Scrubber()).same
    assert same("Use [secret], in #.#s: [secret]", "Use Bearer a,b, in 0.4s: c")
    assert not same("Use [secret].", "Use it or lose it.")
    assert not same('{"k":"[secret]"},' * 200 + "x", '{"k":"abc"},' * 200 + "y")


def test_a_difference_is_shown_among_its_neighbours():
    words = [f"w{number}" for number in range(5000)]
    changed = [*words[:4000], "new\n", *words[4001:]]
    shown = word_diff(" ".join(words), " ".join(changed))
    assert shown.startswith("…") and "w3999 [-w4000 -]{+new\\n +}w4001" in shown
    assert len(shown) < 120


def test_no_allowance_hides_a_recording_that_is_stale_or_missing(greenroom, model, repo):
    def write(rows, **more):
        repo.write("rows.csv", "input,expect_contains\n" + "".join(f"{row},yes\n" for row in rows))
        tests = [{"file": "rows.csv", "min_pass_rate": 0.5}, {"input": "Hi", "min_pass": 1} | more]
        repo.write("agent.yaml", yaml.safe_dump({"llm": LLM, "tests": tests}))

    answers = {"down": Turn(status=400, error="down"), "wrong": say("No.")}
    model.respond(lambda seen: answers.get(seen.last, say("Yes.")))
    write(["a", "b", "wrong", "down"])
    assert "1 run could not be recorded" in greenroom("test", "agent.yaml", "--record").stderr
    replay = ["test", "agent.yaml", "--replay"]
    assert "a replay allows no error" in greenroom(*replay, status=1).stdout
    write(["a", "b", "wrong"])
    assert "3 passed, 1 failed" in greenroom(*replay).stdout
    write(["a", "b", "wrong"], repeat=2)
    assert "Its run 2 has no recording." in greenroom(*replay, status=1).stdout
    repo.write("notes.md", "# Mine")
    for flag, file in (
        ("--junit", "rows.csv"),
        ("--markdown", "rows.csv"),
        ("--markdown", "notes.md"),
    ):
        assert "would overwrite" in greenroom(*replay, flag, file, status=2).stderr


@pytest.mark.parametrize("budget", [None, 4000])
async def test_a_secret_at_a_cut_is_neither_kept_nor_a_difference(
    suite, model, repo, orders, budget
):
    def respond(seen):
        if "response_format" in seen.body:
            return verdict(True)
        if seen.system.startswith("Summarise") or len(model.requests) > 3:
            return say("Done.")
        return Turn("word " * 2000, calls=[Call("log_in")], usage=(5000, 5))

    model.respond(respond)
    spec = {"llm": LLM, "tests": [{"input": "Log in.", "judge": "Logs in."}]}
    spec["execution"] = {"context_budget": budget} if budget else {}
    spec["tools"] = [{"name": "log_in", "url": f"http://127.0.0.1:{orders.server_port}/tokens"}]
    for mode in ("record", "replay"):
        (result,) = (await suite(spec, allow_hosts=["127.0.0.1"], **{mode: True})).values()
        assert result.passed, result.detail
    assert any(seen.system.startswith("Summarise") for seen in model.requests) == bool(budget)
    assert "ZqZq" not in "".join(recordings(repo.path).values())


async def test_a_delivery_a_user_documents_and_nested_subagents(model, repo, orders, offline):
    url = f"http://127.0.0.1:{orders.server_port}/{{caller.user}}/orders?state=open"
    clerk = {"llm": LLM, "tools": [{"name": "orders", "url": url}], "knowledge": ["handbook"]}
    hook = {"signature": "github", "secret": "secret://hook"}
    lead = {"llm": LLM, "sub_agents": ["desk"]}
    lead["triggers"] = [{"name": "mail", "webhook": hook, "task": "Answer {subject}"}]
    lead["tests"] = [
        {"name": "mail", "trigger": {"name": "mail", "payload": {"subject": "returns"}}}
        | {"user": "ann", "expect_contains": "thirty", "expect_calls": ["orders"], "judge": "Kind."}
    ]
    specs = {"clerk": clerk, "desk": {"llm": LLM, "sub_agents": ["clerk"]}, "lead": lead}
    agents = [{"name": name, "spec": spec} for name, spec in specs.items()]
    files = {
        "team.yaml": yaml.safe_dump({"agents": agents}),
        "handbook/returns.md": "A return is free for thirty days.",
    }

    def respond(seen):
        if "response_format" in seen.body:
            return verdict(True)
        if seen.turn:
            return say(seen.results[-1])
        if below := next((name for name in seen.tools if name.startswith("ask_")), None):
            return call(below, message="Returns?")
        return Turn(calls=[Call("orders"), Call("knowledge__search", {"query": "return"})])

    async def result(old="", new="", **options):
        for path, text in files.items():
            repo.write(path, text.replace(old, new))
        targets = [repo.path / "team.yaml", "lead"]
        return (await library.run_tests(*targets, workspace=repo.path, **options)).results[0]

    model.respond(respond)
    assert (await result(record=True, allow_hosts=["127.0.0.1"])).passed
    offline()
    assert (await result(replay=True)).passed
    for old, new, shown in (
        ("subject: returns", "subject: taxis", "Answer [-returns-]{+taxis+}"),
        ("user: ann", "user: bob", "in user: [-ann-]{+bob+}"),
        ("state=open", "state=closed", "orders in step 1 of the subagent clerk differs"),
        ("for thirty", "for ninety", "Step 2 of the subagent clerk differs"),
    ):
        changed = await result(old, new, replay=True)
        assert changed.status == "error" and shown in changed.detail, changed.detail
