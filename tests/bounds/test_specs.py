"""Specs, datasets and folders on a server: large, at their limits, and past them."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from greenroom.agents.file_store import Member, reference_to, write_manifest
from greenroom.agents.spec.dataset import write_rows
from tests.bounds.caps import while_serving
from tests.support.console import Console
from tests.support.files import manifest_of, upload
from tests.support.model_server import Call, Turn
from tests.support.remote_agents import RemoteAgent, run, text
from tests.support.triggers import SECRET, deliver, webhook

pytestmark = pytest.mark.bounds

MARKS = "a" + "\u0301" * 200_000 + "\u0316" * 200_000  # in the order that is slowest to sort


def repetitive(word, lines):
    return "".join(f"{word} {n}\n" if n % 2 else f"row {n % 100}\n" for n in range(lines))


def nested(levels, value):
    return nested(levels - 1, {"a": value}) if levels else value


def case(**fields):
    return {"tests": [{"input": "Hi", **fields}]}


@pytest.mark.parametrize("lines", [8000, 30_000])
def test_four_diffs_at_once_hold_up_nobody(server, lines):
    slug = f"diffed-{lines}"
    server.agent(slug, instructions=repetitive("x", lines))
    server.patch(f"/agents/{slug}", {"instructions": repetitive("y", lines)})
    with while_serving(server), ThreadPoolExecutor(4) as pool:
        diffs = list(pool.map(server.get, [f"/agents/{slug}/diff"] * 4))
    assert {each["diff"].count("\n+  y ") for each in diffs} == {lines // 2}


def test_the_console_reviews_a_long_draft(server):
    server.agent("drafted", instructions=repetitive("x", 20_000))
    console = Console(server.url, server.token)
    draft = json.dumps({"instructions": repetitive("y", 20_000)})
    with while_serving(server):
        assert "x 19999" in console.get("/agents/drafted").text
        review = console.post("/agents/drafted/spec/review", text=draft, version=1)
    assert review.json()["html"].count('class="added-line"') == 10_000


SPECS = {
    "long": (lambda: {"instructions": "word " * 400_000}, 200, ""),
    "too-long": (lambda: {"instructions": "x" * (2**21 + 1)}, 422, "limits are 2 MB"),
    "lines": (lambda: {"instructions": "a\n" * 200_000}, 200, ""),
    "too-many-lines": (lambda: {"instructions": "a\n" * 200_001}, 422, "200,000 lines"),
    "deep": (lambda: case(stubs={"a": nested(30, 1)}), 200, ""),
    "too-deep": (lambda: case(stubs={"a": nested(41, 1)}), 422, "40 levels"),
    "too-wide": (lambda: case(stubs={"a": [1] * 100_001}), 422, "100,000 values"),
    "faults": (lambda: {f"k{n}": 1 for n in range(30_000)}, 422, "not a known field"),
    "schema": (
        lambda: case(expect_json={"properties": {f"p{n}": {} for n in range(3000)}}),
        200,
        "",
    ),
    "unsortable": (
        lambda: case(expect_json={"type": [{"a": n} for n in range(10_000)]}),
        422,
        "not a valid JSON Schema",
    ),
    "slips": (lambda: {"permissions": {"tools": [f"Reed{n}" for n in range(30_000)]}}, 200, ""),
    "cron": (
        lambda: {"triggers": [{"name": "t", "task": "x", "cron": "0 0 */31 2 1#5"}]},
        422,
        "names no time",
    ),
}


@pytest.mark.parametrize("slug", SPECS)
def test_a_spec(server, slug):
    spec, status, words = SPECS[slug]
    with while_serving(server):
        answer = server.post("/agents", {"name": slug, "spec": spec()}, status=status)
    assert words in json.dumps(answer)
    if status == 200:
        server.delete(f"/agents/{slug}")  # The other caller lists the agents.


def test_a_name_of_marks(server):
    with while_serving(server):
        assert "at most 200" in str(server.post("/agents", {"name": MARKS}, status=422))


def test_a_long_chain_of_subagents_deploys(server):
    chain = [{"name": f"c{n}", "spec": {"sub_agents": [f"c{n + 1}"]}} for n in range(300)]
    with while_serving(server, max_held_up_s=2):
        server.post("/apply", {"agents": [*chain, {"name": "c300"}]})
        server.deploy("c0")
        assert server.chat("c0", "Hi")["reply"] == "[mock:c0] Hi"


@pytest.mark.parametrize(("length", "status"), [(21, 200), (22, 422), (1000, 422)])
def test_a_chain_of_subagents_ships(server, length, status):
    slugs = [f"shipped-{length}-{n}" for n in range(length)]
    chain = [{"name": lead, "spec": {"sub_agents": [sub]}} for lead, sub in pairwise(slugs)]
    server.post("/apply", {"agents": [*chain, {"name": slugs[-1]}]})
    with while_serving(server, writing=True):
        answer = server.post(f"/agents/{slugs[0]}/ship", status=status)
    assert status == 200 or "more than 250 agents" in str(answer)


def test_a_bundle_at_its_size_and_past_it(server):
    names = [f"skill-{n}" for n in range(17)]
    for name in names:
        server.post("/catalog/skills", {"name": name, "content": "x" * 2_000_000})
    server.agent("heavy", skills=names[:16])
    with while_serving(server, max_memory_mb=400, max_held_up_s=2, writing=True):
        server.deploy("heavy")
        server.patch("/agents/heavy", {"skills": names})
        assert "larger than 32 MB" in str(server.deploy("heavy", status=422))


@pytest.mark.parametrize(("members", "status"), [(5, 200), (6, 422)])
def test_a_bundle_of_many_values(server, members, status):
    slugs = [f"valued-{members}-{n}" for n in range(members)]
    cases = [{"name": f"c{n}", "input": "Hi", "expect_tools": ["t"] * 195} for n in range(500)]
    for slug in slugs:
        server.agent(slug, tests=cases)
    server.agent(lead := f"valued-{members}", sub_agents=slugs)
    with while_serving(server, max_held_up_s=2, writing=True):
        answer = server.deploy(lead, status=status)
    assert status == 200 or "500,000 values" in str(answer)
    for slug in (lead, *slugs):
        server.delete(f"/agents/{slug}")


def test_folder_listings_are_saved_deployed_and_compared(server):
    def with_listings(content, folders):
        member = Member(reference_to(content), executable=False)
        listed = ({f"{k}/{n}.md": member for n in range(10_000)} for k in range(folders))
        upload(server, content, *(listings := [write_manifest(each) for each in listed]))
        refs = enumerate(map(reference_to, listings))
        skills = [{"name": f"s{n}", "content": "Text", "files": ref} for n, ref in refs]
        return {"skills": skills, "sandbox": True}

    first, second, past = with_listings(b"a", 13), with_listings(b"b", 13), with_listings(b"c", 16)
    with while_serving(server, max_cpu_s=25, writing=True):
        server.staged("listed", **first)
        server.patch("/agents/listed", second)
        assert "are not shown: 129,800." in server.get("/agents/listed/diff")["diff"]
        assert "16 MB of folder listings" in str(server.patch("/agents/listed", past, status=413))


def test_compared_files_past_their_size(server):
    def with_files(letter):
        files = {f"{n}.txt": (letter * 99 + b"\n") * 100_000 + b"%d" % n for n in range(5)}
        for content in files.values():
            upload(server, content)
        upload(server, manifest_of(files))
        skill = {"name": "s", "content": "Text", "files": reference_to(manifest_of(files))}
        return {"skills": [skill], "sandbox": True}

    server.agent("compared", **with_files(b"a"))
    server.patch("/agents/compared", with_files(b"b"))
    with while_serving(server, writing=True):
        assert "are not shown: 4." in server.get("/agents/compared/diff")["diff"]


def test_the_gate_compares_large_datasets(server):
    rows = ({"name": f"r{n}", "input": "Hi", "stubs": {"a": [1] * 600}} for n in range(10_000))
    upload(server, frozen := write_rows(rows))
    server.agent("gated", tests=[{"name": "first", "input": "Hi"}])
    server.post("/agents/gated/ship")
    server.patch("/agents/gated", {"tests": [{"file": reference_to(frozen)}]})
    with while_serving(server, writing=True):
        assert "has no test run" in str(server.deploy("gated", "prod", status=409))
        assert server.get("/agents/gated/gate")["cases_removed"] == ["first"]


@pytest.mark.parametrize(("rows", "status"), [(10_000, 200), (10_001, 422)])
def test_a_dataset(server, rows, status):
    frozen = write_rows({"name": f"r{n}", "input": "Hi"} for n in range(rows))
    upload(server, frozen)
    entry = {"name": f"rows-{rows}", "spec": {"tests": [{"file": reference_to(frozen)}]}}
    with while_serving(server):
        answer = server.post("/agents", entry, status=status)
    assert status == 200 or "more than 10,000 rows" in str(answer)


def test_many_agents_that_name_one_large_dataset(server):
    frozen = write_rows({"name": f"r{n}", "input": "x" * 1_000_000} for n in range(10))
    upload(server, frozen)
    spec = {"tests": [{"file": reference_to(frozen)}]}
    document = {"agents": [{"name": f"sharing-{n}", "spec": spec} for n in range(1000)]}
    with while_serving(server, max_memory_mb=400):
        assert "200 MB of datasets" in str(server.post("/apply", document, status=413))


@pytest.mark.parametrize(("files", "status"), [(2000, 200), (10_001, 422)])
def test_a_folder_of_deep_paths(server, files, status):
    deep = "a/" * (490 if status == 200 else 1)
    member = Member(reference_to(b"Text"), executable=False)
    manifest = write_manifest({f"{deep}{n}.md": member for n in range(files)})
    upload(server, b"Text", manifest)
    entry = {"name": f"folder-{files}", "spec": {"knowledge": [reference_to(manifest)]}}
    with while_serving(server):
        answer = server.post("/agents", entry, status=status)
    assert status == 200 or "limit of 10,000 files" in str(answer)


def test_a_trigger_that_repeats_a_value(server):
    for name in ("hook", "staged"):
        server.put("/secrets", {"name": name, "value": SECRET})
    trigger = webhook(task="{a}" * 30_000)
    trigger["webhook"]["stage"] = {"secret": "secret://staged"}
    server.staged("bot", triggers=[trigger])
    with while_serving(server):
        assert deliver(server, {"a": "x"}, path="hooks-stage/bot/hook")["job"]
        refusal = deliver(server, {"a": "x" * 500_000}, path="hooks-stage/bot/hook", status=422)
    assert "4,000,000 characters" in str(refusal)


def test_dlp_on_numbers_that_all_overlap(server):
    with RemoteAgent() as remote:
        remote.script(run(*text("Done")))
        server.staged("masked", remote={"url": remote.url})
        with while_serving(server):
            assert server.chat("masked", "4242 " * 18_000)["reply"] == "Done"
        assert "4242" not in remote.requests[-1].said


def test_the_playground_draws_a_long_turn(server, model_server):
    calls = tuple(Call("calculator", {"expression": f"{n}", "x": [0] * 2000}) for n in range(500))
    model_server.script(Turn(calls=calls), "Done.")
    server.connect(model_server)
    tools = [{"type": "builtin", "name": "calculator"}]
    server.staged("drawn", llm={"connection": "main"}, tools=tools)
    console = Console(server.url, server.token)
    with while_serving(server, max_cpu_s=20):
        assert "Steps" in console.post("/agents/drawn/playground", env="stage", input="Hi").text
