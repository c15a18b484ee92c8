"""`greenroom code -p`: one run, with nobody to ask."""

import asyncio
import os
import shlex
import sys
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO, TypeVar

from greenroom.cli.stdin import piped_prompt
from greenroom.cli.stopping import exit_soon_after, on_signals
from greenroom.errors import ConfigError, GreenroomError
from greenroom.local.opening import open_session
from greenroom.local.options import SessionOptions
from greenroom.local.session import Session
from greenroom.models.usage import Usage
from greenroom.runtime import events
from greenroom.runtime.events import Event, Outcome, TaskInfo
from greenroom.runtime.labels import arguments_of, call_label
from greenroom.runtime.toolbox import INTERRUPTED
from greenroom.runtime.transcript import encode
from greenroom.text import one_line, printable
from greenroom.threads import in_thread

T = TypeVar("T")
_EXIT_STATUS = {"done": 0, "error": 1, "limit": 3, "cancelled": 130}


def say(text: str) -> None:
    _write_line(sys.stderr, printable(text))


def _write_line(stream: TextIO | None, text: str) -> OSError | None:
    """Writes a line, and returns the error if that fails.

    A reader that has left, or a full disk, must not end a run halfway through its work.
    """
    if stream is None:
        return None
    try:
        stream.buffer.write(f"{text}\n".encode(errors="replace"))
        stream.buffer.flush()
    except OSError as error:
        with open(os.devnull, "w") as nowhere:  # for later lines, and Python's flush at exit
            os.dup2(nowhere.fileno(), stream.fileno())
        return None if isinstance(error, BrokenPipeError) else error
    return None


class Printer:
    """Prints a run's events: progress on stderr, and the result on stdout."""

    def __init__(self, output: str) -> None:
        self.write_error: OSError | None = None
        self._output = output
        self._denied: set[tuple[str | None, str]] = set()  # calls, until they finish
        self._tasks: dict[str, TaskInfo] = {}
        self._denials: list[dict[str, Any]] = []
        self._warnings: list[str] = []

    def hear(self, event: Event) -> None:
        if self._output == "stream-json":
            self._print(encode(event))
        task = self._tasks.get(event.task or "")
        who = f"[{task.type} {task.id}] " if task else ""
        match event:
            case events.ToolStarted(call):
                say(f"{who}→ {call_label(call)}")
            case events.ToolDenied(call, reason, rules):
                flags = "".join(f" --allowedTools {shlex.quote(rule)}" for rule in rules)
                say(
                    f"{who}denied {call_label(call)}: {reason}.{flags and f' Allow it with{flags}'}"
                )
                denial = {"tool": call.name, "arguments": arguments_of(call), "reason": reason}
                self._denials.append({**denial, "rules": rules, "task": event.task})
                self._denied.add((event.task, call.id))
            case events.ToolFinished(name, result) if result.is_error:
                if (event.task, result.call_id) in self._denied:
                    self._denied.remove((event.task, result.call_id))
                elif result.text != INTERRUPTED and "task_id" not in event.detail:
                    cause = result.text.removeprefix("Error:").strip().partition("\n")[0]
                    say(f"{who}{one_line(name)} failed: {one_line(cause, 300)}")
            case events.Retrying(reason, delay_s):
                say(f"{who}retrying in {delay_s:.1f} s: {reason}")
            case events.HistoryReplaced(cause="compaction"):
                say(f"{who}compacted the conversation")
            case events.Notice(text):
                say(f"{who}warning: {text}")
                self._warnings.append(f"{who}{text}")
            case events.TaskUpdated(info):
                self._task_changed(info)

    def finish(self, outcome: Outcome, session_id: str | None, usage: Usage) -> None:
        if outcome.status != "done":
            say(f"{'Error' if outcome.status == 'error' else 'Stopped'}: {outcome.reason}")
        if outcome.status == "error":  # "Let me look" before a failure is not an answer.
            outcome = replace(outcome, text="")
        if self._output != "text":
            result = self._result(outcome, session_id, usage)
            self._print(encode(result if self._output == "json" else {"type": "result", **result}))
        elif outcome.text:
            self._print(printable(outcome.text) if os.isatty(1) else outcome.text)

    def _print(self, text: str) -> None:
        self.write_error = _write_line(sys.stdout, text) or self.write_error

    def _result(self, outcome: Outcome, session_id: str | None, usage: Usage) -> dict[str, Any]:
        return {
            "session_id": session_id,
            "status": outcome.status if outcome.status in ("done", "limit") else "error",
            "message": outcome.text or outcome.reason,
            "reason": outcome.reason or None,
            "model": outcome.model or None,
            "iterations": outcome.turns,
            "usage": _usage(usage),
            "denials": self._denials,
            "warnings": self._warnings,
            "tasks": [_task(info) for info in self._tasks.values()],
        }

    def _task_changed(self, info: TaskInfo) -> None:
        before = self._tasks.get(info.id)
        self._tasks[info.id] = info
        who = f"[{info.type} {info.id}]"
        for note in info.notes:
            if before is None or note not in before.notes:
                say(f"{who} {note}")
        if (before is None or before.status != info.status) and info.status != "queued":
            kept = f" (worktree {info.worktree})" if info.worktree and not info.active else ""
            say(f"{who} {info.status}: {one_line(info.description)}{kept}")
            if info.status in ("limit", "error"):
                say(f"{who} {one_line(info.report.splitlines()[0], 300)}")


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost_usd": usage.cost_usd,
    }


