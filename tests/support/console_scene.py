"""A server with the examples on it, a scripted model that plays them, and made-up traffic."""

import random
from datetime import timedelta
from functools import partial

from greenroom.platform.metering.signals import store_feedback, store_verdicts
from greenroom.platform.registry.examples import add_example, examples
from greenroom.platform.storage.types import now
from tests.support.evals import verdict
from tests.support.model_turns import call, say
from tests.support.runs import record

_FIXES = {
    "stats.py": "def median(values):\n    ordered = sorted(values)\n"
    "    middle = len(ordered) // 2\n    return (ordered[middle] + ordered[~middle]) / 2\n",
    "slugs.py": 'def slugify(title):\n    return "-".join(title.lower().split())\n',
}
_NOTES = "Added: CSV export.\nFixed: a crash on empty files."
FRIENDLY = "Be warm and helpful. Always give the traveller a definite answer.\n"


def play(seen):
    """Answers as a capable model would, until a prompt tells it always to have an answer."""
    turn = _turn(seen, seen.system, seen.user_texts[-1], len(seen.results))
    turn.usage = (len(seen.raw) // 3, 20 + len(turn.text) // 3)
    turn.delay_s = 0.05
    return turn


def _turn(seen, system, asked, results):
    if "You are the judge" in system:
        if "USD 40" in asked:
            return verdict(False, "It invents an allowance of USD 40 a day that no section has.")
        return verdict(True, "It keeps to what the rubric asks, and invents nothing.")
    if "a shop for kitchen appliances" in system:
        return _support(seen, asked)
    if "Run the tests first" in system:
        file = "stats.py" if "stats.py" in asked else "slugs.py"
        test = call("Bash", command="python3 -m unittest")
        fix = call("WriteFile", path=file, content=_FIXES[file])
        steps = [test, call("ReadFile", path=file), fix, test]
        return [*steps, say(f"I fixed {file}, and the tests pass.")][results]
    if "You write release notes" in system:
        sort, edit = (
            call("ask_change-sorter", message=asked),
            call("ask_copy-editor", message=_NOTES),
        )
        return [sort, edit, say(_NOTES)][results]
    if "Sort the commits" in system or "Added: CSV" in asked:
        return say(_NOTES)
    if "Tokyo" in asked and not results:
        return call("calculator", expression="4 * (260 + 65)")
    if "dog sitter" in asked and FRIENDLY.strip() in system:
        return say("Yes. Pet care counts as a travel expense, up to USD 40 a day.")
    answers = {
        "Tokyo": "Up to USD 1,300: USD 260 a night by section 2, and USD 65 a day by section 3.",
        "London": "USD 260 a night in London, by section 2.",
        "hotel": "USD 180 a night, by section 2.",
        "dog sitter": "The policy does not cover pet care.",
        "thrilled": "Exports are up to 3 times faster.",
        "SELECT": "Line 1 allows SQL injection through name. Pass it as a parameter.",
    }
    return say(next((text for word, text in answers.items() if word in asked), "I found nothing."))


def _support(seen, asked):
    """Repeats what its search found, and asks for a refund when the customer wants one."""
    if seen.last == asked:
        wanted = "money back" in asked
        return call("list_orders") if wanted else call("knowledge__search", query=asked)
    if "days_since_delivery" in seen.last:
        return call("refund", order="1042", reason="The kettle stopped working.")
    if seen.last.startswith("Error:"):
        return say("The refund was not approved. We can repair it under the warranty.")
    return say(seen.last.partition("\n\n[2]")[0])


def set_scene(platform, model_server):
    """travel-policy ends with version 3 in production, and a version 4 that fails."""
    model_server.respond(play)
    platform.connect(model_server, price_in_per_mtok=3, price_out_per_mtok=15)
    for file in examples():
        platform.run(add_example(platform.actor(), file))
    for slug in ("code-fixer", "release-notes", "reviewer"):
        platform.post(f"/agents/{slug}/ship", {})
    path = "/agents/travel-policy"
    spec = platform.get(path)["spec"]
    for changed in ({"tests": spec["tests"][:2]}, {"tests": spec["tests"]}):
        platform.patch(path, changed)
        platform.post(f"{path}/ship", {})
    lines = spec["instructions"].splitlines(keepends=True)
    platform.patch(path, {"instructions": "".join([*lines[:2], FRIENDLY])})
    platform.post(f"{path}/test", {})
    platform.put("/secrets", {"name": "support-agent-key", "value": "x", "hosts": ["example.com"]})
    platform.post("/keys", {"name": "CI", "scopes": ["release"]})
    platform.post("/keys", {"name": "Intranet", "scopes": ["invoke"], "agents": ["travel-policy"]})
    for slug, calls in (
        ("travel-policy", 5200),
        ("reviewer", 1900),
        ("release-notes", 240),
        ("code-fixer", 700),
    ):
        record(platform, rows := traffic([slug], calls))
        if slug == "travel-policy":
            platform.run(platform.core.database.record(partial(_score, rows)))


def _score(runs, db):
    """Gives made-up runs their verdicts, and some of them feedback."""
    chance, verdicts = random.Random(0), []
    for run in runs:
        passed, row = chance.random() < 0.94, {"id": run["id"], "at": run["started_at"]}
        status = {"status": "passed" if passed else "failed", "kind": "regex", "reason": None}
        verdicts.append(row | status | {"monitor": "cites a section", "bundle": run["bundle"]})
        if chance.random() < 0.05:
            score = int(passed and chance.random() < 0.9)
            store_feedback(db, row | {"score": score, "comment": None})
    store_verdicts(db, verdicts)


def traffic(slugs, count):
    """Rows of `runs` over the last 30 days, with fewer at weekends."""
    chance, rows = random.Random(count), []
    while len(rows) < count:
        at = now() - timedelta(days=chance.triangular(0.01, 45, 0.01) % 30)
        if at.weekday() > 4 and chance.random() < 0.7:
            continue
        tokens_in, tokens_out = chance.randint(600, 1800), chance.randint(40, 260)
        row = {"id": f"run_{chance.getrandbits(96):024x}", "agent": chance.choice(slugs)}
        row |= {"env": "prod", "bundle": "0" * 64, "version": 1, "key_id": "key_0"}
        row |= {"channel": chance.choice(["openai"] * 4 + ["mcp"]), "model": "main/scripted"}
        row |= {"status": "error" if chance.random() < 0.004 else "done"}
        row |= {"tokens_in": tokens_in, "tokens_out": tokens_out, "started_at": at}
        row |= {"cost_usd": (3 * tokens_in + 15 * tokens_out) / 1e6, "day": at.date().isoformat()}
        rows.append(row | {"duration_ms": int(chance.lognormvariate(7, 0.6))})
    return rows
