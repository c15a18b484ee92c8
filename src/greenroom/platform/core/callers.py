"""Who is asking, and what they may do to which agents."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, get_args

import sqlalchemy as sa

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.kinds import Env
from greenroom.platform.errors import Forbidden, NotFound
from greenroom.policy.end_users import EndUser

# What an operation asks for. A key has scopes, and a person has them as roles.
Scope = Literal["invoke", "view", "user", "release", "admin", "approve"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
Need = Scope | Literal["any", "person"]  # `person` is met by a sign-in, and by an admin key

_ALSO: dict[Scope, tuple[Scope, ...]] = {
    "user": ("invoke", "view"),
    "release": ("invoke", "view", "user"),
    "admin": SCOPES,
}
_HIGHEST_FIRST: tuple[Scope, ...] = ("admin", "release", "user", "view", "invoke", "approve")


def included(*scopes: Scope) -> frozenset[Scope]:
    """Returns the scopes with all that they include."""
    return frozenset(scopes).union(*(_ALSO.get(scope, ()) for scope in scopes))


def _role_with(need: Need) -> Need:
    """Names the least role that meets a need. `invoke` is only a key's scope."""
    return "user" if need == "invoke" else need


def _meets(held: frozenset[Scope], need: Need) -> bool:
    return bool(held) if need == "any" else need in held


@dataclass(frozen=True, slots=True)
class Roles:
    """Holds the scopes that someone has on the whole server, and those in each team."""

    everywhere: frozenset[Scope] = frozenset()
    teams: Mapping[str, frozenset[Scope]] = field(default_factory=dict)

    @classmethod
    def of(cls, *scopes: Scope, team: str | None = None) -> "Roles":
        return cls(teams={team: included(*scopes)}) if team else cls(included(*scopes))

    def in_team(self, team: str) -> frozenset[Scope]:
        return self.everywhere | self.teams[team] if team in self.teams else self.everywhere

    def anywhere(self) -> frozenset[Scope]:
        return self.everywhere.union(*self.teams.values()) if self.teams else self.everywhere

    def __and__(self, other: "Roles") -> "Roles":
        """Returns what both allow, as for a key and its owner."""
        named = {*self.teams, *other.teams}
        teams = {team: both for team in named if (both := self.in_team(team) & other.in_team(team))}
        return Roles(self.everywhere & other.everywhere, teams)


@dataclass(frozen=True, slots=True)
class Person:
    id: str
    name: str


@dataclass(frozen=True, slots=True)
class Caller:
    """Says who is asking, with which credential, and what that allows."""

    key_id: str  # or, for a person's sign-in, the person's id
    name: str  # of the person, or of a key that has no owner
    roles: Roles
    agents: frozenset[str] | None = None  # to which its key is limited. None is no limit.
    expires_at: datetime | None = None
    names_users: bool = False  # whether the users that it names are believed
    user: EndUser | None = None  # whom this request is for
    token_env: Env | None = None  # set for a user token, which calls only that environment
    person: Person | None = None  # who signed in, or owns the key
    credential: str = ""  # what that person holds: "console", "command line" or "key NAME"
    team_of: Mapping[str, str] = field(default_factory=dict)  # for each agent of its teams
    need: Need = "any"  # it reaches the agents on which it has this
    load: "Callable[[sa.Connection], Caller] | None" = None  # reads its credential again

    @property
    def scope(self) -> Scope | None:
        """Returns the highest scope that it has in any team."""
        held = self.roles.anywhere()
        return next((scope for scope in _HIGHEST_FIRST if scope in held), None)

    @property
    def signed_in(self) -> bool:
        """Says whether this is a person's own sign-in, and not a key or a user token."""
        return bool(self.person and self.person.id == self.key_id and not self.token_env)

    def has(self, scope: Need, slug: str | None = None) -> bool:
        """Says whether it has the scope on this agent or, with none, in at least one team."""
        if scope == "person":
            return self.signed_in or self.has("admin")
        if slug is None:
            return scope == "any" or scope in self.roles.anywhere()
        if self.agents is not None and slug not in self.agents:
            return False
        return _meets(self.roles.in_team(self.team_of.get(slug, "")), scope)

    def has_everywhere(self, scope: Need) -> bool:
        """Says whether it has the scope on the whole server, and so is not bound by teams."""
        return _meets(self.roles.everywhere, scope)

    def teams_with(self, scope: Need) -> list[str]:
        """Lists the teams in which it was given the scope."""
        return sorted(team for team, held in self.roles.teams.items() if _meets(held, scope))

    def is_outside(self, slug: str) -> bool:
        """Says whether it has no role in the agent's team, and so must not learn of the agent."""
        return not self.roles.in_team(self.team_of.get(slug, ""))

    def require(self, scope: Need, to: str = "do this") -> None:
        if self.has(scope):
            return
        scope = "admin" if scope == "person" else scope
        if self.signed_in:
            raise Forbidden(
                f"You need the {_role_with(scope)} role to {to}. An admin can grant it."
            )
        owner = f", as far as {self.person.name}'s roles allow" if self.person else ""
        held = self.scope or "none"
        raise Forbidden(f"A key needs the {scope} scope to {to}; this one has {held}{owner}.")

    def needing(self, scope: Need, to: str = "do this") -> "Caller":
        """Requires the scope, and returns a caller that reaches only the agents where it has it."""
        self.require(scope, to)
        # With the same scopes everywhere, each of them reaches the same agents.
        return replace(self, need=scope) if self.roles.teams else self

    def as_of(self, db: sa.Connection) -> "Caller":
        """Returns this caller with the rights that it has now, or refuses an ended credential."""
        return replace(self.load(db), user=self.user) if self.load else self

    def reaches(self, slug: str) -> bool:
        return self.has(self.need, slug)

    def reached(self, scope: Need | None = None) -> frozenset[str] | None:
        """Returns the agents that it reaches, or has another scope on. None is every agent."""
        if self.has_everywhere(need := scope or self.need):
            return self.agents
        return frozenset(slug for slug in self.team_of if self.has(need, slug))

    def require_agents(self, slugs: Iterable[str], scope: Need | None = None) -> None:
        """Refuses agents that it does not reach, in words that do not tell if they exist."""
        need = scope or self.need
        outside = sorted({slug for slug in slugs if not self.has(need, slug)})
        if not outside:
            return
        if self.agents is not None and (unlisted := [s for s in outside if s not in self.agents]):
            raise Forbidden(f"This key is limited to other agents than {', '.join(unlisted)}.")
        if not self.is_outside(slug := outside[0]):
            raise Forbidden(
                f"This takes the {_role_with(need)} role in the team of '{slug[:100]}'."
            )
        hint = did_you_mean(slug, self.reached() or ())
        raise NotFound(f"There is no agent '{slug[:100]}'.{hint}")

    def visible(
        self, slug: sa.ColumnElement[str], scope: Need | None = None
    ) -> sa.ColumnElement[bool]:
        """Returns the condition that narrows a query to this caller's agents."""
        reached = self.reached(scope)
        return sa.true() if reached is None else slug.in_(reached)

    def user_columns(self) -> dict[str, Any]:
        """Says in the row of a run or a job whom it is for."""
        user = self.user
        return {"user": user and user.name, "user_believed": bool(user and user.believed)}
