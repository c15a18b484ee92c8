"""An agent `faq` whose answer says which version gave it, and a canary for it."""

from tests.support.gateway import ask
from tests.support.model_server import Turn
from tests.support.work import MAIN

POLITE = {"name": "polite", "expect_not_contains": "Go away"}
OLD, NEW, RUDE, BROKEN = "Old words.", "New words.", "Go away.", "Break."


def says_its_instructions(seen):
    said = next((words for words in (OLD, NEW, RUDE, BROKEN) if words in seen.system), "Fine.")
    return Turn(status=400, error="no") if said == BROKEN else Turn(said)


def in_production(platform, model_server, **spec):
    model_server.respond(says_its_instructions)
    platform.connect(model_server, price_in_per_mtok=1, price_out_per_mtok=4)
    platform.agent("faq", **{"llm": MAIN, "instructions": OLD, **spec})
    return platform.promote("faq")


def ready(platform, instructions=NEW, **spec):
    """Saves the next version, with a pass for the gate."""
    platform.patch("/agents/faq", {"instructions": instructions, **spec})
    platform.record_test_run("faq")


def with_canary(platform, instructions=NEW, percent=50, **spec):
    ready(platform, instructions, **spec)
    return platform.deploy("faq", "prod", canary=percent)


def answer_to(api, user):
    """The completion that a user gets from production."""
    return ask(api.openai("faq", "prod"), user=user)


def sides(api, users):
    return {user: answer_to(api, user).choices[0].message.content for user in users}


def users(count):
    return [f"user-{number}" for number in range(count)]


def rate(api, run, score):
    url, body = f"{api.gateway('faq', 'prod')}/feedback", {"run": run, "score": score}
    assert api.http.post(url, json=body, headers=api.headers).status_code == 200


def report(api):
    """With each signal under its name."""
    found = api.get("/agents/faq/canary")
    return found | {each["name"]: each for each in found["signals"]}
