"""What a bundle changes in production, beyond its text: cases, checks and rights, and by whom."""

from collections.abc import Iterator

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.gains import checks_changed, rights_gained
from greenroom.evals.results import LOST
from greenroom.evals.selection import ANSWERS
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import View, some_of
from greenroom.platform.registry.edits import Author, author_id, authors_since, frozen_at
from greenroom.platform.releases.since_production import compare_cases, stored_cases
from greenroom.platform.storage.tables import agents, test_cases, test_runs
from greenroom.platform.storage.teams import teams_of_ids
from greenroom.text import counted


class Impact(View):
    cases_removed: list[str] = Field(description="Since the last bundle that production ran.")
    cases_changed: list[str]
    failed_cases_removed: list[str] = Field(
        description="Those that have failed since then, whether or not production has them."
    )
    checks_changed: list[str] = Field(description="Stubs, the judge, monitors and the like.")
    rights_gained: list[str]
    authors: list[Author] = Field(description="Of the edits since that bundle.")

    def risks(self) -> list[str]:
        """Says briefly how it removes or changes cases, or widens rights."""
        removed = {*self.cases_removed, *self.failed_cases_removed}
        found = {
            f"removes {counted(len(removed), 'case')}": removed,
            f"changes {counted(len(self.cases_changed), 'case')}": self.cases_changed,
            "changes how it is checked": self.checks_changed,
            "widens its rights": self.rights_gained,
        }
        return [risk for risk, holds in found.items() if holds]

    def cautions(self, caller: Caller) -> Iterator[str]:
        """Warns one who promotes of others' edits, and of the cases that no longer hold it back."""
        if others := [str(each) for each in self.authors if each.id != author_id(caller)]:
            yield f"This takes along edits by someone else: {'; '.join(others)}."
        if failed := self.failed_cases_removed:
            yield f"This removes {counted(len(failed), 'case')} that failed: {some_of(failed)}."
        if rest := sorted(set(self.cases_removed) - set(failed)):
            yield f"This removes {counted(len(rest), 'case')} of production's: {some_of(rest)}."


def impact_of(tx: Tx, before: Bundle | None, after: Bundle) -> Impact:
    """Compares a bundle with production's last, which a first release does not have."""
    removed, changed = compare_cases(tx, before, after) if before else ([], [])
    diluted = _more_may_fail(tx, before, after) if before else ()
    return Impact(
        cases_removed=removed,
        cases_changed=changed,
        failed_cases_removed=list(_failed_and_removed(tx, before, after)),
        checks_changed=[*checks_changed(before, after), *diluted],
        rights_gained=rights_gained(before, after),
        authors=authors_since(tx.db, before, after),
    )


def shown_impact(tx: Tx, before: Bundle | None, after: Bundle) -> Impact:
    """Compares two bundles, and hides the names of cases removed from another team's subagent."""
    impact, roles = impact_of(tx, before, after), tx.caller.roles
    if before and impact.cases_removed and not roles.everywhere:
        teams = teams_of_ids(tx.db, before.agent_ids)
        own = {agent_id for agent_id, team in teams.items() if roles.in_team(team)}
        hidden = {each.slug for each in before.walk() if each.agent_id not in own}
        for number, name in enumerate(impact.cases_removed):
            if (slug := name.partition(": ")[0]) in hidden:
                impact.cases_removed[number] = f"{slug}: case {number + 1}"
    return impact


def _failed_and_removed(tx: Tx, before: Bundle | None, after: Bundle) -> Iterator[str]:
    members = after.walk()
    living = sa.select(agents.c.slug).where(agents.c.id.in_(after.agent_ids))
    lost = (
        sa.select(test_runs.c.agent, test_cases.c.name)
        .join_from(test_runs, test_cases)
        .where(
            test_runs.c.agent.in_(living),
            test_runs.c.bundle.not_in([member.hash for member in members]),
            test_runs.c.status == "failed",
            test_runs.c.created_at >= frozen_at(before, after.slug),
            test_cases.c.status.in_(LOST),
            test_cases.c.name != ANSWERS.name,
        )
    )
    rows = tx.db.execute(lost.distinct()).all()
    for member in members:
        if names := {_own_name(row.name) for row in rows if row.agent == member.slug}:
            prefix = "" if member is after else f"{member.slug}: "
            gone = names - set(stored_cases(tx, member).names)
            yield from (prefix + name for name in sorted(gone))


def _own_name(name: str) -> str:
    return name.rpartition(" (fallback ")[0] or name


def _more_may_fail(tx: Tx, before: Bundle, after: Bundle) -> Iterator[str]:
    """Names the agents that now let more of their cases fail.

    With a `min_pass_rate`, easy new rows make room for the old ones to fail.
    """

    def may_fail(bundle: Bundle) -> int:
        return sum(each.may_fail for each in stored_cases(tx, bundle).quotas.values())

    earlier = {member.slug: member for member in before.walk()}
    for member in after.walk():
        old = earlier.get(member.slug, member)
        lenient = any(dataset.min_pass_rate < 1 for dataset in old.spec.datasets)
        if lenient and old.spec.datasets != member.spec.datasets:
            was, now = may_fail(old), may_fail(member)
            if now > was:
                prefix = "" if member is after else f"{member.slug}: "
                yield f"{prefix}Lets {now} of its cases fail, in place of {was}"
