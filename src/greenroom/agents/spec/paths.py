"""Fields that name a file or a folder: a path as people write it, and a reference once it is read.

A field of any section becomes one by its type alone, as in `Annotated[str, Content(folder=True)]`,
also within a list. Reading, uploading, rights, sweeping and export all find it from there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from greenroom.agents.file_store import MAX_FOLDER_BYTES, MAX_FOLDER_FILES
from greenroom.agents.problems import Location
from greenroom.agents.spec.fields import Section, annotation_parts, sections_in

S = TypeVar("S", bound=Section)


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    """Marks a field as a path, and says what it may lead to."""

    folder: bool
    most_bytes: int = MAX_FOLDER_BYTES
    most_files: int = MAX_FOLDER_FILES
    rows: bool = False  # It is a dataset, whose rows are kept in place of its bytes.
    documents: bool = False  # Other files are left out, and the items of a list share the limits.

    def excess(self, files: int, size: int) -> str | None:
        """Names the limit that so many files and bytes pass, if they pass one."""
        if files > self.most_files:
            return f"holds more than the limit of {self.most_files:,} files"
        if size > self.most_bytes:
            return f"holds more than the limit of {self.most_bytes >> 20} MB"
        return None


@dataclass(frozen=True, slots=True)
class PathField:
    location: Location
    value: str  # a path or a reference
    content: Content
    holder: Section  # whose field it is


def path_fields(section: Section) -> list[PathField]:
    """Lists the path fields that are set, at any depth."""
    found: list[PathField] = []

    def note(field: PathField) -> str:
        found.append(field)
        return field.value

    with_paths(section, note)
    return found


def with_paths(section: S, change: Callable[[PathField], str], at: Location = ()) -> S:
    """Returns the section with each path field replaced by what `change` gives for it."""
    changed = {}
    for name, (key, content) in _fields_to_visit(type(section)).items():
        old = getattr(section, name)
        if old and (new := _visit(old, content, (*at, key), section, change)) != old:
            changed[name] = new
    return section.model_copy(update=changed) if changed else section


def _visit(
    value: Any,
    content: Content | None,
    at: Location,
    holder: Section,
    change: Callable[[PathField], str],
) -> Any:
    """Applies `change` to each path in a value.

    No closure: one that calls itself would keep each row of a dataset until a collection.
    """
    if isinstance(value, Section):
        return with_paths(value, change, at)
    if isinstance(value, list):
        return [_visit(item, content, (*at, n), holder, change) for n, item in enumerate(value)]
    return change(PathField(at, value, content, holder)) if content and value else value


@cache
def _fields_to_visit(section: type[Section]) -> dict[str, tuple[str, Content | None]]:
    """Finds the fields that are paths or may hold a section, each with its key in a document."""
    fields = {}
    for name, field in section.model_fields.items():
        parts = [*field.metadata, *annotation_parts(field.annotation)]
        content = next((part for part in parts if isinstance(part, Content)), None)
        if content or sections_in(field.annotation):
            fields[name] = field.alias or name, content
    return fields
