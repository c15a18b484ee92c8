"""What stage lacks of an agent as it is now, with its subagents and catalog entries."""

from dataclasses import dataclass

from greenroom.agents.problems import SpecError
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.errors import Forbidden
from greenroom.platform.registry.bundles import freeze_current, load_bundle
from greenroom.platform.releases.deployments import deployments_of
from greenroom.platform.releases.differences import differences


@dataclass(frozen=True)
class Staging:
    bundle: str  # the hash that stage would get, or "" if the agent cannot be deployed
    parts: list[str]  # that differ from what it runs, such as "spec of subagent triage"


@reads("user")
def preview_staging(tx: Tx, slug: str) -> Staging:
    try:
        bundle, _ = freeze_current(tx, slug)
    except (SpecError, Forbidden):  # A key may reach a lead, and not its subagents.
        return Staging("", [])
    staged = deployments_of(tx, [slug]).get((slug, "stage"))
    if not staged or staged.bundle == bundle.hash:
        return Staging(bundle.hash, [])
    running, _ = load_bundle(tx.db, slug, staged.bundle)
    return Staging(bundle.hash, [each.part for each in differences(tx, running, bundle)])
