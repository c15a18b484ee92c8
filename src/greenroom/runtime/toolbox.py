"""Runs a turn's tool calls. Whatever happens, each call gets exactly one result."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from greenroom.errors import GreenroomError, origin
from greenroom.models.calls import read_arguments
from greenroom.models.messages import Content, FileView, Text, ToolCall, ToolResult
from greenroom.policy.actions import Action, Allow, Decision, Delegate
from greenroom.policy.modes import Mode
from greenroom.policy.rights import Policy, Rights
from greenroom.runtime.approvals import Approvals, ask_ahead, refusal
from greenroom.runtime.events import ToolAllowed, ToolFinished, ToolStarted
from greenroom.runtime.history import clip
from greenroom.runtime.thread import CallState, Thread, Waiting
from greenroom.tools.tool import RESULT_LIMIT, CallContext, Tool, ToolError, ToolOutput

INTERRUPTED = (
    "Error: the call was interrupted and has no result. It may have done some or all of its "
    "work: check before you repeat it."
)
NO_USER = "it acts for an end user, and this run has none whose name is believed"
MOST_CALLS = 500  # that one turn runs
_LANE_WIDTH = 8  # calls that overlap in one lane
_PAUSE_AFTER_S = 0.02  # of processor time spent on checking arguments

_log = logging.getLogger(__name__)


class CallHooks(Protocol):
    """The hooks of one call, which may have rewritten it."""

    call: ToolCall
    args: Any

    async def review(self, decision: Decision) -> Decision:
        """Returns the decision that stands."""

    async def after(self, output: ToolOutput, *, ran: bool = True) -> ToolOutput:
        """Returns the output that the model gets."""


class ToolHooks(Protocol):
    async def before(
        self, call: ToolCall, tool: Tool[Any], arguments: dict[str, Any], rights: Rights
    ) -> CallHooks:
        """Reads a call's arguments. Raises `ToolError` if they do not fit, or a hook blocks it."""


# Surrounds a call that was allowed, and the hooks that follow it.
Surround = Callable[[Action, Allow], AbstractAsyncContextManager[None]]


class _Unavailable(ToolError):
    """The agent has no such tool."""


class _BadArguments(ToolError):
    """The arguments cannot be read, or do not fit the tool."""


