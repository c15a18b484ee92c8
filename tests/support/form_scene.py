"""A server on which every form of the console appears, and what to type into those forms.

A new form may need a row in `_set_scene` to appear, or a value in `IDENTITIES` or `CONTENTS`.
"""

from contextlib import contextmanager
from functools import partial

from tests.support.console import Console
from tests.support.files import upload_folder
from tests.support.jobs import refunder
from tests.support.model_server import Turn, call
from tests.support.people import ScriptedProvider
from tests.support.triggers import SECRET, webhook

AWKWARD = " Two lines,\r\nand spaces at both ends. "  # which a browser would rewrite

# What names a new thing, where the form has it empty. Both tabs type the same.
IDENTITIES = {
    "name": "fresh",
    "user": "someone",
    "person": "ana",
    "/promotion-rules name": "support",
    "/catalog/mcps entry": "{name: fresh, url: 'https://example.com/mcp', description: Text %d}",
    "/catalog/plugins entry": "{name: fresh, description: Text %d}",
}
# What else they type, each with a number of its own.
CONTENTS = {
    **dict.fromkeys(("description", "objective", "content", "value", "instructions"), "Text %d"),
    **dict.fromkeys(("task", "message", "reason", "note", "expect_contains"), "Text %d"),
    **dict.fromkeys(("amount_usd", "requests", "canary"), "2%d"),
    "email": "person%d@example.com",
    "regex_staff": "EMP-%d",
    "payload": "{text: Text %d}",
}


def connection():
    """It has every field that a connection can have together with the others."""
    return {
        "description": AWKWARD,
        "headers": {"X-Team": "blue: #1"},
        "price_in_per_mtok": 0.0000125,
        "price_out_per_mtok": 15,
        "context_window": 200_000,
        "teams": ["sales", "support"],
    }


@contextmanager
def still_scene(start, model_server, shop):
    """Yields a server with no worker, so that its work stays under way and only forms change it."""
    start = partial(start, admin_token="a-token-that-no-form-can-revoke")
    with start() as first:
        _set_scene(first, model_server, shop)
    with (
        ScriptedProvider() as provider,
        start(works=False, identity_provider=provider.settings()) as platform,
    ):
        console = Console(platform.url, platform.token)
        console.post("/agents/clerk/tests")
        console.post("/agents/faq/triggers/daily/fire")
        yield platform


def _set_scene(platform, model_server, shop):
    model_server.respond(
        lambda seen: call("refund", amount=5) if seen.last == "Refund" else Turn("Fine.")
    )
    _people(platform)
    _catalog(platform, model_server)
    _agents(platform, shop)
    platform.post("/keys", {"name": "CI", "scopes": ["release"]})
    limited = {"scope_type": "agent", "scope": "held"}  # which no form here calls
    platform.post("/budgets", limited | {"amount_usd": 1234.56, "hard_stop": False})
    platform.post("/rate-limits", limited | {"requests": 10_049, "per_user": True})
    rules = {"mask": ["phone", "card"], "patterns": {"staff": r" E-\d+ #"}, "phone_regions": ["US"]}
    platform.put("/governance", {"dlp": rules})
    kept = {"keep_text_of": ["faq"], "keep_production_text": False, "text_in_traces": False}
    platform.put("/settings", kept)


def _people(platform):
    for name in ("ana", "gone"):
        platform.post("/people", {"name": name, "email": f"{name}@example.com"})
    for team in ("sales", "support"):
        platform.post("/roles", {"role": "user", "team": team, "person": "ana"})
    platform.post("/people/gone/offboard", {})


def _catalog(platform, model_server):
    platform.connect(model_server, "billed", **connection())
    platform.connect(model_server)
    skill = {"name": "tone", "description": "", "content": AWKWARD, "preload": False}
    platform.post("/catalog/skills", skill | {"files": upload_folder(platform, {"a.sh": b"true"})})
    server = {"name": "crm", "url": "https://example.com/mcp", "description": "Text 0"}
    platform.post("/catalog/mcps", server)
    platform.post("/catalog/plugins", {"name": "billing", "description": "Text 0"})
    secret = {"name": "crm", "value": "hush", "hosts": ["example.com/a"], "teams": ["sales"]}
    platform.put("/secrets", secret)
    platform.put("/secrets", {"name": "hook", "value": SECRET})


def _agents(platform, shop):
    def next_version(slug, instructions, *, tested=True):
        platform.patch(f"/agents/{slug}", {"instructions": instructions})
        if tested:
            platform.record_test_run(slug)

    # It has a canary, an untested version after that, triggers and a run.
    triggers = [webhook(), {"name": "daily", "task": "Report", "cron": "0 9 29 2 *"}]
    profile = {"name": "Questions", "slug": "faq", "objective": AWKWARD, "team": "sales"}
    platform.post("/agents", profile | {"spec": {"triggers": triggers}})
    platform.deploy("faq")
    platform.chat("faq", "Hello")
    platform.promote("faq")
    next_version("faq", "Second.")
    platform.deploy("faq", "prod", canary=10)
    next_version("faq", "Third.", tested=False)

    # Its gate is open, and it has an earlier release.
    platform.agent("desk")
    for instructions in ("Second.", "Third."):
        platform.promote("desk")
        next_version("desk", instructions)

    # One promotion waits for a second person, and one was declined.
    author = platform.key("release")
    for slug in ("held", "declined"):
        platform.agent(slug)
        platform.put("/promotion-rules", {"agent": slug, "when": "always"})
        author.patch(f"/agents/{slug}", {"instructions": "Mine."})
        author.deploy(slug)
        platform.record_test_run(slug)
        [request] = author.deploy(slug, "prod", status=409)["waiting"]
    platform.key("approve").post(f"/promotions/{request['id']}", {"decision": "deny"})

    # A job of it waits for an approval.
    platform.staged("clerk", **refunder(shop))
    platform.post("/agents/clerk/job", {"task": "Refund"})
