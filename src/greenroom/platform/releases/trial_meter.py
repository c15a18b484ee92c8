"""Records what a trial spends."""

from collections.abc import Iterator
from contextlib import contextmanager

from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.models.messages import UserMessage
from greenroom.platform.runs.calls import MeteredRun
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event, Listener, Outcome, RunFinished


@contextmanager
def metered_trial(run: MeteredRun, models: Env, case: Case) -> Iterator[Listener]:
    """Records a trial as one run, with all its turns and its judge."""
    trace, model = run.trace, ""

    def keep_model(event: Event) -> None:
        nonlocal model
        if isinstance(event, RunFinished):
            model = trace.model  # before the judge's takes its place

    asked = Call([UserMessage.of(case.inputs[0])], model_env=models)
    with run.recording(asked, keep_model) as hear:
        try:
            yield hear
        finally:
            trace.outcome = trace.outcome or Outcome("error", "", "the agent did not start")
            trace.model = model
