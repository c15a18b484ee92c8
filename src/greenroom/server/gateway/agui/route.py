"""Serves `agui`: reads a `RunAgentInput`, and streams the run that it asks for."""

import re
from dataclasses import replace
from typing import Any

from ag_ui import core as agui
from ag_ui.core import RunAgentInput
from starlette.requests import ClientDisconnect

from greenroom.agents.problems import Problem
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.models.model import ToolSpec
from greenroom.platform.errors import Malformed
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.hidden_turns import hand_over, restored
from greenroom.runtime.call import Attachment, Call
from greenroom.server.errors import as_refusal
from greenroom.server.gateway import reading
from greenroom.server.gateway.agui.resuming import interrupt, resume
from greenroom.server.gateway.agui.stream import Stream
from greenroom.server.gateway.exchange import Exchange
from greenroom.server.gateway.reading import read_body
from greenroom.server.gateway.relay import relay

_UNANSWERED = (Text("Error: the caller gave this call no result."),)


async def handle(exchange: Exchange) -> None:
    actor, response, live = exchange.actor, exchange.response, await exchange.live()
    asked = await read_body(RunAgentInput, exchange.request)
    unused = {"state": asked.state, "forwardedProps": asked.forwarded_props}
    response.ignore(name for name, value in unused.items() if value)
    live = live.routed(actor.caller.user, actor.caller.key_id, asked.thread_id)
    run = MeteredRun(actor, live, "agui", comes_back=True)
    stream = Stream(asked, run.id)
    try:
        if asked.resume:
            last = await resume(exchange, live, stream, asked.resume)
        else:
            call = reading.within_limits(read_call(asked))
            call = replace(call, messages=await restored(actor, live, call.messages))
            response.add_headers({"x-request-id": run.id})
            answer = await relay(exchange, run, call, stream.of)
            if answer.job:
                last = await interrupt(exchange, live, stream, answer)
            else:
                last = stream.finished(answer, await hand_over(actor, live, answer))
    except Exception as error:
        if isinstance(error, ClientDisconnect) or not response.streaming:
            raise
        last = stream.failed(as_refusal(error))
    await response.stream(last, last=True)


def read_call(asked: agui.RunAgentInput) -> Call:
    """Reads the conversation that a client sends back, without reasoning or subagents' work."""
    system: list[str] = []
    said_so_far: list[UserMessage | AssistantMessage] = []
    files: list[Attachment] = []  # those since the agent last spoke
    results: list[dict[str, ToolResult]] = []  # of each each
    awaited: dict[str, dict[str, ToolResult]] = {}  # where each call's result goes
    for index, message in enumerate(asked.messages):
        if message.subagent_run_id:
            continue
        if isinstance(message, agui.SystemMessage | agui.DeveloperMessage):
            system.append(message.content)
        elif isinstance(message, agui.UserMessage) and (parts := _parts(message.content, files)):
            said_so_far.append(UserMessage(parts))
            results.append({})
        elif isinstance(message, agui.AssistantMessage) and (said := _said(message)).parts:
            said_so_far.append(said)
            results.append({c.id: ToolResult(c.id, _UNANSWERED, True) for c in said.calls})
            awaited |= dict.fromkeys(results[-1], results[-1])
            files.clear()
        elif isinstance(message, agui.ToolMessage):
            if message.tool_call_id not in awaited:
                at = ("messages", index, "toolCallId")
                raise Malformed.of(Problem.at(at, "answers no call of an earlier message."))
            awaited[message.tool_call_id][message.tool_call_id] = _result(message, files)
    if not any(isinstance(each, UserMessage) for each in said_so_far):
        raise Malformed.of(Problem("messages", "must hold a message from the user."))
    # Providers want each call's result right after it, also where the user stopped a run.
    history: list[Message] = []
    for each, answers in zip(said_so_far, results, strict=True):
        history += [each, *answers.values()]
    system += [f"{item.description}:\n{item.value}" for item in asked.context or ()]
    return Call(
        history,
        system="\n\n".join(filter(None, system)),
        client_tools=[_tool(index, tool) for index, tool in enumerate(asked.tools or ())],
        files=files,
        restartable=False,
    )


def _said(message: agui.AssistantMessage) -> AssistantMessage:
    calls = (
        ToolCall(call.id, call.function.name, call.function.arguments or "{}")
        for call in message.tool_calls or ()
    )
    return AssistantMessage((*([Text(message.content)] if message.content else ()), *calls))


def _result(message: agui.ToolMessage, files: list[Attachment]) -> ToolResult:
    parts = _parts(message.content, files)
    if message.error and message.error != message.content:
        parts += (Text(f"Error: {message.error}"),)
    return ToolResult(message.tool_call_id, parts, is_error=bool(message.error))


def _parts(content: str | list[Any], files: list[Attachment]) -> tuple[Content, ...]:
    parts = [Text(content)] if isinstance(content, str) else [_part(p, files) for p in content]
    return tuple(part for part in parts if part != Text(""))


def _part(part: Any, files: list[Attachment]) -> Content:
    if isinstance(part, agui.TextPart):
        return Text(part.text)
    source = part.source
    if not isinstance(source, agui.DataSource):
        return reading.linked(source.value, is_image=isinstance(part, agui.ImagePart))
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    return reading.inline(
        reading.attachment(str(name or ""), source.mime_type, source.value), files
    )


def _tool(index: int, tool: agui.Tool) -> ToolSpec:
    if not re.fullmatch(reading.TOOL_NAME, tool.name):
        rule = "must be up to 64 letters, digits, '_' and '-'."
        raise Malformed.of(Problem.at(("tools", index, "name"), rule))
    if not isinstance(tool.parameters, dict | None):
        raise Malformed.of(Problem.at(("tools", index, "parameters"), "must be a JSON Schema."))
    return reading.client_tool(tool.name, tool.description, tool.parameters)
