"""Decides for each trial whether it is replayed or recorded, and keeps the files up to date."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import FallbackModel
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.templates import UnfitBody
from greenroom.errors import GreenroomError
from greenroom.evals.replay.matching import Masks
from greenroom.evals.replay.recorder import TrialRecorder
from greenroom.evals.replay.store import Document, RecordingStore, Unusable
from greenroom.evals.results import Check, Trial
from greenroom.evals.selection import FallbackCase
from greenroom.masking import Scrubber

# "changed" replays what it can, and records the rest.
Mode = Literal["replay", "changed", "all"]
RunTrial = Callable[[TrialRecorder], Awaitable[Trial]]

_RECORD = "`greenroom test --record`"


@dataclass
class Recordings:
    """One agent's recordings, in one test run."""

    mode: Mode
    bundle: Bundle
    store: RecordingStore
    named: Mapping[str, str]  # the model that each agent's file names, and the judge's
    secrets: Scrubber
    kept: int = 0  # trials
    recorded: int = 0
    unrecorded: int = 0

    def path(self, case: Case, number: int = 1, spec: Spec | None = None) -> Path:
        """Names the file of a trial. `spec` listed the case, if the bundle's did not."""
        fallbacks = (spec or self.bundle.spec).llm.fallback
        fallback = fallback_id(fallbacks[case.place - 1]) if isinstance(case, FallbackCase) else ""
        return self.store.path(case.name, number, fallback)

    async def trial(self, case: Case, number: int, run: RunTrial) -> Trial:
        """Runs a case's trial, numbered from 1. Whatever goes wrong is in the result."""
        path = self.path(case, number)
        try:
            if self.mode == "replay":
                return await self._replayed(case, number, run)
            return await self._up_to_date(case, path, run)
        except GreenroomError as error:
            return _error(Trial(status="error", detail=""), str(error))

    async def _replayed(self, case: Case, number: int, run: RunTrial) -> Trial:
        if (earlier := self.store.read(self.path(case, number))) is None:
            subject = f"Its run {number}" if number > 1 else "It"
            raise GreenroomError(f"{subject} has no recording. Run {_RECORD}.")
        recorder = self._recorder(case, earlier)
        trial = await run(recorder)
        if difference := recorder.state.difference:
            return _error(trial, f"{difference}\nIf you meant the change, run {_RECORD}.")
        if trial.status == "error" and not recorder.started and (real := self._set_up(earlier)):
            return _error(trial, f"{trial.detail}\n{real}")
        trial.warnings += recorder.state.warnings
        return trial

    def _set_up(self, earlier: Document) -> str:
        """Says what a replay must do for real before its agent starts, and how to do without."""
        settings = self.bundle.spec.sandbox_settings
        if earlier.get("workspace", {}).get("commit"):
            return (
                "A recording holds no repository, so a replay clones it, and needs the network "
                "and the repository's secret. To do without both, give the case a `workspace.dir`."
            )
        if settings and settings.setup and settings.network:
            return (
                "A recording holds nothing that `sandbox.setup` installs, so a replay runs it, "
                f"and needs to reach {', '.join(settings.network)}."
            )
        return ""

    async def _up_to_date(self, case: Case, path: Path, run: RunTrial) -> Trial:
        try:
            earlier = self.store.read(path) if self.mode == "changed" else None
        except Unusable:
            earlier = None
        if earlier:
            trial = await run(recorder := self._recorder(case, earlier))
            if recorder.asked_judge and not recorder.state.difference:
                return self._saved(case, path, recorder, trial)
            if not recorder.state.difference and trial.status != "error":
                self.kept += 1
                return trial
        trial = await run(recorder := self._recorder(case, None))
        return self._saved(case, path, recorder, trial)

    def _recorder(self, case: Case, earlier: Document | None) -> TrialRecorder:
        repository, live = _repository_of(case, self.bundle.spec), self.mode != "replay"
        masks = Masks(self.secrets)
        return TrialRecorder(masks, self.named, repository, earlier, may_ask_judge=live)

    def _saved(self, case: Case, path: Path, recorder: TrialRecorder, trial: Trial) -> Trial:
        state = recorder.state
        if trial.status == "error" or state.unfinished:
            self.unrecorded += 1
            if trial.status != "error":
                trial.warnings.append(f"It was not recorded, as {state.unfinished}.")
            return trial
        name = state.masks.without_secrets(case.name)
        self.store.write(path, {"case": name} | recorder.recording())
        self.recorded += 1
        if any(state.masks.without_secrets(text) != text for text in state.said):
            trial.warnings.append(
                "The model wrote a secret, or something like one. Its recording has [secret] "
                "there, and so has a replay."
            )
        return trial


def fallback_id(fallback: FallbackModel) -> str:
    return "/".join(filter(None, (fallback.connection, fallback.model)))


def _repository_of(case: Case, spec: Spec) -> str:
    """Names the repository and the ref that a case asks for, itself or through a delivery."""
    asked: Sequence[str | None] = ()
    if case.workspace:
        asked = case.workspace.repo, case.workspace.ref
    elif case.trigger:
        with suppress(UnfitBody):
            order = case.trigger.order(spec.triggers, spec.repos)
            asked = order.repo, order.ref
    return " at ".join(filter(None, asked))


def _error(trial: Trial, detail: str) -> Trial:
    """Replaces what a trial came to. Once it has left its recording, no check means anything."""
    check = Check(kind="recording", status="error", detail=detail)
    changes = {"status": "error", "detail": check.detail, "checks": [check], "warnings": []}
    return trial.model_copy(update=changes | {"answer": "", "workspace": None})
