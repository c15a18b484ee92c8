"""One run of a remote agent: the request, its stream, and how it ended."""

import asyncio
import time
from dataclasses import replace
from typing import Any

import aiohttp

from greenroom.agents.spec.fields import host_of
from greenroom.agents.spec.kinds import Remote
from greenroom.errors import GreenroomError
from greenroom.models.encoding import EventParser, mend
from greenroom.models.failures import http_failure
from greenroom.models.model import ModelError
from greenroom.models.transport import SmallChunks
from greenroom.runtime.call import ExternalRun
from greenroom.runtime.dlp.masks import Masks
from greenroom.runtime.dlp.rules import DlpSource
from greenroom.runtime.events import BROKEN, CANCELLED, Notice, Outcome, RunFinished, RunStarted
from greenroom.runtime.loop import catch_up
from greenroom.runtime.remote.inbound import Inbound
from greenroom.runtime.remote.reader import EventReader
from greenroom.runtime.remote.request import RequestWriter
from greenroom.runtime.remote.usage import priced
from greenroom.runtime.services import Services
from greenroom.runtime.thread import Halted
from greenroom.runtime.toolbox import Toolbox
from greenroom.text import one_line
from greenroom.threads import in_thread
from greenroom.tools.responses import read_at_most

MOST_BYTES = 64 * 2**20
_MOST_ERROR_BYTES = 2**16


class RemoteRun:
    def __init__(
        self, run: ExternalRun, remote: Remote, services: Services, dlp: DlpSource
    ) -> None:
        self._dlp = dlp
        self._run = run
        self._remote = remote
        self._services = services
        self._model = f"remote/{host_of(remote.url)}"
        self._reader: EventReader | None = None  # once the agent has taken the request

    async def run(self) -> Outcome:
        thread, started = self._run.thread, time.monotonic()
        timeout_s = min(self._remote.timeout_s, self._run.call.timeout_s or self._remote.timeout_s)
        outcome = BROKEN
        thread.emit(RunStarted(self._run.bundle.slug, self._model))
        try:
            async with thread.running(timeout_s):
                await catch_up(thread, Toolbox.empty())
                await thread.approve(self._model, self._remote.prices is not None)
                await self._talk()
            outcome = Outcome("done", "")
        except Halted as halt:
            # Words that stop short of RUN_FINISHED are no answer, so this is not a `limit`.
            status = "error" if halt.status == "limit" else halt.status
            outcome = replace(self._failure(ModelError(halt.reason)), status=status)
        except ModelError as error:
            outcome = self._failure(error)
        except GreenroomError as error:
            outcome = Outcome("error", "", str(error))
        except asyncio.CancelledError:
            outcome = CANCELLED
            raise
        finally:
            outcome = self._settle(outcome, time.monotonic() - started)
            thread.emit(RunFinished(outcome))
        return outcome

    async def _talk(self) -> None:
        run, remote, services = self._run, self._remote, self._services
        masks = Masks(await self._dlp()) if remote.dlp == "company" else None
        writer = RequestWriter(masks, self._model)
        body = await in_thread(writer.write, run.call, run.thread.messages)
        if writer.withheld:
            why = "DLP reads only text. `remote.dlp: off` sends everything"
            run.thread.emit(Notice(f"Attachments withheld: {writer.withheld}. {why}."))
        headers = dict(remote.headers)
        if "accept" not in map(str.lower, headers):
            headers["Accept"] = "text/event-stream"
        credentials = services.credentials
        async with services.outbound.request(
            "POST", remote.url, headers, credentials, body
        ) as response:
            if response.status // 100 != 2:
                raise await _refusal(response)
            sent_ids = {message["id"] for message in body["messages"]}
            self._reader = EventReader(run, self._model, Inbound(credentials, masks), sent_ids)
            await _follow(response, self._reader)

    def _failure(self, error: ModelError) -> Outcome:
        """Masks stay in a reason, since a run's record keeps it also where it keeps no text."""
        said = one_line(self._services.credentials.scrub(mend(str(error))), 500)
        wait = (error.retry_after_s or 1.0) if error.kind == "rate_limit" else None
        return Outcome(
            "error", "", f"{self._model}: {said}", failure=error.kind, retry_after_s=wait
        )

    def _settle(self, outcome: Outcome, duration_s: float) -> Outcome:
        """Closes what is open and counts what was used, however the run ended."""
        if (reader := self._reader) is None:
            return outcome
        thread, pending = self._run.thread, reader.close()
        thread.spend(self._model, priced(reader.usage, self._remote.prices), duration_s)
        if outcome.status == "done" and pending:
            outcome = replace(outcome, status="waiting", pending=pending)
        elif outcome.status == "done" and not reader.main.text:
            outcome = self._failure(ModelError("it finished with no answer"))
        main = reader.main
        return replace(outcome, text=main.text, turns=main.turns, usage=thread.run_usage)


async def _refusal(response: aiohttp.ClientResponse) -> ModelError:
    body = await read_at_most(response, _MOST_ERROR_BYTES)
    failure = http_failure(response.status, response.headers, body)
    return ModelError(str(failure), failure.kind, failure.retry_after_s)


async def _follow(response: aiohttp.ClientResponse, reader: EventReader) -> None:
    content, parser, size, heard = SmallChunks(response.content), EventParser(), 0, False
    while size <= MOST_BYTES:
        chunk = await content.readany()
        size += len(chunk)
        for event in _events(parser, chunk or b"\n\n"):  # the last may lack its blank line
            heard = True
            reader.read(event)
            if reader.finished:
                return
        if not chunk:
            raise ModelError(
                "its stream ended with no RUN_FINISHED"
                if heard
                else f"it sent no AG-UI event ({response.content_type}). Check `remote.url`."
            )
    raise ModelError(f"it sent more than {MOST_BYTES >> 20} MiB")


def _events(parser: EventParser, chunk: bytes) -> list[dict[str, Any]]:
    try:
        return [event for event in parser.feed(chunk) if isinstance(event, dict)]
    except (ValueError, RecursionError) as error:
        raise ModelError(f"its stream cannot be read: {error}") from None
