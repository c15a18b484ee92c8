"""Translates a one-shot run's events: progress for stderr, and the result for stdout."""

import shlex
from typing import Any

import click

from greenroom.models.usage import Usage
from greenroom.runtime import events
from greenroom.runtime.events import Event, Outcome, TaskInfo
from greenroom.runtime.labels import arguments_of, call_label
from greenroom.runtime.transcript import encode
from greenroom.text import one_line, printable


def say(text: str) -> None:
    click.echo(printable(text), err=True)


class Report:
    def __init__(self, stream_events: bool) -> None:
        self._stream_events = stream_events
        self._tasks: dict[str, TaskInfo] = {}
        self._denials: list[dict[str, Any]] = []

    def hear(self, event: Event) -> None:
        if self._stream_events:
            try:
                click.echo(encode(event))
            except BrokenPipeError:  # The reader left. The run still ends cleanly.
                self._stream_events = False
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
            case events.Retrying(reason, delay_s):
                say(f"{who}retrying in {delay_s:.1f} s: {reason}")
            case events.HistoryReplaced(cause="compaction"):
                say(f"{who}compacted the conversation")
            case events.Notice(text):
                say(f"{who}warning: {text}")
            case events.TaskUpdated(info):
                self._task_changed(info)

    def result(self, session_id: str, outcome: Outcome, usage: Usage) -> dict[str, Any]:
        done = outcome.status == "done"
        return {
            "session_id": session_id,
            "status": outcome.status if done or outcome.status == "limit" else "error",
            "message": outcome.text if done else outcome.text or outcome.reason,
            "reason": outcome.reason or None,
            "iterations": outcome.turns,
            "usage": _usage(usage),
            "denials": self._denials,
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
