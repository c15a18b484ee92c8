"""Requests at ten times their usual size, at their limits in the worst shape, and past them."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from greenroom.json_values import MAX_VALUES
from greenroom.platform.runs.conversations import MAX_VALUES as MAX_A2A_VALUES
from greenroom.server import bodies
from greenroom.server.gateway.reading import MAX_ENTRIES, MAX_FILES, MAX_PARTS, MAX_TOOLS
from tests.bounds.caps import MB, while_serving
from tests.support.console import Console
from tests.support.model_server import Turn
from tests.support.sockets import connected, head, read_all
from tests.support.triggers import SECRET, sign, webhook

pytestmark = pytest.mark.bounds

CHAT, MESSAGES, RESPONSES, COUNT, AGUI, A2A, MCP, FEEDBACK = (
    f"/gw-stage/door/{path}"
    for path in (
        *("v1/chat/completions", "v1/messages", "v1/responses", "v1/messages/count_tokens"),
        *("agui", "a2a", "mcp", "feedback"),
    )
)
HOOK, TOKENS = "/hooks-stage/door/hook", "/api/agents/door/tokens"
HI = {"role": "user", "content": "Hi"}
HEADERS = {"A2A-Version": "1.0", "Accept": "application/json", "Content-Type": "application/json"}
NEAR = MAX_VALUES - 20


@pytest.fixture
def door(server):
    """The admin's client, once the agent is there and each protocol's SDK is imported."""
    if server.request("GET", "/agents/door").status_code == 404:
        server.put("/secrets", {"name": "hook", "value": SECRET})
        trigger = webhook()
        trigger["webhook"]["stage"] = {"secret": "secret://stage"}
        server.put("/secrets", {"name": "stage", "value": SECRET})
        server.staged("door", triggers=[trigger])
        for path in (AGUI, A2A, MCP, "/mcp"):
            send(server, path, b"{}")
    return server


def send(api, path, body, **options):
    if not isinstance(body, bytes):
        body = json.dumps(body, separators=(",", ":")).encode()
    headers = api.headers | HEADERS | (sign("github", body.decode()) if path == HOOK else {})
    return api.http.post(api.url + path, content=body, headers=headers, **options)


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def a2a(*parts, **fields):
    return rpc(
        "SendMessage", message={"role": "ROLE_USER", "messageId": "1", "parts": parts, **fields}
    )


def agui(messages, **fields):
    numbered = [each | {"id": str(n)} for n, each in enumerate(messages)]
    return {"threadId": "t", "runId": "r", "messages": numbered, **fields}


def talk(turns, text="Hi"):
    return [{"role": role, "content": text} for role in ["assistant", "user"] * (turns // 2)]


def calls(n):
    made = [{"type": "function_call", "call_id": f"c{i}", "name": "f"} for i in range(n)]
    results = [
        {"type": "function_call_output", "call_id": f"c{i}", "output": "1"} for i in range(n)
    ]
    return {"input": [HI, *made, *results]}


def tools(n, schema=None):
    return {
        "messages": [HI],
        "tools": [{"name": f"t{i}", "input_schema": schema} for i in range(n)],
    }


def parts(n, part=None):
    each = part or {"type": "text", "text": "a"}
    return {"messages": [HI | {"content": [each] * (n // 10)}] * 10}


def fields(n):
    return {f"k{i}": 1 for i in range(n)}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


IMAGE = {"type": "image_url", "image_url": "data:image/png;base64,AA=="}
USUAL = 'A sentence, with [some] "marks" in it. ' * 50

# A path, its body, and the status and the words of the answer.
CASES = {
    "a long chat": (CHAT, lambda: {"messages": talk(2000, USUAL)}, 200, "mock"),
    "a long Messages": (MESSAGES, lambda: {"messages": talk(2000, USUAL)}, 200, "mock"),
    "a long Responses": (RESPONSES, lambda: {"input": talk(2000, USUAL)}, 200, "mock"),
    "a long AG-UI": (AGUI, lambda: agui(talk(2000, USUAL)), 200, "RUN_FINISHED"),
    "a long A2A": (A2A, lambda: a2a({"text": USUAL * 500}), 200, "COMPLETED"),
    "a long MCP": (
        MCP,
        lambda: rpc("tools/call", name="door", arguments={"message": USUAL * 500}),
        200,
        "mock",
    ),
    "the most bytes": (
        CHAT,
        lambda: {"messages": [HI | {"content": "a," * (15 * MB)}, HI]},
        200,
        "mock",
    ),
    "the most escapes": (
        COUNT,
        lambda: {"messages": [HI | {"content": '\\"' * (7 * MB)}]},
        200,
        "tokens",
    ),
    "the most messages": (CHAT, lambda: {"messages": talk(MAX_ENTRIES)}, 200, "mock"),
    "one message more": (
        CHAT,
        lambda: {"messages": [HI] * (MAX_ENTRIES + 1)},
        400,
        "at most 20000",
    ),
    "the most calls": (RESPONSES, lambda: calls(MAX_ENTRIES // 2 - 1), 200, "mock"),
    "the most parts": (MESSAGES, lambda: parts(MAX_PARTS - 10), 200, "mock"),
    "more parts": (MESSAGES, lambda: parts(MAX_PARTS), 400, "50,000 messages and parts"),
    "the most images": (CHAT, lambda: parts(MAX_FILES, IMAGE), 200, "mock"),
    "more images": (CHAT, lambda: parts(MAX_FILES + 10, IMAGE), 400, "1,000 images"),
    "the most tools": (MESSAGES, lambda: tools(MAX_TOOLS, fields(100)), 200, "mock"),
    "one tool more": (MESSAGES, lambda: tools(MAX_TOOLS + 1), 400, "at most 2,000"),
    "the deepest tool": (MESSAGES, lambda: tools(1, nested(195)), 200, "mock"),
    "the deepest job": (
        RESPONSES,
        lambda: {
            "input": "Hi",
            "background": True,
            "tools": [{"type": "function", "name": "f", "parameters": nested(195)}],
        },
        200,
        "queued",
    ),
    "the deepest A2A": (A2A, lambda: a2a({"data": nested(190)}), 200, "error"),
    "unknown fields": (CHAT, lambda: {"messages": [HI], **fields(NEAR)}, 200, "mock"),
    "bad messages": (CHAT, lambda: {"messages": [1] * NEAR}, 400, "messages[0]"),
    "bad AG-UI messages": (
        AGUI,
        lambda: {"messages": [{"role": "user"}] * (NEAR // 2)},
        400,
        "messages[0]",
    ),
    "bad feedback": (FEEDBACK, lambda: fields(5000), 400, "run"),
    "more feedback": (FEEDBACK, lambda: {"comment": "a" * 2**16}, 413, "64 KB"),
    "bad MCP arguments": (
        MCP,
        lambda: rpc("tools/call", name="door", arguments=fields(NEAR)),
        200,
        "isError",
    ),
    "a bad MCP request": (MCP, lambda: {"jsonrpc": [1] * NEAR}, 400, "error"),
    "a long MCP name": ("/mcp", lambda: rpc("tools/call", name="a" * 8 * MB), 200, "no such tool"),
    "a bad API body": (TOKENS, lambda: fields(NEAR), 422, "detail"),
    "a bad upload": ("/api/files", lambda: {"files": fields(10_000), **fields(999)}, 422, "detail"),
    "an upload of unknown fields": ("/api/files", lambda: fields(NEAR), 422, "detail"),
    "a bad login": ("/api/login", lambda: fields(5000), 422, "detail"),
    "the most A2A values": (
        A2A,
        lambda: a2a({"data": [0] * (MAX_A2A_VALUES - 20)}),
        200,
        "COMPLETED",
    ),
    "more A2A values": (
        A2A,
        lambda: a2a({"data": [0] * MAX_A2A_VALUES}),
        413,
        "20,000 JSON values",
    ),
    "a large delivery": (HOOK, lambda: {"text": "Hi", "more": [0] * NEAR}, 202, "job"),
    "a form of bad escapes": (HOOK, lambda: b"payload=" + b"%" * (2 * MB - 8), 400, "not JSON"),
    "a form of more values": (
        HOOK,
        lambda: b"payload=%5B" + b"0%2C" * MAX_VALUES,
        400,
        "250,000 values",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_body(door, case):
    path, make, status, words = CASES[case]
    body = make()
    with while_serving(door, max_held_up_s=2):
        answer = send(door, path, body)
    assert answer.status_code == status and words in answer.text, answer.text[:1000]
    assert status < 400 or len(answer.text) < 50_000


LIMITS = dict.fromkeys((CHAT, MESSAGES, RESPONSES, COUNT, AGUI, A2A, MCP, "/mcp"), 32 * MB)
LIMITS |= {"/api/files": 32 * MB, TOKENS: 8 * MB, HOOK: 2 * MB}


@pytest.mark.parametrize("path", LIMITS)
def test_every_door_refuses_too_many_bytes_values_levels_and_digits(door, path):
    with while_serving(door):
        assert "over the limit" in send(door, path, b" " * (LIMITS[path] + 1)).text
        assert "250,000 JSON values" in send(door, path, [0] * (MAX_VALUES + 1)).text
        for body in (b"[" * 10_000, b'{"id":%b}' % (b"9" * MB)):
            answer = send(door, path, body)
            assert answer.status_code in (400, 422) or "not JSON" in answer.text, answer.text[:300]


def test_a_body_that_never_ends(door):
    def forever():
        yield from (b" " * MB for _ in range(100))

    with while_serving(door):
        answer = door.http.post(door.url + CHAT, content=forever(), headers=door.headers)
    assert answer.status_code == 413


def test_a_consoles_forms(door):
    console = Console(door.url, door.token)
    csrf = {"X-CSRF-Token": console.token()}
    with while_serving(door):
        for path, body, words in [
            ("/sign-in", "key=" + "a" * bodies.MAX_BRIEF_BYTES, "limit of 64 KB"),
            ("/people", "a=1&" * 10_000, "10,000 fields"),
            ("/people", "name=" + "%" * (8 * MB - 5), "refused"),
            ("/agents/door/playground", "history=%5B" + "0%2C" * MB, "too long"),
        ]:
            assert words in console.http.post(path, content=body, headers=csrf).text


def test_many_large_bodies_at_once(door):
    with while_serving(door), ExitStack() as stack:
        for _ in range(20):
            client = stack.enter_context(connected(door))
            with suppress(ConnectionError):
                client.sendall(head(door, CHAT, 31 * MB) + b" " * 30 * MB)
        assert b" 429 " in client.recv(100)


def test_heads_and_queries(door):
    start = b"GET /api/health HTTP/1.1\r\n"
    with while_serving(door):
        for sent in (
            start + b"a: b\r\n" * 5 * MB,
            start + b"a: " + b"b" * 30 * MB,
            b"GET /" + b"a" * 30 * MB,
        ):
            with connected(door) as client:
                client.sendall(sent)
                assert b" 431 " in read_all(client)
        door.get("/runs?text=" + "+".join(f"w{n}" for n in range(9000)), status=422)
        door.get("/runs?" + "limit=1&" * 7000)
        door.get("/runs?limit=1001", status=422)


def test_streams_that_nobody_reads_and_many_that_watch(door, model_server):
    model_server.respond(lambda seen: Turn("Done.", delay_s=600))
    door.connect(model_server)
    door.staged("slow", llm={"connection": "main"})
    job = door.post("/agents/slow/job", {"task": "Wait.", "wait": False})["id"]
    body = json.dumps({"messages": [HI | {"content": "a" * MB}], "stream": True}).encode()
    # Watchers poll for as long as the test takes, so a busy machine adds to their CPU time.
    with while_serving(door, max_cpu_s=40, max_held_up_s=3), ExitStack() as stack:
        for _ in range(10):
            deaf = stack.enter_context(connected(door))
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            deaf.sendall(head(door, CHAT, len(body)) + body)
        watchers = [stack.enter_context(connected(door)) for _ in range(300)]
        for watcher in watchers:
            watcher.sendall(head(door, f"/api/jobs/{job}/events", 0, "GET"))
        assert all(b" 200 " in watcher.recv(100) for watcher in watchers)
        for _ in range(10):  # while they poll
            door.get("/agents")
    door.post(f"/jobs/{job}/cancel")


def test_a_flood_of_wrong_keys_from_the_address_of_a_good_one(door):
    def guess(number):
        with connected(door) as client:  # and hangs up at once
            client.sendall(head(door.with_token(f"gr_{number:043}"), CHAT, 0))

    with while_serving(door), ThreadPoolExecutor(8) as pool:
        guessing = pool.map(guess, range(2000))
        assert door.key("view").get("/me")["scope"] == "view"
        list(guessing)
