"""Agents' notes: who shares which, and the admin's view of them."""

import hashlib
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import matching
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.shapes import Deleted, Page, View
from greenroom.platform.errors import Invalid, NotFound
from greenroom.platform.metering.erasures import is_erased
from greenroom.platform.storage.agent_ids import deleted_among
from greenroom.platform.storage.database import Database, insert_new
from greenroom.platform.storage.tables import notes
from greenroom.platform.storage.teams import team_of_id
from greenroom.platform.storage.text_search import notes_matching
from greenroom.platform.storage.types import now
from greenroom.terms import terms
from greenroom.tools.tool import ToolError

RECALLED = 8
MOST_NOTES = 10_000  # in one space and environment
MOST_OF_A_USER = 1000  # likewise

Space = Annotated[str, matching(r"^(org|(agent|team):.+)$", "agent:SLUG, team:NAME or org")]

# Whose run is under way. What it remembers is erased with its end user, in a shared space too.
running_for: ContextVar[Actor | None] = ContextVar("running_for", default=None)


@dataclass(frozen=True, slots=True)
class StoredNotes:
    """Keeps an agent's notes. Stage has its own, or whoever stages could read production's."""

    database: Database
    bundle: Bundle
    env: Env

    async def recall(self, query: str, user: str | None) -> list[str]:
        def read(db: sa.Connection) -> list[str]:
            if self._is_lost(db):
                return []
            within = _within(_space(db, self.bundle), self.env, user)
            found = notes_matching(db, query).where(*within)
            return [row.content for row in db.execute(found.limit(RECALLED))]

        return await self.database.read(read)

    async def remember(self, content: str, user: str | None) -> None:
        """Stores a note. One that is already there is kept once."""
        slug, content = self.bundle.slug, content.strip()
        if not (words := terms(content)):
            raise ToolError("a note needs a word by which it can be found.")
        lost = f"the agent '{slug}' was deleted, and its memory with it."
        actor = running_for.get()
        told_by = actor.caller.user.name if actor and actor.caller.user else None

        def write(db: sa.Connection) -> None:
            if actor and is_erased(db, told_by, actor.began):
                raise ToolError("this user was erased meanwhile, so nothing of theirs is kept.")
            if self._is_lost(db):
                raise ToolError(lost)
            space = _space(db, self.bundle)
            count = sa.select(sa.func.count()).where(*_within(space, self.env, user))
            if db.scalars(count).one() >= (most := MOST_OF_A_USER if user else MOST_NOTES):
                raise ToolError(f"the memory is full ({most:,} notes). An admin can clear it.")
            # Two users may each have the same note.
            identity = f"{user}\0{content}" if user else content
            row = {
                "space": space,
                "env": self.env,
                "owner": slug if space == _own(slug) else None,
                "user": user,
                "told_by": told_by,
                "content": content,
                "terms": " ".join(words),
                "digest": hashlib.sha256(identity.encode()).hexdigest(),
                "written_by": slug,
                "created_at": now(),
            }
            insert_new(db, notes, row)

        try:
            await self.database.record(write)
        except sa.exc.IntegrityError:
            raise ToolError(lost) from None

    def _is_lost(self, db: sa.Connection) -> bool:
        """Says whether the agent has lost its own space.

        A deleted agent may still be running, and its own space is now a later agent's.
        """
        is_own = _space(db, self.bundle) == _own(self.bundle.slug)
        return is_own and bool(deleted_among(db, [self.bundle.agent_id]))


def memory_warnings(db: sa.Connection, bundle: Bundle) -> list[str]:
    return [
        f"'{each.slug}' has no team, so it shares its memory with no other agent. "
        "An admin sets `team`."
        for each in bundle.walk()
        if each.spec.memory
        and each.spec.memory.scope == "team"
        and _space(db, each) == _own(each.slug)
    ]


def _space(db: sa.Connection, bundle: Bundle) -> str:
    """Returns the name of the space that holds an agent's notes.

    The team is not frozen in the bundle: an agent that the admin moves loses access at once.
    """
    scope = bundle.spec.memory.scope if bundle.spec.memory else "agent"
    if scope == "team" and (team := team_of_id(db, bundle.agent_id)):
        return f"team:{team}"
    return "org" if scope == "org" else _own(bundle.slug)


def _own(slug: str) -> str:
    return f"agent:{slug}"


def _within(space: str, env: Env, user: str | None) -> list[sa.ColumnElement[bool]]:
    """Returns the conditions that select the shared notes of a space, or one user's.

    The two stay apart, also when an agent changes its scope.
    """
    return [notes.c.space == space, notes.c.env == env, notes.c.user == user]


class Note(View):
    id: int
    space: str
    env: Env
    user: str | None = Field(description="The one end user who can recall it.")
    content: str
    written_by: str
    created_at: datetime


class NoteFilter(Page):
    space: Space | None = None
    env: Env | None = None
    user: str | None = None
    written_by: str | None = None
    query: str | None = Field(None, max_length=1000, description="As `memory__recall` takes it.")


class Cleared(View):
    space: str | None
    env: Env
    user: str | None
    deleted: int


@reads("admin")
def list_notes(tx: Tx, wanted: NoteFilter) -> list[Note]:
    """Lists notes, the newest first or, with a query, the best matches first."""
    newest = notes.select().order_by(notes.c.id.desc())
    found = notes_matching(tx.db, wanted.query) if wanted.query else newest
    rows = tx.db.execute(wanted.of(found.where(*wanted.matching(notes))))
    return [Note.model_validate(row) for row in rows]


@changes("admin")
def delete_note(tx: Tx, id: int) -> Deleted:
    gone = tx.db.execute(notes.delete().filter_by(id=id).returning(notes.c.space, notes.c.env))
    if (row := gone.first()) is None:
        raise NotFound(f"There is no note {id}.")
    tx.audit("memory.delete", row.space, env=row.env, id=id)
    return Deleted(deleted=str(id))


@changes("admin")
def clear_notes(tx: Tx, space: str | None, env: Env, user: str | None = None) -> Cleared:
    """Deletes the notes of one space, of one end user, or of that user there, in an environment."""
    if space is None and user is None:
        raise Invalid.of(Problem("space", "is required, unless `user` is given."))
    whose = {} if user is None else {"user": user}
    where = {} if space is None else {"space": space}
    deleted = tx.db.execute(notes.delete().filter_by(env=env, **where, **whose)).rowcount
    tx.audit("memory.clear", space or "memory", env=env, deleted=deleted, **whose)
    return Cleared(space=space, env=env, user=user, deleted=deleted)
