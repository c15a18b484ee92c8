"""What each page's forms do to the platform, and what the pages then say."""

import html

import pytest

from greenroom.platform.registry.examples import FOLDER, examples
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from greenroom.server.console import formats
from greenroom.server.console.formats import diff_lines, file_changes
from tests.support.console import Console
from tests.support.console_scene import play, traffic
from tests.support.evals import need_sandbox
from tests.support.files import upload_folder
from tests.support.model_server import Turn
from tests.support.runs import record


@pytest.fixture
def console(platform):
    return Console(platform.url, platform.token)


def refusal(response):
    assert response.json()["refused"]
    return html.unescape(response.json()["html"])


def test_each_example_is_added_in_one_step_and_ships(console, platform, model_server):
    need_sandbox()
    assert set(examples()) >= {file.name for file in FOLDER.iterdir() if file.is_file()}
    model_server.respond(play)
    platform.connect(model_server, "local")
    for file in examples():
        agent = console.post("/examples", file=file).json()["go"]
        if file == "remote-agent.yaml":
            assert "support-agent-key" in refusal(console.post(f"{agent}/deploy", env="stage"))
        else:
            assert "go" in console.post(f"{agent}/ship").json(), file
            assert not platform.get(agent)["prod"]["mock"]
    assert "already exists" in refusal(console.post("/examples", file="team.yaml"))


def test_promotion_takes_only_what_was_reviewed(console, platform):
    platform.agent("faq")
    reviewed = platform.get("/agents/faq/gate")["bundle"]
    assert f'name="reviewed" value="{reviewed}"' in console.get("/agents/faq/deploy").text
    platform.patch("/agents/faq", {"instructions": "Changed meanwhile."})
    platform.record_test_run("faq")
    refused = console.post("/agents/faq/deploy", env="prod", reviewed=reviewed)
    assert "changed since you reviewed it" in refusal(refused)


def test_a_promotion_that_runs_tests_asks_about_live_writes(console, platform, model_server):
    platform.connect(model_server)
    refund = {"name": "refund", "method": "POST", "url": f"{model_server.root}/refund"}
    platform.agent("faq", llm={"connection": "main", "prod": {"model": "large"}}, tools=[refund])
    asked = "Let the tests call refund in production?"
    assert console.get("/agents/faq/deploy").text.count(asked) == 2  # to test, and to ship
    platform.record_test_run("faq")
    assert console.get("/agents/faq/deploy").text.count(asked) == 3


def test_the_deploy_tab_shows_a_changed_skill_a_removed_case_and_a_missing_entry(console, platform):
    platform.post("/catalog/skills", {"name": "tone", "content": "Be brief."})
    platform.agent("faq", skills=["tone"], tests=[{"name": "greets", "input": "Hi"}])
    platform.promote("faq")
    assert "Production is up to date" in console.get("/agents/faq/deploy").text
    console.post("/catalog/skills", name="tone", content="Be chatty.", editing="tone")
    platform.patch("/agents/faq", {"tests": None})
    page = console.get("/agents/faq/deploy").text
    for words in (
        "The gate is shut",
        "Skill tone",
        "Be chatty.",
        "removed since production: greets",
    ):
        assert words in page
    console.confirm("/catalog/skills/delete", name="tone")
    assert "cannot be deployed" in console.get("/agents/faq/deploy").text
    console.post("/agents/faq/stop", env="prod")
    assert platform.get("/agents/faq")["prod"] is None


@pytest.mark.parametrize("text", ["\ufeffinstructions: 007\r\n", '{"instructions": "007"}'])
def test_a_spec_is_saved_as_people_paste_it(console, platform, text):
    platform.agent("faq")
    console.post("/agents/faq/spec", text=text, version=1)
    assert platform.get("/agents/faq")["spec"] == {"instructions": "007"}


@pytest.mark.parametrize(
    ("text", "line"), [("a: [", 2), ("- a", 1), ("{}\n---\nllm: {}", 3), ("llm: {}\nllm: {}", 2)]
)
def test_text_that_is_not_one_spec_is_refused_at_its_line(console, platform, text, line):
    platform.agent("faq")
    assert f"line {line}: " in refusal(console.post("/agents/faq/spec", text=text, version=1))


