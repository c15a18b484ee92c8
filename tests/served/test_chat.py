"""What a spec says, seen in the request that the model gets."""

from dataclasses import replace

import pytest

from greenroom.models.messages import AssistantMessage, Image, Text, UserMessage
from tests.support.model_server import WIRES, Turn, call
from tests.support.served import bundle_of
from tests.support.stubs import Stubs

CALCULATOR = {"tools": [{"type": "builtin", "name": "calculator"}]}
PICTURE = [UserMessage((Text("What is this?"), Image("data:image/png;base64,aGVsbG8=")))]
TOKEN = "ghp_" + "a1" * 18


@pytest.mark.parametrize("wire", WIRES)
async def test_a_chat_agent_uses_a_tool_on_every_wire(served, model_server, wire):
    served.connection, model_server.validate = model_server.connection(wire), True
    model_server.script(call("calculator", expression="6 * 7"), "It is 42.")
    answer = await served(CALCULATOR)
    assert (answer.status, answer.text, answer.usage.input_tokens) == ("done", "It is 42.", 20)
    assert model_server.requests[1].results == ["42"]
    assert [message.role for message in answer.added] == ["assistant", "tool", "assistant"]
    assert (served.events[0].type, served.events[-1].type) == ("run_started", "run_finished")


async def test_the_prompt_is_instructions_then_whole_skills_then_the_callers(served, model_server):
    spec = {"instructions": "Be brief.", "skills": ["policy", {"name": "tone", "content": "Warm."}]}
    bundle = served.bundle(spec, skills=[{"name": "policy", "content": "Hotels: 180."}])
    model_server.script("ok")
    await served(bundle, system="In French.")
    assert model_server.requests[0].system == (
        "Be brief.\n\n# Skill: policy\n\nHotels: 180.\n\n# Skill: tone\n\nWarm.\n\nIn French."
    )


async def test_nothing_optional_is_sent_by_default(served, model_server):
    model_server.script("ok")
    await served({})
    assert set(model_server.requests[0].body) == {"model", "messages", "stream", "stream_options"}
    assert model_server.requests[0].system == "Be the main."


async def test_each_environment_has_its_own_connection_model_and_temperature(served, model_server):
    llm = {
        "temperature": 0.2,
        "stage": {"model": "cheap", "temperature": 0},
        "prod": {"connection": "live"},
    }
    live = model_server.connection("responses", name="live", model="dear")
    bundle = served.bundle({"llm": llm}, connections=[live])
    model_server.script("a", "b")
    await served(bundle, env="stage")
    await served(bundle, env="prod")
    seen = [(each.wire, each.model, each.body["temperature"]) for each in model_server.requests]
    assert seen == [("chat", "cheap", 0), ("responses", "dear", 0.2)]


@pytest.mark.parametrize(
    ("model", "execution", "takes_one", "sent"),
    [
        ("scripted", {}, True, (0.2, "high")),
        ("claude-x", {}, True, (0.2, None)),  # It takes one or the other.
        ("claude-x", {}, False, (None, "high")),
        ("claude-x", {"effort": "low"}, True, (None, "low")),
    ],
)
async def test_an_automatic_effort_never_costs_a_temperature(
    served, model_server, model, execution, takes_one, sent
):
    refusal = Turn(status=400, error="temperature is not supported for this model")
    model_server.respond(
        lambda seen: Turn("ok") if takes_one or "temperature" not in seen.body else refusal
    )
    spec = {"llm": {"model": model, "temperature": 0.2}, "execution": execution}
    await served(served.bundle(spec | {"sub_agents": ["other"]}, agents={"other": {}}))
    body = model_server.requests[-1].body
    assert (body.get("temperature"), body.get("reasoning_effort")) == sent


async def test_a_replaced_key_is_used_at_once(served, model_server):
    model_server.script("a", "b")
    await served({})
    served.host.key = "second-dummy-key"
    await served({})
    assert model_server.requests[1].headers["Authorization"] == "Bearer second-dummy-key"


@pytest.mark.parametrize(("llm", "rounds"), [({}, 6), ({"max_steps": 2}, 2)])
async def test_after_max_steps_one_call_without_tools_wraps_up(served, model_server, llm, rounds):
    model_server.script(*[call("calculator", expression="1")] * rounds, "So far: 1.")
    answer = await served(CALCULATOR | {"llm": llm})
    assert (answer.status, answer.text) == ("done", "So far: 1.")
    choices = [seen.body.get("tool_choice") for seen in model_server.requests]
    assert choices == [None] * rounds + ["none"]


@pytest.mark.parametrize(
    ("spec", "effort"),
    [
        ({"execution": {"effort": "low"}}, "low"),
        ({"sub_agents": ["helper"]}, "high"),
        ({"tests": [{"input": "Fix it", "workspace": {"check": "true"}}]}, "high"),
        ({"sub_agents": ["helper"], "execution": {"effort": "minimal"}}, "minimal"),
    ],
)
async def test_effort(served, model_server, spec, effort):
    model_server.script("ok")
    await served(served.bundle(spec, agents={"helper": {}}))
    assert model_server.requests[0].body["reasoning_effort"] == effort


