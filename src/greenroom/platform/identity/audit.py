"""Reading the audit log, which `Tx.audit` writes."""

import re
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import Field, computed_field

from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import Page, View
from greenroom.platform.identity.keys import FROM_ENVIRONMENT, key_names
from greenroom.platform.storage.tables import audit
from greenroom.text import folded, one_line

_HASH = re.compile("([0-9a-f]{8})[0-9a-f]{56}")
_PERSON = sa.case((audit.c.credential.is_not(None), audit.c.actor)).label("person")


class AuditEntry(View):
    id: int
    at: datetime
    actor: str = Field(description="The person, or else the name of a key that has no owner.")
    person: str | None
    credential: str | None = Field(description="The person's: a kind of sign-in, or `key NAME`.")
    key_id: str
    action: str
    target: str
    target_name: str = Field(description="The name of a key, and otherwise the target itself.")
    detail: dict[str, Any] = Field(description="Its `changes` has each field before and after.")

    @computed_field(description="The detail, as one short line.")  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        if changes := self.detail.get("changes"):
            parts = [f"{name}: {_transition(**sides)}" for name, sides in changes.items()]
        else:
            parts = [f"{name}: {_brief(value)}" for name, value in self.detail.items() if value]
        return one_line(" · ".join(parts), 300)


class AuditFilter(Page):
    target: str | None = None
    action: str | None = None
    person: str = Field(default="", description="Who acted: a name, in any case, or a key's id.")
    q: str = Field(default="", max_length=200, description="Words, all of which an entry has.")


@reads("admin")
def list_audit(tx: Tx, wanted: AuditFilter) -> list[AuditEntry]:
    query = sa.select(audit, _PERSON).where(*wanted.matching(audit)).order_by(audit.c.id.desc())
    if who := wanted.person.strip():
        actors = tx.db.scalars(sa.select(audit.c.actor).distinct())
        spellings = [actor for actor in actors if folded(actor) == folded(who)]
        query = query.where(audit.c.actor.in_(spellings) if spellings else audit.c.key_id == who)
    for word in folded(wanted.q).split():
        query = query.where(audit.c.searched.contains(word, autoescape=True))
    rows = tx.db.execute(wanted.of(query)).mappings().all()
    names = key_names(tx.db, {row["target"] for row in rows})
    del names[FROM_ENVIRONMENT.key_id]  # which may as well be an agent's slug
    return [AuditEntry(**row, target_name=names.get(row["target"], row["target"])) for row in rows]


def _transition(before: Any, after: Any) -> str:
    return _brief(after) if before is None else f"{_brief(before)} → {_brief(after)}"


def _brief(value: Any) -> str:
    if value in (None, "", [], {}):
        return "none"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    if isinstance(value, list | dict):
        return f"({len(value)})"
    return one_line(_HASH.sub(r"\1", str(value)), 60)
