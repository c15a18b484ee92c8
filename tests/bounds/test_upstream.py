"""What models, MCP servers, HTTP services and remote agents send back to a server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count, repeat

import pytest

from tests.bounds.caps import run_capped, while_serving
from tests.support.floods import Answer, flooding, mcp, mcp_text, sse
from tests.support.model_server import Call, Turn, call
from tests.support.remote_agents import event, run, text, tool

pytestmark = pytest.mark.bounds
MIB = 2**20
BLANKS = repeat(b" " * MIB)
STOP = sse({"choices": [{"finish_reason": "stop"}]})
_slugs = (f"agent-{n}" for n in count())


def delta(**fields):
    return sse({"choices": [{"delta": fields}]})


def times(chunk, number):
    """Sends a short chunk many times, in few writes."""
    return [*[chunk * 1000] * (number // 1000), chunk * (number % 1000)]


def chat(server, **spec):
    """Asks a new agent once, and gives the whole answer as text."""
    server.staged(slug := next(_slugs), **spec)
    with while_serving(server, max_cpu_s=20):
        return server.request(
            "POST", f"/agents/{slug}/chat", {"message": "Hi", "env": "stage"}
        ).text


def piece(arguments):
    return delta(tool_calls=[{"index": 0, "function": {"name": "a", "arguments": arguments}}])


STREAMS = {
    "a long answer": (Answer([*times(delta(content="word "), 100_000), STOP]), "word word"),
    "too much text": (Answer([delta(content="x" * 4_000_001)]), "4,000,000 characters"),
    "text without end": (Answer(repeat(delta(content="x" * 1000) * 100)), "4,000,000 characters"),
    "a line without end": (Answer(chain([b"data: "], BLANKS)), "larger than 16 MiB"),
    "an event without end": (
        Answer(chain([b"data: [\n"], repeat(b"data: 1,1,1,1,1,1,1,1,1,1,1,1,1,1,\n" * 1000))),
        "larger than 16 MiB",
    ),
    "many values": (Answer([b"data: [" + b"[]," * 5_000_000 + b"1]\n\n"]), "250,000 values"),
    "deep": (Answer([b"data: " + b"[" * 100_000 + b"\n\n"]), "not JSON"),
    "compressed keep-alives": (
        Answer(repeat((b":" + b" " * 1000 + b"\n") * 1000), gzip=True),
        "256 MiB of stream",
    ),
    "signed reasoning": (
        Answer(
            [
                *times(delta(reasoning_details=[{"type": "t", "text": "think " * 20}]), 100_000),
                delta(content="Done."),
                STOP,
            ]
        ),
        "Done.",
    ),
    "a name in every piece": (
        Answer(chain([piece('{"a": "')], repeat(piece("{" + "x" * 50 + "}") * 1000))),
        "4,000,000 characters",
    ),
    "calls without end": (
        Answer(
            delta(tool_calls=[{"id": f"{n}-{m}", "index": n * 1000 + m} for m in range(1000)])
            for n in count()
        ),
        "16 MiB of parts",
    ),
    "an error without end": (Answer(repeat(b"<" * MIB), status=400), "HTTP 400"),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_models_stream(server, name):
    answer, said = STREAMS[name]
    with flooding(lambda body: answer if body else Answer(BLANKS)) as url:
        entry = {"name": next(_slugs), "protocol": "openai", "base_url": url, "model_name": "m"}
        server.post("/catalog/llm", entry)
        assert said in chat(server, llm={"connection": entry["name"]})


def result_of(server, model_server, name, **spec):
    """Has the model call a tool, and gives what it is told."""
    model_server.script(call(name), "Done.")
    server.connect(model_server, connection := next(_slugs))
    assert "Done." in chat(server, llm={"connection": connection}, **spec)
    return model_server.requests[-1].results[0]


def rows(number):
    return {"content": [], "structuredContent": {"rows": [[n] for n in range(number)]}}


def notifications(id):
    logged = {"level": "info", "data": "Working"}
    note = sse({"jsonrpc": "2.0", "method": "notifications/message", "params": logged})
    result = sse({"jsonrpc": "2.0", "id": id, "result": mcp_text("At last")})
    return Answer([*times(note, 10_000), result])


MCP_RESULTS = {
    "a long text": (lambda id: mcp_text("word " * 200_000), "word word"),
    "the longest text": (lambda id: mcp_text("x" * (32 * MIB - 200)), "xxxx"),
    "too long": (lambda id: mcp_text("x" * 32 * MIB), "larger than 32 MiB"),
    "compressed, without end": (lambda id: Answer(BLANKS, gzip=True), "larger than 32 MiB"),
    "the most values": (lambda id: rows(49_000), "[[0], [1]"),
    "too many values": (lambda id: rows(50_001), "100,000 values"),
    "the most blocks": (lambda id: {"content": mcp_text("a")["content"] * 33_000}, "a\na\n"),
    "notifications": (notifications, "At last"),
}


@pytest.mark.parametrize("name", MCP_RESULTS)
def test_an_mcp_servers_result(server, model_server, name):
    on_call, said = MCP_RESULTS[name]
    with flooding(mcp(on_call)) as url:
        mcps = [{"name": "s", "url": url}]
        assert said in result_of(server, model_server, "mcp__s__get", mcps=mcps)


@pytest.mark.parametrize(("number", "said"), [(5_000, "Hello"), (5_001, "mcp__s__t0")])
def test_an_mcp_servers_list(server, model_server, number, said):
    tools = [{"name": f"t{n}", "inputSchema": {"title": f"{n}"}} for n in range(number)]
    with flooding(mcp(lambda id: mcp_text("Hello"), lambda cursor: {"tools": tools})) as url:
        told = result_of(server, model_server, "mcp__s__t0", mcps=[{"name": "s", "url": url}])
    assert said in told and (number == 5_000) == bool(model_server.requests[0].tools)


HTTP_ANSWERS = {
    "long": (Answer([b"word " * 50_000], "text/plain"), "The rest of the answer was cut"),
    "without end": (Answer(BLANKS, "text/plain"), "The rest of the answer was cut"),
    "compressed": (Answer(BLANKS, "text/plain", gzip=True), "The rest of the answer was cut"),
    "punycode": (Answer([b"a" * MIB], "text/plain; charset=punycode"), "character set"),
}


@pytest.mark.parametrize("name", HTTP_ANSWERS)
def test_an_http_tools_answer(server, model_server, name):
    answer, said = HTTP_ANSWERS[name]
    with flooding(lambda body: answer) as url:
        tools = [{"name": "get", "url": url}]
        assert said in result_of(server, model_server, "get", tools=tools)


def test_many_calls_whose_arguments_are_slow_to_check(server, model_server):
    parameters = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(a|aa)+$"}}}
    model_server.script(Turn(calls=[Call("get", {"a": "a" * 60 + "!"})] * 25), "Done.")
    server.connect(model_server, connection := next(_slugs))
    with flooding(lambda body: Answer([b""], "text/plain")) as url:
        tools = [{"name": "get", "url": url, "parameters": parameters}]
        assert "Done." in chat(server, llm={"connection": connection}, tools=tools)
    results = model_server.requests[-1].results
    assert ["takes too long" in each for each in results] == [True] * 25


PAGES = {
    "long": (b"<p>A <b>word</b> and a <a href='/a'>link</a>.</p>" * 10_000, r"A \*\*word"),
    "deep": (b"<blockquote>a" * 160_000, r"a\na\n|tangled"),
    "vast cells": (b"<table><tr><td colspan=1000 rowspan=1000>a</table>" * 40_000, r"\| a|tangled"),
}


@pytest.mark.parametrize("name", PAGES)
def test_a_web_page(greenroom, model, name):
    page, said = PAGES[name]
    with flooding(lambda body: Answer([page], "text/html")) as url:
        model.script(call("WebFetch", url=url), "Done.")
        flags = ("--permission-mode", "bypass-permissions")
        run_capped(greenroom, "code", "-p", "Go", *flags, max_cpu_s=35, max_memory_mb=1200)
    assert re.search(f"{said}|took over 30 s", model.requests[-1].results[0])


def calls(number):
    return [sse(*tool(f"c{n}", "look", "{}", result="42")) for n in range(number)]


REMOTE_RUNS = {
    "a long answer": (Answer([sse(*run(*text(*["word "] * 50_000)))]), "word word"),
    "the most parts": (Answer([*calls(9_999), sse(*run(*text("Done.")))]), "Done."),
    "too many parts": (Answer(calls(10_001)), "more than 10,000 messages"),
    "text without end": (
        Answer(repeat(sse(event("TEXT_MESSAGE_CHUNK", delta="x" * 50_000)))),
        "more than 64 MiB",
    ),
    "compressed": (Answer(repeat(b":" + b" " * MIB + b"\n"), gzip=True), "more than 64 MiB"),
    "many open messages": (
        Answer(sse(text("a", id=str(n))[1]) for n in count()),
        "more than 100 messages open",
    ),
    "many values": (Answer([b"data: %s\n\n" % json.dumps([[]] * MIB).encode()]), "250,000 values"),
}


@pytest.mark.parametrize("name", REMOTE_RUNS)
def test_a_remote_agents_run(server, name):
    answer, said = REMOTE_RUNS[name]
    with flooding(lambda body: answer) as url:
        assert said in chat(server, remote={"url": url})


def test_many_long_scans_at_once(server):
    question = {"message": "Call +49 30 901820 or 4111 1111 1111 1112. " * 2000, "env": "stage"}
    with flooding(lambda body: Answer([sse(*run(*text("Done.")))])) as url:
        server.staged(slug := next(_slugs), remote={"url": url, "dlp": "company"})
        with while_serving(server, max_cpu_s=60), ThreadPoolExecutor(20) as pool:
            answers = pool.map(server.post, [f"/agents/{slug}/chat"] * 20, repeat(question))
            assert {answer["reply"] for answer in answers} == {"Done."}
