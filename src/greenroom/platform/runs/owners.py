"""Who may read, or go on with, what a call has stored: its key and, within that key, its user."""

from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Actor
from greenroom.platform.runs.live import Live
from greenroom.platform.storage.tables import jobs
from greenroom.platform.storage.types import now
from greenroom.policy.end_users import believed_name


@dataclass(frozen=True, slots=True)
class Owner:
    """Stands for a caller in the event logs that it stores and looks for."""

    name: str  # a log's `owner`
    caller: Caller
    began: datetime = field(default_factory=now, compare=False)  # its request


def owner_of(actor: Actor, live: Live) -> Owner:
    """Returns the owner of what a call stores, which holds for one agent in one environment."""
    name = f"{actor.caller.key_id} {live.env} {live.bundle.agent_id}"
    return Owner(name, actor.caller, actor.began)


def open_to(caller: Caller, user: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Narrows the rows of a caller's key, by their `user`, to those that this request may reach.

    A token reaches only its user's. A key that names a user also reaches those with no user. One
    that names none, or is not believed, reaches them all, as it could name anybody.
    """
    if (name := believed_name(caller.user)) is None:
        return sa.true()
    return user == name if caller.token_env else (user == name) | user.is_(None)


def jobs_open_to(caller: Caller) -> sa.ColumnElement[bool]:
    """Narrows the jobs of a caller's key in the same way."""
    in_env = jobs.c.env == caller.token_env if caller.token_env else sa.true()
    return open_to(caller, jobs.c.user) & in_env
