"""`greenroom code -p`: one run, with nobody to ask."""

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Any

import click

from greenroom.cli.report import Report, say
from greenroom.errors import ConfigError, GreenroomError
from greenroom.runtime.events import Outcome
from greenroom.runtime.transcript import encode
from greenroom.session.opening import open_session
from greenroom.session.options import SessionOptions
from greenroom.session.session import Session
from greenroom.text import printable

_EXIT_STATUS = {"done": 0, "error": 1, "limit": 3, "cancelled": 130}
_INTERRUPTED = Outcome("cancelled", "", "interrupted")


async def run_once(
    options: SessionOptions, prompt: str, output: str, timeout_s: float | None
) -> int:
    """Returns the exit status."""
    report = Report(stream_events=output == "stream-json")
    interrupted = _on_signals()
    opening = asyncio.create_task(open_session(options, report.hear))
    if not await _finishes(opening, interrupted):
        return _EXIT_STATUS["cancelled"]
    async with opening.result() as session:
        outcome = await _outcome(session, prompt, interrupted, timeout_s)

    if outcome.status != "done":
        word = "Error" if outcome.status == "error" else "Stopped"
        say(f"{word}: {outcome.reason}")
    if output != "text":
        result = report.result(session.id, outcome, session.shared.spent)
        click.echo(encode(result if output == "json" else {"type": "result", **result}))
    elif outcome.text:
        text = printable(outcome.text) if sys.stdout.isatty() else outcome.text
        click.echo(text.encode(errors="replace"))
    if session.shared.store.begun:
        say(f"Resume with: greenroom code --resume {session.id}")
    return _EXIT_STATUS[outcome.status]


async def _outcome(
    session: Session, prompt: str, interrupted: asyncio.Future[Any], timeout_s: float | None
) -> Outcome:
    initial = None if session.shared.options.resume else session.agent.initial_prompt
    prompt = "\n\n".join(filter(None, [initial, prompt]))
    if not prompt.strip():
        raise ConfigError("the prompt is empty. Give one after -p, or pipe it in.")
    run = asyncio.create_task(session.run(prompt))
    await asyncio.wait([run, interrupted], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    stop = _INTERRUPTED
    if timeout_s and not interrupted.done():
        stop = Outcome("limit", "", f"the time limit of {timeout_s:g} s was reached")
    if session.busy:
        await session.interrupt(stop.status, stop.reason)
    elif not run.done():  # It is still in a hook, or a skill's shell block.
        run.cancel()
    try:
        return await run
    except asyncio.CancelledError:
        return stop
    except ConfigError:
        raise
    except GreenroomError as error:
        return Outcome("error", "", str(error))


def _on_signals() -> asyncio.Future[Any]:
    """Done at the first Ctrl-C. Later ones are ignored, so that clean-up leaves no process."""
    loop = asyncio.get_running_loop()
    interrupted = loop.create_future()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, interrupted.cancel)
    return interrupted


async def _finishes(task: asyncio.Task[Session], interrupted: asyncio.Future[Any]) -> bool:
    await asyncio.wait([task, interrupted], return_when=asyncio.FIRST_COMPLETED)
    if task.done():
        return True
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    return not task.cancelled()
