"""Follows a job at the command line: prints its log, and puts its approvals to the person."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import click

from greenroom.cli.approving import Approval, ask, described, how_to_answer, is_attended
from greenroom.cli.client import Client, ServerRefused
from greenroom.errors import GreenroomError
from greenroom.text import printable

Job = dict[str, Any]

UNENDED = ("queued", "running", "waiting")
_POLL_S = 0.5
_BETWEEN_QUESTIONS_S = 1.0  # so that an answer meant for one that has gone misses the next


async def read_job(client: Client, id: str) -> Job:
    """Gets a job. A key with only `invoke` gets no log, and only the approvals it may answer."""
    job: Job = await client.get("jobs", id)
    if "logs" not in job and job["status"] in UNENDED:
        job["approvals"] = await client.get("approvals", job=id)
    return job


class Follower:
    """Follows one job until it ends or, with nobody at a terminal, until it waits."""

    def __init__(self, client: Client, id: str, *, wait: bool, shown: int = 0) -> None:
        self._client, self._id = client, id
        self._attended = is_attended()
        self._stays = wait or self._attended
        self._shown = shown  # how many characters of the log are printed, held or not wanted
        self._held: list[str] = []  # the log that came while a question was open
        self._pending: dict[str, Approval] = {}
        self._seen: set[str] = set()
        self._question: asyncio.Task[dict[str, str] | None] | None = None
        self._about = ""  # the id of the question's approval

    async def follow(self, *, owns_job: bool = False) -> Job:
        """Returns the job as it then stands. Ctrl-C cancels only its own job, unless that waits."""
        try:
            return await self._follow()
        except asyncio.CancelledError:
            with suppress(GreenroomError):
                job = await read_job(self._client, self._id)
                if owns_job and job["status"] != "waiting" and not job.get("approvals"):
                    await self._client.request("POST", "jobs", self._id, "cancel")
                    _say(f"\nCancelled {self._id}.")
                elif job["status"] in UNENDED:
                    _say(
                        f"\n{self._id} is still {job['status']}. `greenroom jobs follow` goes back "
                        "to it, and `greenroom jobs cancel` ends it."
                    )
            raise

    async def _follow(self) -> Job:
        job = await read_job(self._client, self._id)
        self._take_log(job.get("logs", ""))
        if self._stops_at(job):
            return job
        states = self._streamed() if "logs" in job else self._polled()
        coming = asyncio.ensure_future(anext(states))
        try:
            while True:
                self._ask_next()
                awaited: list[asyncio.Future[Any]] = [coming, *filter(None, [self._question])]
                await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
                if self._question and self._question.done():
                    await self._send(self._question.result())
                if not coming.done():
                    continue
                job = coming.result()
                self._pending = {each["id"]: each for each in job.get("approvals", ())}
                if self._question and self._about not in self._pending:
                    await self._withdraw_question()
                if self._stops_at(job):
                    if job["status"] == "waiting":  # The stream gives only a part of such a job.
                        job = await read_job(self._client, self._id)
                        self._take_log(job.get("logs", ""))
                    if self._stops_at(job):
                        return job
                coming = asyncio.ensure_future(anext(states))
        finally:
            for task in filter(None, (coming, self._question)):
                task.cancel()
                await asyncio.wait([task])
            await states.aclose()

    def _stops_at(self, job: Job) -> bool:
        return job["status"] not in UNENDED or (job["status"] == "waiting" and not self._stays)

    async def _streamed(self) -> AsyncGenerator[Job]:
        """Yields the job at each change, and prints its log on the way."""
        events, at = self._client.events("GET", "jobs", self._id, "events"), 0
        try:
            async for event in events:
                if event.pop("type") == "log":
                    self._take_log(event["text"], at)
                    at += len(event["text"])
                else:
                    yield event
        finally:
            await events.aclose()

    async def _polled(self) -> AsyncGenerator[Job]:
        told = False
        while True:
            job = await read_job(self._client, self._id)
            hidden = job["status"] == "waiting" and not job["approvals"]
            if hidden and self._stays and not told:
                _say(f"{self._id} waits for an approval that this key may not answer.")
            told = hidden
            yield job
            await asyncio.sleep(_POLL_S)

    def _take_log(self, text: str, at: int = 0) -> None:
        """Prints what is new in a piece of the log, once no question is open."""
        self._held.append(text[max(0, self._shown - at) :])
        self._shown = max(self._shown, at + len(text))
        if not self._question:
            click.echo(printable("".join(self._held)), err=True, nl=False)
            self._held.clear()

    def _ask_next(self) -> None:
        for id, approval in self._pending.items():
            if self._question or id in self._seen or not self._stays:
                continue
            self._seen.add(id)
            if self._attended and approval["may_answer"]:
                self._question, self._about = asyncio.create_task(ask(approval)), id
            else:
                _say(f"{described(approval)}\n{how_to_answer(approval)}")

    async def _send(self, answer: dict[str, str] | None) -> None:
        self._question = None
        if answer is None:
            _say(how_to_answer(self._pending[self._about]))
        else:
            try:
                await self._client.request("POST", "approvals", self._about, body=answer)
            except ServerRefused as refusal:
                _say(str(refusal))
                if refusal.status == 422:
                    self._seen.discard(self._about)
        self._take_log("")

    async def _withdraw_question(self) -> None:
        assert self._question
        self._question.cancel()
        await asyncio.wait([self._question])
        self._question = None
        _say(f"\n{self._about} no longer waits for your answer.")
        self._take_log("")
        await asyncio.sleep(_BETWEEN_QUESTIONS_S)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