class Toolbox:
    """The tools that an agent's rights let it have, in the order in which they are offered."""

    def __init__(
        self,
        tools: Iterable[Tool[Any]],
        rights: Rights,
        *,
        approvals: Approvals | None = None,
        hooks: ToolHooks | None = None,
        surround: Surround | None = None,
        parallel: bool = True,
        result_limit: int = RESULT_LIMIT,
    ) -> None:
        named = ((tool.spec, tool) for tool in tools)
        offered = [(spec, tool) for spec, tool in named if rights.offers(spec.name)]
        self.tools = {spec.name: tool for spec, tool in offered}
        self.specs = [spec for spec, _ in offered]
        self.rights = rights
        self._approvals = approvals or Approvals()
        self._hooks = hooks
        self._surround = surround
        self._parallel = parallel
        self._result_limit = result_limit
        self._checking, self._checked_s = asyncio.Lock(), 0.0

    @classmethod
    def empty(cls) -> "Toolbox":
        return cls((), Rights.main(Policy(Path(), Mode.READ_ONLY), "the agent"))

    def is_polling(self, call: ToolCall) -> bool:
        """Says whether the call waits for a background command, and so may well repeat."""
        tool = self.tools.get(call.name)
        return tool is not None and tool.is_polling(call.arguments)

    async def run(self, calls: Sequence[ToolCall], thread: Thread) -> list[ToolResult]:
        """Runs a turn's calls, and adds their results to the history.

        If one needs approval in a durable run, the others run as far as their order allows. Then
        this raises `Waiting`, and the thread keeps how far each has come.
        """
        results: dict[str, ToolResult] = {}
        waiting: list[ToolCall] = []
        for call in calls if thread.store else ():
            if earlier := thread.calls.setdefault(call.id, CallState()).result:
                results[call.id] = earlier
        left = [call for call in calls if call.id not in results]
        places = {call.id: place for place, call in enumerate(calls)}

        def finish(call: ToolCall, output: ToolOutput) -> None:
            text = output.text or ("" if output.images else "(no output)")
            if output.is_error and not text.startswith("Error:"):
                text = f"Error: {text}"
            parts: tuple[Content, ...] = (Text(clip(text, self._result_limit)), *output.images)
            view = output.view if len(text) <= self._result_limit else None
            results[call.id] = ToolResult(call.id, parts, output.is_error, view=view)
            thread.emit(ToolFinished(call.name, results[call.id], output.detail))

        def views() -> Iterator[FileView]:
            yield from (m.view for m in thread.messages if isinstance(m, ToolResult) and m.view)
            # The model made this turn's calls before it could see what they read.
            yield from (r.view for r in results.values() if r.view and r.view.written)

        async def run_call(call: ToolCall, after: Sequence[asyncio.Task[None]] = ()) -> None:
            if after:
                await asyncio.wait(after)
            if any(not self._parallel or self._in_order(other, call) for other in before(call)):
                waiting.append(call)
                await self._ask_ahead(call, thread)
                return
            context = CallContext(
                call.id, views=views, result_limit=self._result_limit, user=thread.user
            )
            try:
                finish(call, await self._output(call, thread, context))
            except Waiting:
                waiting.append(call)

        def before(call: ToolCall) -> Iterator[ToolCall]:
            return (other for other in waiting if places[other.id] < places[call.id])

        for call in left:
            thread.emit(ToolStarted(call))
        if len(calls) > MOST_CALLS:
            too_many = f"a turn runs only its first {MOST_CALLS} calls. Make this one again."
            for call in (call for call in left if places[call.id] >= MOST_CALLS):
                finish(call, ToolOutput(too_many, is_error=True))
            left = [call for call in left if call.id not in results]
        try:
            if len(left) == 1 or not self._parallel:
                for call in left:
                    await run_call(call)
            else:
                async with asyncio.TaskGroup() as group:
                    lanes: dict[str, list[tuple[ToolCall, asyncio.Task[None]]]] = {}
                    for call in left:
                        name = self.tools[call.name].lane if call.name in self.tools else None
                        lane = lanes.setdefault(name, []) if name else []
                        # Each of these has itself waited for those further ahead.
                        ahead = lane[-_LANE_WIDTH:]
                        after = [task for other, task in ahead if self._in_order(other, call)]
                        after += [ahead[0][1]] if len(ahead) == _LANE_WIDTH else []
                        lane.append((call, group.create_task(run_call(call, after))))
        except BaseException:
            waiting.clear()
            raise
        finally:
            if not waiting:
                for call in calls:
                    thread.calls.pop(call.id, None)
                    if call.id not in results:
                        finish(call, ToolOutput(INTERRUPTED, is_error=True))
                thread.add_results([results[call.id] for call in calls])
        if waiting:
            for id, result in results.items():
                thread.calls[id].result = result
            raise Waiting
        return [results[call.id] for call in calls]

    async def _ask_ahead(self, call: ToolCall, thread: Thread) -> None:
        with suppress(ToolError, GreenroomError):  # It fails when its turn comes.
            if (tool := self.tools.get(call.name)) and (thread.user or not tool.needs_user):
                args = await self._parse(tool, _arguments(call))
                await ask_ahead(self.rights, thread, call, tool, args)

    async def _parse(self, tool: Tool[Any], arguments: dict[str, Any]) -> Any:
        """Has a tool check its arguments.

        A check holds the event loop, and a turn may have hundreds. So they take turns, and slow
        ones leave the loop to other callers for as long as they have held it.
        """
        async with self._checking:
            started = time.thread_time()
            try:
                return tool.parse(arguments)
            except ToolError as error:
                raise _BadArguments(str(error)) from None
            finally:
                self._checked_s += time.thread_time() - started
                if self._checked_s > _PAUSE_AFTER_S:
                    pause_s, self._checked_s = self._checked_s, 0.0
                    await asyncio.sleep(pause_s)

    def _in_order(self, first: ToolCall, second: ToolCall) -> bool:
        one, other = self.tools.get(first.name), self.tools.get(second.name)
        if one is None or other is None or one.lane is None:
            return False
        return one.lane == other.lane and not (one.concurrent and other.concurrent)

    async def _output(self, call: ToolCall, thread: Thread, context: CallContext) -> ToolOutput:
        try:
            return await self._dispatch(call, thread, context)
        except Waiting:
            raise
        except _Unavailable as error:
            return ToolOutput(str(error), is_error=True, detail={"unavailable": True})
        except _BadArguments as error:
            return ToolOutput(str(error), is_error=True, detail={"bad_arguments": True})
        except Exception as error:  # A fault in one tool must not end the run.
            _log.debug("%s failed with %s", call.name, origin(error))
            return ToolOutput.of_error(call.name, error)

    async def _dispatch(self, call: ToolCall, thread: Thread, context: CallContext) -> ToolOutput:
        tool, state = self.tools.get(call.name), thread.calls.get(call.id)
        if state and state.allowed:
            return await self._take_up(call, tool, context)
        if tool is None:
            if reason := self.rights.withheld(call.name):
                raise _Unavailable(str(refusal(thread, call, reason)))
            names = ", ".join(spec.name for spec in self.specs) or "none"
            raise _Unavailable(f"there is no tool named {call.name!r}. Your tools: {names}.")
        if tool.needs_user and not thread.user:
            raise refusal(thread, call, NO_USER)
        arguments, rights = _arguments(call), self.rights
        hooks = await self._hooks.before(call, tool, arguments, rights) if self._hooks else None
        args = hooks.args if hooks else await self._parse(tool, arguments)
        call = hooks.call if hooks else call
        review = hooks.review if hooks else None
        allow = await self._approvals.authorize(rights, thread, call, tool, args, context, review)
        if state and thread.store:
            state.allowed = True
            thread.emit(ToolAllowed(call.id))
            await thread.store()
        context = replace(
            context,
            may_read=partial(rights.may_read, answered=allow.answered),
            because_read_only=allow.because_read_only,
            closed=partial(rights.closed_paths, allow.answered),
        )
        async with self._surround(tool.action(args), allow) if self._surround else nullcontext():
            if hooks is None:
                return await tool.run(args, context)
            try:
                output = await tool.run(args, context)
            except ToolError as error:
                return await hooks.after(ToolOutput(str(error), is_error=True), ran=False)
            return await hooks.after(output)

    async def _take_up(
        self, call: ToolCall, tool: Tool[Any] | None, context: CallContext
    ) -> ToolOutput:
        """Answers for a call that an earlier run began. A subagent goes on from its own events."""
        with suppress(ToolError):
            if tool:
                args = await self._parse(tool, _arguments(call))
                if isinstance(tool.action(args), Delegate):
                    return await tool.run(args, replace(context, resumed=True))
        return ToolOutput(INTERRUPTED, is_error=True)


def _arguments(call: ToolCall) -> dict[str, Any]:
    if call.cut_off:
        raise _BadArguments(
            "the arguments were cut off at the output limit, so the call did not run. "
            "Do it in smaller steps."
        )
    try:
        arguments = read_arguments(call)
    except ValueError as error:
        raise _BadArguments(f"the arguments are not JSON ({error}). Send the call again.") from None
    if not isinstance(arguments, dict):
        raise _BadArguments("the arguments must be a JSON object. Send the call again.")
    return arguments
