"""The one permission check: what the policy decides and, where it asks, what a person answers."""

import asyncio
import json
import math
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from greenroom.models.messages import ToolCall
from greenroom.policy.actions import Action, Allow, Ask, Decision, Deny
from greenroom.policy.rights import Rights
from greenroom.runtime.events import ApprovalAsked, ToolDenied
from greenroom.runtime.labels import arguments_of
from greenroom.runtime.thread import CallState, Thread, Waiting
from greenroom.tools.tool import Arguments, CallContext, Tool, ToolError

APPROVER = "a person"  # on a server and in a test, where it is not the one who asked
_MOST_DEPTH = 50  # of the arguments of a call that waits


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    agent: str
    task: str | None
    call: ToolCall
    action: Action
    reason: str
    rules: tuple[str, ...]  # what a lasting answer would allow; with none, only `once` is on offer
    diff: str | None
    # Whether `always` is on offer. A saved rule holds for every agent, so not to a subagent.
    savable: bool = True
    repeats_command: bool = False  # `reason` says no more than the command line does


@dataclass(frozen=True, slots=True)
class Approval:
    answer: Literal["once", "agent", "always", "deny"]
    feedback: str = ""  # for the model, with `deny`
    by: str = "the user"  # whom the model is told has refused


Approver = Callable[[ApprovalRequest], Awaitable[Approval]]


class Approvals:
    """Authorizes tool calls. A session's agents share one, so questions come one at a time."""

    def __init__(self, approver: Approver | None = None) -> None:
        self._approver = approver
        self._turn = asyncio.Lock()

    async def authorize(
        self,
        rights: Rights,
        thread: Thread,
        call: ToolCall,
        tool: Tool[Any],
        args: Any,
        context: CallContext,
        review: Callable[[Decision], Awaitable[Decision]] | None = None,
    ) -> Allow:
        action = tool.action(args)

        async def check() -> Decision:
            decision = await rights.check(call.name, action)
            return await review(decision) if review else decision  # the user's hooks

        decision = await check()
        state = thread.calls.get(call.id)
        if state and (state.asked or isinstance(decision, Ask)) and not isinstance(decision, Deny):
            if isinstance(decision, Ask) and not state.asked:
                _ask(rights, thread, call, args, decision, await tool.preview(args, context))
            decision = _as_answered(state, decision)
        elif isinstance(decision, Ask) and self._approver:
            with thread.clock.paused():
                async with self._turn:
                    # An answer further up the queue, or a change of mode, may have settled it.
                    decision = await check()
                    if isinstance(decision, Ask):
                        diff = await tool.preview(args, context)
                        request = ApprovalRequest(
                            rights.name,
                            thread.id,
                            call,
                            action,
                            decision.reason,
                            decision.rules,
                            diff,
                            savable=rights.parent is None,
                            repeats_command=decision.repeats_command,
                        )
                        decision = await _answered(rights, request, await self._approver(request))
        match decision:
            case Allow():
                return decision
            case Deny(reason):
                raise refusal(thread, call, reason)
            case Ask(reason, rules):
                reason = f"{reason.rstrip('.')}, and nobody is here to give it"
                raise refusal(thread, call, reason, rules)


async def ask_ahead(
    rights: Rights, thread: Thread, call: ToolCall, tool: Tool[Any], args: Any
) -> None:
    """Puts the question of a call that stands behind a waiting one, so both are seen together."""
    state, action = thread.calls[call.id], tool.action(args)
    if not state.asked and isinstance(decision := await rights.check(call.name, action), Ask):
        _ask(rights, thread, call, args, decision, None)  # Its files may yet change.


def _ask(
    rights: Rights, thread: Thread, call: ToolCall, args: Any, ask: Ask, diff: str | None
) -> None:
    if not _can_be_shown(arguments_of(call), _MOST_DEPTH):
        raise ToolError(
            f"a person must approve this call, so its arguments may nest at most {_MOST_DEPTH} "
            "deep, and every number must be finite. Simplify them and call again."
        )
    # An argument that the tool drops, such as a made-up `dry_run`, would mislead the person.
    if isinstance(args, Arguments):
        args = args.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if args != arguments_of(call):
        call = replace(call, arguments=json.dumps(args))
    state, id = thread.calls[call.id], f"approval_{os.urandom(12).hex()}"
    state.asked = ApprovalAsked(id, rights.name, call, ask.reason, diff)
    thread.emit(state.asked)


def _can_be_shown(value: Any, depth: int) -> bool:
    """Says whether the API and its clients can carry a value exactly."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_can_be_shown(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


def _as_answered(state: CallState, decision: Allow | Ask) -> Allow | Deny:
    """Decides by the stored answer to a durable run's question. With none yet, the call waits."""
    if (answer := state.answer) is None:
        raise Waiting
    if answer.allowed:
        return decision.if_approved if isinstance(decision, Ask) else decision
    if not answer.by:
        return Deny("nobody approved it in time")
    return _refused_by(APPROVER, answer.reason)


def _refused_by(who: str, reason: str) -> Deny:
    return Deny(f"{who} refused it" + (f", and said: {reason}" if reason else ""))


async def _answered(rights: Rights, request: ApprovalRequest, approval: Approval) -> Allow | Deny:
    if approval.answer == "deny":
        return _refused_by(approval.by, approval.feedback)
    if approval.answer != "once":
        rights.grant(request.rules)
    # The mode may have narrowed while the question was open.
    decision = await rights.check(request.call.name, request.action)
    return decision.if_approved if isinstance(decision, Ask) else decision


def refusal(thread: Thread, call: ToolCall, reason: str, rules: tuple[str, ...] = ()) -> ToolError:
    reason = reason.rstrip(".")
    thread.emit(ToolDenied(call, reason, rules))
    return ToolError(
        f"{call.name} was denied: {reason}. Do not work around this: "
        "go on without it, or say what you need."
    )
