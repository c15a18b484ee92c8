"""How each kind of sender signs a delivery, and what in it tells a repeat."""

import hashlib
import hmac
import time
from collections.abc import Callable, Mapping
from typing import Any

from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from greenroom.agents.spec.templates import as_text, value_at
from greenroom.agents.spec.triggers import Signature
from greenroom.form_text import unquoted
from greenroom.platform.errors import Unauthenticated

TOLERANCE_S = 300  # which both Slack and Standard Webhooks advise
_FORM = b"payload="  # GitHub's default content type has the JSON in this field of a form

Headers = Mapping[str, str]  # with names in lower case


def verify(signature: Signature, secret: str, headers: Headers, data: bytes) -> None:
    """Raises `Unauthenticated`, in one of a few fixed wordings, unless the secret signed it."""
    _VERIFIERS[signature](secret, headers, data)


def payload(data: bytes) -> bytes:
    """Returns a request's JSON, which is all of its body unless that is a form."""
    if not data.startswith(_FORM):
        return data
    return unquoted(data.removeprefix(_FORM))


def identity(signature: Signature, headers: Headers, data: bytes, body: Any) -> str:
    """Returns what a repeat has in common with the first delivery. All of it was signed."""
    if signature == "standard":
        return headers["webhook-id"]
    event = as_text(value_at(body, "event_id")) if signature == "slack" else ""
    return event or hashlib.sha256(payload(data)).hexdigest()


def challenge(signature: Signature, body: Any) -> str | None:
    """Returns what Slack's check of an address wants to hear back, if this is one."""
    is_check = signature == "slack" and value_at(body, "type") == "url_verification"
    return as_text(value_at(body, "challenge")) if is_check else None


def never_taken(signature: Signature, body: Any) -> str:
    """Says why a delivery starts no job whatever `when` is, or "" if it may."""
    if signature == "github" and value_at(body, "zen") and value_at(body, "hook_id"):
        return "It is GitHub's ping."
    if signature == "slack":
        # An edit or a deletion has the message that it is about one level down.
        for message in ("event", "event.message", "event.previous_message"):
            subtype = value_at(body, f"{message}.subtype")
            if value_at(body, f"{message}.bot_id") or subtype == "bot_message":
                return "It is a bot's message."
    return ""


def _github(secret: str, headers: Headers, data: bytes) -> None:
    # Of a form, GitHub signs all, and Gitea only the JSON in it.
    signatures = (f"sha256={_hmac(secret, signed)}" for signed in {data, payload(data)})
    _compare(_header(headers, "X-Hub-Signature-256"), *signatures)


def _slack(secret: str, headers: Headers, data: bytes) -> None:
    timestamp = _fresh(_header(headers, "X-Slack-Request-Timestamp"))
    signed = f"v0:{timestamp}:".encode() + data
    _compare(_header(headers, "X-Slack-Signature"), f"v0={_hmac(secret, signed)}")


def _standard(secret: str, headers: Headers, data: bytes) -> None:
    names = ("webhook-signature", "webhook-id", "webhook-timestamp")
    given = {name: _header(headers, name) for name in names}
    _fresh(given["webhook-timestamp"])
    try:
        Webhook(secret).verify(data, given, json_parse=False)
    except (WebhookVerificationError, EmptyWebhookSecretError, ValueError):
        raise _mismatch() from None


_VERIFIERS: dict[Signature, Callable[[str, Headers, bytes], None]] = {
    "github": _github,
    "slack": _slack,
    "standard": _standard,
}


def _header(headers: Headers, name: str) -> str:
    if not (value := headers.get(name.lower())):
        raise Unauthenticated(f"It has no {name} header. Give the sender the trigger's secret.")
    return value


def _fresh(timestamp: str) -> str:
    is_time = timestamp.isdecimal() and len(timestamp) < 12
    if not is_time or abs(time.time() - int(timestamp)) > TOLERANCE_S:
        raise Unauthenticated(
            f"Its timestamp is not within {TOLERANCE_S // 60} minutes of the server's clock."
        )
    return timestamp


def _hmac(secret: str, data: bytes) -> str:
    return hmac.new(secret.encode(), data, "sha256").hexdigest()


def _compare(given: str, *expected: str) -> None:
    if not any(hmac.compare_digest(given.encode(), each.encode()) for each in expected):
        raise _mismatch()


def _mismatch() -> Unauthenticated:
    return Unauthenticated("Its signature was not made with the trigger's secret.")
