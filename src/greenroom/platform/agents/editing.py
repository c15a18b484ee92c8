"""Creates, edits and deletes one agent, and checks a spec that someone is still typing."""

from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from greenroom.agents.problems import Problem, SpecError, quoted
from greenroom.agents.spec.advice import spec_warnings
from greenroom.agents.spec.apply_file import validate_entry
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.entries import PROFILE, AgentEntry
from greenroom.agents.spec.merge_patch import merge_patch
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.validate import validate, validate_spec
from greenroom.agents.yaml_text import Document, read_yaml
from greenroom.platform.agents.views import AgentView, get_agent
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import View
from greenroom.platform.errors import Conflict, Forbidden, NotFound, Stale
from greenroom.platform.registry.bundles import freeze_current
from greenroom.platform.registry.diffs import files_diff, yaml_diff
from greenroom.platform.registry.files import check_files
from greenroom.platform.registry.membership import assign_teams
from greenroom.platform.registry.saved_cases import left_behind, repeated_in, saved_case
from greenroom.platform.registry.versions import AgentRow, Source, current, save_agents
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import agents, saved_cases, versions

# The versions that the caller expects to be current. None expects nothing.
Expected = set[int] | None


class Diff(View):
    slug: str
    from_version: int
    to_version: int
    diff: str  # unified, of the two specs as YAML, and then of the files that they name


@changes("user")
def create_agent(tx: Tx, entry: dict[str, Any]) -> AgentView:
    """Creates an agent from `{name, slug?, objective?, final_output?, owner?, team?, spec?}`."""
    new = tx.apart(validate_entry, entry)
    assign_teams(tx, [new])
    if tx.db.scalar(sa.select(agents.c.slug).where(agents.c.slug == new.slug)):
        raise Conflict(f"The agent '{new.slug}' already exists. Edit it, or choose another slug.")
    return _save(tx, new, "create")


@changes("user")
def patch_agent(tx: Tx, slug: str, patch: dict[str, Any], expected: Expected = None) -> AgentView:
    """Applies a JSON merge patch to the spec. It may also set `name`, `owner` and the like."""
    row = as_expected(tx, slug, expected)
    if "spec" in patch:
        raise SpecError([Problem("spec", "is not needed: a patch has spec keys at its top level.")])
    profile = {key: "" if patch[key] is None else patch[key] for key in PROFILE if key in patch}
    spec = merge_patch(row.spec, {key: patch[key] for key in patch if key not in profile})
    return _save(tx, _entry(tx, row, spec, profile), "patch")


@changes("user")
def replace_spec(tx: Tx, slug: str, spec: dict[str, Any], expected: Expected = None) -> AgentView:
    return _save(tx, _entry(tx, as_expected(tx, slug, expected), spec), "replace")


@changes("user")
def rollback_agent(tx: Tx, slug: str, version: int, expected: Expected = None) -> AgentView:
    """Copies an earlier spec into a new version. What is deployed stays as it is."""
    row = as_expected(tx, slug, expected)
    spec = spec_at(tx, row, version)
    agent = _save(tx, _entry(tx, row, spec), "rollback")
    agent.warnings += tx.warn(*left_behind(tx, row, spec))
    return agent


@reads("view")
def get_spec(tx: Tx, slug: str, version: int) -> dict[str, Any]:
    """Gives the spec of one of an agent's versions."""
    return spec_at(tx, current(tx, slug), version)


@reads("view")
def diff_versions(
    tx: Tx, slug: str, from_version: int | None = None, to_version: int | None = None
) -> Diff:
    """Compares two versions: by default, the one before the current one with the current one."""
    row = current(tx, slug)
    to_version = to_version or row.version
    from_version = from_version or max(to_version - 1, 1)
    before, after = (spec_at(tx, row, version) for version in (from_version, to_version))
    diff = yaml_diff(tx, before, after, (f"{slug} v{from_version}", f"{slug} v{to_version}"))
    diff += files_diff(tx, Spec.model_validate(before), Spec.model_validate(after))
    return Diff(slug=slug, from_version=from_version, to_version=to_version, diff=diff)


def spec_at(tx: Tx, agent: AgentRow, version: int) -> dict[str, Any]:
    if not 1 <= version <= agent.version:
        raise NotFound(f"'{agent.slug}' has no version {version}. Its latest is {agent.version}.")
    query = sa.select(versions.c.spec).filter_by(agent=agent.slug, version=version)
    spec: dict[str, Any] = tx.db.scalars(query).one()
    return spec


