"""The gate against a model of it, over edits, runs, cancellations, stops and promotions.

The machine stands in for the worker, so that it decides when each trial ends, and how.
"""

from dataclasses import dataclass, field, replace
from itertools import count

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from greenroom.evals.case import CaseRun
from greenroom.evals.context import TrialContext
from greenroom.evals.results import Trial
from greenroom.evals.schedule import OpenCase
from greenroom.evals.trial import CaseRunner
from greenroom.platform.agents.editing import patch_agent
from greenroom.platform.core.operations import Tx
from greenroom.platform.registry.bundles import freeze_current, store_bundle
from greenroom.platform.releases import deployments, gate, testing, verdicts
from greenroom.platform.releases.since_production import stored_cases
from greenroom.platform.runs.work_table import TESTS
from greenroom.platform.work.cases import RowLedger

CASES = [
    {"name": "steady", "input": "Hi", "repeat": 3, "min_pass": 2},
    {"name": "x", "input": "Hi"},
]
AGENTS = st.sampled_from(["lead", "lead", "helper"])
ORDERS = [{}, {}, {}, {"keywords": ("steady",)}, {"repeat": 1}, {"models": "prod"}]
EDITS = [
    ("instructions", "One.", "Two."),
    ("name", "Agent", "Desk"),
    ("tag", "web", "chat"),
    ("cases", 2, 1),
]


@dataclass(frozen=True)
class Written:
    """What an agent's file says. Only `instructions` can change what it does."""

    instructions: str = "One."
    name: str = "Agent"
    tag: str = "web"
    cases: int = 2

    def patch(self):
        spec = {"instructions": self.instructions, "tests": CASES[: self.cases]}
        return spec | {"name": self.name, "channels": [self.tag]}


@dataclass
class Run:
    id: str
    agent: str
    files: tuple  # of its agent, and then of that agent's subagent
    full: bool
    began: int
    cases: list
    ledger: RowLedger = field(default_factory=lambda: RowLedger(None, 0))
    ended: int | None = None
    passed: bool = False
    failed: bool = False

    @property
    def left(self):
        return [(case, key) for case in self.cases for key in case.missing()]


def behaviour(files):
    return [each.instructions for each in files]


