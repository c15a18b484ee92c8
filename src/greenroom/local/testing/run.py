"""One test run in this process, for `greenroom test` and `greenroom.run_tests`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec.schema import Spec
from greenroom.errors import ConfigError
from greenroom.evals.context import CONCURRENCY, TrialContext
from greenroom.evals.results import CaseResult, Trial
from greenroom.evals.selection import MOST_REPEATS, Selection, cases_of
from greenroom.evals.spool import SpooledReport
from greenroom.evals.suite import Baseline, Suite, none_chosen, run_suites
from greenroom.local.project import Project, load_project
from greenroom.local.testing.failures import LastFailures
from greenroom.local.testing.models import LocalModels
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
    against: str | None = None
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
                "Here, name a file."
            )


@dataclass(frozen=True)
class LocalRun:
    """Holds a test run that is ready: everything is resolved, and nothing has been spent."""

    choices: Choices
    project: Project
    suites: list[Suite]
    warnings: list[str]
    files: LocalFiles
    failures: LastFailures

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
            try:
                return await run_suites(
                    self.suites,
                    choices.env,
                    TrialContext(runner, tools=choices.tools, on_trial=on_trial),
                    ended,
                    self.warnings,
                    at_once=choices.concurrency,
                    max_cost=choices.max_cost,
                )
            finally:
                self.failures.save()


async def prepare(choices: Choices) -> LocalRun:
    project = await load_project(choices.workspace, trust=choices.trust)
    models = LocalModels(project.settings, choices.env, choices.model, choices.judge)
    files = LocalFiles(project.skills.values())
    targets = Targets(choices.targets, project, files)
    baselines = Targets([choices.against], project, files) if choices.against else None
    failures = LastFailures(choices.workspace)

    def chosen(slug: str, spec: Spec) -> Selection:
        cases = cases_of(spec, choices.keywords, choices.repeat, files=files.contents)
        return cases.only(failures.of(slug)) if choices.failed else cases

    suites = []
    for slug in targets.slugs:
        if cases := chosen(slug, targets.entry(slug).spec):
            judged = any(checks.judge for case in cases for checks in case.all_checks)
            bundle = targets.bundle(slug, models, judged=judged)
            cases = chosen(slug, bundle.spec)  # on this machine's models
            baseline = None
            if baselines and (other := _counterpart(slug, targets, baselines)):
                baseline = Baseline(
                    str(choices.against), baselines.bundle(other, models, judged=False)
                )
            suites.append(Suite(bundle, cases, baseline))
    if not suites:
        raise ConfigError(none_chosen(choices.keywords, failed=choices.failed))
    warnings = [*project.warnings, *targets.warnings, *models.warnings]
    warnings += _lacking(suites, choices.env)
    if baselines:
        alone = [suite.bundle.slug for suite in suites if not suite.against]
        unmatched = f"{choices.against} has no agent to compare with {', '.join(alone)}."
        if len(alone) == len(suites):
            raise ConfigError(f"{unmatched} Where there are several, their slugs must match.")
        warnings += [*baselines.warnings, *([unmatched] if alone else [])]
    return LocalRun(choices, project, suites, list(dict.fromkeys(warnings)), files, failures)


def _counterpart(slug: str, targets: Targets, baselines: Targets) -> str | None:
    """Two versions of a bare spec are in files of different names, and so differ in slug."""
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
