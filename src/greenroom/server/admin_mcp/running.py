"""The tools that test, deploy and call agents. Their docstrings are what the assistant reads."""

from greenroom.agents.spec.validate import validate
from greenroom.evals.results import CaseResult
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.shapes import Input
from greenroom.platform.releases import promotions, second_person, shipping, test_runs, testing
from greenroom.platform.releases.canary_watch import read_canary
from greenroom.platform.releases.deployments import Rollout, Target
from greenroom.platform.runs import approvals, calls, jobs
from greenroom.runtime.history import clip
from greenroom.server.admin_mcp.designing import Paged
from greenroom.server.admin_mcp.tools import Document, OfAgent, Tools

_MOST_TEXT = 4000  # characters of an answer or a log, so that a result leaves room to think
_MOST_CASES = 500

tools = Tools()


class Testing(testing.TestOrder, OfAgent):
    pass


class Promotion(Rollout, OfAgent):
    bundle: str = ""
    """Only to restore: "previous", or the hash of a bundle that has been in production.
    While a canary runs, "previous" ends it, and its own hash promotes it."""


class Shipping(shipping.Ship, OfAgent):
    pass


class Chat(calls.Chat, OfAgent):
    pass


class NewJob(jobs.JobOrder, OfAgent):
    pass


class OfJob(Input):
    job_id: str
    """The `id` that run_harness_job returned."""


class JobMessage(jobs.FollowUp, OfJob):
    pass


class Pending(Paged):
    slug: str | None = None
    """Only this agent's."""
    job_id: str | None = None
    """Only this job's."""


@tools.add("runs")
async def run_tests(actor: Actor, asked: Testing) -> Document:
    """Deploys the current version to stage, runs the spec's `tests` and waits for the verdict.

    Read `outcome`: a run that failed is a result, not an error, and one that is `skipped` tested
    nothing. Each case shows its checks, and the agent's answer and tool calls. A case that is
    `error` could not be judged; one that is `skipped` needs a model. The run calls real models and
    tools, and counts only for this exact spec: after any edit, run it again. Of more than 500
    cases it shows 500, failures first, and `counts` has them all.
    """
    run = await testing.run_test(actor, asked.slug, asked, whole=False)
    wanted = test_runs.CaseFilter(
        limit=_MOST_CASES, failures_first=run.total > _MOST_CASES, trials=True
    )
    cases = await test_runs.list_test_cases(actor, run.id, wanted)
    results = [_case(case.result) for case in cases if case.result]
    return run.model_dump(mode="json", exclude={"results", "cases"}) | {"results": results}


@tools.add("edits")
async def deploy_stage(actor: Actor, asked: OfAgent) -> Document:
    """Puts the current version on stage, with no tests, so that chat_with_agent can try it.

    It fails if the spec names a connection, skill or secret that does not exist.
    """
    return (await shipping.release(actor, asked.slug, Target())).model_dump(mode="json")


@tools.add("runs")
async def promote_to_production(actor: Actor, asked: Promotion) -> Document:
    """Puts the current version in production, for real callers. It needs a `release` key.

    It is refused unless the latest full run_tests of this exact spec passed, and those of its
    subagents. The refusal names the cases, and nothing overrides it. Tell the user of
    `warnings`, `gate.cases_changed` and `gate.rights_gained`, and of failed runs in `gate.runs`.
    If it waits for a second person, give the user the address in the error, and stop there.
    """
    target = validate(Target, asked.model_dump(exclude={"slug"}) | {"env": "prod"})
    return (await shipping.release(actor, asked.slug, target)).model_dump(mode="json")


@tools.add("runs")
async def ship_agent(actor: Actor, asked: Shipping) -> Document:
    """Stages, tests and promotes in one step, subagents first. It needs a `release` key.

    If a test fails, production is unchanged and the error names the case. run_tests shows why.
    Tell the user of `warnings`, which name the edits by others that it took along. If it waits for
    a second person, give the user the address in the error, and stop there.
    """
    return (await shipping.ship(actor, asked.slug, asked)).model_dump(mode="json")


