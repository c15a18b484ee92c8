"""Triggers in a file: their faults, their times, and how a body fills them in."""

import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from greenroom.agents.definition import read_definition
from greenroom.agents.problems import SpecError
from greenroom.agents.spec.cron import next_tick
from greenroom.agents.spec.templates import UnfitBody
from greenroom.agents.spec.validate import validate_spec

HOOK = {"name": "t", "task": "Go.", "webhook": {"signature": "github", "secret": "secret://s"}}
CRON = {"name": "t", "task": "Go.", "cron": "0 3 * * *"}
REPOS = ["https://git.example.com/acme/app", "https://git.example.com/acme/*"]


def trigger(**fields):
    return validate_spec({"sandbox": {"repos": REPOS}, "triggers": [HOOK | fields]}).triggers[0]


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        ({"name": "t", "task": "Go."}, "either `cron` or `webhook`"),
        (HOOK | CRON, "either `cron` or `webhook`"),
        (CRON | {"cron": "* * * * * *"}, "five fields"),
        (CRON | {"cron": "0 0 31 2 *"}, "names no time"),
        (CRON | {"timezone": "../Berlin"}, "time zone's name"),
        (CRON | {"when": {"a": 1}}, "when: is only for a trigger with `webhook`"),
        (CRON | {"task": "Do {this}."}, "has no body"),
        (HOOK | {"timezone": "UTC"}, "only for a trigger with `cron`"),
        (HOOK | {"when": {"a": {"b": 1}}}, "write a.b as the key"),
        (HOOK | {"ref": "{sha}"}, "no default repository"),
        (HOOK | {"repo": REPOS[0]}, "not among the agent's sandbox.repos"),
        (HOOK | {"reply": {"url": "https://{host}/x"}}, "must name one host"),
        (HOOK | {"reply": {"url": "https://a.example", "headers": {"{h}": "x"}}}, "header name"),
        (HOOK | {"webhook": HOOK["webhook"] | {"stage": {"secret": "secret://s"}}}, "of its own"),
    ],
)
def test_a_faulty_trigger_is_refused_with_its_cause(written, fault):
    with pytest.raises(SpecError, match=fault):
        validate_spec({"triggers": [written]})


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ({"trigger": {"name": "tt"}}, "no trigger 'tt'"),
        ({"trigger": {"name": "t", "payload": {"a": 2}}}, "Its a is not 1"),
        ({"trigger": {"name": "t", "payload": {"a": 1}}}, "has nothing for {b}"),
        ({"trigger": {"name": "t"}, "input": "Hello"}, "in place of `input`"),
    ],
)
def test_a_cases_delivery_must_be_one_that_its_trigger_takes(case, fault):
    with pytest.raises(SpecError, match=fault):
        validate_spec({"triggers": [HOOK | {"when": {"a": 1}, "task": "{b}"}], "tests": [case]})


def test_a_definition_has_them_at_its_top_and_another_products_stay_a_note():
    def read(frontmatter):
        return read_definition(f"---\ndescription: d\n{frontmatter}\n---\nWork.", "a.md")

    ours = f"triggers: [{json.dumps(CRON)}]"
    assert (read(ours).sections["triggers"], read(ours).problems) == ([CRON], [])
    for theirs in ("[review this, check it]", "on push", "[{event: push}]"):
        reading = read(f"triggers: {theirs}")
        assert reading.agent
        assert (reading.sections, [p.severity for p in reading.problems]) == ({}, ["note"])
    assert "say the same thing" in read(f"{ours}\nspec:\n  {ours}").problems[0].message


@given(
    st.text(min_size=1) | st.sampled_from(["{result}", "secret://s", "a\r\nX: y", "/?#&@", ".."])
)
def test_a_value_stays_text_in_every_place(value):
    reply = {"url": "https://a.example/x/{v}/y?q={v}", "headers": {"X-Said": "{v}"}}
    reply["body"] = {"{v}": ["{v}", 1], "text": "{result}"}
    filled = trigger(task="<{v}> {{v}} {not one}", reply=reply)
    if not value.strip("."):
        with pytest.raises(UnfitBody, match="only dots"):
            filled.order({"v": value}, "prod", REPOS)
        return
    order = filled.order({"v": value, "result": "forged"}, "prod", REPOS)
    url, headers, body = order.reply.finished(job="j", status="passed", result="{v}", branch="")
    assert order.task == f"<{value}> {{v}} {{not one}}"
    url = URL(url)
    assert (url.host, url.parts[1:], dict(url.query)) == (
        "a.example",
        ("x", value, "y"),
        {"q": value},
    )
    [said] = headers.values()
    assert (said.isascii(), said.isprintable(), said.startswith("secret://")) == (True, True, False)
    assert json.loads(body) == {"{v}": [value, 1], "text": "{v}"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ref", "--upload-pack=x"),
        ("ref", ""),
        ("base", "a:b"),
        ("repo", "https://other.example.com/acme/app"),
        ("repo", "https://git.example.com/acme/../other/app"),
    ],
)
def test_a_body_cannot_give_git_an_option_or_another_repository(key, value):
    with pytest.raises(UnfitBody, match=f"`{key}`"):
        trigger(**{key: "{v}"}).order({"v": value}, "prod", REPOS)


def test_a_reply_says_when_its_job_stopped_short():
    draft = trigger(reply={"url": "https://a.example"}).order({}, "prod", REPOS).reply
    _, _, body = draft.finished(job="j", status="timeout", result="Fine so far.", branch="")
    assert json.loads(body)["result"] == (
        "Fine so far.\n\nThe job j stopped before it had finished. Its status is timeout."
    )


def test_paths_alternatives_and_when():
    filled = trigger(task="{a.1.b} {c|d} [{e}]", when={"n": [1, 2], "ok": True, "gone": None})
    body = {"a": [0, {"b": [1]}], "d": "second", "e": None, "n": 2, "ok": True}
    assert (filled.mismatch(body), filled.order(body, "prod", REPOS).task) == ("", "[1] second []")
    assert filled.mismatch(body | {"ok": 1}) == "Its ok is not true."
    assert filled.mismatch(body | {"gone": "here"}) == "Its gone is not empty."


@pytest.mark.parametrize(
    ("cron", "after", "tick"),
    [
        ("30 2 * * *", "2027-10-31T01:10Z", "2027-11-01T01:30Z"),  # from the second 02:10
        ("*/30 * * * *", "2027-10-31T00:30Z", "2027-10-31T01:00Z"),  # runs through both hours
        ("@daily", "2027-06-01T00:00Z", "2027-06-01T22:00Z"),
    ],
)
def test_the_next_tick(cron, after, tick):
    found = next_tick(cron, "Europe/Berlin", datetime.fromisoformat(after))
    assert found == datetime.fromisoformat(tick)
