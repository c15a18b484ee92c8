"""How two bundles of an agent differ, part by part, as far as a caller may read them."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from greenroom.agents.spec.bundle import Bundle
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import View
from greenroom.platform.registry.diffs import files_diff, yaml_diff
from greenroom.platform.registry.edits import ENTRIES


class Difference(View):
    part: str = Field(description="Such as `spec` or `skill tone`.")
    change: Literal["added", "changed", "removed"]
    diff: str | None = Field(description="Null if this caller may not read that part.")


def differences(
    tx: Tx, before: Bundle | None, after: Bundle, *, as_reviewer: bool = False
) -> list[Difference]:
    """Compares two bundles. A reviewer also reads the catalog's entries that they approve."""
    was, now = (_parts(tx, each, as_reviewer) if each else {} for each in (before, after))
    found = []
    for part, (_, readable) in (was | now).items():
        old, new = (side.get(part, (None,))[0] for side in (was, now))
        if old != new:
            change = "added" if old is None else "removed" if new is None else "changed"
            diff = yaml_diff(tx, old, new) if readable else None
            found.append(Difference.model_validate({"part": part, "change": change, "diff": diff}))
    return [*found, *(_changed_files(tx, before, after) if before else ())]


def _changed_files(tx: Tx, before: Bundle, after: Bundle) -> Iterator[Difference]:
    """Compares the files that the specs name, of which a spec's own diff shows only the hash."""
    specs = {member.slug: member.spec for member in before.walk()}
    for member in reversed(after.walk()):
        if member.slug in specs and (diff := files_diff(tx, specs[member.slug], member.spec)):
            of = "" if member is after else f" of subagent {member.slug}"
            readable = may_read(tx, member.slug)
            yield Difference(part=f"files{of}", change="changed", diff=diff if readable else None)


def _parts(tx: Tx, bundle: Bundle, as_reviewer: bool) -> dict[str, tuple[Any, bool]]:
    """Returns each part of a bundle, and whether the caller may read it."""
    parts: dict[str, tuple[Any, bool]] = {}
    for member in reversed(bundle.document()["agents"]):
        slug, reached = member["slug"], may_read(tx, member["slug"])
        of = "" if slug == bundle.slug else f" of subagent {slug}"
        profile = {key: member[key] for key in ("name", "objective", "final_output") if member[key]}
        parts[f"spec{of}"] = member["spec"], reached
        parts[f"description{of}"] = profile, reached
        for key, noun in ENTRIES.values():
            exports = tx.caller.has("release" if key == "skills" else "admin", slug)
            readable = exports or (as_reviewer and reached)
            parts |= {f"{noun} {name}": (entry, readable) for name, entry in member[key].items()}
    return parts


def may_read(tx: Tx, slug: str) -> bool:
    """Says whether the caller may read an agent's changes, as a viewer or as a reviewer."""
    return tx.caller.has("view", slug) or tx.caller.has("approve", slug)
