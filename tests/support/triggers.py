"""Deliveries, signed by each sender's own library where it has one, and a clock to move."""

import hashlib
import hmac
import json
import time
from datetime import UTC, datetime

from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook

from tests.support.command import wait_until

SECRET, STAGE_SECRET = "whsec_" + "A" * 32, "whsec_" + "B" * 32


def webhook(signature="github", name="hook", **fields):
    signed = {"signature": signature, "secret": "secret://hook"}
    return {"name": name, "task": "{text}", "webhook": signed} | fields


def shipped(api, *triggers, slug="bot", **spec):
    api.put("/secrets", {"name": "hook", "value": SECRET})
    api.agent(slug, triggers=list(triggers), **spec)
    return api.promote(slug)


def sign(signature, data, *, secret=SECRET, id="msg_1", age_s=0):
    at = int(time.time()) - age_s
    if signature == "slack":
        made = SignatureVerifier(secret).generate_signature(timestamp=str(at), body=data)
        return {"X-Slack-Request-Timestamp": str(at), "X-Slack-Signature": made}
    if signature == "standard":
        made = Webhook(secret).sign(id, datetime.fromtimestamp(at, UTC), data)
        return {"webhook-id": id, "webhook-timestamp": str(at), "webhook-signature": made}
    made = hmac.new(secret.encode(), data.encode(), hashlib.sha256).hexdigest()
    return {"X-Hub-Signature-256": f"sha256={made}"}


def deliver(api, body, signature="github", *, path="hooks/bot/hook", status=202, **signing):
    data = body if isinstance(body, str) else json.dumps(body)
    headers = sign(signature, data, **signing)
    answer = api.http.post(f"{api.url}/{path}", content=data, headers=headers)
    assert answer.status_code == status, answer.text
    return answer.json()


def listed(api, slug="bot", env="prod"):
    """The agent's first trigger there."""
    return api.get(f"/triggers?agent={slug}&env={env}&deliveries=50")[0]


def outcomes(api, **where):
    """Oldest first."""
    return [each["outcome"] for each in reversed(listed(api, **where)["deliveries"])]


def replied(api, **where):
    """The deliveries, once no reply is pending."""
    wait_until(lambda: all(d["reply"] != "pending" for d in listed(api, **where)["deliveries"]))
    return listed(api, **where)["deliveries"]


class Clock:
    def __init__(self, time):
        self.set(time)

    def set(self, time):
        self._time = datetime.fromisoformat(time)

    def __call__(self):
        return self._time