def as_expected(tx: Tx, slug: str, expected: Expected) -> AgentRow:
    """Loads an agent, unless its version is not one that the caller expects."""
    row = current(tx, slug)
    if expected is not None and row.version not in expected:
        raise Stale(
            f"'{slug}' is now at version {row.version}, saved by {row.created_by}. "
            "Read it again, and make your change on that."
        )
    return row


def _entry(tx: Tx, row: AgentRow, spec: Any, profile: dict[str, Any] | None = None) -> AgentEntry:
    return tx.apart(_checked_entry, {**row.profile, **(profile or {}), "slug": row.slug}, spec)


def _checked_entry(profile: dict[str, Any], spec: Any) -> AgentEntry:
    entry = validate(AgentEntry, profile)
    return entry.model_copy(update={"spec": validate_spec(spec, slug=entry.slug)})


def _save(tx: Tx, entry: AgentEntry, source: Source) -> AgentView:
    [saved] = save_agents(tx, [entry], source)
    return get_agent.within(tx, entry.slug).model_copy(update={"warnings": saved.warnings})


@dataclass
class Draft:
    version: int  # the one that is stored now
    saved_by: str
    errors: list[Problem] = field(default_factory=list)  # these stop a save
    warnings: list[Problem] = field(default_factory=list)  # these stop a deploy, at most
    diff: str = ""  # from the stored version


@reads("user")
def check_draft(tx: Tx, slug: str, text: str) -> Draft:
    row = current(tx, slug)
    draft = Draft(row.version, row.created_by)
    try:
        spec, document = _read(tx, slug, text)
    except SpecError as error:
        return replace(draft, errors=error.errors)
    draft.diff = yaml_diff(tx, row.spec, spec.document())
    draft.warnings = document.warnings + [Problem("", each) for each in spec_warnings(spec)]
    try:
        freeze_current(tx, slug, spec)
    except SpecError as error:
        lines = {Problem.at(location, "").path: line for location, line in document.lines.items()}
        draft.warnings += [
            replace(problem, line=lines.get(problem.path)) for problem in error.errors
        ]
    except Forbidden as refusal:  # A lead is saved without its subagents, and deployed with them.
        draft.warnings.append(Problem("sub_agents", f"You can save this, not deploy it. {refusal}"))
    return draft


@changes("user")
def save_draft(tx: Tx, slug: str, text: str, version: int) -> AgentView:
    """Saves a spec's text, unless `version` is no longer the current one."""
    return replace_spec.within(tx, slug, _read(tx, slug, text)[0].document(), {version})


@changes("user")
def add_case(tx: Tx, slug: str, case: dict[str, Any], id: str) -> AgentView:
    """Adds a case that `apply` keeps until a file has it. `id` is its run's, or one of its own."""
    row, new = current(tx, slug), tx.apart(validate, Case, case)
    saved = saved_case(tx, id)
    same = Case.model_validate(saved[1]) if saved else None
    if same := same or repeated_in(tx, Spec.model_validate(row.spec), [new])[0]:
        raise Conflict(f"'{slug}' has this case already, as {quoted(same.name, 200)}.")
    stamp = {"created_by": tx.caller.name, "created_at": tx.now}
    tx.db.execute(saved_cases.delete().filter_by(agent=slug, name=new.name))
    upsert(tx.db, saved_cases, [{"id": id, "agent": slug, "name": new.name, **stamp}])
    tests = [*row.spec.get("tests", []), case]
    return _save(tx, _entry(tx, row, row.spec | {"tests": tests}), "case")


def read_document(text: str) -> Document:
    """Reads the one YAML document that the text should be. No text is an empty mapping."""
    document, *others = read_yaml(text) or [Document({})]
    one_too_many = "This must be one document. Remove the `---` above this line."
    document.problems += [Problem.at((), one_too_many, other.lines) for other in others]
    return document


def _read(tx: Tx, slug: str, text: str) -> tuple[Spec, Document]:
    spec, document = tx.apart(_parsed, slug, text)
    problems = list(document.problems)
    try:
        check_files(tx, spec, lines=document.lines)
    except SpecError as error:
        problems += error.errors
    if problems:
        raise SpecError(problems)
    return spec, document


def _parsed(slug: str, text: str) -> tuple[Spec, Document]:
    document = read_document(text)
    try:
        return validate_spec(document.value, document.lines, slug=slug), document
    except SpecError as error:
        raise SpecError(document.problems + error.errors) from None
