"""What the trials of a test run share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.evals.results import Trial
from greenroom.runtime.events import Listener
from greenroom.runtime.served.runner import Runner
from greenroom.tools.tool import Tool

if TYPE_CHECKING:
    from greenroom.evals.replay.recordings import Recordings

CONCURRENCY = 8


@dataclass(frozen=True)
class TrialContext:
    runner: Runner
    # Goes around each trial. What it gives hears the agent's events, and what the judge spends.
    meter: Callable[[Bundle, Env, Case], AbstractContextManager[Listener | None]] = (
        lambda bundle, env, case: nullcontext()
    )
    caller: str = ""
    tools: Mapping[str, Sequence[Tool[Any]]] = field(default_factory=dict)  # Python's, by agent
    on_trial: Callable[[Trial], None] | None = None
    recordings: "Mapping[Bundle, Recordings]" = field(default_factory=dict)
