"""Model connections. A key belongs to a connection's name and address together."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import parse_qs, urlsplit

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from greenroom.agents.problems import Cause, Problem
from greenroom.agents.spec.bundle import secrets_of
from greenroom.agents.spec.fields import CREDENTIAL_NAME, NUMERIC, Headers, NamedFault, Url
from greenroom.errors import GreenroomError
from greenroom.models.connection import Connection, ProtocolName, WireName
from greenroom.models.messages import UserMessage
from greenroom.models.providers import PROVIDERS, ProviderName
from greenroom.platform.core.changes import replaced
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.shapes import EntryName, Input, Saved, some_of
from greenroom.platform.errors import Invalid, NotFound, RunFailed
from greenroom.platform.registry.catalog import save_entries
from greenroom.platform.registry.dependents import (
    naming,
    naming_connection,
    running_on,
    running_with,
)
from greenroom.platform.registry.entries import CatalogEntry, connection_of, load_entries
from greenroom.platform.registry.team_limits import Teams, broken_by_limit, chosen_teams
from greenroom.platform.registry.vault import Credential, bind_secrets
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import connection_keys
from greenroom.runtime.loop import Setup, run_loop
from greenroom.runtime.thread import Thread
from greenroom.text import counted, one_line

_Price = Annotated[float, Field(ge=0, le=1_000_000), NUMERIC]
_Place = Annotated[str, AfterValidator(str.strip)]
# Stored only when they are set, so that an entry without them equals one from before they came.
_OPTIONAL = ("provider", "region", "project", "headers", "teams")

TIMEOUT_S = 20


def _without_key(url: str) -> str:
    """Refuses an address that holds a key, since addresses are stored and shown in the clear."""
    if any(map(CREDENTIAL_NAME.search, parse_qs(urlsplit(url).query))):
        fix = "must not hold a key in its query. Give it as api_key."
        raise NamedFault(fix, Cause("key_in_address"))
    return url


class NewConnection(Input):
    name: EntryName
    provider: ProviderName | None = None
    """It sets the protocol. With no key, a cloud is reached with the server's own credentials."""
    protocol: ProtocolName = "openai"
    region: _Place = ""
    """For Bedrock and Vertex."""
    project: _Place = ""
    """For Vertex."""
    headers: Headers = Field(default_factory=dict)
    """A name with auth, token, key, secret, cookie or password takes only `secret://name`."""
    base_url: Annotated[Url, AfterValidator(_without_key)] | None = None
    """Without it, the vendor's own."""
    api_key: Credential | None = Field(None, repr=False)
    """Absent or empty, the stored key stays, as long as the address does."""
    no_key: bool = False
    """Removes the stored key, unless there is a new one."""
    description: Annotated[str, Field(max_length=2000)] = ""
    model_name: Annotated[str, Field(max_length=200)] = ""
    """For specs that name no model."""
    wire: WireName | None = None
    price_in_per_mtok: _Price | None = None
    price_out_per_mtok: _Price | None = None
    context_window: Annotated[int, Field(ge=1000, le=100_000_000), NUMERIC] | None = None
    teams: Teams | None = None
    """Only their agents may use it. Empty is every agent. Absent, it keeps those that it has."""


@changes("admin")
def put_connection(tx: Tx, new: NewConnection) -> Saved:
    """Saves a connection. Deployed agents get a new key at once, the rest at their next deploy."""
    new = _as_named(new)
    old = load_entries(tx.db, "llm", [new.name]).get(new.name)
    limited_to = old.get("teams", []) if old else []
    teams = chosen_teams(tx.db, new.teams, limited_to)
    entry = _entry_of(new.model_copy(update={"teams": teams}), old)
    url = entry["base_url"]
    keep = bool(old and old["has_key"]) and not (new.api_key or new.no_key)
    if keep and old and old["base_url"] != url:
        message = "is needed again, since a key never follows a changed base_url. Or set no_key."
        raise Invalid.of(Problem("api_key", message, cause=Cause("key_for_old_address")))
    entry["has_key"] = keep or bool(new.api_key)
    [saved] = save_entries(tx, "llm", [entry])
    saved.warnings += bind_secrets(tx, secrets_of(connection_of(entry)))
    if teams != limited_to:
        saved.warnings += tx.warn(*broken_by_limit(tx.db, "connection", new.name, teams))
    if old:
        saved.warnings += tx.warn(*_broken_by(tx, old, entry, new_key=bool(new.api_key)))
    frozen_part_changed = old and connection_of(old) != connection_of(entry)
    if frozen_part_changed and (users := running_on(tx.db, "connection", new.name)):
        saved.warnings.append(
            f"These keep its earlier settings until they are deployed again: {some_of(users)}."
        )
    if _set_key(tx, new.name, url, new.api_key or "", keep=keep) and old:
        saved.action = "updated"
    return saved


def _as_named(new: NewConnection) -> NewConnection:
    """Gives a connection that has no address the provider that it is named after.

    Its key would otherwise go to OpenAI.
    """
    named = next((each for each in PROVIDERS if each == new.name), None)
    if not named or new.provider or new.base_url or new.protocol == named:
        return new
    if "protocol" in new.model_fields_set and new.protocol != PROVIDERS[named].protocol:
        fix = f"is not that of {named}. Set provider to {named}, or give a base_url."
        raise Invalid.of(Problem("protocol", fix, cause=Cause("protocol_of_another", named)))
    return new.model_copy(update={"provider": named})


