"""Many agents at a glance, in the same few queries however many there are."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.agent_views import AgentSummary, summaries
from greenroom.platform.operations import Tx, reads
from greenroom.platform.shapes import Page
from greenroom.platform.storage.tables import agents, runs
from greenroom.platform.usage import TOTALS, Totals
from greenroom.platform.versions import CURRENT

DAYS = 14


class FleetFilter(Page):
    q: str = Field(default="", max_length=200)  # part of a slug or a name


@dataclass(frozen=True)
class Member:
    agent: AgentSummary
    days: list[Totals | None]  # oldest first; None for a day with no call


@reads("user", after_metering=True)
def fleet(tx: Tx, wanted: FleetFilter) -> list[Member]:
    query = CURRENT.where(tx.caller.visible(agents.c.slug)).order_by(agents.c.slug)
    if words := wanted.q.strip():
        names = (agents.c.slug, agents.c.profile["name"].as_string())
        like = words.replace("\0", "")
        query = query.where(sa.or_(*(name.icontains(like, autoescape=True) for name in names)))
    found = summaries(tx, tx.db.execute(wanted.of(query)).all())
    days = last_days(tx.now, DAYS)
    daily = (
        sa.select(runs.c.agent, runs.c.day, *TOTALS)
        .where(runs.c.agent.in_([agent.slug for agent in found]))
        .where(runs.c.started_at >= tx.now - timedelta(days=DAYS))
        .group_by(runs.c.agent, runs.c.day)
    )
    traffic: dict[str, dict[str, Totals]] = defaultdict(dict)
    for row in tx.db.execute(daily):
        traffic[row.agent][row.day] = Totals.model_validate(row)
    return [Member(agent, [traffic[agent.slug].get(day) for day in days]) for agent in found]


def last_days(now: datetime, count: int) -> list[str]:
    """As `runs.day` spells them, oldest first and today last."""
    return [(now - timedelta(days=ago)).date().isoformat() for ago in reversed(range(count))]
