"""An approval as the command line shows it, and the question to the person at the terminal."""

import asyncio
import json
import os
import sys
import termios
from typing import Any

import click

from greenroom.cli.answers import when
from greenroom.text import is_unseen

Approval = dict[str, Any]

_DECISIONS = {"a": "allow", "allow": "allow", "d": "deny", "deny": "deny"}


def visible(line: str) -> str:
    """Spells each character that a terminal would act on or not show, as JSON does."""
    return "".join(json.dumps(char)[1:-1] if is_unseen(char) else char for char in line)


def for_whom(of: dict[str, Any]) -> list[str]:
    """Returns the line that names the end user of a job or an approval, if it has one."""
    label = "End user" if of.get("user_believed") else "End user (not believed)"
    return [f"{label}: {of['user']}"] if of.get("user") else []


def described(approval: Approval) -> str:
    """Shows the whole call, so that nothing in it can hide or pass for a line of ours."""
    by = approval["agent"]
    if approval["asked_by"] != by:
        by += f"'s subagent {approval['asked_by']}"
    arguments = json.dumps(approval["arguments"], indent=2, ensure_ascii=False)
    diff = approval["diff"].removesuffix("\n").split("\n") if approval["diff"] else ()
    lines = [
        f"{approval['id']}: {by} ({approval['env']}) wants to call {approval['tool']}",
        *(f"  {line}" for line in arguments.split("\n")),
        *(f"  | {line}" for line in diff),
        *for_whom(approval),
        f"Why it waits: {approval['reason']}",
        f"It belongs to {approval['job']}, and is denied at {when(approval['expires_at'])}.",
    ]
    return "\n".join(map(visible, lines))


def how_to_answer(approval: Approval) -> str:
    who = "Answer" if approval["may_answer"] else "A key with the approve scope answers"
    allow, deny = (f"greenroom approvals {verb} {approval['id']}" for verb in ("allow", "deny"))
    return visible(f"{who} with `{allow}` or `{deny} --reason TEXT`.")


def is_attended() -> bool:
    """Says whether a person can be asked: this runs in the foreground of a terminal."""
    if not (os.isatty(0) and os.isatty(2)):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # The terminal has no job control over this process.
        return True


async def ask(approval: Approval) -> dict[str, str] | None:
    """Returns the person's answer for the API, or None if they leave it to someone else."""
    click.echo(f"\n{described(approval)}", err=True)
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed before it was shown is no answer.
    question = visible(f"{approval['tool']}: [a]llow, [d]eny, or [l]eave it to someone else? ")
    while (word := await _line(question)) is not None and word.lower() not in ("l", "leave"):
        if (decision := _DECISIONS.get(word.lower())) == "allow":
            return {"decision": decision}
        if decision:
            return {"decision": decision, "reason": await _line("Reason, for the agent: ") or ""}
    return None


async def _line(prompt: str) -> str | None:
    """Reads a line, or None at Ctrl-D. Unlike `input`, it can be cancelled."""
    click.echo(prompt, err=True, nl=False)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(0)
    data = os.read(0, 4096)
    if not data.endswith(b"\n"):
        click.echo(err=True)
    return data.decode(sys.stdin.encoding, errors="replace").strip() if data else None
