"""What a job may be given, and what its outcome is called."""

from collections.abc import Mapping
from typing import Literal

from greenroom.agents.problems import Problem, SpecError
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import file_tree
from greenroom.agents.spec.fields import PartFaults
from greenroom.errors import ConfigError
from greenroom.runtime.call import Repo
from greenroom.runtime.events import Outcome
from greenroom.runtime.sandboxes.repository import check_repo

MAX_FILES_BYTES = 2 * 2**20
MAX_TASK_CHARACTERS = 500_000
TIMEOUTS_S = (5, 24 * 3600)


def check_task(text: str, noun: str = "task") -> None:
    if not text.strip():
        raise ConfigError(f"The {noun} is empty. Say what the job is to do.")
    if len(text) > MAX_TASK_CHARACTERS:
        raise ConfigError(
            f"The {noun} is over {MAX_TASK_CHARACTERS:,} characters. Send it as files."
        )


def check_job(
    bundle: Bundle, task: str, files: Mapping[str, str] | None, timeout_s: float | None, repo: Repo
) -> dict[str, str]:
    """Refuses a job that cannot start. Returns its files, by their plain paths."""
    check_task(task)
    spec = bundle.spec
    if files and not (spec.harness or (spec.sandbox and spec.kind == "chat")):
        fix = "Give it `sandbox: true`" if spec.kind == "chat" else "Put their text in the task"
        raise ConfigError(f"{bundle.slug} has no workspace for `files`. {fix}.")
    check_repo(bundle, repo, has_files=bool(files))
    if timeout_s is not None and not TIMEOUTS_S[0] <= timeout_s <= TIMEOUTS_S[1]:
        raise _wrong("timeout_s", "must be from {} to {} seconds.".format(*TIMEOUTS_S))
    try:
        return file_tree(dict(files or {}), most_bytes=MAX_FILES_BYTES)
    except PartFaults as error:
        path, fault = error.faults[0]
        raise _wrong("files", f"{str(path)[:100]!r} {fault}") from None
    except UnicodeError:
        raise _wrong("files", "holds half of a surrogate pair, which is not text.") from None
    except ValueError as error:
        raise _wrong("files", str(error)) from None


def _wrong(field: str, message: str) -> SpecError:
    return SpecError([Problem(field, message)])


def job_status(outcome: Outcome) -> Literal["waiting", "passed", "failed", "timeout"]:
    if outcome.needs_approval:
        return "waiting"
    if outcome.limit == "time":
        return "timeout"
    # It may also have got as far as its caller's tools, which go on in a call of their own.
    return "passed" if outcome.status == "done" or outcome.pending else "failed"
