"""Greenroom's public API is `__all__`. Everything else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greenroom.agents.agent import Agent
    from greenroom.api import load_agent, run, run_tests, stream
    from greenroom.errors import GreenroomError
    from greenroom.evals.results import Report
    from greenroom.models.usage import Usage
    from greenroom.runtime.events import Event, Outcome

__all__ = [
    "Agent",
    "Event",
    "GreenroomError",
    "Outcome",
    "Report",
    "Usage",
    "load_agent",
    "run",
    "run_tests",
    "stream",
]

_HOMES = {"GreenroomError": "errors", "Report": "evals.results", "Usage": "models.usage"}


def __getattr__(name: str) -> Any:
    # On first use, because every command imports this package.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
