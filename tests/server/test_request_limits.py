"""The limits on connections, bodies and conversations, made small where that is cheaper."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.form_text import read_form
from greenroom.json_values import count_values
from greenroom.platform.metering.throttle import Pace
from greenroom.platform.runs import conversations, event_log, feedback, job_table
from greenroom.platform.triggers.signatures import payload
from greenroom.server import bodies, connections
from greenroom.server.gateway import reading, relay
from tests.support.command import wait_until
from tests.support.databases import copy_migrated
from tests.support.platform import PlatformServer
from tests.support.sockets import connected, head, read_all

HI = {"role": "user", "content": "Hi"}
COMPLETIONS = "/gw-stage/faq/v1/chat/completions"


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """A server whose jobs stay queued."""
    with PlatformServer(copy_migrated(tmp_path_factory.mktemp("data")), works=False) as server:
        server.staged("faq")
        yield server


def post(api, path, body):
    headers = api.headers | {"A2A-Version": "1.0"}
    return api.http.post(f"{api.gateway('faq')}/{path}", json=body, headers=headers)


TEXTS = st.text('"\\,[{a', max_size=6)
DOCUMENTS = st.recursive(
    TEXTS | st.integers(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXTS, inner, min_size=1),
    max_leaves=10,
)


@given(DOCUMENTS)
def test_values_are_counted_and_text_is_not(document):
    def inside(value):
        members = list(value.values()) if isinstance(value, dict) else value
        return sum(1 + inside(each) for each in members) if isinstance(members, list) else 0

    assert count_values(json.dumps(document).encode()) == inside(document)


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_a_form_is_read_as_it_was_written(fields):
    assert read_form(urlencode(fields).encode()) == fields


def test_a_form_gives_its_payload():
    assert payload(b"payload=%7b%22a%3D+b=41%25%C3%A9_%0A%7D") == '{"a= b=41%é_\n}'.encode()


@pytest.mark.parametrize("path", ["v1/chat/completions", "v1/messages", "v1/responses", "agui"])
def test_a_list_is_read_to_its_first_fault_and_an_error_repeats_little(idle, path):
    bad = [{"role": "x" * 9999, "content": [{"type": "image" * 9999}]}] * 3
    refused = post(idle, path, {"messages": bad, "input": bad})
    assert refused.status_code == 400 and len(refused.text) < 1500
    assert "[0]" in refused.text and "[1]" not in refused.text


def test_a_conversation_has_limits_that_count_what_is_stored(idle, monkeypatch):
    monkeypatch.setattr(reading, "MAX_PARTS", 9)
    monkeypatch.setattr(reading, "MAX_FILES", 1)
    monkeypatch.setattr(reading, "MAX_TOOLS", 1)
    first = post(idle, "v1/responses", {"input": [HI] * 3}).json()
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
    for asked, words in [
        ({"input": "Hi", "previous_response_id": first["id"]}, "context_length_exceeded"),
        ({"input": [HI | {"content": [image] * 2}]}, "over 1 images and files"),
        ({"input": "Hi", "tools": [{"type": "function", "name": n} for n in "ab"]}, "at most 1"),
    ]:
        assert words in post(idle, "v1/responses", asked).text


def test_a_request_reads_only_so_much_that_is_stored(idle, monkeypatch):
    import_module("greenroom.server.gateway.a2a.route")  # before its limit is made small
    monkeypatch.setattr(event_log, "MAX_REFERRED_BYTES", 100)
    made = [post(idle, "v1/responses", {"input": "Hi"}).json() for _ in range(2)]
    items = [{"id": each["output"][0]["id"]} for each in made]
    assert "Start a new one" in post(idle, "v1/responses", {"input": [*items, HI]}).text

    monkeypatch.setattr(conversations, "MAX_VALUES", 20)
    message = {"role": "ROLE_USER", "messageId": "1", "parts": [{"data": [0] * 9}]}
    for method, params in [("SendMessage", {"message": message})] * 2 + [("ListTasks", {})]:
        asked = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        page = post(idle, "a2a", asked).json()["result"]
    assert len(page["tasks"]) == 1 and page["nextPageToken"]


def test_one_key_cannot_take_all_the_room_for_large_bodies(idle, monkeypatch):
    monkeypatch.setattr(bodies, "ROOM_BYTES", 2_000_000)
    greedy, other = idle.key("invoke"), idle.key("invoke")
    large = {"messages": [HI], "padding": "x" * 400_000}

    def status(api, body=large):
        return post(api, "v1/messages/count_tokens", body).status_code

    def is_refused_beside_its_own():
        with connected(idle) as held:
            held.sendall(head(greedy, COMPLETIONS, 900_000) + b" " * 800_000)
            assert status(other) == status(greedy, {"messages": [HI]}) == 200
            return status(greedy) == 429

    wait_until(is_refused_beside_its_own)
    wait_until(lambda: status(greedy) == 200)


def test_a_head_has_a_limit_and_so_have_requests_that_wait_in_line(idle):
    start = b"GET /api/health HTTP/1.1\r\nconnection: close\r\nx: "
    for more, status in [(0, b" 200 "), (1, b" 431 ")]:
        with connected(idle) as client:
            client.sendall(start.ljust(connections.MAX_HEAD_BYTES - 4 + more, b"x") + b"\r\n\r\n")
            assert status in read_all(client)
    with connected(idle) as client:
        client.sendall(b"GET /api/health HTTP/1.1\r\n\r\n" * 500)
        assert read_all(client).count(b" 200 ") < 500


def test_a_client_that_stalls_is_hung_up_on(idle, monkeypatch):
    def send_and_stall(sent):
        with connected(idle) as client, pytest.raises(ConnectionError):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.sendall(sent)
            wait_until(lambda: not client.send(b"\r\n"))  # which may stand between two requests

    monkeypatch.setattr(connections, "IDLE_S", 0.3)
    unread = json.dumps({"messages": [HI | {"content": "x" * 2**23}], "stream": True}).encode()
    stalls = [b"", head(idle, COMPLETIONS, 10**6), head(idle, COMPLETIONS, len(unread)) + unread]
    with ThreadPoolExecutor() as pool:
        list(pool.map(send_and_stall, stalls))


def test_a_run_is_stopped_when_too_much_of_its_stream_is_unread(idle, monkeypatch):
    monkeypatch.setattr(relay, "MAX_UNREAD_BYTES", 1000)
    asked = {"messages": [HI | {"content": "x" * 1000}], "stream": True}
    assert "were not read" in post(idle, "v1/chat/completions", asked).text


def test_an_invoke_key_has_a_share_of_the_queue_and_a_job_of_messages(idle, monkeypatch):
    monkeypatch.setattr(job_table, "MAX_OF_A_CALLER", 2)
    monkeypatch.setattr(job_table, "MAX_MESSAGES", 2)
    greedy, order = idle.key("invoke"), {"input": "Hi", "background": True}
    first, _, third = (post(greedy, "v1/responses", order) for _ in range(3))
    assert third.status_code == 429 and "2 jobs queued" in third.text
    for other in (idle.key("invoke"), idle, idle, idle):
        assert post(other, "v1/responses", order).status_code == 200
    for status in (200, 409):
        sent = {"message": "More", "wait": False}
        greedy.post(f"/jobs/{first.json()['greenroom']['job']}/messages", sent, status=status)
    post(greedy, f"v1/responses/{first.json()['id']}/cancel", {})
    assert post(greedy, "v1/responses", order).status_code == 200


def test_feedback_has_a_pace_and_a_made_up_run_writes_no_batch(idle, monkeypatch):
    async def flush():
        flushes.append(1)

    flushes, key = [], idle.key("invoke")
    monkeypatch.setattr(feedback, "PACE", Pace(burst=20, every_s=3600))
    monkeypatch.setattr(feedback, "PATIENCE_S", 0)
    monkeypatch.setattr(idle.core.meter, "flush", flush)
    statuses = [post(key, "feedback", {"run": "run_1", "score": 1}).status_code for _ in range(21)]
    assert statuses == [404] * 20 + [429]
    assert len(flushes) < 20  # The meter's own are one a second.
    assert post(idle, "feedback", {"run": "run_1", "score": 1}).status_code == 404


def test_people_are_paged_in_the_order_of_their_folded_names(idle):
    for name in ("Zoe", "Émile", "ana", "Bea"):
        idle.post("/people", {"name": name})
    assert [each["name"] for each in idle.get("/people?offset=1&limit=2")] == ["Bea", "Émile"]
    assert [each["name"] for each in idle.get("/people?q=E&offset=1")] == ["Émile", "Zoe"]
