"""Models that stand around another. A wrapper forwards all that it does not change."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from greenroom.models.model import (
    BudgetError,
    Delta,
    Model,
    ModelError,
    Remark,
    Reply,
    Request,
    Retry,
    StreamItem,
)

FIRST_REST_S = 15.0  # doubles each time that the model is found to be still down
LONGEST_REST_S = 300.0
_PASSING = {
    "unavailable": "is not available",
    "rate_limit": "is at its rate limit",
    "quota": "has spent its quota",
}


class ModelWrapper:
    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def id(self) -> str:
        return self.model.id

    @property
    def context_window(self) -> int | None:
        return self.model.context_window

    def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        return self.model.stream(request)


class Health:
    """Notes how a model's calls end, so that all who share it can pass it by while it is down."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.cause = _PASSING["unavailable"]  # of its last failure
        self._clock = clock
        self._failures = 0  # calls in a row
        self._rest_s = FIRST_REST_S
        self._until = 0.0

    @property
    def is_resting(self) -> bool:
        return self._clock() < self._until

    def may_try(self) -> bool:
        """Says whether a call should go to the model. After its rest, one call finds out."""
        if self.is_resting:
            return False
        if self._until:
            self._rest_s = min(self._rest_s * 2, LONGEST_REST_S)
            self._until = self._clock() + self._rest_s
        return True

    def answered(self) -> None:
        self._failures, self._rest_s, self._until = 0, FIRST_REST_S, 0.0

    def failed(self, kind: str, asked_s: float | None) -> None:
        self.cause = _PASSING[kind]
        self._failures += 1
        if kind != "unavailable" or self._failures > 1:  # One may be the fault of its prompt.
            self._until = self._clock() + min(max(self._rest_s, asked_s or 0), LONGEST_REST_S)


class Watched(ModelWrapper):
    """Tells a model's `Health` how each call ends."""

    def __init__(self, model: Model, health: Health) -> None:
        super().__init__(model)
        self.health = health

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        failed = False
        try:
            async with aclosing(self.model.stream(request)) as stream:
                async for item in stream:
                    if isinstance(item, Retry) and item.kind in _PASSING and not failed:
                        failed = True
                        self.health.failed(item.kind, item.delay_s)
                    elif isinstance(item, Reply):
                        self.health.answered()
                    yield item
        except ModelError as error:
            if error.kind in _PASSING and not (failed or isinstance(error, BudgetError)):
                self.health.failed(error.kind, error.retry_after_s)
            raise


class Fallback(ModelWrapper):
    """Gives a call to the first of its models that is up. It goes by the first one's id."""

    def __init__(self, models: Sequence[Watched]) -> None:
        super().__init__(models[0])
        self._models = models
        self._in_use = models[0]

    @property
    def context_window(self) -> int | None:
        return self._in_use.context_window

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        first, left = self._models[0], list(self._models)
        errors: dict[Watched, ModelError] = {}
        hurried: list[Watched] = []  # those that were given up without their retries
        while left:
            up = next((each for each in left if each.health.may_try()), None)
            model = self._in_use = up or left[0]  # One that rests is tried when no other is left.
            left.remove(model)
            # A retry is worth its wait only on the best model that remains.
            best = not left or (up is not None and all(each.health.is_resting for each in left))
            shown = spoke = False
            try:
                async with aclosing(model.stream(request)) as stream:
                    async for item in stream:
                        if isinstance(item, Delta):
                            shown, spoke = True, spoke or item.kind == "text"
                        elif isinstance(item, Retry) and item.kind in _PASSING and not best:
                            hurried.append(model)
                            raise ModelError(f"{model.id}: {item.reason}", item.kind, item.delay_s)
                        elif isinstance(item, Reply) and model is not first:
                            cause = first.health.cause
                            yield Remark(f"{first.id} {cause}, so {model.id} answered.")
                        yield item
                return
            except ModelError as error:
                broken = error.kind == "refused" and model is not first  # such as a revoked key
                final = isinstance(error, BudgetError) or not (broken or error.kind in _PASSING)
                if final or (spoke and not request.options.restartable):
                    raise
                errors[model] = last = error
                if broken and hurried and not left:  # It must not cost the others their retries.
                    left, hurried = hurried[:1], []
            if shown and left:
                yield Retry(str(last), 0, last.kind)
        causes = " ".join(f"{str(error).rstrip('.')}." for error in errors.values())
        raise ModelError(causes, last.kind, last.retry_after_s)
