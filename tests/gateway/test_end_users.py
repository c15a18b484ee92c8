"""How a caller names its end user, when that is believed, and what a tool then sends."""

import json
from unittest.mock import patch

import pytest

from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.end_users import browser_of, complete, naming
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.protocols import a2a_client, a2a_send, mcp_client, said

ODD = "顧客/17 &a=b?#{id}%41<i>"
REFUSED = "acts for an end user"


def orders(shop, **more):
    properties = {name: {"type": "string"} for name in ("id", "customer", "caller.user")}
    return {
        "name": "orders",
        "url": f"{shop.url}/customers/{{caller.user}}/orders/{{id}}?customer={{caller.user}}",
        "headers": {"X-Auth-User": "{caller.user}"},
        "parameters": {"properties": properties},
        **more,
    }


def users_of(platform, **query):
    runs = platform.get("/runs", params=query)
    return [(run["user"], run["user_believed"]) for run in reversed(runs)]


async def test_every_way_in_records_the_user_and_only_some_keys_are_believed(platform, greenroom):
    platform.staged("faq")
    created = greenroom("keys", "create", "site", "--names-users", "--json", env=platform.env)
    backend, page = platform.with_token(created.json["key"]), platform.key("invoke")
    named, url = naming(backend, ODD), backend.gateway("faq")

    complete(backend, "faq", user=ODD)
    complete(named, "faq", user="the header outranks this")
    asked = {"model": "faq", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    thread = {"threadId": "t", "runId": "r", "messages": [said("Hi")], "tools": [], "context": []}
    for path, body, api in (
        ("v1/responses", {"input": "Hi", "user": ODD}, backend),
        ("v1/messages", asked | {"metadata": {"user_id": ODD}}, backend),
        ("agui", thread | {"state": {}, "forwardedProps": {}}, named),
    ):
        assert api.http.post(f"{url}/{path}", json=body, headers=api.headers).status_code == 200
    async with a2a_client(named, "faq") as a2a, mcp_client(named, "faq") as mcp:
        await a2a_send(a2a, "Hi")
        await mcp.call_tool("faq", {"message": "Hi"})
    greenroom("chat", "faq", "Hi", "--user", ODD, env=platform.env)
    job = greenroom("jobs", "run", "faq", "Hi", "--user", ODD, env=platform.env)
    console = Console(platform.url, platform.token)
    console.post("/agents/faq/playground", env="stage", input="Hi", user=ODD)
    assert users_of(platform) == [(ODD, True)] * 10
    assert f"End user: {ODD}" in job.stdout

    claimed = complete(page, "faq", user="customer-17").headers["x-request-id"]
    complete(page, "faq", user="\n" + "x" * 300)  # It was taken before names were read.
    complete(page, "faq", user="")
    assert users_of(platform)[10:] == [
        ("customer-17", False),
        ("\ufffd" + "x" * 255, False),
        (None, False),
    ]
    assert users_of(platform, user="customer-17") == [("customer-17", False)]
    assert "not believed" in console.get(f"/agents/faq/runs/{claimed}").text
    (ended,) = platform.get("/jobs", params={"user": ODD})
    run = platform.get("/runs", params={"user": ODD})[0]
    for path in (f"/agents/faq/runs/{run['id']}", f"/agents/faq/jobs/{ended['id']}"):
        assert "%41&lt;i&gt;" in console.get(path).text
    assert "顧客" not in platform.http.get(f"{platform.url}/metrics", headers=platform.headers).text

    for name in ("x" * 257, "a\nb"):
        assert complete(backend, "faq", user=name, status=400).json()["error"]["param"] == "user"
        assert complete(platform, "faq", user=name).headers["x-greenroom-ignored"] == "user"
    for name in ({"id": 17}, 0, {}):  # 0.1.0 answered all of these.
        complete(platform, "faq", user=name)
    nobody = (None, False)
    assert users_of(platform)[13:] == [nobody, nobody, ('{"id": 17}', True), ("0", True), nobody]
    twice = [*backend.headers.items(), ("X-Greenroom-User", "a"), ("X-Greenroom-User", "b")]
    assert "more than once" in backend.http.get(f"{url}/v1/models", headers=twice).text


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_model_cannot_change_the_user_that_a_tool_sends(platform, shop, model_server, method):
    platform.agent("desk", llm={"connection": "main"}, tools=[orders(shop, method=method)])
    platform.staged("front", llm={"connection": "main"}, sub_agents=["desk"])
    others = dict.fromkeys(("caller.user", "customer", "Customer", "user"), "customer-18")
    tries = [{"id": "{caller.user}?customer=customer-18", **others}, {"id": "../../customer-18"}]
    calls = [Call("orders", arguments) for arguments in tries]
    model_server.script(call("ask_desk", message="Go"), Turn(calls=calls), "Found.", "Done.")

    complete(browser_of(platform, "front", ODD), "front", user="customer-18")

    (request,) = shop.requests
    assert request.url.parts[1:] == ("customers", ODD, "orders", tries[0]["id"])
    assert [*request.query.items()] == [("customer", ODD)]
    assert shop.bodies == ["" if method == "GET" else "{}"]
    assert (
        request.headers["X-Auth-User"]
        == "%E9%A1%A7%E5%AE%A2%2F17%20%26a%3Db%3F%23%7Bid%7D%2541%3Ci%3E"
    )
    offered, answered = model_server.requests[1:3]
    assert [*offered.body["tools"][0]["function"]["parameters"]["properties"]] == ["id"]
    assert "cannot hold '..'" in answered.results[1]


def test_a_name_is_never_a_secret_and_an_argument_never_its_parameter(platform, shop, model_server):
    platform.put("/secrets", {"name": "shop", "value": "dummy-value", "hosts": [shop.host]})
    tool = orders(shop, url=f"{shop.url}/?{{id}}=1&customer={{caller.user}}")
    spec = {"instructions": "Greet {caller.user}.", "tools": [tool]}
    warnings = platform.staged("desk", llm={"connection": "main"}, **spec)["warnings"]
    model_server.script(Turn(calls=[Call("orders", {"id": id}) for id in ("customer", "n")]), "Ok")

    complete(platform, "desk", user="secret://shop")

    assert [each.headers["X-Auth-User"] for each in shop.requests] == ["secret:%2F%2Fshop"]
    assert "holds the end user" in model_server.requests[-1].results[0]
    assert any("cannot set orders's caller.user" in warning for warning in warnings)
    assert any("In `instructions` it is sent as written" in warning for warning in warnings)


def test_with_nobody_believed_the_call_is_refused_before_anyone_is_asked(
    platform, shop, model_server
):
    spec = {
        "tools": [orders(shop)],
        "memory": {"scope": "user"},
        "permissions": {"ask": ["orders"]},
    }
    platform.staged("desk", llm={"connection": "main"}, **spec)
    calls = [Call("orders", {"id": "1"}), Call("memory__recall", {"query": "tea"})]

    for api, fields in ((platform.key("user"), {"user": "customer-17"}), (platform, {})):
        model_server.script(Turn(calls=calls), "Sorry.")
        complete(api, "desk", **fields)
        assert [REFUSED in result for result in model_server.requests[-1].results] == [True] * 2

    assert not (shop.requests or platform.get("/approvals") or platform.get("/jobs"))


def test_a_token_calls_one_agent_from_a_page_and_nothing_else(platform):
    origin = {"Origin": "https://shop.example.com"}
    platform.staged("faq", cors={"origins": [origin["Origin"]]})
    platform.staged("other")
    platform.promote("faq")
    browser = browser_of(platform, "faq", "customer-17")  # An admin's has only `invoke` too.
    browser.headers |= origin | {"X-Greenroom-User": "customer-18"}

    answered = complete(browser, "faq", user="customer-19")
    with platform.queries() as queries:
        complete(browser, "faq")
        queries.clear()
        complete(browser, "faq")

    assert not queries and answered.headers["access-control-allow-origin"] == origin["Origin"]
    assert users_of(platform) == [("customer-17", True)] * 3
    complete(browser, "other", status=403)
    complete(browser, "faq", "prod", status=403)
    for path in ("/runs", "/agents/faq", "/keys", "/memory"):
        browser.get(path, status=403)
    for api in (
        browser,
        platform.key("release"),
        platform.key("invoke", names_users=True, agents=["other"]),
    ):
        api.post("/agents/faq/tokens", {"user": "customer-18"}, status=403)
    platform.post("/agents/fqa/tokens", {"user": "customer-18"}, status=404)
    platform.post("/agents/faq/tokens", {"user": "customer-18", "ttl_s": 86400}, status=422)

    head, claims, signature = browser.token.split(".")
    theirs = browser_of(platform, "faq", "customer-18").token.split(".")[1]
    for forged in (
        f"{head}.{theirs}.{signature}",
        f"{head}.{claims}.",
        f"{head}.",
        f"{head}.W10.x",
    ):
        complete(platform.with_token(forged), "faq", status=401)


async def test_one_users_token_goes_on_with_nothing_of_anothers(platform, faq, model_server):
    backend = platform.key("invoke", names_users=True)
    mine, theirs = (browser_of(backend, "faq", user) for user in ("customer-17", "customer-18"))
    model_server.respond(lambda seen: Turn("Noted."))

    def leaks():
        return "4711" in json.dumps(model_server.requests[-1].body)

    stored = mine.openai("faq").responses.create(model="faq", input="My number is 4711.")
    keys_own = backend.openai("faq").responses.create(model="faq", input="Hi")
    url = f"{platform.gateway('faq')}/v1/responses"
    for api, id, status in (
        (mine, stored.id, 200),
        (backend, stored.id, 200),
        (theirs, stored.id, 404),
        (naming(backend, "customer-18"), stored.id, 404),
        (mine, keys_own.id, 404),
    ):
        assert api.http.get(f"{url}/{id}", headers=api.headers).status_code == status
        going_on = {"input": "Again", "previous_response_id": id}
        assert api.http.post(url, json=going_on, headers=api.headers).is_success == (status == 200)

    for api, text, expected in (
        (mine, "4711", 1),
        (theirs, "?", 0),
        (backend, "?", 0),
        (mine, "?", 1),
    ):
        async with a2a_client(api, "faq") as client:
            await a2a_send(client, text, context_id="shared")
        assert leaks() == expected
    listing = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    headers = theirs.headers | {"A2A-Version": "1.0"}
    listed = theirs.http.post(f"{theirs.gateway('faq')}/a2a", json=listing, headers=headers)
    assert len(listed.json()["result"]["tasks"]) == 1

    tools = [{"type": "function", "function": {"name": "read"}}]
    model_server.respond(
        lambda seen: call("read") if seen.results else call("calculator", expression="4710+1")
    )
    handed = complete(mine, "faq", tools=tools).json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": handed["tool_calls"][0]["id"], "content": "ok"}
    for api in (theirs, mine):
        complete(
            api, "faq", tools=tools, messages=[{"role": "user", "content": "Hi"}, handed, result]
        )
        assert leaks() == (api is mine)


async def test_a_waiting_call_stays_its_users_in_every_protocol(platform, shop, model_server):
    by_caller = {"approvals": {"by": "caller"}}
    clerk = refunder(shop, **by_caller)
    clerk["tools"][0]["url"] = f"{shop.url}/{{caller.user}}"
    platform.agent("clerk", **clerk)
    platform.staged("desk", llm={"connection": "main"}, sub_agents=["clerk"], **by_caller)
    backend = platform.key("invoke", names_users=True)
    mine, theirs = (browser_of(backend, "desk", user) for user in ("customer-17", "customer-18"))
    calls = {"Go": call("ask_clerk", message="Pay"), "Pay": call("refund", amount=5)}
    model_server.respond(lambda seen: calls.get(seen.last) or Turn("Paid."))

    def send(api, path, body=None, method="POST"):
        url, headers = f"{api.gateway('desk')}/{path}", api.headers | {"A2A-Version": "1.0"}
        return api.http.request(method, url, json=body, headers=headers)

    def a2a(api, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return send(api, "a2a", request).json()

    go, thread = {"role": "user", "content": "Go"}, {"threadId": "t", "runId": "r"}
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go"}]}
    ended = send(mine, "agui", thread | {"messages": [said("Go")]}).text.rpartition("data: ")[2]
    (interrupt,) = json.loads(ended)["outcome"]["interrupts"]
    task = a2a(mine, "SendMessage", message=message)["result"]["task"]["id"]
    send(mine, "v1/messages", {"max_tokens": 99, "messages": [go], "metadata": {"user_id": "x"}})
    async with mcp_client(mine, "desk") as mcp:
        await mcp.call_tool("desk", {"message": "Go"})
    response = send(mine, "v1/responses", {"input": "Go", "background": True}).json()["id"]
    wait_until(lambda: len(mine.get("/approvals")) == 5)
    approvals = mine.get("/approvals")

    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
    assert send(theirs, "agui", thread | {"messages": [], "resume": resume}).status_code == 404
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert a2a(theirs, method, id=task)["error"]["code"] == -32001
    assert a2a(theirs, "SendMessage", message=message | {"taskId": task})["error"]["code"] == -32001
    with patch("greenroom.platform.runs.responses.PATIENCE_S", 0):
        for method, rest in (("GET", "?stream=true"), ("POST", "/cancel"), ("DELETE", "")):
            assert send(theirs, f"v1/responses/{response}{rest}", None, method).status_code == 404
    for approval in approvals:
        answer(theirs, approval, status=403)
        theirs.get(f"/jobs/{approval['job']}", status=403)
        answer(mine, approval)
    assert [stopped(mine, each["job"])["result"] for each in approvals] == ["Paid."] * 5
    assert [request.path for request in shop.requests] == ["/customer-17"] * 5
