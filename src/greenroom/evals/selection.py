"""Which cases a run takes, and how often."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, overload

from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Dataset, Fields, row_lines, with_defaults
from greenroom.agents.spec.schema import Spec
from greenroom.errors import ConfigError
from greenroom.text import folded

MOST_REPEATS = 100
ANSWERS = Case(name="answers", input="Say in one sentence what you can help with.")


class ListedCase(Case):
    """A case as a run takes it."""

    dataset: str = ""  # its key in `Selection.quotas`, if it is a row of a file


class FallbackCase(ListedCase):
    """A case again, for one of the agent's fallback models."""

    place: int  # of the model in `llm.fallback`, from 1


@dataclass(frozen=True, slots=True)
class Quota:
    """How many of a dataset's selected cases must pass, on one model."""

    cases: int
    min_pass_rate: float

    @property
    def needed(self) -> int:
        return math.ceil(Fraction(str(self.min_pass_rate)) * self.cases)

    @property
    def may_fail(self) -> int:
        """Counts the cases that may fail or end in an error before the quota is missed."""
        return self.cases - self.needed


class _Pick(NamedTuple):
    name: str
    entry: int  # in `tests`
    row: bytes | None
    place: int


class Selection(Sequence[ListedCase]):
    """The cases of one run, in a fixed order. A row becomes a case only when it is asked for."""

    def __init__(self, spec: Spec, picks: list[_Pick], repeat: int | None) -> None:
        self._spec = spec
        self._entries = spec.cases or [ANSWERS]
        self._defaults = [e.defaults() if isinstance(e, Dataset) else {} for e in self._entries]
        self._picks = picks
        self._repeat = repeat

    def __len__(self) -> int:
        return len(self._picks)

    @overload
    def __getitem__(self, index: int) -> ListedCase: ...
    @overload
    def __getitem__(self, index: slice) -> "Selection": ...
    def __getitem__(self, index: int | slice) -> "ListedCase | Selection":
        if isinstance(index, slice):
            return Selection(self._spec, self._picks[index], self._repeat)
        name, number, row, place = self._picks[index]
        case = entry = self._entries[number]
        fields: Fields = {"name": name}
        if row is not None:
            case = Case.model_validate(with_defaults(json.loads(row), self._defaults[number]))
            fields["dataset"] = _on_model(entry.name, self._spec, place)
        if self._repeat:  # The same share must pass, rounded up.
            min_pass = case.min_pass and -(-case.min_pass * self._repeat // case.repeat)
            fields |= {"repeat": self._repeat, "min_pass": min_pass}
        listed: dict[str, Any] = dict(case) | fields | ({"place": place} if place else {})
        kind = FallbackCase if place else ListedCase
        return kind.model_construct(case.model_fields_set | {"name"}, **listed)

    @property
    def names(self) -> list[str]:
        return [pick.name for pick in self._picks]

    @property
    def quotas(self) -> dict[str, Quota]:
        """Returns each dataset's quota. Every fallback model has one of its own."""
        counts = Counter((pick.entry, pick.place) for pick in self._picks)
        return {
            _on_model(entry.name, self._spec, place): Quota(cases, entry.min_pass_rate)
            for (number, place), cases in counts.items()
            if isinstance(entry := self._entries[number], Dataset)
        }

    def only(self, names: Collection[str]) -> "Selection":
        """Keeps the cases that have one of these names."""
        wanted = set(names)
        return Selection(self._spec, [p for p in self._picks if p.name in wanted], self._repeat)


def dataset_files(spec: Spec) -> set[str]:
    """Returns the references whose content `cases_of` needs."""
    return {dataset.file for dataset in spec.datasets}


def cases_of(
    spec: Spec,
    keywords: Sequence[str] = (),
    repeat: int | None = None,
    *,
    files: Mapping[str, bytes] | None = None,
) -> Selection:
    """Selects the cases whose name, or whose dataset's, holds any keyword. With none, all.

    Each comes once for the agent's own model, and once more for each fallback.
    """
    words = [folded(word) for word in keywords]

    def picks(place: int) -> Iterator[_Pick]:
        for number, entry in enumerate(spec.cases or [ANSWERS]):
            for own_name, row in _rows_of(entry, files or {}):
                name = _on_model(own_name, spec, place)
                if not words or any(w in folded(f"{name}\n{entry.name}") for w in words):
                    yield _Pick(name, number, row, place)

    places = range(len(spec.llm.fallback) + 1)
    return Selection(spec, [pick for place in places for pick in picks(place)], repeat)


def _rows_of(entry: Case, files: Mapping[str, bytes]) -> Iterator[tuple[str, bytes | None]]:
    if not isinstance(entry, Dataset):
        yield entry.name, None
    elif entry.file in files:
        yield from ((json.loads(row)["name"], row) for row in row_lines(files[entry.file]))
    else:
        raise ConfigError(
            f"The rows of {entry.name} ({entry.file}) are not here. Write the file's path in "
            "`file`, or fetch it with `greenroom export --output FOLDER`."
        )


def _on_model(name: str, spec: Spec, place: int) -> str:
    if not place:
        return name
    fallback = spec.llm.fallback[place - 1]
    model = "/".join(filter(None, (fallback.connection, fallback.model)))
    return f"{name} (fallback {place}: {model})"
