"""The official clients of AG-UI, A2A and MCP, each pointed at a platform with its key."""

import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import httpx2

from tests.support.parts import PARTS, need


def said(content):
    return {"id": str(uuid4()), "role": "user", "content": content}


@dataclass
class AguiRun:
    events: list
    error: str | None  # what the client threw, as it does at an event out of order
    messages: list

    @property
    def types(self):
        """With each run of deltas as one."""
        types = [event["type"] for event in self.events]
        return [t for t, before in zip(types, [None, *types], strict=False) if t != before]

    def of(self, type):
        return [event for event in self.events if event["type"] == type]


def run_agui(api, slug, messages, env="stage", **fields):
    modules = PARTS / "agui-client" / "node_modules"
    path = f"{PARTS / 'data/greenroom/sandbox/node/bin'}:{os.environ['PATH']}"
    node = shutil.which("node", path=path)
    need("@ag-ui/client", node and modules.is_dir())
    messages = [said(messages)] if isinstance(messages, str) else messages
    asked = {"url": f"{api.gateway(slug, env)}/agui", "headers": api.headers, "messages": messages}
    done = subprocess.run(
        [node, Path(__file__).with_name("agui_client.cjs")],
        input=json.dumps(asked | fields),
        env={"NODE_PATH": str(modules)},
        capture_output=True,
        text=True,
        check=True,
    )
    run = AguiRun(**json.loads(done.stdout))
    assert run.error or not done.stderr, "the client had to mend something"
    return run


def _http(api):
    return httpx2.AsyncClient(headers=api.headers, verify=False, timeout=120, trust_env=False)


@asynccontextmanager
async def a2a_client(api, slug, env="stage", *, version="1.0", **config):
    from a2a.client import A2ACardResolver, ClientConfig, create_client

    async with _http(api) as http:
        card = await A2ACardResolver(http, api.gateway(slug, env)).get_agent_card()
        [interface] = (i for i in card.supported_interfaces if i.protocol_version == version)
        card.ClearField("supported_interfaces")
        card.supported_interfaces.append(interface)
        yield await create_client(card, ClientConfig(httpx_client=http, **config))


def a2a_request(text, *parts, configuration=None, **fields):
    from a2a.types import a2a_pb2 as types

    parts = [types.Part(text=text), *parts]
    message = types.Message(message_id=str(uuid4()), role=types.ROLE_USER, parts=parts, **fields)
    return types.SendMessageRequest(message=message, configuration=configuration)


async def a2a_send(client, text, *parts, **fields):
    return [each async for each in client.send_message(a2a_request(text, *parts, **fields))]


def a2a_answer(responses):
    """The artifact's text, put together as the protocol says."""
    text = ""
    for each in responses:
        update = each.artifact_update
        if each.HasField("artifact_update"):
            text = (text if update.append else "") + update.artifact.parts[0].text
        elif each.task.artifacts:
            text = each.task.artifacts[0].parts[0].text
    return text


@asynccontextmanager
async def mcp_client(api, slug=None, env="stage", *, mode="auto"):
    """With no slug, of the admin server. The mode `legacy` is the older handshake."""
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with _http(api) as http:
        transport = streamable_http_client(f"{api.gateway(slug, env)}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client
