"""What a promotion or a rollback would do to production, for a person to decide on."""

from dataclasses import dataclass

from greenroom.agents.spec.advice import bundle_warnings
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.errors import NotFound
from greenroom.platform.registry.bundles import (
    freeze_current,
    living_members,
    load_bundle,
    production_bundle,
)
from greenroom.platform.registry.versions import current
from greenroom.platform.releases.deployments import restore_warnings
from greenroom.platform.releases.differences import Difference, differences
from greenroom.platform.releases.gate import Review, review
from greenroom.platform.releases.impact import Impact, shown_impact
from greenroom.platform.releases.second_person import Promotion, guarded_in, shown, to_review
from greenroom.platform.releases.since_production import released_as


@dataclass(frozen=True)
class NeededApproval:
    agent: str
    why: str
    request: Promotion | None  # None until it is asked for


@dataclass(frozen=True)
class Preview:
    version: int
    gate: Review
    differences: list[Difference]  # from production's bundle
    warnings: list[str]
    approvals: list[NeededApproval]


@dataclass(frozen=True)
class Restore:
    version: int
    bundle: str
    impact: Impact
    differences: list[Difference]
    warnings: list[str]


@reads("view")
def preview_promotion(tx: Tx, slug: str) -> Preview:
    """Shows what promoting an agent as it is now would change, and what that waits for."""
    bundle, version = freeze_current(tx, slug)
    approvals = []
    for each in to_review(tx, bundle) or list(guarded_in(tx, bundle))[:1]:
        request = shown(tx, each.asked) if each.asked and each.status != "withdrawn" else None
        approvals.append(NeededApproval(each.bundle.slug, each.why, request))
    found = differences(tx, production_bundle(tx.db, slug), bundle)
    return Preview(version, review(tx, bundle), found, bundle_warnings(bundle, "prod"), approvals)


@reads("view")
def preview_restore(tx: Tx, slug: str, bundle_hash: str) -> Restore:
    """Shows what putting an earlier release back in production would change."""
    current(tx, slug)
    bundle, live = load_bundle(tx.db, slug, bundle_hash)[0], production_bundle(tx.db, slug)
    if (version := released_as(tx.db, bundle)) is None:
        raise NotFound(f"Production has not run this bundle of '{slug}'.")
    tx.caller.require_agents(living_members(tx.db, bundle))
    found, warnings = differences(tx, live, bundle), restore_warnings(tx.db, bundle)
    return Restore(version, bundle.hash, shown_impact(tx, live, bundle), found, warnings)