async def test_a_rejected_setting_is_dropped_remembered_and_reported(served, model_server):
    model_server.script(Turn(status=400, error="Unknown parameter: reasoning_effort"), "a", "b")
    for _ in range(2):
        assert (await served({"execution": {"effort": "max"}})).status == "done"
    assert ["reasoning_effort" in s.body for s in model_server.requests] == [True, False, False]
    assert "refused reasoning_effort" in served.events.notices


async def test_max_output_tokens(served, model_server):
    model_server.script(Turn("Cut", finish="length"))
    answer = await served({"execution": {"max_output_tokens": 300}})
    assert model_server.requests[0].body["max_tokens"] == 300
    assert (answer.status, answer.text) == ("limit", "Cut")


@pytest.mark.parametrize("cache", [True, False])
async def test_prompt_cache(served, model_server, cache):
    served.connection = model_server.connection("messages")
    model_server.script("ok")
    await served({"execution": {"prompt_cache": cache}})
    assert (b"cache_control" in model_server.requests[0].raw) is cache


@pytest.mark.parametrize(
    ("execution", "window", "compacted"),
    [
        ({"context_budget": 1000}, None, True),
        ({"context_budget": 1000, "compact": False}, None, False),
        ({}, 5000, True),
        ({}, 50_000, False),
    ],
)
async def test_compaction_starts_past_the_budget(
    served, model_server, execution, window, compacted
):
    served.connection = replace(served.connection, context_window=window)
    history = [UserMessage.of("Early."), AssistantMessage((Text("word " * 3200),))]
    model_server.respond(lambda seen: Turn("The gist." if "Summarise" in seen.system else "ok"))
    answer = await served({"execution": execution}, [*history, UserMessage.of("And now?")])
    last = model_server.requests[-1]
    assert (b"The gist." in last.raw, b"word word" in last.raw) == (compacted, not compacted)
    assert last.last.endswith("And now?")
    assert [message.text for message in answer.added] == ["ok"]


async def test_one_result_cannot_outgrow_the_budget(served, model_server):
    model_server.script(call("calculator", expression="1"), "ok")
    spec = CALCULATOR | {"execution": {"context_budget": 1000}}
    await served(spec, tester=Stubs(calculator="9" * 20_000))
    assert len(served.events.of("tool_finished")[0].result.text) < 3100


@pytest.mark.parametrize("vision", [True, False])
async def test_vision(served, model_server, vision):
    model_server.script("ok")
    await served({"llm": {"vision": vision}}, PICTURE)
    raw = model_server.requests[0].raw
    assert (b"aGVsbG8=" in raw, b"cannot see images" in raw) == (vision, not vision)


@pytest.mark.parametrize("redacts", [True, False])
async def test_redact_secrets_covers_messages_system_text_and_results(
    served, model_server, redacts
):
    model_server.script(call("calculator", expression="1"), "ok")
    spec = CALCULATOR | {"llm": {"redact_secrets": redacts}}
    await served(spec, f"Use {TOKEN}", system=f"Or {TOKEN}", tester=Stubs(calculator=TOKEN))
    assert model_server.requests[1].raw.count(TOKEN.encode()) == (0 if redacts else 3)


@pytest.mark.parametrize("spec", [{}, {"harness": {"id": "codex"}}])
async def test_with_no_connection_it_is_the_mock_and_says_so(served, spec):
    bundle = bundle_of(spec)
    assert (await served(bundle, "Olá")).text == "[mock:main] Olá"
    assert served.events.of("usage")[0].model == "mock"
    assert "it is the mock" in (await served.runner.warnings(bundle, "prod"))[0]


async def test_the_built_in_tools(served, model_server):
    tools = [{"type": "builtin", "name": name} for name in ("current_time", "platform_dashboard")]
    tools[0]["description"] = "The office clock."
    model_server.script(
        call("current_time", timezone="Asia/Tokyo"),
        call("current_time", timezone="../Nowhere"),
        call("platform_dashboard"),
        call("Bash", command="true"),
        "ok",
    )
    await served({"tools": tools})
    seen = model_server.requests[-1]
    assert seen.tools == ["current_time", "platform_dashboard"]
    assert b"The office clock." in seen.raw
    assert "+09:00" in seen.results[0]
    assert "unknown time zone" in seen.results[1]
    assert "no server here" in seen.results[2]
    assert "no tool named 'Bash'" in seen.results[3]


class Notebook(list):
    async def remember(self, content, user):
        self.append(content)

    async def recall(self, query, user):
        return [note for note in self if query in note]


async def test_memory_uses_the_store_of_the_runs_environment(served, model_server):
    books = {"stage": Notebook(), "prod": Notebook(["tea at five"])}
    served.options["memory"] = lambda bundle, env: books[env]
    model_server.script(call("memory__remember", content="tea at four"), "ok")
    await served({"memory": {}}, model_env="prod")
    model_server.script(call("memory__recall", query="tea"), "ok")
    await served({"memory": {"write": False}}, env="prod")
    assert books["stage"] == ["tea at four"]
    assert model_server.requests[-1].tools == ["memory__recall"]
    assert model_server.requests[-1].results == ["- tea at five"]


async def test_memory_with_no_store_is_an_error_with_both_ends_of_a_run(served):
    answer = await served({"memory": {}})
    assert (answer.status, "no store" in answer.reason) == ("error", True)
    assert [event.type for event in served.events] == ["run_started", "run_finished"]
