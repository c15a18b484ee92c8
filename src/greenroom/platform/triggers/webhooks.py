"""A request at a trigger's address. Until its signature is checked, it is a stranger's."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.triggers import Webhook
from greenroom.errors import GreenroomError
from greenroom.json_values import read_json
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Malformed, NotFound, TooLarge, Unauthenticated, Unavailable
from greenroom.platform.identity.guesses import attempt
from greenroom.platform.metering.throttle import Pace
from greenroom.platform.registry.signing import INCOMING, open_signer
from greenroom.platform.runs.live import deployed_for_stranger
from greenroom.platform.telemetry.logs import hide
from greenroom.platform.triggers import signatures
from greenroom.platform.triggers.deliveries import Arrival, note, note_stranger
from greenroom.platform.triggers.starting import deliver, note_refusal, trigger_actor

_NOTES = Pace(burst=1, every_s=10)  # of one reason for which strangers are refused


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
    address: str,
    headers: signatures.Headers,
    read_body: Callable[[], Awaitable[bytes]],
) -> Receipt:
    """Checks a delivery, and starts its job if it asks for one. Raises a `Refusal`."""
    webhook, signer = await _listening(platform, came)

    async def verify() -> None:
        signatures.verify(webhook.signature, secret, headers, data)

    try:
        secret, data = await _secret(platform, came, signer), await read_body()
        # Each trigger counts by itself, so a sender with an old secret holds up no other.
        await attempt(platform, came.digest(address), secret, verify, stored_as=None)
    except (Unauthenticated, TooLarge, Unavailable) as refusal:
        if not platform.throttle.take((came, str(refusal)), _NOTES):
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
        live = await deployed_for_stranger(platform, came.agent, came.env)
        trigger = live.bundle.spec.trigger(came.trigger)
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
        return read_json(signatures.payload(data))
    except ValueError as error:
        raise Malformed(f"The body is not JSON: {error}.") from None
