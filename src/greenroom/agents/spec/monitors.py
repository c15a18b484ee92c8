"""A spec's monitors: checks that score production's runs."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.fields import NUMERIC, Filled, PartFaults, Section


def _one_line(name: str) -> str:
    if not name.isprintable():
        raise ValueError("must be one line of text, with no control characters.")
    return name.strip()


def _percent_as_share(value: Any) -> Any:
    if not (isinstance(value, str) and value.endswith("%")):
        return value
    try:
        return round(float(value[:-1]) / 100, 12)
    except ValueError:
        return value


def _share(value: float) -> float:
    if not 0 < value <= 1:
        raise ValueError("must be above 0 and at most 1. For a tenth, write 0.1 or 10%.")
    return value


class _Sampling(Section):
    """Comes last among a monitor's bases, which puts its fields first."""

    name: Annotated[Filled, Field(max_length=100), AfterValidator(_one_line)]
    """Identifies the monitor from one version to the next."""
    sample: Annotated[
        float, NUMERIC, BeforeValidator(_percent_as_share), AfterValidator(_share)
    ] = 1
    """The share of runs that it scores, such as `0.1` or `10%`."""


class Monitor(Checks, _Sampling):
    """Scores production's runs after the answer is sent. A run passes when every check holds."""

    @model_validator(mode="before")
    @classmethod
    def _arranges_nothing(cls, raw: Any) -> Any:
        of_cases = Case.model_fields.keys() - cls.model_fields.keys()
        why = "is only for a case: a monitor checks a run that has ended. Remove it."
        if isinstance(raw, dict) and (faults := [(key, why) for key in raw if key in of_cases]):
            raise PartFaults(faults)
        return raw

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not self.has_checks:
            raise ValueError("has no check. Add one, such as `expect_not_contains` or `judge`.")
        return self