def _task(info: TaskInfo) -> dict[str, Any]:
    fields = ("id", "type", "description", "status", "notes", "worktree", "branch", "report")
    shown = {name: getattr(info, name) for name in (*fields, "parent")}
    return {**shown, "usage": _usage(info.usage)}


async def run_once(
    options: SessionOptions, prompt: str, output: str, timeout_s: float | None
) -> int:
    """Runs one prompt with what is piped in, and returns the exit status."""
    printer = Printer(output)
    stop = _stop_request(timeout_s)
    piped = await _unless(stop, in_thread(lambda: piped_prompt(required=not prompt)))
    session = None if piped is None else await _unless(stop, open_session(options, printer.hear))
    if session is None:
        outcome = stop.result()
        printer.finish(outcome, None, Usage())
    else:
        async with session:
            outcome = await _outcome(session, [prompt, piped], stop)
        printer.finish(outcome, session.id, session.host.spent)
        if session.host.store.resumable:
            say(resume_hint(session.id, options.root))
    if printer.write_error:
        raise GreenroomError(f"the output could not be written: {printer.write_error.strerror}.")
    return _EXIT_STATUS[outcome.status]


def resume_hint(session_id: str, root: Path) -> str:
    elsewhere = "" if root == Path() else f" -w {shlex.quote(str(root))}"
    return f"Resume with: greenroom code{elsewhere} --resume {session_id}"


def _stop_request(timeout_s: float | None) -> asyncio.Future[Outcome]:
    """Returns a future that is done at the time limit or at the first Ctrl-C.

    A later Ctrl-C must not cut the clean-up short.
    """
    loop = asyncio.get_running_loop()
    stop: asyncio.Future[Outcome] = loop.create_future()

    def request(outcome: Outcome) -> None:
        if not stop.done():
            stop.set_result(outcome)

    on_signals(lambda: request(Outcome("cancelled", "", "interrupted")))
    if timeout_s:
        reason = f"the time limit of {timeout_s:g} s was reached"
        loop.call_later(timeout_s, request, Outcome("limit", "", reason))
        exit_soon_after(timeout_s, _EXIT_STATUS["limit"])
    return stop


async def _until_either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _unless(stop: asyncio.Future[Outcome], step: Coroutine[Any, Any, T]) -> T | None:
    """Runs a step, or returns None if the run is stopped first, as on a silent pipe."""
    task = asyncio.create_task(step)
    await _until_either(task, stop)
    task.cancel()
    with suppress(asyncio.CancelledError):
        return await task
    return None


async def _outcome(
    session: Session, parts: list[str | None], stop: asyncio.Future[Outcome]
) -> Outcome:
    initial = None if session.host.options.resume else session.agent.initial_prompt
    prompt = "\n\n".join(filter(None, [initial, *parts]))
    if not prompt.strip():
        raise ConfigError("the prompt is empty. Give one after -p, or pipe it in.")
    run = asyncio.create_task(session.run(prompt))
    await _until_either(run, stop)
    if not run.done() and session.busy:
        await session.interrupt(stop.result().status, stop.result().reason)
    else:  # It has ended, or is still in a hook or a skill's shell block.
        run.cancel()
    try:
        return await run
    except asyncio.CancelledError:
        return stop.result()
    except ConfigError:
        raise
    except GreenroomError as error:
        return Outcome("error", "", str(error))
