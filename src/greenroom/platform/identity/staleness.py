"""Refuses a change to what someone else has changed since it was shown.

Changes take turns, and each is audited in its own transaction. So the id of the newest entry, read
before anything else, tells which changes a page has seen: deleting and adding again is one too.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa

from greenroom.agents.spec.entries import PROFILE
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.shapes import some_of
from greenroom.platform.errors import Stale
from greenroom.platform.storage.tables import audit, state

# These change nothing that a form shows, and are written out of turn.
_IS_CHANGE = audit.c.action.not_in(["budget.spent", "console.sign_in", "cli.sign_in"])
_NEWEST = sa.select(audit.c.id).where(_IS_CHANGE).order_by(audit.c.id.desc()).limit(1)

# How the actions begin that change each part of an agent. For any other kind, that is `KIND.`.
_LIFE = ("agent.create", "agent.delete")
_PLACING = (*_LIFE, "agent.deploy", "agent.restore", "agent.stop")
_OF_AN_AGENT = {
    "agent": ("agent.", "canary."),
    "life": _LIFE,
    "spec": (*_LIFE, "agent.update"),
    "details": (*_LIFE, "agent.update"),
    "stage": _PLACING,
    "prod": (*_PLACING, "canary."),
    "request": (*_LIFE, "promotion.ask", "promotion.note"),
    "text": (*_LIFE, "agent.text"),
}
# What someone did, by how the action ends. Any other "changed" it.
_VERBS = {
    "create": "created",
    "delete": "deleted",
    "deploy": "deployed",
    "restore": "restored an earlier release of",
    "stop": "stopped",
    "ask": "asked to promote",
    "note": "left a note for the reviewer of",
    "bind": "bound",
    "key": "changed the key of",
}
_PLACES = {"stage": " on stage", "prod": " in production"}
_MOST_ENTRIES = 20


async def newest_change(platform: Platform) -> int:
    """Returns the id of the newest entry. From then on, nothing cached here is older than it."""
    query = sa.select(state.c.revision, _NEWEST.scalar_subquery().label("entry"))
    newest = await platform.database.read(lambda db: db.execute(query).one())
    platform.cache.catch_up(newest.revision)
    return newest.entry or 0


@reads("any")
def require_unchanged(tx: Tx, seen: int, kind: str, name: str) -> None:
    if told := changes_since.within(tx, seen, kind, name):
        raise Stale(f"{told} This page does not show that, so nothing was changed.")


@reads("any")
def changes_since(tx: Tx, seen: int, kind: str, name: str) -> str:
    """Says who has done what to a thing after the entry `seen`. It is "" if nobody has."""
    if kind in _OF_AN_AGENT:
        tx.caller.require_agents([name])
    if seen > (tx.db.scalar(_NEWEST) or 0):
        return "The server was restored from a backup."
    beginnings = _OF_AN_AGENT.get(kind, (f"{kind}.",))
    of_kind = sa.or_(*(audit.c.action.startswith(each, autoescape=True) for each in beginnings))
    query = audit.select().where(audit.c.id > seen, audit.c.target == name, of_kind, _IS_CHANGE)
    with tx.db.execute(query.order_by(audit.c.id.desc())) as found:
        entries = list(islice((each for each in found if _touches(each, kind)), _MOST_ENTRIES))
    return _told(entries) if entries else ""


def _touches(entry: sa.Row[Any], kind: str) -> bool:
    """Tells apart the parts that share actions, so that work on stage holds up no rollback."""
    detail: dict[str, Any] = entry.detail
    if kind == "details" and entry.action == "agent.update":
        return "more_changes" in detail or not set(PROFILE).isdisjoint(detail.get("changes", ()))
    return kind not in _PLACES or detail.get("env") in (kind, None)


def _told(entries: Sequence[sa.Row[Any]]) -> str:
    """Words the changes, which come newest first."""
    last = entries[0]
    kind, _, act = last.action.rpartition(".")
    verb = "changed the canary of" if kind == "canary" else _VERBS.get(act, "changed")
    fields = list(last.detail.get("changes", ())) if verb == "changed" else []
    said = f"{last.actor} {verb} '{last.target}'" + (f" ({some_of(fields)})" if fields else "")
    said += _PLACES.get(last.detail.get("env"), "") + f" at {last.at:%H:%M} UTC"
    if any(entry.action.endswith(".delete") for entry in entries[1:]):
        return f"{said}, after it had been deleted."  # It may have been another team's then.
    if others := sorted({entry.actor for entry in entries} - {last.actor}):
        return f"{said}, after changes by {some_of(others)}."
    return f"{said}."
