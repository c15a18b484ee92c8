"""A report whose results wait in a temporary file, so that a large run takes no more memory."""

import json
import tempfile
import textwrap
import weakref
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from pydantic import ConfigDict, Field

from greenroom.evals.results import WRITTEN_HERE, CaseChange, CaseResult, Report, Status, Summary


class _Entry(NamedTuple):
    offset: int
    status: Status
    change: CaseChange | None


class Spool:
    """Takes results in any order, and reads them back one at a time in the order of the cases."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="greenroom-")  # noqa: SIM115
        self._entries: dict[int, _Entry] = {}
        self._size = 0
        weakref.finalize(self, self._file.close)

    def put(self, place: int, result: CaseResult) -> None:
        self._entries[place] = _Entry(self._size, result.status, result.change)
        self._file.seek(self._size)
        self._size += self._file.write(result.model_dump_json().encode() + b"\n")

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[CaseResult]:
        return self.having()

    def having(self, *wanted: Status | CaseChange) -> Iterator[CaseResult]:
        """Yields those with any of these statuses or changes, and does not read the others."""
        for place in sorted(self._entries):
            offset, status, change = self._entries[place]
            if not wanted or status in wanted or change in wanted:
                self._file.seek(offset)
                yield CaseResult.model_validate_json(self._file.readline(), context=WRITTEN_HERE)


class SpooledReport(Summary):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    results: Spool = Field(exclude=True)

    def whole(self) -> Report:
        """Reads it all into memory."""
        return Report.model_validate(dict(self) | {"results": list(self.results)})

    def write_json(self, stream: TextIO) -> None:
        """Writes the document of the whole report."""
        opening = json.dumps(self.document(), indent=2).removesuffix("\n}")
        stream.write(f'{opening},\n  "results": [')
        for number, result in enumerate(self.results):
            text = textwrap.indent(json.dumps(result.document(), indent=2), "    ")
            stream.write(f"{',' if number else ''}\n{text}")
        stream.write("\n  ]\n}\n")
