"""Which cases a run takes, and how often."""

from collections.abc import Sequence

from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.schema import Spec

MOST_REPEATS = 100
ANSWERS = Case(name="answers", input="Say in one sentence what you can help with.")


def cases_of(spec: Spec, keywords: Sequence[str] = (), repeat: int | None = None) -> list[Case]:
    """Those whose name holds any of the keywords, in any letter case. With none, all."""
    return [
        _repeated(case, repeat) if repeat else case
        for case in spec.cases or [ANSWERS]
        if not keywords or any(word.casefold() in case.name.casefold() for word in keywords)
    ]


def _repeated(case: Case, repeat: int) -> Case:
    """The same share must pass, rounded up."""
    min_pass = case.min_pass and -(-case.min_pass * repeat // case.repeat)
    return case.model_copy(update={"repeat": repeat, "min_pass": min_pass})
