"""How a command words a job, and the exit status that it gives."""

import sys

from greenroom.amounts import COST_UNKNOWN, money
from greenroom.cli.answers import Answer
from greenroom.cli.approving import described, for_whom, how_to_answer, visible
from greenroom.cli.following import Job
from greenroom.text import counted, printable


def job_outcome(job: Job) -> Answer:
    """Words a job that was followed. A terminal shows its answer once."""
    status = job["status"]
    logged = printable(f"\n{(job['result'] or '').strip()}\nDone. ") in job.get("logs", "")
    on_screen = logged and sys.stdout.isatty() and sys.stderr.isatty()
    text = described_job(job | {"result": ""} if on_screen else job)
    return Answer(job, text, failed=status != "passed", waiting=status == "waiting")


def described_job(job: Job) -> str:
    """Words a job. For a key with only `invoke`, it has little more than a status and a result."""
    id = job["id"]
    lines = [job["result"], f"{id}: {job['status']}{_figures(job)}", job.get("error")]
    lines += map(visible, for_whom(job))
    if repo := job.get("repo"):
        start = job["commit"][:12] or job["ref"]
        lines.append(f"Repository: {repo}{f', from {start}' if start else ''}")
    if changed := job.get("files_changed"):
        lines.append(f"Changed {', '.join(changed)}. See: greenroom jobs diff {id}")
    if branch := job.get("branch"):
        lines.append(f"Pushed to the branch {branch}.")
    for approval in (approvals := job.get("approvals", ())):
        lines += [described(approval), how_to_answer(approval)]
    if job["status"] == "waiting" and not approvals:
        lines.append(f"A key with the approve scope sees why: greenroom approvals ls --job {id}")
    return "\n".join(filter(None, lines))


def _figures(job: Job) -> str:
    if "duration_s" not in job:
        return ""
    facts = [
        f"{job['duration_s']:.1f} s",
        counted(job["tokens_in"] + job["tokens_out"], "token"),
        "the mock" if job["mock"] else money(job["cost_usd"], unknown=COST_UNKNOWN),
    ]
    return f" ({', '.join(facts)})"
