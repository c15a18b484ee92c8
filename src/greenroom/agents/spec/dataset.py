"""An entry of `tests` whose cases are the rows of a file, and the form in which rows are kept.

Frozen rows are JSON Lines: a line with the format, and then each row's own fields with its name.
"""

import io
import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from greenroom.agents.file_store import MAX_FILE_BYTES
from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.fields import NUMERIC, Filled, Name, PartFaults
from greenroom.agents.spec.paths import Content
from greenroom.errors import GreenroomError

MOST_ROWS = 10_000
FORMAT_LINE = '{"greenroom_dataset": 1}'
# Of these, a row's keys join the entry's. Any other field of a row replaces the entry's.
JOINED = frozenset({"stubs", "approvals", "workspace", "trigger"})

Fields = dict[str, Any]  # of a case, as in a document


def _case_fields(columns: dict[str, str]) -> dict[str, str]:
    faults = []
    for key in columns:
        field, dot, _ = key.partition(".")
        if field not in Case.model_fields:
            fix = did_you_mean(field, Case.model_fields) or " Write `field: Column`."
            faults.append((key, f"is not a field of a case.{fix}"))
        elif dot and field not in JOINED:
            faults.append((key, f"`{field}` takes one whole column. Remove the part after it."))
    if faults:
        raise PartFaults(faults)
    return columns


def _share(rate: float) -> float:
    if not 0 < rate <= 1:
        raise ValueError("must be above 0 and at most 1. For 95%, write 0.95.")
    return rate


class Dataset(Case):
    """A file with a case in each row. Any other field of a case is every row's default."""

    never_blank = Case.never_blank | {"min_pass_rate"}

    name: Annotated[str, Field(max_length=200)] = ""
    """What reports call the dataset. Without it, the file's name."""
    file: Annotated[Filled, Content(folder=False, most_bytes=MAX_FILE_BYTES, rows=True)]
    """A CSV, TSV, JSON Lines or YAML file of up to 10,000 rows and 20 MB."""
    columns: Annotated[dict[str, Name], AfterValidator(_case_fields)] = Field(default_factory=dict)
    """Maps a case's field to the column that holds it, where their names differ."""
    min_pass_rate: Annotated[float, AfterValidator(_share), NUMERIC] = 1
    """The share of the file's cases that must pass, such as 0.95. Errors count against it."""
    has_workspaces: bool = False
    """Greenroom sets this if any row has a `workspace`. It affects the default effort."""

    # These rules of a case are about a whole row, and so wait until the rows are read.
    @model_validator(mode="after")
    def _asks_one_way(self) -> Self:
        return self

    @model_validator(mode="after")
    def _answers_its_client_tools(self) -> Self:
        return self

    def defaults(self) -> Fields:
        """Returns the fields that it gives to every row."""
        shared = Case.model_fields.keys() - {"name"}
        return self.model_dump(mode="json", exclude_unset=True, include=shared)


def _kind_of_entry(entry: Any) -> str:
    own = Dataset.model_fields.keys() - Case.model_fields.keys()
    has_rows = not own.isdisjoint(entry) if isinstance(entry, dict) else isinstance(entry, Dataset)
    return "<dataset>" if has_rows else "<case>"


CaseOrDataset = Annotated[
    Annotated[Case, Tag("<case>")] | Annotated[Dataset, Tag("<dataset>")],
    Discriminator(_kind_of_entry),
]


def with_defaults(row: Fields, defaults: Fields) -> Fields:
    """Returns all the fields of a row's case."""
    fields = defaults | row
    for key in JOINED & row.keys() & defaults.keys():
        if isinstance(row[key], dict):
            fields[key] = defaults[key] | row[key]
    return fields


def write_rows(rows: Iterable[Fields]) -> bytes:
    """Returns the one spelling of some rows, whose hash is the dataset's reference."""
    lines = (json.dumps(row, ensure_ascii=False) for row in rows)
    return "\n".join([FORMAT_LINE, *lines, ""]).encode()


def row_lines(frozen: bytes) -> Iterator[bytes]:
    """Yields the JSON of each frozen row, one at a time."""
    lines = io.BytesIO(frozen)
    if lines.readline() != f"{FORMAT_LINE}\n".encode():
        raise GreenroomError(
            "The content is not a dataset's rows as this version of Greenroom freezes them. Write "
            "the file's path in `file`, and run `greenroom apply`."
        )
    return lines
