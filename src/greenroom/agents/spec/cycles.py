from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter


def find_cycle(sub_agents: Mapping[str, Iterable[str]]) -> list[str] | None:
    """Slugs that each list the next as a sub-agent, with the first repeated at the end."""
    try:
        TopologicalSorter(sub_agents).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


def cycle_message(cycle: list[str]) -> str:
    shown = cycle if len(cycle) <= 12 else [*cycle[:8], "…", *cycle[-2:]]
    return f"sub-agents must not form a cycle: {' → '.join(shown)}. Remove one link."
