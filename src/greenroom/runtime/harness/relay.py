"""The proxy's route to the model: it adds the real key, and meters what passes."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from aiohttp import web

from greenroom.errors import GreenroomError
from greenroom.json_values import read_json
from greenroom.masking import Scrubber
from greenroom.models.connection import Connection
from greenroom.models.encoding import encode
from greenroom.models.endpoint import Endpoint
from greenroom.models.failures import AttemptFailed
from greenroom.models.prices import ModelFacts
from greenroom.models.reply_stream import ReplyStream
from greenroom.models.retries import RetryPolicy, final_error
from greenroom.models.transport import Chunks, Transport
from greenroom.models.usage import Usage
from greenroom.runtime.harness import wires
from greenroom.runtime.harness.proxy import refusal
from greenroom.runtime.harness.translator import EventTranslator

_PASSED_HEADERS = (
    "anthropic-beta",
    "openai-beta",
    "x-codex-beta-features",
    "x-openai-internal-codex-responses-lite",
)
_SHORTEST_KEY = 12  # a shorter one is a placeholder, such as "none", and may be a word of an answer
_BYTES_PER_TOKEN = 4


@dataclass
class Relay:
    upstream: Connection  # with the wire that the CLI speaks, and the job's model
    keyed: Callable[[], Awaitable[Connection]]  # the same, with the credentials of the moment
    facts: ModelFacts
    transport: Transport
    retry_policy: RetryPolicy
    translator: EventTranslator
    failure: GreenroomError | None = None  # of the latest call

    async def handle(self, request: web.BaseRequest, raw: bytes) -> web.StreamResponse:
        try:
            body = wires.confined(read_json(raw), self.upstream)
            wires.add_to_results(body, self.translator.notes)
            results = list(wires.tool_results(body))
        except (ValueError, LookupError, TypeError, AttributeError):
            return refusal(400, "This is not a request to a model.")
        if not self.translator.may_ask(results):
            return refusal(400, "The job has reached its limit of turns.")
        try:
            endpoint = Endpoint(await self.keyed())
        except GreenroomError as error:
            self.failure = error
            return refusal(400, str(error))
        endpoint.headers |= {h: request.headers[h] for h in _PASSED_HEADERS if h in request.headers}
        kind = "text/event-stream" if body.get("stream") else "application/json"
        response = web.StreamResponse(headers={"Content-Type": kind})
        try:
            async with endpoint.post(self.transport, body) as content:
                await self._pass_on(content, request, response, body, endpoint.secrets)
            self.failure = None
        except AttemptFailed as failure:
            self.failure = final_error(self.translator.model, failure, endpoint)
            self.translator.failed(endpoint.redact(str(failure)))
            if not response.prepared:
                return _refusal_for(failure, endpoint)
        return response

    async def _pass_on(
        self,
        content: Chunks,
        request: web.BaseRequest,
        response: web.StreamResponse,
        body: dict[str, Any],
        secrets: list[str],
    ) -> None:
        started, reader = (
            time.monotonic(),
            wires.READERS[self.upstream.wire_for(self.upstream.model)](),
        )
        answer, held = ReplyStream(reader, self.retry_policy.idle_s), bytearray()
        scrub = Scrubber(secrets, "[redacted]", shortest=_SHORTEST_KEY).scrub
        try:
            while True:
                chunk = await content.readany()
                answer.feed(chunk)
                # By whole lines, so that a key which the provider echoes is never split.
                held += chunk
                if not (answer.ended or b"\n" in chunk):
                    continue
                end = len(held) if answer.ended else held.rindex(b"\n") + 1
                lines = scrub(held[:end].decode("latin-1")).encode("latin-1")  # keeps other bytes
                del held[:end]
                if answer.ended:
                    break
                await _write(request, response, lines)
            try:
                self.translator.answered(answer, reader)  # before the CLI can act on it
            finally:
                # An event ends with a blank line, which may not have come yet.
                await _write(request, response, lines + b"\n\n")
        finally:
            # A call that is cut short is paid for too, and some servers count nothing.
            usage, size = reader.usage, answer.size
            if usage is None and (size or reader.finish):
                usage = Usage(len(encode(body)) // _BYTES_PER_TOKEN, size // _BYTES_PER_TOKEN)
            elif usage and not reader.finish:  # Messages counts its output only at the end
                said = max(usage.output_tokens, size // _BYTES_PER_TOKEN)
                usage = replace(usage, output_tokens=said)
            if usage:
                self.translator.spent(self.facts.priced(usage), time.monotonic() - started)


async def _write(request: web.BaseRequest, response: web.StreamResponse, data: bytes) -> None:
    with suppress(ConnectionError):  # the CLI hung up, which is about to cancel this call
        await response.prepare(request)
        await response.write(data)


def _refusal_for(failure: AttemptFailed, endpoint: Endpoint) -> web.Response:
    """The provider's own words, by which a CLI knows to compact or to drop a parameter."""
    code = "context_length_exceeded" if failure.kind == "context_overflow" else None
    status = failure.status if failure.status >= 400 else 400 if failure.status else 502
    response = refusal(status, endpoint.redact(str(failure)), code)
    if failure.kind in ("refused", "quota"):
        response.headers["x-should-retry"] = "false"
    if failure.retry_after_s is not None:
        response.headers["Retry-After"] = str(math.ceil(failure.retry_after_s))
    return response