def test_a_connection_is_tested_with_its_stored_key(console, platform, model_server):
    platform.connect(model_server)
    edit = {"name": "main", "editing": "main", "base_url": model_server.url}
    console.post("/catalog/llm", **edit, model_name="other")
    model_server.script(Turn(status=401, error="wrong key"))
    assert "wrong key" in refusal(console.post("/catalog/llm/check", name="main"))
    assert model_server.requests[0].headers["Authorization"] == "Bearer dummy-model-key"
    assert "dummy-model-key" not in console.get("/catalog").text
    console.post("/catalog/llm", **edit, no_key="on", model_name="")
    assert "It lists 1 model" in console.post("/catalog/llm/check", name="main").json()["html"]
    assert not platform.get("/catalog")["llm_connections"][0]["has_key"]


def test_servers_plugins_secrets_and_dlp_rules_are_saved(console, platform):
    console.post("/catalog/mcps", entry="{name: crm, url: 'https://crm.example.com/mcp'}")
    console.post("/catalog/plugins", entry="{name: billing}")
    for kind, name in (("mcps", "crm"), ("plugins", "billing")):
        assert f"name: {name}" in console.get(f"/catalog?kind={kind}").text
    console.post("/vault", name="crm", value="hush-hush", hosts="b.example.com,  a.example.com")
    assert platform.get("/secrets")[0]["hosts"] == ["a.example.com", "b.example.com"]
    assert "hush-hush" not in console.get("/vault").text + console.get("/audit").text
    console.confirm("/vault/delete", name="crm")
    assert platform.get("/secrets") == []
    console.post("/dlp", cpf="on", phone_regions="br us", name_1="staff", regex_1=r"E-\d+")
    rules = {"mask": ["cpf"], "patterns": {"staff": r"E-\d+"}, "phone_regions": ["BR", "US"]}
    assert platform.get("/governance")["dlp"] == rules
    console.post("/dlp/text", keep_production_text="true")
    assert platform.get("/settings")["keep_production_text"]


def test_a_job_is_started_and_listed(console, platform):
    platform.staged("coder", harness={"id": "codex"})
    started = console.post("/agents/coder/jobs", task="Tidy up", env="stage", files="a.txt: 1")
    assert started.json()["go"] in console.get("/agents/coder/jobs").text
    assert "Tidy up" in console.get(started.json()["go"]).text


def test_the_jobs_tab_stages_the_agent_and_hands_over_a_patch(console, platform):
    platform.agent("coder", harness={"id": "codex"})
    assert "Stage v1" in console.get("/agents/coder/jobs").text
    jobs = console.post("/agents/coder/deploy", env="stage", then="jobs").json()["go"]
    assert "Stage v1</button>" not in console.get(jobs).text
    job = platform.post("/agents/coder/job", {"task": "Tidy up"})["id"]
    patch = "diff --git a/<i> b/<i>\n--- a/<i>\n+++ b/<i>\n@@ -1 +1 @@\n-a\r\n+é\r\n"
    # As a job was stored before jobs had events.
    [(plan,)] = platform.sql(tables.jobs.select().with_only_columns(tables.jobs.c.plan))
    report = {"diff": patch, "result": "All tidy.", "logs": "It began."}
    platform.sql(tables.jobs.update().values(plan=plan | {"format": 1}, report=report))
    assert all(text in console.get(f"{jobs}/{job}").text for text in ("All tidy.", "It began."))
    assert "&lt;i&gt;</code>" in console.get(f"{jobs}/{job}").text
    assert console.get(f"{jobs}/{job}/patch").content == patch.encode()


def test_the_charts_and_the_list_add_up_the_runs(console, platform):
    platform.agent("faq")
    assert "No calls in these 30 days" in console.get("/agents/faq/usage").text
    run = traffic(["faq"], 1)[0] | {"started_at": now(), "day": now().date().isoformat()}
    run |= {"tokens_in": 700, "tokens_out": 77, "cost_usd": 1.25}
    record(platform, [run | {"id": f"r{n}", "duration_ms": n} for n in (100, 304)])
    page = console.get("/agents/faq/usage").text
    assert all(f"<span>{total}</span>" in page for total in ("2", "1,554", "$2.50", "304 ms"))
    assert console.get("/").text.count("$2.50") == 2