def _entry_of(new: NewConnection, old: dict[str, Any] | None) -> dict[str, Any]:
    """Returns what is stored, with the address filled in. Raises `Invalid`."""
    given = new.model_dump(exclude={"api_key", "no_key"})
    entry = {key: value for key, value in given.items() if value or key not in _OPTIONAL}
    entry["base_url"] = new.base_url or ""
    if new.provider:
        entry["protocol"] = PROVIDERS[new.provider].protocol
    if old and _vendor_of(old) != _vendor_of(entry):
        # A form sends back the address that was filled in for the earlier vendor.
        usual = replace(connection_of(old), base_url="").url
        entry["base_url"] = "" if entry["base_url"] == usual else entry["base_url"]
    connection = connection_of(entry)
    problems = [Problem(key, f"{text}.") for key, text in connection.faults()]
    if key := connection.missing_place:
        problems.append(Problem(key, f"is needed for {new.provider}."))
    if problems:
        raise Invalid.of(*problems)
    return entry | {"base_url": connection.url}


def _vendor_of(entry: CatalogEntry) -> tuple[object, ...]:
    """Identifies a connection's vendor. OpenAI and DeepSeek each serve the other's protocol too."""
    return entry.get("provider"), entry.get("region"), entry["protocol"] == "anthropic"


def _broken_by(tx: Tx, old: CatalogEntry, entry: CatalogEntry, *, new_key: bool) -> list[str]:
    """Warns of those that lose their key, that a new one does not reach, or whose vendor is off."""
    name, url = entry["name"], entry["base_url"]
    removed, other_protocol = (
        old["has_key"] > entry["has_key"],
        old["protocol"] != entry["protocol"],
    )
    if not (new_key or removed or other_protocol):
        return []
    at = {each.place: each.addresses(name) for each in running_with(tx.db, f"connection:{name}")}
    warnings = []
    if new_key or removed:
        warnings += naming(
            "These were deployed with an earlier address, and send the key that belongs there "
            "until they are deployed again",
            [place for place in at if at[place] - {url}],
        )
    if removed:
        here = [place for place in at if url in at[place]]
        warnings += naming("These are deployed, and call the model with no key at once", here)
        warnings += naming("These agents use it, and get no key", naming_connection(tx.db, name))
    if other_protocol and old["base_url"] == url:
        kept = "address and key stay" if entry["has_key"] and not new_key else "address stays"
        said = f"Its {kept}, so {url} must speak the protocol {entry['protocol']}."
        warnings.append(" ".join([said, *naming("It is used by", naming_connection(tx.db, name))]))
    return warnings


def open_keys(
    db: sa.Connection, cipher: Cipher, names: Iterable[str]
) -> dict[tuple[str, str], str]:
    """Decrypts keys, by name and address. A deleted connection has none, a keyless one ""."""
    rows = db.execute(connection_keys.select().where(connection_keys.c.name.in_(set(names)))).all()
    opened = zip(rows, cipher.open(db, connection_keys.c.sealed, rows), strict=True)
    return {(row.name, row.base_url): key for row, key in opened}


def _set_key(tx: Tx, name: str, url: str, key: str, *, keep: bool) -> bool:
    cipher = tx.platform.cipher
    if keep or (old := open_keys(tx.db, cipher, [name]).get((name, url))) == key:
        return False
    row = {"name": name, "base_url": url}
    row["sealed"] = cipher.seal(tx.db, connection_keys.c.sealed, row, key)
    upsert(tx.db, connection_keys, [row])
    difference = replaced("key", existed=bool(old), remains=bool(key))
    tx.audit("llm.key", name, base_url=url, changes=difference)
    return True


@dataclass(frozen=True)
class Checked:
    found: str
    duration_s: float


async def check_connection(actor: Actor, name: str) -> Checked:
    """Asks a connection's default model for one word or, with none, for its list of models."""
    connection, started = await _connection(actor, name), time.monotonic()
    models = actor.platform.runner.services.models
    if not connection.model:
        try:
            found = f"It lists {counted(len(await models.names(connection)), 'model')}"
        except GreenroomError as error:
            raise RunFailed(str(error)) from None
        return Checked(found, time.monotonic() - started)
    model = models.model(connection, connection.model)
    setup = Setup(name="check", model=model, system="", max_turns=1)
    asked = UserMessage.of("Reply with the word: ready")
    outcome = await run_loop(setup, Thread(lambda _: None, [asked]), TIMEOUT_S)
    if outcome.status != "done":
        raise RunFailed(f"The connection does not work: {outcome.reason}")
    said = one_line(outcome.text, 60)
    return Checked(f"{connection.model} answered “{said}”", time.monotonic() - started)


@reads("admin")
def _connection(tx: Tx, name: str) -> Connection:
    if entry := load_entries(tx.db, "llm", [name]).get(name):
        return connection_of(entry)
    raise NotFound(f"There is no connection '{name}'.")
