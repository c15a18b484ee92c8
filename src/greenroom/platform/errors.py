"""Why the platform said no. Each front end turns a `Refusal` into its own protocol's error."""

from collections.abc import Iterable
from typing import Self

from greenroom.agents.problems import Cause, Problem, SpecError
from greenroom.errors import GreenroomError


class Refusal(GreenroomError):
    """Says why a request was not carried out, with the HTTP status that fits."""

    status = 400  # as HTTP numbers it
    retry_after_s: float | None = None
    repeatable = True  # whether a client may send the request again without being asked to

    def __init__(
        self, detail: str, errors: Iterable[Problem] = (), *, cause: Cause | None = None
    ) -> None:
        super().__init__(detail)
        self.errors, self.cause = list(errors), cause

    @classmethod
    def of(cls, *problems: Problem) -> Self:
        error = SpecError(problems)
        return cls(str(error), error.errors)


class Malformed(Refusal):
    """Refuses a request that its protocol does not allow."""


class TooLong(Refusal):
    """Refuses a conversation that does not fit the model's window."""


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class WrongMethod(Refusal):
    status = 405


class Conflict(Refusal):
    status = 409


class Stale(Refusal):
    """Refuses a change to what someone else has changed first."""

    status = 412


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class Busy(Refusal):
    status = 429

    def __init__(self, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.retry_after_s = retry_after_s or 1


class OverBudget(Busy):
    """Refuses a call whose budget is spent, so trying again soon will not help."""


class Crashed(Refusal):
    status = 500


class RunFailed(Refusal):
    status = 502


class Unavailable(Refusal):
    status = 503


class DatabaseDown(Unavailable):
    retry_after_s = 1
