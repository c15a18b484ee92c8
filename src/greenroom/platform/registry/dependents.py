"""Who uses a secret or an entry of the catalog: current specs, stage, production and canaries.

Only an admin changes these things, so the warnings may name every agent.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.freeze import Catalog, models_named, unresolved
from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.agents.spec.triggers import secrets_needed, secrets_sent
from greenroom.platform.core.shapes import some_of
from greenroom.platform.errors import Conflict
from greenroom.platform.registry.entries import NOUNS, Kind, catalog_for, load_entries
from greenroom.platform.registry.secret_hosts import refused_place
from greenroom.platform.storage import tables
from greenroom.platform.storage.tables import agents, canaries, deployments, links, versions

CredentialKind = Literal["secret", "connection"]
_MOST_NAMED = 50  # agents in one warning
_MOST_SEARCHED = 50  # names in one query. For more, every spec is read.


@dataclass(frozen=True)
class Running:
    """Describes a deployment or a canary."""

    place: str  # as in `faq (prod)`
    env: Env
    bundle: Bundle

    def secrets(self) -> list[tuple[str, str]]:
        """Returns each secret that it sends, with the address."""
        sent = [use for member in self.bundle.walk() for use in member.secrets(self.env)]
        return sent + secrets_sent(self.bundle.spec.triggers, self.env)

    def addresses(self, connection: str) -> set[str]:
        """Returns the addresses that its agents have frozen for a connection."""
        found = (member.connections.get(connection) for member in self.bundle.walk())
        return {each.base_url for each in found if each}


def running_on(db: sa.Connection, kind: CredentialKind, name: str) -> list[str]:
    """Lists the deployments and canaries that need a credential, each as `slug (env)`."""
    return [f"{row.agent} ({row.env})" for row in _needing(db, f"{kind}:{name}")]


def running_with(db: sa.Connection, credential: str = "") -> Iterator[Running]:
    """Loads what needs a credential, such as `secret:crm`, or with none, what needs any."""
    for row in _needing(db, credential):
        stored = sa.select(tables.bundles.c.document).filter_by(agent=row.agent, hash=row.bundle)
        bundle = Bundle.from_document(db.scalars(stored).one())
        yield Running(f"{row.agent} ({row.env})", "stage" if row.env == "stage" else "prod", bundle)


def _needing(db: sa.Connection, credential: str) -> list[sa.Row[Any]]:
    columns = "agent", "bundle", "credentials"
    trying = sa.select(*canaries.c[columns], sa.literal("canary")).filter_by(status="running")
    running = sa.select(*deployments.c[columns], deployments.c.env).union_all(trying)
    rows = db.execute(running.order_by("agent", "env"))
    return [
        row for row in rows if (credential in row.credentials if credential else row.credentials)
    ]


def require_unused(db: sa.Connection, kind: CredentialKind, name: str) -> None:
    if users := running_on(db, kind, name):
        raise Conflict(
            f"The {kind} '{name}' is in use by {some_of(users)}. "
            "Stop them, or deploy them without it, first."
        )


def naming_connection(db: sa.Connection, name: str) -> list[str]:
    """Lists the agents whose current specs need a connection, if only for a subagent."""
    specs = {slug: entry.spec for slug, entry in _mentioning(db, [name]).items()}
    own = [slug for slug in specs if any(name == on for _, on, _ in models_named(specs[slug]))]
    return _with_leads(db, own)


def entries_naming(db: sa.Connection, secret: str) -> list[tuple[Kind, str]]:
    """Lists the entries of the catalog that send a secret, by kind and name."""
    text, rows = sa.cast(tables.catalog.c.entry, sa.Text), tables.catalog.c
    query = sa.select(rows.kind, rows.name, text).where(rows.kind != "skills")
    found = db.execute(query.order_by(rows.kind, rows.name))
    return [(kind, name) for kind, name, entry in found if f'"secret://{secret}"' in entry]


def left_without(db: sa.Connection, secret: str) -> list[str]:
    """Warns of the entries that name a secret which is being deleted."""
    named = [f"the {NOUNS[kind]} '{name}'" for kind, name in entries_naming(db, secret)]
    return naming("These entries of the catalog name it, and stop working", named)


def naming(what: str, names: Collection[str]) -> list[str]:
    """Returns a warning that says what happens to these, or none if there are none."""
    return [f"{what}: {some_of(list(names), _MOST_NAMED)}."] if names else []


class Breakage:
    """Finds the agents that can be deployed before a change, and not after it.

    Make it before the change, with the names of what is changed, and ask it afterwards.
    """

    def __init__(self, db: sa.Connection, names: Collection[str]) -> None:
        self._db, self._agents = db, _mentioning(db, names) if names else {}
        self._before = self._faults()

    def warnings(self, cause: str = "") -> list[str]:
        """Names them with their leads, under one `cause` or else under each fault."""
        broken = defaultdict(set)
        for (slug, where), fault in self._faults().items():
            if (slug, where) not in self._before:
                broken[cause or fault].add(slug)
        return [
            f"These agents can no longer be shipped: {some_of(names, _MOST_NAMED)}. {why}"
            for why, slugs in broken.items()
            for names in [_with_leads(self._db, slugs)]
        ]

    def _faults(self) -> dict[tuple[str, object], str]:
        """Finds what a deploy would refuse, by the agent and the place in its spec."""
        if not self._agents:
            return {}
        db, faults = self._db, dict[tuple[str, object], str]()
        catalog = catalog_for(db, self._agents, load_entries(db, "llm", None))
        hosts = dict(db.execute(sa.select(tables.secrets.c.name, tables.secrets.c.hosts)).all())
        for slug, entry in self._agents.items():
            for where, text in unresolved(entry.spec, catalog):
                faults[slug, where] = f"The cause: {text}"
            for name, url in _secrets_of(entry, catalog):
                if name not in hosts:
                    faults[slug, (name, url)] = f"They need the secret '{name}', which is not set."
                elif url and hosts[name] and (at := refused_place(hosts[name], url, template=True)):
                    faults[slug, (name, url)] = f"The secret '{name}' may not be sent to {at}."
        return faults


def _secrets_of(entry: AgentEntry, catalog: Catalog) -> list[tuple[str, str]]:
    """Lists an agent's own secrets with their addresses. One that signs has none."""
    spec = entry.spec

    def named(kind: str, names: Iterable[object]) -> dict[str, Any]:
        known = getattr(catalog, kind)
        return {name: known[name] for name in names if isinstance(name, str) and name in known}

    alone = Bundle(
        slug=entry.slug,
        spec=spec,
        mcps=named("mcps", spec.mcps),
        plugins=named("plugins", spec.plugins),
        connections=named("connections", (name for _, name, _ in models_named(spec))),
    )
    unsent = (*spec.signers(*ENVS), *sorted(secrets_needed(spec.triggers, *ENVS)))
    return [*alone.secrets(), *secrets_sent(spec.triggers, *ENVS), *((name, "") for name in unsent)]


def _mentioning(db: sa.Connection, names: Collection[str]) -> dict[str, AgentEntry]:
    """Loads the agents whose specs have one of the names anywhere, which is all that may use it."""
    query = sa.select(agents.c.slug, versions.c.spec).select_from(tables.current_versions)
    if len(names) <= _MOST_SEARCHED:
        text = sa.cast(versions.c.spec, sa.Text)
        found = (text.contains(name, autoescape=True) for name in names)
        query = query.where(sa.or_(*found))
    return {
        slug: AgentEntry.model_validate({"name": slug, "slug": slug, "spec": spec})
        for slug, spec in db.execute(query.order_by(agents.c.slug))
    }


def _with_leads(db: sa.Connection, slugs: Collection[str]) -> list[str]:
    start = sa.select(agents.c.slug).where(agents.c.slug.in_(slugs)).cte("above", recursive=True)
    step = sa.select(links.c.agent).where(links.c.name == start.c.slug, links.c.kind == "agent")
    return sorted(db.scalars(sa.select(start.union(step))))