class GateMachine(RuleBasedStateMachine):
    def __init__(self, tx):
        super().__init__()
        self.tx, self.undo = tx, tx.db.begin_nested()
        self.written = {"lead": Written(), "helper": Written()}
        self.runs, self.clock = [], count()
        self.live, self.last_released = False, None

    def teardown(self):
        self.undo.rollback()

    def files(self, agent):
        return tuple(self.written[slug] for slug in dict.fromkeys([agent, "helper"]))

    def going(self):
        return [run for run in self.runs if run.ended is None]

    @initialize(released=st.booleans())
    def begin_with_an_open_gate(self, released):
        self.pass_both()
        if released:
            self.promote()

    @rule(agent=AGENTS, edit=st.sampled_from(EDITS), run_and_undo=st.booleans())
    def edit(self, agent, edit, run_and_undo=False):
        key, one, other = edit
        before = self.written[agent]
        self.write(agent, replace(before, **{key: other if getattr(before, key) == one else one}))
        if run_and_undo:
            self.start(agent, {}, failures=2, finish=True)
            self.write(agent, before)

    def write(self, agent, written):
        self.written[agent] = written
        patch_agent.within(self.tx, agent, written.patch())

    @rule()
    def pass_both(self):
        for agent in self.written:
            self.start(agent, {}, failures=0, finish=True)

    @rule(
        agent=AGENTS,
        order=st.sampled_from(ORDERS),
        failures=st.integers(0, 2),
        finish=st.booleans(),
    )
    def start(self, agent, order, failures, finish):
        tx, order = self.tx, testing.TestOrder(**order)
        bundle, version = freeze_current(tx, agent)
        store_bundle(tx, bundle, version)
        run_id = testing.queue_test.within(tx, bundle, version, order)
        TESTS.begin(tx.db, run_id)
        context = TrialContext(tx.platform.runner)
        cases = [
            OpenCase(place, CaseRun(CaseRunner(bundle, "stage", case, context)))
            for place, case in enumerate(stored_cases(tx, bundle, order.keywords, order.repeat))
        ]
        run = Run(
            run_id, agent, self.files(agent), order == testing.TestOrder(), next(self.clock), cases
        )
        self.runs.append(run)
        self.end_trials(run, "failed", failures)
        if finish:
            self.finish(run)

    @rule(agent=AGENTS, chance=st.randoms(use_true_random=True))
    def overlaps(self, agent, chance):
        for _ in range(3):
            self.overlap(agent, chance)
            self.the_review_hides_nothing()

    def overlap(self, agent, chance):
        """A failing run and a clean one, which begin and end in either order, at an open gate."""
        for run in self.going():
            self.cancel(run)
        self.start(agent, {}, failures=0, finish=True)
        for order, failures in chance.sample([(chance.choice(ORDERS[2:]), 2), ({}, 0)], 2):
            self.start(agent, order, failures, finish=False)
        for run in chance.sample(self.going(), 2):
            chance.choice([self.finish, self.finish, self.cancel])(run)

    def cancel(self, run):
        testing.cancel_test.within(self.tx, run.id, whole=False)
        run.ended = next(self.clock)

    def end_trials(self, run, status, most=100):
        for case, key in run.left[:most]:
            case.own.trials[key.number] = trial = Trial(status=status, detail="")
            run.ledger.tried(key, trial, case)
            if not case.missing():
                run.ledger.ended(case.place, case.own.result(), None)
            lost = sum(each.status != "passed" for each in case.own.trials.values())
            run.failed |= lost > (len(case.own.trials) + len(case.missing()) == 3)
        verdicts.store_findings(self.tx.db, TESTS.lock(self.tx.db, run.id), run.ledger.unstored)

    def finish(self, run):
        self.end_trials(run, "passed")
        verdicts.conclude_test(self.tx.db, TESTS.lock(self.tx.db, run.id))
        run.ended, run.passed = next(self.clock), run.full and not run.failed

    @precondition(going)
    @rule(
        which=st.integers(0, 3),
        status=st.sampled_from(["passed", "failed", "error"]),
        trials=st.integers(0, 3),
        then=st.sampled_from(["go on", "finish", "cancel"]),
    )
    def advance(self, which, status, trials, then):
        run = self.going()[which % len(self.going())]
        self.end_trials(run, status, trials)
        if then == "finish":
            self.finish(run)
        elif then == "cancel":
            self.cancel(run)

    @precondition(lambda self: self.live)
    @rule()
    def stop(self):
        deployments.stop.within(self.tx, "lead", deployments.Place(env="prod"))
        self.live = False

    @rule()
    def promote(self):
        target = deployments.Target(env="prod")
        if all(map(self.is_proven, self.written)):
            deployments.deploy.within(self.tx, "lead", target)
            self.live, self.last_released = True, dict(self.written)
        else:
            with pytest.raises(gate.GateClosed):
                deployments.deploy.within(self.tx, "lead", target)

    def failures(self, agent):
        alike = behaviour(self.files(agent))
        return [
            r for r in self.runs if (r.agent, behaviour(r.files), r.failed) == (agent, alike, True)
        ]

    def is_proven(self, agent):
        """Its latest pass began after each failure began, and ended after each had ended."""
        passes = [
            r for r in self.runs if (r.agent, r.files, r.passed) == (agent, self.files(agent), True)
        ]
        return bool(passes) and all(
            run.ended is not None and run.began < passes[-1].began and run.ended < passes[-1].ended
            for run in self.failures(agent)
        )

    @invariant()
    def the_review_hides_nothing(self):
        review = gate.review_current.within(self.tx, "lead")
        unproven = {agent for agent in self.written if not self.is_proven(agent)}
        assert {each.agent for each in review.obstacles} == unproven
        told = {run.id for run in (*review.runs, *review.subagent_failures)}
        assert {
            run.id for agent in self.written for run in self.failures(agent) if run.ended
        } <= told
        before = self.last_released or self.written
        fewer = [agent for agent in before if self.written[agent].cases < before[agent].cases]
        assert len(review.cases_removed) == len(fewer)


def walk_across(edit, machine):
    """A way that chance seldom finds: a failure after an edit outlasts a pass before it."""
    machine.begin_with_an_open_gate(released=True)
    machine.stop()
    machine.edit("lead", edit)
    machine.the_review_hides_nothing()
    machine.start("lead", {}, failures=2, finish=False)
    machine.edit("lead", edit)
    machine.start("lead", {}, failures=0, finish=True)
    machine.finish(*machine.going())
    machine.the_review_hides_nothing()
    machine.promote()
    machine.teardown()


def test_production_never_takes_a_bundle_whose_last_evidence_was_a_failure(platform):
    platform.agent("helper")
    platform.agent("lead", sub_agents=["helper"])
    for slug in ("helper", "lead"):
        platform.patch(f"/agents/{slug}", Written().patch())
    actor = platform.actor()

    def walk(db):
        """In one transaction, so that the server's own worker sees no run."""
        tx = Tx(actor.platform, actor.caller, "", db)
        for edit in EDITS:
            walk_across(edit, GateMachine(tx))
        few = settings(
            max_examples=8, stateful_step_count=16, phases=[Phase.generate], database=None
        )
        run_state_machine_as_test(seed(16)(lambda: GateMachine(tx)), settings=few)

    platform.run(platform.core.database.change(walk))
