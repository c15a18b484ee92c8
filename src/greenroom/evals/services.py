import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from greenroom.evals.results import Trial
from greenroom.runtime.events import Listener
from greenroom.runtime.served.runner import Runner

CONCURRENCY = 8


@dataclass(frozen=True)
class Services:
    """What the cases of a run share."""

    runner: Runner
    # One for each trial that runs at once.
    places: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONCURRENCY))
    listener: Listener | None = None  # hears the agent's events, and what the judge spends
    caller: str = ""
    on_trial: Callable[[Trial], None] | None = None
