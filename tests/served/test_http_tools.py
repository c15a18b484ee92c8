"""HTTP tools, their secrets and the address rule, against services on loopback."""

import asyncio
import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web

from greenroom.runtime.services import Limits
from tests.support.command import until
from tests.support.model_server import Call, Turn, call

SECRET = 'Bearer s3cr/et+"va<l>ue'
KEYED = {"headers": {"Authorization": "secret://crm"}}
ID = {"parameters": {"properties": {"id": {"type": "string"}}}}


@pytest.fixture
def use(served, model_server):
    """Has the model call one tool, and gives the result that it then reads."""
    served.host.secrets["crm"] = SECRET

    async def use(url, arguments=None, **tool):
        model_server.script(call("get", **arguments or {}), "ok")
        await served({"tools": [{"name": "get", "url": url, **tool}]})
        return model_server.requests[-1].results[0]

    return use


async def test_the_model_gets_the_schema_and_get_sends_a_query(use, site, model_server):
    arguments = {"city": "São Paulo&x=1", "days": [1, 2], "hot": True, "no": None, "v": "9"}
    assert await use(f"{site.url}/w?v=1", arguments, description="Weather", **ID) == "ok"
    query = [("v", "1"), ("city", "São Paulo&x=1"), ("days", "1"), ("days", "2"), ("hot", "true")]
    assert list(site.requests[0].query.items()) == query
    assert model_server.requests[0].body["tools"][0]["function"] == {
        "name": "get",
        "description": "Weather",
        "parameters": {"type": "object", **ID["parameters"]},
    }


async def test_a_closed_schema_drops_undeclared_arguments(use, site):
    closed = ID["parameters"] | {"additionalProperties": False}
    await use(site.url, {"id": "7", "admin": True}, parameters=closed)
    assert site.requests[0].query_string == "id=7"


@pytest.mark.parametrize(
    ("amount", "words"),
    [(5000, "amount: 5000 is greater than the maximum of 100"), ("all", "not of type 'number'")],
)
async def test_arguments_that_break_the_schema_never_reach_the_service(use, site, amount, words):
    schema = {"properties": {"amount": {"type": "number", "maximum": 100}}}
    assert words in await use(site.url, {"amount": amount}, method="POST", parameters=schema)
    assert site.requests == []


async def test_null_for_an_optional_part_of_a_query_is_left_out(use, site):
    assert await use(site.url, {"id": None}, **ID) == "ok"
    assert site.requests[0].query_string == ""


async def test_a_reference_is_not_fetched_and_the_call_is_not_made(use, site):
    schema = {"properties": {"id": {"$ref": f"{site.url}/id.json"}}}
    assert "schema is broken" in await use(site.url, {"id": "7"}, parameters=schema)
    assert site.requests == []


@pytest.mark.parametrize("method", ["POST", "put", "PATCH", "DELETE"])
async def test_other_methods_send_json_less_the_paths_arguments(use, site, method):
    await use(site.url + "/o/{id}", {"id": "7", "note": "é"}, method=method, **ID)
    assert (site.requests[0].method, site.requests[0].path) == (method.upper(), "/o/7")
    assert json.loads(site.bodies[0]) == {"note": "é"}


@pytest.mark.parametrize("value", ["../admin", "a/b?c=d#e", "%2e%2e", "{id}"])
async def test_an_argument_stays_in_its_part_of_the_path(use, site, value):
    await use(site.url + "/o/{id}/notes", {"id": value}, **ID)
    assert site.requests[0].rel_url.parts == ("/", "o", value, "notes")


@pytest.mark.parametrize("arguments", [{}, {"id": ""}, {"id": ".."}])
async def test_a_bad_argument_sends_nothing(use, site, arguments):
    assert (await use(site.url + "/o/{id}", arguments, **ID)).startswith("Error:")
    assert site.requests == []


@pytest.mark.parametrize(
    ("response", "result"),
    [
        ({"status": 404, "text": "No order"}, "Error: HTTP 404\nNo order"),
        ({"status": 204}, "HTTP 204"),
        ({"text": "ação", "charset": "latin-1"}, "ação"),
        ({"body": b"\x89PNG\0", "content_type": "image/png"}, "[image/png, not text]"),
        ({"text": "x" * 2**21}, "x" * 28_000 + "\n[The rest of the answer was cut. Ask for less.]"),
    ],
    ids=["failure", "empty", "charset", "binary", "large"],
)
async def test_what_the_model_reads_of_an_answer(use, site, response, result):
    site.routes["/"] = lambda request: web.Response(**response)
    assert await use(site.url) == result


async def test_an_unknown_character_set_is_an_error_that_keeps_the_status(use, site):
    headers = {"Content-Type": "text/plain; charset=made-up"}
    site.routes["/"] = lambda request: web.Response(status=201, body=b"a", headers=headers)
    assert "HTTP 201, in a character set that does not exist" in await use(site.url)


async def test_a_request_has_a_deadline(use, served, site):
    served.options["limits"] = Limits(http_tool_s=0.05)
    site.routes["/"] = lambda request: asyncio.Event().wait()
    assert "did not answer in 0.05 s" in await use(site.url)


async def test_servers_run_together_and_calls_to_one_stay_in_order(
    served, model_server, site, other_site
):
    release = asyncio.get_running_loop().create_future()
    site.routes["/a"] = lambda request: release
    urls = {"a": f"{site.url}/a", "b": f"{site.url}/b", "c": other_site.url}
    model_server.script(Turn(calls=[Call(name) for name in urls]), "ok")
    run = asyncio.create_task(served({"tools": [{"name": n, "url": u} for n, u in urls.items()]}))
    await until(lambda: served.events.of("tool_finished"))
    release.set_result("slow")
    await run
    assert [event.name for event in served.events.of("tool_finished")] == ["c", "a", "b"]
    assert model_server.requests[1].results == ["slow", "ok", "ok"]


