"""Records a trial or a job as it goes, so that what it has spent outlives a killed worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from greenroom.agents.spec.kinds import Env
from greenroom.models.usage import Usage
from greenroom.platform.calls import MeteredRun
from greenroom.platform.storage.types import now
from greenroom.runtime.events import Event, Listener, Outcome, UsageReported


class WorkRun(MeteredRun):
    """Its record is `unfinished` after each model call. Its end, if it has one, replaces that."""

    @contextmanager
    def recording(
        self, asked: str, models: Env, listener: Listener | None = None
    ) -> Iterator[Listener]:
        started_at, spent = now(), Usage()

        def hear(event: Event) -> None:
            nonlocal spent
            if isinstance(event, UsageReported):
                spent += event.usage
                self._keep(asked, spent, started_at)
            if listener:
                listener(event)

        with super().recording(asked, models, hear) as tee:
            yield tee

    def _keep(self, asked: str, spent: Usage, started_at: datetime) -> None:
        times = {"started_at": started_at, "day": started_at.date().isoformat()}
        record = self._record(asked, Outcome("done", "", usage=spent), times)
        record.run["status"] = "unfinished"
        record.trace["steps"] = [dict(step) for step in self.trace.steps]  # a thread writes them
        self.actor.platform.meter.add(record)