def test_a_diff_line_that_looks_like_a_header_stays_a_line():
    lines = diff_lines("--- a\n+++ b\n@@ -7,2 +7,2 @@\n same\n--- old\n+++ new\n")
    assert list(lines) == [
        ("gap", "", None, None),
        ("same", "same", 7, 7),
        ("removed", "-- old", 8, None),
        ("added", "++ new", None, 8),
    ]


def test_figures_round_into_the_next_unit():
    assert [formats.seconds(s) for s in (0.9996, 59.99, 119.7)] == [
        "1.0 s",
        "1 min 0 s",
        "2 min 0 s",
    ]
    assert [formats.number(n) for n in (9999, 12_340, 999_999)] == ["9,999", "12.3k", "1M"]


def test_details_change_and_make_no_version(console, platform):
    platform.post("/agents", {"name": "faq", "owner": "Support"})
    console.post("/agents/faq/details", name="Questions", objective="Answers.", owner="")
    agent = platform.get("/agents/faq")
    assert [agent[key] for key in ("name", "owner", "version")] == ["Questions", "", 1]


def test_a_large_test_run_shows_one_cases_transcripts_at_a_time(console, platform, model_server):
    platform.connect(model_server)
    model_server.respond(lambda seen: Turn(text=f"The answer to {seen.last}"))
    cases = [{"name": name, "input": name, "repeat": 26} for name in ("one", "two")]
    platform.agent("faq", llm={"connection": "main"}, tests=cases)
    platform.post("/agents/faq/test", {})
    page = console.get("/agents/faq/tests?case=two").text
    assert "The answer to two" in page and "The answer to one" not in page
    assert 'href="?case=one#case-1"' in page


def test_a_skills_form_keeps_its_files_and_no_form_takes_a_path(console, platform):
    folder = upload_folder(platform, {"run.sh": b"true"})
    platform.post("/catalog/skills", {"name": "a", "content": "Run it.", "files": folder})
    console.post("/catalog/skills", name="a", description="", content="Run.", editing="a")
    assert platform.get("/catalog")["skills"] == [{"name": "a", "content": "Run.", "files": folder}]
    platform.agent("faq")
    text = "tests: [{input: Go, workspace: {dir: shop}}]"
    assert "greenroom apply" in console.post("/agents/faq/spec", text=text, version=1).text
    assert platform.get("/agents/faq")["version"] == 1


def test_adding_never_replaces_what_has_that_name(console):
    for path, fields in {
        "/catalog/llm": {"name": "a", "base_url": "http://127.0.0.1:1/v1"},
        "/catalog/skills": {"name": "a", "content": "Be brief."},
        "/catalog/mcps": {"entry": "{name: a, url: 'http://127.0.0.1:1/mcp'}"},
        "/catalog/plugins": {"entry": "{name: a, tools: [{name: t, url: 'http://127.0.0.1:1'}]}"},
        "/vault": {"name": "a", "value": "x"},
    }.items():
        listing = console.post(path, **fields).json()["go"]
        assert "already exists" in refusal(console.post(path, **fields))
        assert "already exists" in refusal(console.post(path, **fields, editing="b"))
        assert 'name="editing" value="a"' in console.get(listing).text
        assert "go" in console.post(path, **fields, editing="a").json()


def test_a_patch_is_shown_by_file_without_its_binary_data(repo):
    for name in ("a b/c.txt", "gone.txt", "old.txt"):
        repo.write(name, f"{name}\n")
    repo.commit()
    repo.write("a b/c.txt", "diff --git a/x b/x\n")
    repo.write("new.bin", "\0")
    repo.git("mv", "old.txt", "moved.txt")
    repo.git("rm", "gone.txt")
    repo.git("add", "-A")
    changes = list(file_changes(repo.git("diff", "--cached", "--binary") + "\n"))
    assert [(c.path, c.change, bool(c.diff)) for c in changes] == [
        ("a b/c.txt", "modified", True),
        ("gone.txt", "deleted", True),
        ("moved.txt", "renamed", False),
        ("new.bin", "added, binary", False),
    ]
