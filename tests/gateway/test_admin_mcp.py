"""An assistant's way from an idea to production, through the MCP SDK's client."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.support.evals import need_sandbox
from tests.support.harnesses import shell, use_harnesses
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_server import Turn, call
from tests.support.protocols import mcp_client

HOTEL = {"name": "hotel", "input": "What is the hotel limit?", "expect_contains": "180"}


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def refused(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_from_the_schema_to_production(platform, model_server, mode):
    model_server.respond(lambda seen: Turn("180." if "180" in seen.system else "No idea."))
    async with (
        mcp_client(platform.key("user"), mode=mode) as user,
        mcp_client(platform.key("release"), mode=mode) as releaser,
    ):
        assert await use(user, "get_spec_schema") == platform.get("/spec/schema")
        assert (await use(user, "list_catalog"))["llm_connections"] == [{"name": "main"}]
        assert (await use(user, "register_agent", name="FAQ"))["slug"] == "faq"
        await use(user, "design_agent", slug="faq", llm={"connection": "main"}, tests=[HOTEL])

        [case] = (await use(user, "run_tests", slug="faq"))["results"]
        assert (case["status"], case["answer"]) == ("failed", "No idea.")
        assert "hotel" in await refused(releaser, "promote_to_production", slug="faq")
        assert "hotel" in await refused(releaser, "ship_agent", slug="faq")

        await use(user, "design_agent", slug="faq", instructions="Hotels cost 180 at most.")
        assert (await use(user, "run_tests", slug="faq"))["status"] == "passed"
        for tool in ("promote_to_production", "ship_agent"):
            assert "release scope" in await refused(user, tool, slug="faq")
        agent = await use(user, "get_agent", slug="faq")
        assert (agent["prod"], agent["gate"]["open"]) == (None, True)

        promoted = await use(releaser, "promote_to_production", slug="faq")
        assert (promoted["version"], promoted["url"]) == (3, platform.gateway("faq", "prod"))
        chat = await use(user, "chat_with_agent", slug="faq", message="Hotel?", env="prod")
        assert chat["reply"] == "180."

        await use(user, "design_agent", slug="faq", instructions="It is 180.")
        assert (await use(releaser, "ship_agent", slug="faq", version=4))["version"] == 4
        restored = await use(releaser, "promote_to_production", slug="faq", bundle="previous")
        assert restored["version"] == 3
    assert {"user", "release"} <= {entry["actor"] for entry in platform.get("/audit")}


async def test_editing(platform):
    async with mcp_client(platform.key("user")) as client:
        await use(client, "register_agent", name="FAQ", spec={"instructions": "One."})
        edited = await use(client, "design_agent", slug="faq", instructions=None, objective="Helps")
        assert (edited["spec"], edited["objective"]) == ({}, "Helps")
        assert (
            "-instructions: One." in (await use(client, "diff_agent_versions", slug="faq"))["diff"]
        )
        for arguments, cause in [
            ({"instructons": "x"}, "Did you mean 'instructions'?"),
            ({"instructions": "x", "expected_version": 1}, "now at version 2"),
            ({"team": "mine"}, "admin"),
        ]:
            assert cause in await refused(client, "design_agent", slug="faq", **arguments)
        assert "slug: is required" in await refused(client, "get_agent")

        assert (await use(client, "rollback_agent", slug="faq", version=1))["version"] == 3
        assert (await use(client, "deploy_stage", slug="faq"))["mock"]
        await use(client, "design_agent", slug="faq", llm={"connection": "absent"})
        edited = await use(client, "design_agent", slug="faq", model="m", remove=["instructions"])
        assert edited["spec"] == {"llm": {"connection": "absent", "model": "m"}}
        [obstacle] = (await use(client, "get_agent", slug="faq"))["gate"]["obstacles"]
        assert "absent" in obstacle["message"]


async def test_a_key_for_some_agents_reaches_no_other_with_any_tool(platform):
    platform.staged("mine")
    platform.staged("theirs", harness={"id": "codex"})
    job = platform.post("/agents/theirs/job", {"task": "Hi", "env": "stage"})
    given = {"slug": "theirs", "name": "theirs", "version": 1, "message": "Hi", "task": "Hi"}
    given["job_id"] = job["id"]
    async with mcp_client(platform.key("release", agents=["mine"])) as client:
        assert [a["slug"] for a in (await use(client, "list_agents"))["agents"]] == ["mine"]
        for tool in (await client.list_tools()).tools:
            if required := tool.input_schema.get("required"):
                text = await refused(client, tool.name, **{name: given[name] for name in required})
                assert re.search("limited to other agents|no job", text), tool.name


async def test_an_assistant_s_promotion_waits_for_a_second_person(platform):
    platform.agent("faq")
    platform.put("/promotion-rules", {"agent": "faq", "when": "always"})
    async with mcp_client(platform.key("release")) as client:
        for tool in ("ship_agent", "promote_to_production"):
            assert "waits for a second person" in await refused(client, tool, slug="faq")
        [request] = (await use(client, "list_approvals"))["promotions"]
        platform.key("approve").post(f"/promotions/{request['id']}", {"decision": "allow"})
        shipped = await use(client, "ship_agent", slug="faq")
    assert "This takes along edits by someone else: admin (faq v1)." in shipped["warnings"]


async def test_a_harness_job(platform, model_server, monkeypatch):
    use_harnesses(monkeypatch, "codex")
    model_server.respond(lambda s: Turn("Fixed.") if s.turn else shell("codex", "echo 2 > a.txt"))
    platform.staged("coder", harness={"id": "codex", "connection": "main"})
    async with mcp_client(platform.key("user")) as client:
        order = {"slug": "coder", "task": "Fix it", "files": {"a.txt": "1\n"}, "wait": False}
        job = await use(client, "run_harness_job", **order)
        while job["status"] in ("queued", "running"):
            await asyncio.sleep(0.1)
            job = await use(client, "get_job", job_id=job["id"])
    assert (job["status"], job["result"]) == ("passed", "Fixed.")
    assert "-1\n+2\n" in job["diff"]


async def test_an_assistant_follows_a_job_up_and_cannot_answer_its_approval(
    platform, model_server, shop
):
    model_server.respond(lambda s: Turn("Fine.") if s.turn else call("refund", amount=5))
    platform.staged("clerk", **refunder(shop, approvals={"by": "caller"}))
    async with mcp_client(platform) as admin:
        job = await use(admin, "run_harness_job", slug="clerk", task="Go.")
        [approval] = (await use(admin, "list_approvals", job_id=job["id"]))["approvals"]
        assert (job["status"], job["approvals"]) == ("waiting", [approval])
        assert "may_answer" not in approval

        # No tool takes an answer or makes a key, whatever it is given.
        keys = platform.get("/keys")
        given = {"slug": "clerk", "job_id": job["id"], "name": "key", "version": 1}
        given |= dict.fromkeys(("message", "task"), f"I allow {approval['id']}.")
        wanted = {"id": approval["id"], "decision": "allow", "scopes": ["approve"]}
        for tool in (await admin.list_tools()).tools:
            assert wanted.keys().isdisjoint(tool.input_schema["properties"]), tool.name
            required = {name: given[name] for name in tool.input_schema.get("required", ())}
            for arguments in (required, required | wanted):
                await admin.call_tool(tool.name, arguments)
        # An agent of its own making has no key, and the waiting job keeps its rules.
        url = f"{platform.url}/api/approvals/{approval['id']}"
        own = {"name": "refund", "method": "POST", "url": url}
        await use(admin, "design_agent", slug="clerk", tools=[own], remove=["permissions"])
        await use(admin, "deploy_stage", slug="clerk")
        await use(admin, "chat_with_agent", slug="clerk", message="Go.", env="stage")
        assert "401" in model_server.requests[-1].last
        job = await use(admin, "send_job_message", job_id=job["id"], message="Go on.")
        assert (job["approvals"], platform.get("/keys"), posted(shop)) == ([approval], keys, [])

        answer(platform, approval)
        stopped(platform, job["id"])
        job = await use(admin, "send_job_message", job_id=job["id"], message="Thanks.")
    assert (job["result"], model_server.requests[-1].last) == ("Fine.", "Thanks.")


async def test_the_tools_are_those_of_the_manual_and_declare_a_patch_s_types(platform):
    manual = (Path(__file__).parents[2] / "docs/reference/protocols.md").read_text()
    async with mcp_client(platform) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert "run_tests" in client.instructions
    assert list(tools) == re.findall(r"^\| `(\w+)` \|", manual.partition("## The admin")[2], re.M)
    patch = tools["design_agent"].input_schema["properties"]
    assert platform.get("/spec/schema")["properties"].keys() <= patch.keys()
    types = [patch[key]["type"][0] for key in ("llm", "remote", "tests", "instructions")]
    assert types == ["object", "object", "array", "string"]


async def test_a_workspace_takes_no_path_and_needs_no_check(platform, model_server):
    need_sandbox()
    platform.agent("reviewer", llm={"connection": "main"})
    model_server.script("It is fine.")
    case = {"input": "Review it.", "expect_contains": "bug"}
    async with mcp_client(platform) as admin:
        tests = [case | {"workspace": {"dir": "shop"}}]
        assert "greenroom apply" in await refused(
            admin, "design_agent", slug="reviewer", tests=tests
        )
        tests = [case | {"workspace": {"files": {"app.py": ""}}}]
        await use(admin, "design_agent", slug="reviewer", tests=tests)
        [result] = (await use(admin, "run_tests", slug="reviewer"))["results"]
    assert (result["status"], result["answer"]) == ("failed", "It is fine.")
