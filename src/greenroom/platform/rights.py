"""Who is asking, and what their key allows."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

import sqlalchemy as sa

from greenroom.platform.errors import Forbidden

# Each scope includes those before it.
KeyScope = Literal["invoke", "user", "release", "admin"]
SCOPES: tuple[KeyScope, ...] = get_args(KeyScope)


@dataclass(frozen=True, slots=True)
class Caller:
    key_id: str
    name: str
    scope: KeyScope
    agents: frozenset[str] | None = None  # None is every agent
    expires_at: datetime | None = None

    def has(self, scope: KeyScope) -> bool:
        return SCOPES.index(self.scope) >= SCOPES.index(scope)

    def require(self, scope: KeyScope, to: str = "do this") -> None:
        if not self.has(scope):
            raise Forbidden(f"A key needs the {scope} scope to {to}; this one has {self.scope}.")

    def reaches(self, slug: str) -> bool:
        return self.agents is None or slug in self.agents

    def require_agents(self, slugs: Iterable[str]) -> None:
        if outside := sorted({slug for slug in slugs if not self.reaches(slug)}):
            raise Forbidden(f"This key is limited to other agents than {', '.join(outside)}.")

    def visible(self, slug: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        """The condition that narrows a query to this caller's agents."""
        return sa.true() if self.agents is None else slug.in_(self.agents)
