"""The functions behind `greenroom.__all__`."""

import asyncio
import warnings
from collections.abc import AsyncGenerator, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from greenroom.agents.agent import Agent
from greenroom.errors import ConfigError
from greenroom.local.opening import open_session
from greenroom.local.options import SessionOptions, agent_file
from greenroom.local.project import load_project
from greenroom.policy.modes import Mode
from greenroom.runtime.events import Event, Listener, Outcome
from greenroom.text import slugify

if TYPE_CHECKING:
    from greenroom.evals.results import Report


class RunOptions(TypedDict, total=False):
    workspace: str | PathLike[str]
    model: str
    permission_mode: str
    allowed_tools: Sequence[str]
    max_cost: float
    trust: bool


async def load_agent(
    name: str | PathLike[str], *, workspace: str | PathLike[str] = ".", trust: bool = False
) -> Agent:
    """Loads a definition by its name, or any agent's file, as `greenroom code --agent` does."""
    file = agent_file(fspath(name), Path(workspace))
    project = await load_project(Path(workspace), trust=trust, agent_file=file)
    for item in project.untrusted:
        if item.path == project.file:
            warnings.warn(project.left_off[project.untrusted.index(item)], stacklevel=2)
    return project.agent(project.from_file or fspath(name))


async def run(agent: Agent, prompt: str, **options: Unpack[RunOptions]) -> Outcome:
    """Runs the agent once. What would need approval is denied."""
    return await _run(agent, prompt, lambda event: None, options)


async def stream(
    agent: Agent, prompt: str, **options: Unpack[RunOptions]
) -> AsyncGenerator[Event, None]:
    """Runs an agent as `run` does, and yields its events. Closing the stream cancels the run."""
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


async def run_tests(
    *targets: Agent | str | PathLike[str],
    workspace: str | PathLike[str] = ".",
    model: str | None = None,
    judge: str | None = None,
    keyword: str | None = None,
    failed: bool = False,
    repeat: int | None = None,
    max_cost: float | None = None,
    against: Agent | str | PathLike[str] | None = None,
    record: bool | Literal["all"] = False,
    replay: bool = False,
    allow_hosts: Sequence[str] = (),
    trust: bool = False,
) -> "Report":
    """Runs agents' tests with no server, as `greenroom test` does.

    A target is a file, a name, or an agent's own file.
    """
    from greenroom.local.testing.run import Choices, prepare
    from greenroom.tools.function import FunctionTool

    choices = Choices(
        targets=list(map(_as_typed, targets)),
        workspace=Path(workspace),
        trust=trust,
        model=model,
        judge=judge,
        keywords=[keyword] if keyword else [],
        failed=failed,
        repeat=repeat,
        max_cost=max_cost,
        against=None if against is None else _as_typed(against),
        record="changed" if record is True else record or None,
        replay=replay,
        allow_hosts=allow_hosts,
        tools={
            slugify(agent.name): [FunctionTool(tool) for tool in agent.tools if callable(tool)]
            for agent in targets
            if isinstance(agent, Agent)
        },
    )
    return (await (await prepare(choices)).run()).whole()


def _as_typed(target: Agent | str | PathLike[str]) -> str:
    if not isinstance(target, Agent):
        return fspath(target)
    if target.path is None:
        raise ConfigError(f"The agent {target.name} has no file to read tests from.")
    return target.path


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