@tools.add("reads")
async def get_canary(actor: Actor, asked: OfAgent) -> Document:
    """Compares the latest canary with production, by errors, each monitor and feedback.

    `verdict` is `worse`, `better` or `inconclusive`. A worse one has rolled itself back. Promote
    one only when the user says so: promote_to_production, with the canary's `bundle`.
    """
    return (await read_canary(actor, asked.slug)).model_dump(mode="json")


@tools.add("runs")
async def chat_with_agent(actor: Actor, asked: Chat) -> Document:
    """Sends one message, with no history, to production or, with `env` "stage", to stage.

    Returns the reply, its cost, and a trace of the model and tool calls. To try an edit, call
    deploy_stage first and ask stage, or an earlier version answers.
    """
    return (await calls.chat(actor, asked.slug, asked)).model_dump(mode="json")


@tools.add("runs")
async def run_harness_job(actor: Actor, asked: NewJob) -> Document:
    """Gives a deployed agent of any kind a task, as a job. An agent with `sandbox`, or a harness
    agent, works on `files`, or on one of its repositories: `repo` at `ref`.

    Returns its `status`, its `result`, a `diff` of the files and any `branch` that it pushed. A job
    can take hours: with `wait: false` this returns its id at once, for get_job.
    """
    return _job(await jobs.submit_job(actor, asked.slug, asked))


@tools.add("reads")
async def get_job(actor: Actor, asked: OfJob) -> Document:
    """Returns a job as it stands: queued, running, waiting, passed, failed, timeout or cancelled.
    `logs` is the end of its log. One that waits has `approvals`, for a person to answer. One that
    has ended has `result` and `diff`, or `error`.
    """
    return _job(await jobs.get_job(actor, asked.job_id))


@tools.add("runs")
async def send_job_message(actor: Actor, asked: JobMessage) -> Document:
    """Follows a job up. A running job reads the message at its next step, and one that has ended
    goes on with its history and files. A message never approves a call.
    """
    await jobs.follow_up(actor, asked.job_id, asked)
    return _job(await jobs.get_job(actor, asked.job_id))


@tools.add("reads")
async def list_approvals(actor: Actor, asked: Pending) -> Document:
    """Lists the calls and the promotions that wait for a person, oldest first. No tool answers
    one: a person does, in the console or with `greenroom approvals allow ID` or `deny ID`.
    """
    wanted = approvals.ApprovalFilter(
        agent=asked.slug, job=asked.job_id, limit=asked.limit, offset=asked.offset
    )
    held = promotions.PromotionFilter(agent=asked.slug, limit=asked.limit, offset=asked.offset)
    waiting = [] if asked.job_id else await promotions.list_promotions(actor, held)
    return {
        "approvals": list(map(_approval, await approvals.list_approvals(actor, wanted))),
        "promotions": list(map(_approval, waiting)),
    }


def _case(result: CaseResult) -> Document:
    """Shows a case's result with the one trial that explains it, and no transcript."""
    shown = result.model_dump(mode="json", include={"name", "status", "detail", "passes", "repeat"})
    if trial := result.telling_trial():
        shown |= trial.model_dump(mode="json", include={"checks", "tools", "warnings"})
        shown["answer"] = clip(trial.answer, _MOST_TEXT)
        if trial.workspace:
            shown["files_changed"] = [change.path for change in trial.workspace.files_changed]
            if trial.workspace.check:
                shown["check_output"] = trial.workspace.check.tail
    return shown


def _job(job: jobs.Job) -> Document:
    shown = {"logs": job.logs[-_MOST_TEXT:], "approvals": list(map(_approval, job.approvals))}
    return job.model_dump(mode="json") | shown


def _approval(approval: approvals.Approval | second_person.Promotion) -> Document:
    """Shows an approval without `may_answer`, since an assistant may not, whatever its key."""
    return approval.model_dump(mode="json", exclude={"may_answer"})
