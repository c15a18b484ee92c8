"""`jobs pull`: reads a job from the server, and checks the shape of all that it is told."""

import re
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from greenroom.cli.answers import Answer
from greenroom.cli.client import Client
from greenroom.cli.one_shot import resume_hint
from greenroom.errors import ConfigError, GreenroomError
from greenroom.local.pulling import KINDS, pull_job
from greenroom.runtime.transcript import decode_event
from greenroom.sandbox.repositories.changes import Changes
from greenroom.text import counted

MAX_EVENTS = 1_000_000


class _Job(BaseModel):
    status: str
    diff: str
    files_changed: tuple[str, ...]
    repo: str
    commit: str
    branch: str | None


class _Entry(BaseModel):
    number: int
    event: dict[str, Any]


async def pull(client: Client, id: str, workspace: Path) -> Answer:
    if not re.fullmatch("job_[0-9a-z]{1,64}", id):
        raise ConfigError(f"{id[:80]!r} is not a job's id. `greenroom jobs ls` has them.")
    log, last = [], 0
    try:
        job = _Job.model_validate(await client.get("jobs", id))
        if job.status in ("queued", "running"):
            raise GreenroomError(
                f"{id} is {job.status}. Pull it when it has stopped: greenroom jobs follow {id}"
            )
        async for entry in _entries(client, id):
            last = entry.number
            if entry.event.get("type") in KINDS and not entry.event.get("task"):
                log.append(decode_event(entry.event))
    except ValidationError:
        raise GreenroomError(
            f"This version of Greenroom cannot read what {client.url} has of {id}. "
            "Use the server's version."
        ) from None
    pulled = await pull_job(workspace, id, _changes(id, job), log, last)
    if job.status == "waiting":
        pulled.warnings.append(
            f"the job still waits on the server. To end it: greenroom jobs cancel {id}"
        )
    name, files = pulled.worktree, counted(len(job.files_changed), "changed file")
    if not pulled.new:
        said = f"{id} was pulled before, and has not changed since."
    elif name:
        said = f"Pulled {id}, with {files}, into the worktree {name}."
    else:
        said = f"Pulled the conversation of {id}. It has changed no files."
    review = f"Review with: greenroom worktrees diff {name}" if name else ""
    place = pulled.workspace if name else workspace
    text = "\n".join(filter(None, [said, review, resume_hint(pulled.session, place)]))
    return Answer(asdict(pulled) | {"job": id, "workspace": str(pulled.workspace)}, text)


def _changes(id: str, job: _Job) -> Changes:
    diff = job.diff or (None if job.files_changed else "")
    if not job.commit:  # It has no repository, or ended before it had fetched one.
        return Changes(job.files_changed, diff)
    # A job pushes to no other branch, so the server's word is not needed for its name.
    branch = f"greenroom/{id}" if job.branch else ""
    return Changes(job.files_changed, diff, job.repo or "?", job.commit, branch)


async def _entries(client: Client, id: str) -> AsyncIterator[_Entry]:
    pages, after = TypeAdapter(list[_Entry]), 0
    while page := pages.validate_python(await client.get("jobs", id, "log", after=after)):
        for entry in page:
            if not after < entry.number <= MAX_EVENTS:
                raise GreenroomError(
                    f"The log of {id} is out of order, or has over {MAX_EVENTS:,} events."
                )
            after = entry.number
            yield entry
