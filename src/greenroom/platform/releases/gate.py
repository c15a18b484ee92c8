"""The gate: production takes a new bundle only on the evidence of its own tests."""

from collections.abc import Iterator

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import View, some_of
from greenroom.platform.errors import Conflict
from greenroom.platform.registry.bundles import freeze_current
from greenroom.platform.releases.canaries import Canary, canary_like
from greenroom.platform.releases.case_rows import decisive_losses, lost_names
from greenroom.platform.releases.cautions import undone_rollbacks
from greenroom.platform.releases.evidence import Evidence
from greenroom.platform.releases.impact import Impact, shown_impact
from greenroom.platform.releases.since_production import last_released
from greenroom.platform.releases.test_runs import TestRunSummary

_NO_ANSWER = (
    " A later pass does not count if it was partial, used another model or overlapped that run."
    " Run all its tests again."
)


class MissingPass(View):
    """Names a test run that the gate wants, and that has failed or has not been made."""

    agent: str
    bundle: str
    models: Env = Field(description="Whose models the run that is wanted must use.")
    run: str | None = Field(description="The run that failed, or null when there has been none.")
    cases: list[str]
    message: str


class GateClosed(Conflict):
    def __init__(self, missing: list[MissingPass]) -> None:
        lines = [each.message for each in missing]
        super().__init__(
            "\n  ".join(["Production takes only what passed its tests.", *lines]),
            [Problem(each.agent, each.message) for each in missing],
        )
        self.missing = missing


class Review(Impact):
    bundle: str
    open: bool
    mock: bool = Field(description="It has no model in production, and would echo its input.")
    obstacles: list[MissingPass]
    runs: list[TestRunSummary] = Field(
        description="The runs of this bundle and of those that behave alike, oldest first."
    )
    subagent_failures: list[TestRunSummary] = Field(description="The same, of its subagents.")

    def require_open(self) -> None:
        if self.obstacles:
            raise GateClosed(self.obstacles)


class CurrentReview(Review):
    like_canary: Canary | None = Field(
        description="One that behaves alike, and runs beside production or was rolled back from it."
    )
    warnings: list[str] = Field(description="Of others' edits, removed cases and undone rollbacks.")


@reads("view")
def review_current(tx: Tx, slug: str) -> CurrentReview:
    """Says whether production would take the agent as it is now, and why."""
    bundle, _ = freeze_current(tx, slug)
    gate = review(tx, bundle)
    cautions = [*gate.cautions(tx.caller), *undone_rollbacks(tx.db, bundle)]
    return CurrentReview(**dict(gate), like_canary=canary_like(tx.db, bundle), warnings=cautions)


def review(tx: Tx, bundle: Bundle) -> Review:
    released = last_released(tx.db, bundle.slug)
    return review_against(tx, released[0] if released else None, bundle)


def review_against(tx: Tx, before: Bundle | None, bundle: Bundle) -> Review:
    evidence = Evidence(tx.db, bundle)
    missing = list(_missing_passes(tx.db, bundle, evidence))
    below = (run for member in bundle.walk()[:-1] for run in evidence.history(member))
    return Review(
        bundle=bundle.hash,
        open=not missing,
        mock=bundle.is_mock("prod"),
        obstacles=missing,
        runs=evidence.history(bundle),
        subagent_failures=[run for run in below if run.status == "failed"],
        **dict(shown_impact(tx, before, bundle)),
    )


def failures_since(db: sa.Connection, bundle: Bundle) -> list[str]:
    """Warns, before a restore, of the failures that would keep the bundle from a promotion."""
    missing = _missing_passes(db, bundle, Evidence(db, bundle))
    return [f"It is restored although {each.message}" for each in missing if each.run]


def runs_wanted(bundle: Bundle) -> list[tuple[Bundle, Env]]:
    """Lists the runs needed, subagents first, and on production's models where any differ."""
    differing: set[str] = set()
    wanted: list[tuple[Bundle, Env]] = []
    for member in bundle.walk():
        if member.prod_differs() or not differing.isdisjoint(member.sub_agents):
            differing.add(member.slug)
        wanted += [(member, env) for env in ENVS if env == "stage" or member.slug in differing]
    return wanted


def _missing_passes(db: sa.Connection, bundle: Bundle, evidence: Evidence) -> Iterator[MissingPass]:
    wanted = runs_wanted(bundle)
    for member, models in wanted:
        # Where production has stage's models, a failure on either is a failure on both.
        alike = () if (member, "prod") in wanted else ENVS
        failure = evidence.failure(member, models, alike)
        if failure or not evidence.has_passed(member, models):
            missing = missing_pass(db, member, models, failure)
            if failure and evidence.passed_after(member, failure):
                missing.message += _NO_ANSWER
            yield missing


def missing_pass(
    db: sa.Connection, bundle: Bundle, models: Env, run: TestRunSummary | None
) -> MissingPass:
    cases = lost_names(db, run.id) if run else []
    on = " on production's model" if models == "prod" else ""
    if run is None:
        message = f"'{bundle.slug}' has no test run{on} as it is now (bundle {bundle.hash[:12]})."
    else:
        which = "its latest run" if run.ended else "a run that is still going"
        when = f", as v{run.version}, which behaves alike" if run.bundle != bundle.hash else ""
        named = some_of(decisive_losses(db, run.id) or cases, 50) or run.summary
        message = f"'{bundle.slug}' failed {which}{on}{when}: {named}."
    return MissingPass(
        agent=bundle.slug,
        bundle=bundle.hash,
        models=models,
        run=run.id if run else None,
        cases=cases,
        message=message,
    )
