"""Turns the conversation of a run into a case that runs as it did."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Fields
from greenroom.errors import GreenroomError
from greenroom.evals.answers import without_reasoning
from greenroom.evals.calls import SeenCall, calls_among
from greenroom.evals.judge import Evidence, last_typed
from greenroom.evals.tool_names import ToolNames
from greenroom.evals.traffic import NOT_RECORDED, SELF_CONTAINED, external_agents
from greenroom.models.messages import AssistantMessage, Message
from greenroom.platform.metering.conversation import Conversation
from greenroom.runtime.delegation import TaskTool
from greenroom.runtime.labels import arguments_of
from greenroom.runtime.served.host import taken_client_tools

USER = "end-user"  # stands for whoever it was


class NoCase(GreenroomError):
    """Says why a conversation cannot become a case."""


def case_of(conversation: Conversation, bundle: Bundle, *, has_user: bool) -> Fields:
    """Returns a case for the bundle, with no name and no check. Nothing in it is masked.

    The user's last message is the input. What came before is fixed, and what came after is stubbed.
    """
    messages, last = conversation.messages, last_prompt(conversation)
    spec, members = bundle.spec, bundle.walk()
    sent = {tool.name: tool for tool in conversation.client_tools}
    own = ToolNames(bundle, Case(input="-"))
    theirs = [name for name in taken_client_tools(spec, sent) if not own.may_have(name)]
    made = [seen for seen in evidence_of(conversation).calls if seen.went_through and seen.result]
    runs_again = _runs_again(bundle)
    stubbed = [
        seen
        for seen in made
        if (name := seen.call.name) in theirs or (own.may_have(name) and name not in runs_again)
    ]
    stubs, rules = _stubs(stubbed)
    ruled = {rule["tool"] for rule in rules}
    allowed = (
        name
        for name in dict.fromkeys(seen.call.name for seen in made)
        if own.may_have(name) and any(each.spec.scope.asks_about(name) for each in members)
    )
    case = {
        "system": conversation.system,
        "history": list(_history(messages[:last])),
        "input": messages[last].text.strip(),
        "output_schema": conversation.output_schema,
        "user": USER if has_user and any(map(_needs_user, members)) else None,
        "client_tools": [
            {"name": name, "description": sent[name].description}
            | ({"parameters": sent[name].parameters} if sent[name].parameters else {})
            for name in theirs
        ],
        "stubs": {name: NOT_RECORDED for name in theirs if name not in ruled} | stubs,
        "stub_rules": rules,
        "approvals": dict.fromkeys(allowed, "allow"),
    }
    return {field: value for field, value in case.items() if value}


def last_prompt(conversation: Conversation) -> int:
    """Finds the place of the user's last message. Raises `NoCase`."""
    if conversation.cut:
        raise NoCase("only a part of its conversation was kept, as it is too long or too old")
    messages = conversation.messages
    if (last := last_typed(messages)) < 0 or not messages[last].text.strip():
        raise NoCase("its conversation has no last message of a user's")
    return last


def evidence_of(conversation: Conversation) -> Evidence:
    """Returns the run as a monitor sees it."""
    messages = conversation.messages
    ending = messages[-1]
    answer = ending.text if isinstance(ending, AssistantMessage) and not ending.calls else ""
    evidence = Evidence.of(messages, conversation.subagent_calls, answer)
    calls = [
        replace(seen, denied=True)
        if not seen.task and seen.call.id in conversation.not_run
        else seen
        for seen in evidence.calls
    ]
    return replace(evidence, calls=calls)


def _history(messages: Sequence[Message]) -> Iterator[Fields]:
    calls, made = iter(calls_among(messages)), list[SeenCall]()
    for message in messages:
        if isinstance(message, AssistantMessage):
            if text := without_reasoning(message.text).strip():
                yield from _reply(made, text)
                made = []
            made += [next(calls) for _ in message.calls]
        elif message.role == "user" and not message.automatic and (text := message.text.strip()):
            yield from _reply(made)
            yield {"role": "user", "content": text}
            made = []
    yield from _reply(made)


def _reply(made: Sequence[SeenCall], text: str = "") -> Iterator[Fields]:
    """Yields the agent's turn for a case's history, unless it has neither calls nor text.

    It has no text where the user spoke next, as after a tool that the caller only shows.
    """
    calls = [_earlier_call(seen) for seen in made if seen.result]
    if calls or text:
        yield {"role": "assistant", **({"calls": calls} if calls else {}), "content": text}


def _earlier_call(seen: SeenCall) -> Fields:
    return {"tool": seen.call.name, "arguments": arguments_of(seen.call), "result": _result(seen)}


def _stubs(calls: Sequence[SeenCall]) -> tuple[dict[str, str], list[Fields]]:
    """Gives a stub to a tool that had one set of arguments, and rules to any other."""
    by_tool: dict[str, dict[str, SeenCall]] = defaultdict(dict)
    for seen in calls:  # Of a call that was repeated, the last result stays.
        by_tool[seen.call.name][json.dumps(arguments_of(seen.call), sort_keys=True)] = seen
    stubs, rules = {}, list[dict[str, Any]]()
    for tool, made in by_tool.items():
        if len(made) == 1:
            stubs[tool] = _result(*made.values())
            continue
        # A rule also fits a call with more arguments, so the longest come first.
        for seen in (made[key] for key in sorted(made, key=len, reverse=True)):
            rules.append({"tool": tool, "when": arguments_of(seen.call), "result": _result(seen)})
    return stubs, rules


def _result(seen: SeenCall) -> str:
    return seen.result.text if seen.result else ""


def _runs_again(bundle: Bundle) -> set[str]:
    """Names the tools that are a part of what is tested, such as its subagents and documents."""
    members = bundle.walk()
    names = {tool.name for tool in (*SELF_CONTAINED, TaskTool)}
    names |= {f"ask_{each.slug}" for each in members} - external_agents(bundle)
    return names - {tool.name for each in members for tool in each.http_tools("stage")}


def _needs_user(agent: Bundle) -> bool:
    spec = agent.spec
    in_memory = spec.memory and spec.memory.scope == "user"
    return bool(in_memory) or any(tool.needs_user for tool in agent.http_tools("stage"))
