"""Makes one attempt to send a request of the outbox. If its worker dies, another makes it again."""

import asyncio
import json
import logging
import re
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
from pydantic_core import from_json
from standardwebhooks import Webhook

from greenroom.agents.spec.templates import as_text, value_at
from greenroom.errors import GreenroomError
from greenroom.platform.core.platform import Platform
from greenroom.platform.registry.signing import open_signer
from greenroom.platform.runs import outbox
from greenroom.platform.storage import tables
from greenroom.platform.storage.agent_ids import ids_of
from greenroom.platform.storage.database import outlasting_outages
from greenroom.platform.storage.types import now
from greenroom.runtime.transcript import decode
from greenroom.tools.responses import read_at_most

TIMEOUT_S = 15
_MOST_ANSWER = 4096  # bytes
_GONE = 410  # by which a receiver asks for no further attempt

log = logging.getLogger(__name__)


class Sending:
    """Stands among a worker's kinds of work, beside the `Assignment`s."""

    @classmethod
    async def perform(cls, platform: Platform, work_id: str, worker: str) -> None:
        load = partial(platform.database.read, partial(_load, platform, work_id))
        status = None
        try:
            if (loaded := await outlasting_outages(load)) is None:
                return
            status, said = await _post(platform, *loaded)
            fault = _fault_in(status, said)
        except GreenroomError as error:
            fault = str(error)
        except TimeoutError:
            fault = f"The receiver did not answer in {TIMEOUT_S} s."
        await cls.end(platform, work_id, fault, final=status == _GONE)

    @staticmethod
    async def end(platform: Platform, work_id: str, fault: str, *, final: bool = False) -> None:
        if fault:
            log.warning("The message %s was not delivered. %s", work_id, fault)
        settle = partial(outbox.settle, work_id=work_id, error=fault, final=final)
        await outlasting_outages(partial(platform.database.change, settle))


def _load(
    platform: Platform, work_id: str, db: sa.Connection
) -> tuple[str, outbox.Request, dict[str, str]] | None:
    """Returns the agent's id, the request, and the headers that name and sign this attempt."""
    if (row := outbox.find(db, work_id)) is None:
        return None
    [text] = platform.cipher.open(db, tables.outbox.c.sealed, [row])
    request, time = decode(outbox.Request, json.loads(text)), now()
    headers = {"webhook-id": row.id, "webhook-timestamp": str(int(time.timestamp()))}
    if request.signer:
        secret = open_signer(db, platform.cipher, request.signer, row.agent, "outgoing")
        headers["webhook-signature"] = Webhook(secret).sign(row.id, time, request.body)
    return ids_of(db, [row.agent])[row.agent], request, headers


async def _post(
    platform: Platform, agent: str, request: outbox.Request, own: dict[str, str]
) -> tuple[int, bytes]:
    """Returns the answer's status and, if a reply is answered in JSON, the body's start."""
    services = platform.runner.services.of(agent)
    headers = {"Content-Type": "application/json", **request.headers, **own}
    async with (
        asyncio.timeout(TIMEOUT_S),
        services.outbound.request(
            "POST", request.url, headers, services.credentials, exactly=request.body.encode()
        ) as response,
    ):
        may_refuse = not request.signer and response.content_type == "application/json"
        return response.status, await read_at_most(response, _MOST_ANSWER) if may_refuse else b""


def _fault_in(status: int, said: bytes) -> str:
    """Says why an answer is a refusal. Slack's has the status 200, with `ok: false`."""
    if not 200 <= status < 300:
        return f"The receiver answered with HTTP {status}."
    with suppress(ValueError):
        if value_at(body := from_json(said), "ok") is False:
            code = re.fullmatch(r"[a-z_]{1,60}", as_text(value_at(body, "error")))
            return f"The receiver refused it{f': {code[0]}' if code else ''}."
    return ""
