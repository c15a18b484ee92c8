"""One test run in this process, for `greenroom test` and `greenroom.run_tests`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec.schema import Spec
from greenroom.errors import ConfigError
from greenroom.evals.context import CONCURRENCY, TrialContext
from greenroom.evals.replay.recordings import Mode
from greenroom.evals.results import CaseResult, Trial
from greenroom.evals.selection import MOST_REPEATS, Selection, cases_of
from greenroom.evals.spool import SpooledReport
from greenroom.evals.suite import Baseline, Suite, none_chosen, run_suites
from greenroom.local.project import Project, load_project
from greenroom.local.testing.failures import LastFailures
from greenroom.local.testing.models import LocalModels
from greenroom.local.testing.past import PastWorkspace
from greenroom.local.testing.replaying import RecordedAgent, ReplayedModels, reach_of_replay
from greenroom.local.testing.targets import Targets
from greenroom.local.vault import LocalVault, PassingNotes, missing_secrets
from greenroom.runtime.served.runner import Runner
from greenroom.tools.tool import Tool


@dataclass(frozen=True, kw_only=True)
class Choices:
    targets: Sequence[str] = ()  # files, folders and names
    workspace: Path = Path()
    trust: bool = False
    model: str | None = None
    judge: str | None = None
    env: Env = "stage"  # whose models run
    keywords: Sequence[str] = ()
    failed: bool = False  # only the cases that failed when they last ran
    repeat: int | None = None
    max_cost: float | None = None
    against: str | None = None  # a file, an agent's name or a git ref
    record: Literal["changed", "all"] | None = None
    replay: bool = False
    allow_hosts: Sequence[str] = ()
    concurrency: int = CONCURRENCY
    tools: Mapping[str, Sequence[Tool[Any]]] = field(default_factory=dict)  # Python's, by agent

    def __post_init__(self) -> None:
        if self.repeat is not None and not 1 <= self.repeat <= MOST_REPEATS:
            raise ConfigError(f"`repeat` must be from 1 to {MOST_REPEATS}.")
        if self.max_cost is not None and not 0 < self.max_cost < math.inf:
            raise ConfigError("`max_cost` must be a number of US dollars above 0.")
        if self.against == "prod":
            raise ConfigError(
                "Comparing with production needs a server: log in, and give the agent's slug. "
                "Here, name a file or a git ref."
            )
        if self.record not in (None, "changed", "all"):
            raise ConfigError('`record` must be True, False or "all".')
        if self.record and self.replay:
            raise ConfigError("Give --record or --replay, not both.")

    @property
    def mode(self) -> Mode | None:
        return "replay" if self.replay else self.record


@dataclass(frozen=True)
class LocalRun:
    """Holds a test run that is ready: everything is resolved, and nothing has been spent."""

    choices: Choices
    project: Project
    suites: list[Suite]
    warnings: list[str]
    files: LocalFiles
    failures: LastFailures
    recorded: Sequence[RecordedAgent] = ()  # with --record or --replay
    past: PastWorkspace | None = None  # A replay reads the other side's recordings from it.

    async def run(
        self,
        on_result: Callable[[CaseResult], None] = lambda result: None,
        on_trial: Callable[[Trial], None] | None = None,
    ) -> SpooledReport:
        def ended(result: CaseResult) -> None:
            self.failures.note(result)
            on_result(result)

        choices = self.choices
        async with Runner(
            LocalVault(self.project.settings.connections),
            allow_hosts=choices.allow_hosts,
            memory=lambda bundle, env: PassingNotes(),
            files=self.files,
        ) as runner:
            recordings = {each.bundle: each.recordings for each in self.recorded}
            try:
                report = await run_suites(
                    self.suites,
                    choices.env,
                    TrialContext(
                        runner, tools=choices.tools, on_trial=on_trial, recordings=recordings
                    ),
                    ended,
                    self.warnings,
                    at_once=choices.concurrency,
                    max_cost=choices.max_cost,
                    replayed=choices.replay,
                )
            finally:
                self.failures.save()
                if self.past:
                    self.past.close()
        if choices.record:
            for each, suite in zip(self.recorded, self.suites, strict=True):
                each.tidy(self.files, None if choices.keywords or choices.failed else suite.cases)
        return report


async def prepare(choices: Choices) -> LocalRun:
    project = await load_project(choices.workspace, trust=choices.trust)
    kind = ReplayedModels if choices.replay else LocalModels
    models = kind(project.settings, choices.env, choices.model, choices.judge)
    files = LocalFiles(project.skills.values())
    targets = Targets(choices.targets, project, files)
    baselines, past = await _baselines(choices, targets, project, files)
    failures = LastFailures(choices.workspace)
    recorded: list[RecordedAgent] = []

    def frozen(among: Targets, slug: str, mode: Mode | None, *, judged: bool) -> Bundle:
        if mode is None:
            return among.bundle(slug, models, judged=judged)
        recorded.append(RecordedAgent(mode, among, slug, models, judged=judged))
        return recorded[-1].bundle

    def chosen(slug: str, spec: Spec) -> Selection:
        cases = cases_of(spec, choices.keywords, choices.repeat, files=files.contents)
        return cases.only(failures.of(slug)) if choices.failed else cases

    suites = []
    for slug in targets.slugs:
        if cases := chosen(slug, targets.entry(slug).spec):
            judged = any(checks.judge for case in cases for checks in case.all_checks)
            bundle = frozen(targets, slug, choices.mode, judged=judged)
            cases = chosen(slug, bundle.spec)  # on this machine's models
            baseline = None
            if baselines and (other := _counterpart(slug, targets, baselines)):
                with past.explaining() if past else nullcontext():
                    mode: Mode | None = "replay" if choices.replay else None
                    before = frozen(baselines, other, mode, judged=False)
                baseline = Baseline(str(choices.against), before)
            suites.append(Suite(bundle, cases, baseline))
    if not suites:
        raise ConfigError(none_chosen(choices.keywords, failed=choices.failed))
    warnings = [*project.warnings, *targets.warnings, *models.warnings]
    warnings += reach_of_replay(suites) if choices.replay else _lacking(suites, choices.env)
    if baselines:
        alone = [suite.bundle.slug for suite in suites if not suite.against]
        unmatched = f"{choices.against} has no agent to compare with {', '.join(alone)}."
        if len(alone) == len(suites):
            raise ConfigError(f"{unmatched} Where there are several, their slugs must match.")
        warnings += [*baselines.warnings, *([unmatched] if alone else [])]
    warnings = list(dict.fromkeys(warnings))
    return LocalRun(choices, project, suites, warnings, files, failures, recorded, past)


async def _baselines(
    choices: Choices, targets: Targets, project: Project, files: LocalFiles
) -> tuple[Targets | None, PastWorkspace | None]:
    """Finds the agents to compare with. A file or an agent comes before a git ref of its name."""
    if not (against := choices.against):
        return None, None
    if not targets.knows(against):
        if past := await PastWorkspace.at(against, project.root):
            return await past.targets(choices.targets, targets, project, files), past
        if not against.lower().endswith((".yaml", ".yml", ".json", ".md")):
            raise ConfigError(
                f"--against {against} names no file, agent or git ref. In CI, fetch the ref first."
            )
    return Targets([against], project, files), None


def _counterpart(slug: str, targets: Targets, baselines: Targets) -> str | None:
    """Finds the baseline with which an agent is compared.

    Two versions of a bare spec are in files of different names, and so differ in slug.
    """
    if len(targets.slugs) == len(baselines.slugs) == 1:
        return baselines.slugs[0]
    return slug if slug in baselines.slugs else None


def _lacking(suites: Sequence[Suite], env: Env) -> Iterator[str]:
    """Names the secrets that are not set, and the settings that a harness does not take."""
    for each in (each for suite in suites for bundle in suite.bundles for each in bundle.walk()):
        yield from missing_secrets(each)
        if each.spec.harness:
            from greenroom.runtime.harness.settings import unhonoured

            yield from unhonoured(each, env)
