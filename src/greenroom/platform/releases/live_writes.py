"""What an agent's tests could change in production, for a person to know before they run."""

from collections.abc import Sequence

from pydantic import Field

from greenroom.agents.spec.advice import live_tool_warnings
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.live_writes import live_writes
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import View
from greenroom.platform.registry.bundles import freeze_current, production_bundle
from greenroom.platform.releases.since_production import stored_cases


class LiveWrites(View):
    tools: list[str] = Field(description="Those that could send a real request that is not a GET.")
    warnings: list[str]


@reads("view")
def list_live_writes(
    tx: Tx, slug: str, against_prod: bool = False, sub_agents: bool = False
) -> LiveWrites:
    """Names what a test of the agent as it is now could change in production.

    `against_prod` adds a comparison's other side, and `sub_agents` their own tests, as in a ship.
    """
    bundle, _ = freeze_current(tx, slug)
    pairs = [(each, each) for each in (reversed(bundle.walk()) if sub_agents else [bundle])]
    if against_prod and (live := production_bundle(tx.db, slug)):
        pairs.append((live, bundle))
    runs = [(*pair, _cases(tx, *pair)) for pair in pairs]
    tools = (write.tool.name for run in runs for write in live_writes(*run) if not write.refused)
    warnings = (text for run in runs for text in live_tool_warnings(*run))
    return LiveWrites(tools=list(dict.fromkeys(tools)), warnings=list(dict.fromkeys(warnings)))


def _cases(tx: Tx, bundle: Bundle, author: Bundle) -> Sequence[Case]:
    """Reads a dataset's rows only if their own stubs could matter."""
    matter = author.spec.datasets and live_writes(bundle, author)
    return stored_cases(tx, author) if matter else ()
