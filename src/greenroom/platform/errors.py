"""Why the platform said no. Each front end turns a `Refusal` into its own protocol's error."""

from collections.abc import Iterable

from greenroom.agents.spec.faults import Fault, SpecError
from greenroom.errors import GreenroomError


class Refusal(GreenroomError):
    status = 400  # as HTTP numbers it
    retry_after_s: float | None = None

    def __init__(self, detail: str, errors: Iterable[Fault] = ()) -> None:
        super().__init__(detail)
        self.errors = list(errors)


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Stale(Refusal):
    """Someone else changed it first."""

    status = 412


class Invalid(Refusal):
    status = 422

    @classmethod
    def of(cls, *faults: Fault) -> "Invalid":
        error = SpecError(faults)
        return cls(str(error), error.errors)


class Busy(Refusal):
    status = 429

    def __init__(self, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.retry_after_s = retry_after_s or 1


class RunFailed(Refusal):
    status = 502


class Unavailable(Refusal):
    status = 503