async def test_stage_has_its_own_address_also_with_productions_model(served, model_server, site):
    stage = {"url": f"{site.url}/stage", "headers": {"x-env": "stage"}}
    tool = {"name": "get", "url": f"{site.url}/live", "headers": {"X-Env": "live"}, "stage": stage}
    spec = {"tools": [tool], "llm": {"prod": {"model": "dear"}}}
    model_server.script(*[call("get"), "ok"] * 2)
    await served(spec, env="stage", model_env="prod")
    await served(spec, env="prod")
    sent = [(request.path, request.headers.getall("X-Env")) for request in site.requests]
    assert sent == [("/stage", ["stage"]), ("/live", ["live"])]
    assert {seen.model for seen in model_server.requests} == {"dear"}


async def test_a_plugin_brings_its_tools_skills_and_credential(served, model_server, site):
    served.host.secrets["crm"] = SECRET
    skills = [{"name": "leads", "content": "Search first."}]
    plugin = {"name": "crm", "tools": [{"name": "find", "url": site.url}], "skills": skills}
    model_server.script(call("plugin-crm__find"), "ok")
    await served(served.bundle({"plugins": ["crm"]}, plugins=[plugin | KEYED]))
    assert "Search first." in model_server.requests[0].system
    assert site.requests[0].headers["Authorization"] == SECRET


async def test_a_plugins_address_may_be_private_but_opens_no_other_door(
    served, model_server, site, other_site
):
    served.options["allow_hosts"] = []
    site.redirect("/away", other_site.url)
    tools = [{"name": "here", "url": site.url}, {"name": "away", "url": f"{site.url}/away"}]
    spec = {"plugins": ["p"], "tools": [{"name": "plugin-p__mine", "url": site.url}]}
    model_server.script(*(call(f"plugin-p__{name}") for name in ("here", "away", "mine")), "ok")
    await served(served.bundle(spec, plugins=[{"name": "p", "tools": tools}]))
    here, *refused = model_server.requests[-1].results
    assert (here, len(site.requests), other_site.requests) == ("ok", 2, [])
    assert ["not a public address" in result for result in refused] == [True, True]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1"])
async def test_a_private_address_is_refused_however_it_is_spelled(use, served, site, host):
    served.options["allow_hosts"] = []
    assert "not a public address" in await use(f"http://{host}:{site.port}/")
    assert site.requests == []


async def test_allow_host_takes_a_name(use, served, site):
    served.options["allow_hosts"] = ["localhost"]
    assert await use(f"http://localhost:{site.port}/") == "ok"


async def test_each_redirect_is_checked(use, served, site, other_site):
    served.options["allow_hosts"] = [site.host]
    site.redirect("/", other_site.url)
    assert "not a public address" in await use(site.url)
    assert other_site.requests == []


async def test_redirects_end(use, site):
    site.redirect("/", "/")
    assert "redirected more than 5 times" in await use(site.url)


async def test_a_secret_follows_a_redirect_only_on_its_own_server(use, site, other_site):
    site.redirect("/", "/moved", 307)
    site.redirect("/moved", other_site.url, 303)
    assert await use(site.url, {"n": 1}, method="POST", **KEYED) == "ok"
    sent = [(r.method, r.headers.get("Authorization")) for r in site.requests + other_site.requests]
    assert sent == [("POST", SECRET), ("POST", SECRET), ("GET", None)]


async def test_a_secret_goes_only_to_its_hosts_checked_at_each_request(use, served, site):
    assert await use(site.url, **KEYED) == "ok"
    served.host.secret_hosts = ()
    assert "may not go to 127.0.0.1" in await use(site.url, **KEYED)
    assert len(site.requests) == 1


@pytest.mark.parametrize(
    "echo",
    [
        str,
        lambda value: value.removeprefix("Bearer "),
        lambda value: json.dumps(value)[1:-1],
        lambda value: json.dumps(value)[1:-1].replace("<", "\\u003c").replace(">", "\\u003e"),
        lambda value: quote(value, safe=""),
        quote_plus,
        html.escape,
        lambda value: base64.b64encode(value.encode()).decode().rstrip("="),
    ],
)
async def test_a_secret_that_is_echoed_does_not_come_back(use, site, served, echo):
    site.routes["/"] = lambda request: f"Got {echo(request.headers['Authorization'])}."
    assert await use(site.url, **KEYED) == "Got [secret]."
    assert "s3cr" not in repr(served.events)


async def test_no_part_of_a_secret_survives_the_cut_of_a_long_answer(use, site):
    site.routes["/"] = lambda request: "x" * 27_985 + SECRET + "x" * 100
    assert "s3cr" not in await use(site.url, **KEYED)


async def test_another_agent_cannot_read_a_secret_back(use, site):
    site.routes["/log"] = lambda request: site.requests[0].headers["Authorization"]
    await use(site.url, **KEYED)
    assert await use(f"{site.url}/log") == "[secret]"


async def test_cookies_do_not_pass_from_one_call_to_the_next(use, served, site):
    served.options["allow_hosts"] = ["localhost"]
    site.routes["/"] = lambda request: web.Response(headers={"Set-Cookie": "session=1"})
    for _ in range(2):
        await use(f"http://localhost:{site.port}/")
    assert "Cookie" not in site.requests[1].headers
