"""The functions behind `greenroom.__all__`."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

from greenroom.agents.agent import Agent
from greenroom.errors import ConfigError
from greenroom.policy.modes import Mode
from greenroom.runtime.events import Event, Listener, Outcome
from greenroom.session.opening import open_session
from greenroom.session.options import SessionOptions
from greenroom.session.project import load_project


class RunOptions(TypedDict, total=False):
    workspace: str | PathLike[str]
    model: str
    permission_mode: str
    allowed_tools: Sequence[str]
    max_cost: float
    trust: bool


async def load_agent(
    name: str, *, workspace: str | PathLike[str] = ".", trust: bool = False
) -> Agent:
    """The definition of that name, found as `greenroom code --agent` finds it."""
    return (await load_project(Path(workspace), trust=trust)).agent(name)


async def run(agent: Agent, prompt: str, **options: Unpack[RunOptions]) -> Outcome:
    """Runs the agent once. What would need approval is denied."""
    return await _run(agent, prompt, lambda event: None, options)


async def stream(
    agent: Agent, prompt: str, **options: Unpack[RunOptions]
) -> AsyncGenerator[Event, None]:
    """As `run`, yielding its events. Closing the stream cancels the run."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    runner = asyncio.create_task(_run(agent, prompt, queue.put_nowait, options))
    runner.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield event
        runner.result()
    finally:
        runner.cancel()
        await asyncio.wait([runner])


async def _run(agent: Agent, prompt: str, listener: Listener, options: RunOptions) -> Outcome:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    mode = options.get("permission_mode")
    if mode is not None and mode not in tuple(Mode):
        raise ConfigError(f"{mode!r} is not a permission mode. The modes: {', '.join(Mode)}.")
    chosen = SessionOptions(
        root=Path(options.get("workspace", ".")),
        agent=agent,
        model=options.get("model"),
        mode=Mode(mode) if mode else None,
        allowed_tools=tuple(options.get("allowed_tools", ())),
        max_cost=options.get("max_cost"),
        trust=options.get("trust", False),
    )
    async with await open_session(chosen, listener) as session:
        return await session.run("\n\n".join(filter(None, [agent.initial_prompt, prompt])))
