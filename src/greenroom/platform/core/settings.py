"""The admin's choices for the whole platform: what is kept, and what DLP masks."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem
from greenroom.agents.spec.kinds import Env
from greenroom.errors import GreenroomError
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.shapes import Input, some_of
from greenroom.platform.errors import Invalid, NotFound
from greenroom.platform.storage import tables
from greenroom.platform.storage.cache import Cache
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import agents, settings
from greenroom.runtime.dlp.masks import Masks
from greenroom.runtime.dlp.rules import Dlp, DlpRules
from greenroom.threads import in_thread

_SETTING = "governance"
_LONGEST_SAMPLE = 20_000


class Settings(Input):
    keep_production_text: bool = False
    """Of every agent."""
    keep_text_of: list[str] = Field(default_factory=list, max_length=5000)
    """The agents whose text production keeps in any case."""
    text_in_traces: bool = False
    """Whether the spans of a run whose text is kept carry it too."""
    # Null keeps them for ever. Usage lasts at least a month, since monthly budgets count from it.
    keep_transcripts_days: int | None = Field(default=None, ge=1, le=36_500)
    keep_usage_days: int | None = Field(default=None, ge=32, le=36_500)

    def keeps_text(self, slug: str, env: Env) -> bool:
        return env == "stage" or self.keep_production_text or slug in self.keep_text_of


def load_settings(db: sa.Connection) -> Settings:
    rows = db.execute(
        tables.settings.select().where(tables.settings.c.name.in_(Settings.model_fields))
    )
    return Settings.model_validate({row.name: row.value for row in rows})


@reads("admin")
def get_settings(tx: Tx) -> Settings:
    return load_settings(tx.db)


@changes("admin")
def put_settings(tx: Tx, settings: Settings) -> Settings:
    """Changes the fields that were given."""
    given = settings.model_dump(mode="json", exclude_unset=True)
    if slugs := set(settings.keep_text_of):
        known = tx.db.scalars(sa.select(agents.c.slug).where(agents.c.slug.in_(slugs)))
        if unknown := sorted(slug[:100] for slug in slugs - set(known)):
            raise Invalid.of(Problem("keep_text_of", f"names no agent: {some_of(unknown)}."))
        given["keep_text_of"] = sorted(slugs)
    before = load_settings(tx.db).model_dump(mode="json", include=set(given))
    _store(tx.db, given)
    tx.audit("settings.put", "settings", **given, **changed(before, given))
    return load_settings(tx.db)


class KeptText(Input):
    keep: bool


@changes("admin")
def put_kept_text(tx: Tx, slug: str, text: KeptText) -> Settings:
    """Adds one agent to `keep_text_of`, or takes it out."""
    if not tx.db.scalar(sa.select(agents.c.slug).filter_by(slug=slug)):
        raise NotFound(f"There is no agent '{slug[:100]}'.")
    before = {"keep": slug in load_settings(tx.db).keep_text_of}
    keep_text(tx.db, slug, text.keep)
    tx.audit("agent.text", slug, keep=text.keep, **changed(before, {"keep": text.keep}))
    return load_settings(tx.db)


@reads("view")
def keeps_production_text(tx: Tx, slug: str) -> bool:
    tx.caller.require_agents([slug])
    return load_settings(tx.db).keeps_text(slug, "prod")


def keep_text(db: sa.Connection, slug: str, keep: bool) -> None:
    slugs = set(load_settings(db).keep_text_of)
    if keep != (slug in slugs):
        _store(db, {"keep_text_of": sorted(slugs ^ {slug})})


def _store(db: sa.Connection, values: dict[str, Any]) -> None:
    upsert(db, settings, [{"name": name, "value": value} for name, value in values.items()])


class Governance(Input):
    dlp: DlpRules = Field(default_factory=DlpRules)


@reads("admin")
def get_governance(tx: Tx) -> Governance:
    return _load(tx.db)


@changes("admin")
def put_governance(tx: Tx, governance: Governance) -> Governance:
    """Replaces the rules, for every agent at once. A field that is left out gets its default."""
    # Only what was set, so that a kind added in a later release is on unless `mask` was narrowed.
    given = governance.document()
    if governance.dlp.document() == _load(tx.db).dlp.document():
        return governance
    difference = changed(_load(tx.db).model_dump(mode="json"), governance.model_dump(mode="json"))
    upsert(tx.db, settings, [{"name": _SETTING, "value": given}])
    tx.audit("governance.put", _SETTING, **given, **difference)
    return governance


async def company_dlp(cache: Cache, cipher: Cipher) -> Dlp:
    """Returns the company's DLP. Its key is derived, so all replicas mask a value alike."""
    return await cache.get(_SETTING, lambda db: Dlp(_load(db).dlp, cipher.derive("dlp")))


async def try_dlp(actor: Actor, rules: DlpRules, sample: str) -> str:
    """Returns a text as a remote agent would get it under these rules, which are not saved."""
    actor.caller.require("admin")
    if not 0 < len(sample) <= _LONGEST_SAMPLE:
        fix = f"needs a text of up to {_LONGEST_SAMPLE:,} characters."
        raise Invalid.of(Problem("sample", fix))
    dlp = replace(await company_dlp(actor.platform.cache, actor.platform.cipher), rules=rules)
    try:
        return await in_thread(lambda: Masks(dlp).hide(sample))
    except GreenroomError as error:
        raise Invalid(str(error)) from None


def _load(db: sa.Connection) -> Governance:
    stored = db.scalar(sa.select(settings.c.value).filter_by(name=_SETTING))
    return Governance.model_validate(stored or {})
