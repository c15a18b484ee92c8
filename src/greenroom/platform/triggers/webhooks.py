"""A request at a trigger's address. Until its signature is checked, it is a stranger's."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pydantic_core

from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.triggers import Webhook
from greenroom.errors import GreenroomError
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Malformed, NotFound, TooLarge, Unauthenticated, Unavailable
from greenroom.platform.registry.signing import INCOMING, open_signer
from greenroom.platform.runs.live import deployed
from greenroom.platform.telemetry.logs import hide
from greenroom.platform.triggers import signatures
from greenroom.platform.triggers.deliveries import Arrival, note, note_stranger
from greenroom.platform.triggers.starting import deliver, note_refusal, trigger_actor


@dataclass(frozen=True)
class Receipt:
    """What the sender is told."""

    job: str | None = None
    challenge: str | None = None


def hook_path(slug: str, env: Env, name: str) -> str:
    return f"/{'hooks' if env == 'prod' else 'hooks-stage'}/{slug}/{name}"


async def receive(
    platform: Platform,
    came: Arrival,
    headers: signatures.Headers,
    read_body: Callable[[], Awaitable[bytes]],
) -> Receipt:
    """Checks a delivery, and starts its job if it asks for one. Raises a `Refusal`."""
    webhook, signer = await _listening(platform, came)
    try:
        secret = await _secret(platform, came, signer)
        signatures.verify(webhook.signature, secret, headers, data := await read_body())
    except (Unauthenticated, TooLarge, Unavailable) as refusal:
        await note_stranger(platform.database, came, str(refusal))
        raise
    try:
        body = _parse(data)
    except Malformed as refusal:
        await note_refusal(platform, came, refusal)
        raise
    challenge = signatures.challenge(webhook.signature, body)
    why = signatures.never_taken(webhook.signature, body)
    if why := why if challenge is None else "It is Slack's check of the address.":
        await platform.database.record(lambda db: note(db, came, "ignored", why))
        return Receipt(challenge=challenge)
    identity = signatures.identity(webhook.signature, headers, data, body)
    return Receipt((await deliver(trigger_actor(platform, came), came, body, identity)).job)


async def _listening(platform: Platform, came: Arrival) -> tuple[Webhook, str]:
    """Finds a webhook and its secret's name. A stranger does not learn which agents exist."""
    with suppress(NotFound, Unavailable):
        trigger = (await deployed(platform, came.agent, came.env)).bundle.spec.trigger(came.trigger)
        if trigger and trigger.webhook and (signer := trigger.webhook.signer(came.env)):
            return trigger.webhook, signer
    raise NotFound("No trigger listens here. `greenroom triggers ls` shows those that do.")


async def _secret(platform: Platform, came: Arrival, name: str) -> str:
    bound_to = came.agent, INCOMING[came.env]
    try:
        secret = await platform.cache.get(
            ("signer", name, bound_to), lambda db: open_signer(db, platform.cipher, name, *bound_to)
        )
    except GreenroomError:
        raise Unavailable(
            "The trigger's secret cannot be opened. An admin must set it, and deploy again."
        ) from None
    hide(secret)
    return secret


def _parse(data: bytes) -> Any:
    try:
        # Unlike `json`, this refuses deep nesting and text that cannot be stored.
        return pydantic_core.from_json(signatures.payload(data), allow_inf_nan=False)
    except ValueError as error:
        raise Malformed(f"The body is not JSON: {error}.") from None
