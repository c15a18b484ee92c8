"""Promotions that wait for someone other than their authors."""

import pytest

from tests.support.model_server import Turn
from tests.support.people import sign_in_as
from tests.support.work import MAIN

CASE = {"name": "polite", "input": "Hello", "expect_not_contains": "Go away"}
TOOL = {"type": "builtin", "name": "calculator"}


def key(platform, name, *scopes, **fields):
    created = platform.post("/keys", {"name": name, "scopes": scopes, **fields})
    return platform.with_token(created["key"])


@pytest.fixture
def ana(platform):
    return key(platform, "ana", "release", "approve")


@pytest.fixture
def bo(platform):
    return key(platform, "bo", "release", "approve")


def require(platform, when, **holder):
    return platform.put("/promotion-rules", {"when": when, **(holder or {"agent": "faq"})})


def passed(platform, slug="faq"):
    for obstacle in platform.get(f"/agents/{slug}/gate")["obstacles"]:
        platform.record_test_run(obstacle["agent"], models=obstacle["models"])


def edited(platform, who, slug="faq", **patch):
    """Edits an agent, and leaves it tested and stored."""
    who.patch(f"/agents/{slug}", patch)
    who.deploy(slug)
    passed(platform, slug)


def waits(who, slug="faq", **fields):
    [request] = who.deploy(slug, "prod", status=409, **fields)["waiting"]
    return request


def answer(who, request, decision="allow", *, status=200, **fields):
    body = {"decision": decision, **fields}
    return who.post(f"/promotions/{request['id']}", body, status=status)


def live(platform, slug="faq"):
    return (platform.get(f"/agents/{slug}")["prod"] or {}).get("version")


@pytest.fixture
def faq(platform):
    platform.agent("faq", tests=[CASE])
    platform.promote("faq")


def test_one_ships_another_approves_and_the_next_ship_goes_live(platform, faq, ana, bo):
    ana.put("/promotion-rules", {"when": "never", "agent": "faq"}, status=403)
    require(platform, "always")
    ana.patch("/agents/faq", {"instructions": "Be kind.", "tools": [TOOL]})
    refused = ana.post("/agents/faq/ship", {"note": "For sums"}, status=409)
    [request] = refused["waiting"]
    assert "other than ana" in refused["detail"] and request["url"] in refused["detail"]
    assert waits(bo, note="Soon")["id"] == request["id"] and live(platform) == 1

    reviewer = platform.key("approve")
    assert [each["id"] for each in reviewer.get("/promotions")] == [request["id"]]
    seen = reviewer.get(f"/promotions/{request['id']}")
    assert "+instructions: Be kind." in seen["differences"][0]["diff"]
    assert seen["gate"]["rights_gained"] == ["Gains the tool calculator"]
    assert (seen["note"], seen["gate"]["runs"][0]["status"]) == ("For sums\nbo: Soon", "passed")
    assert "someone else must approve" in answer(ana, request, status=403)["detail"]
    answer(platform.key("release"), request, status=403)
    answer(bo, request, reason="Fine")
    assert "bo has allowed it" in answer(reviewer, request, "deny", status=409)["detail"]
    assert live(platform) == 1 and reviewer.get("/promotions") == []

    bo.post("/agents/faq/ship")
    assert live(platform) == 2
    entries = [e for e in platform.get("/audit?target=faq") if e["action"].startswith("promotion")]
    assert [(e["actor"], e["action"]) for e in reversed(entries)] == [
        ("admin", "promotion_rule.put"),
        ("ana", "promotion.ask"),
        ("bo", "promotion.note"),
        ("bo", "promotion.allow"),
    ]
    assert entries[0]["detail"]["bundle"] == request["bundle"]


def test_an_approval_is_of_one_bundle_in_place_of_one_other_and_opens_no_gate(
    platform, faq, ana, bo
):
    edited(platform, ana, instructions="Two")
    ana.deploy("faq", "prod")
    require(platform, "always")
    edited(platform, ana, instructions="Three")
    answer(bo, three := waits(ana))
    edited(platform, ana, instructions="Four")
    four = waits(ana)
    edited(platform, ana, instructions="Five")
    five = waits(ana)
    assert "in its place" in answer(bo, four, status=409)["detail"]

    ana.deploy("faq", "prod", bundle="previous")  # which the reviewers did not compare with
    assert "Production was given version 1" in answer(bo, five, status=409)["detail"]
    again = waits(ana, bundle=three["bundle"])
    assert again["authors"][0]["edits"] == ["faq v2", "faq v3"]
    answer(bo, again)
    platform.record_test_run("faq", "failed", bundle=three["bundle"])
    assert "failed" in ana.deploy("faq", "prod", bundle=three["bundle"], status=409)["detail"]
    assert live(platform) == 1


def test_a_refusal_stands_until_it_is_changed_or_explained(platform, faq, ana, bo):
    require(platform, "always")
    edited(platform, ana, instructions="Be rude.")
    answer(bo, waits(ana, note="CI"), "deny", reason="Too rude")
    for note in ("", "CI"):
        refused = ana.deploy("faq", "prod", status=409, note=note)
        assert "bo declined 'faq' v2: Too rude." in refused["detail"] and "waiting" not in refused
    again = waits(ana, note="Legal asked for it")
    assert platform.get(f"/promotions/{again['id']}")["declined"][0]["reason"] == "Too rude"


def test_risky_lets_words_through_and_holds_cases_and_rights(platform, faq, ana):
    require(platform, "risky")
    edited(platform, ana, instructions="Be kind.", tests=[CASE, CASE | {"name": "more"}])
    ana.deploy("faq", "prod")
    kept = platform.get("/agents/faq")["spec"]["tests"]
    ana.post("/agents/faq/stop", {"env": "prod"})  # which forgets nothing
    for patch, why in (
        ({"tests": [CASE]}, "It removes 1 case."),
        ({"tests": [CASE | {"input": "Hi"}]}, "It removes 1 case and changes 1 case."),
        ({"tests": kept, "tools": [TOOL]}, "It widens its rights."),
    ):
        edited(platform, ana, **patch)
        assert waits(ana)["why"] == why


def test_easy_rows_that_make_room_for_failures_are_a_risk(platform, ana, greenroom):
    def apply(rows):
        lines = "".join(f"case {n},Hello {n}\n" for n in range(rows))
        (greenroom.cwd / "rows.csv").write_text(f"name,input\n{lines}")
        (greenroom.cwd / "faq.yaml").write_text("tests: [{file: rows.csv, min_pass_rate: 0.5}]")
        greenroom("apply", "faq.yaml", env=ana.env)

    apply(2)
    platform.promote("faq")
    apply(4)
    said = platform.get("/agents/faq/gate")["checks_changed"]
    assert said == ["Lets 2 of its cases fail, in place of 1"]


def test_dropping_a_case_that_failed_is_said_and_under_a_rule_waits(platform, model_server, ana):
    model_server.respond(lambda seen: Turn("Go away."))
    platform.connect(model_server)
    ana.agent("faq", llm=MAIN)
    ana.post("/agents/faq/ship")
    ana.patch("/agents/faq", {"instructions": "Be rude.", "tests": [CASE]})
    assert "polite" in ana.post("/agents/faq/ship", status=409)["detail"]
    ana.patch("/agents/faq", {"tests": []})

    require(platform, "risky")
    [request] = ana.post("/agents/faq/ship", status=409)["waiting"]
    assert request["why"] == "It removes 1 case."
    require(platform, "never")
    assert ana.deploy("faq", "prod")["warnings"] == ["This removes 1 case that failed: polite."]
    assert platform.get("/promotions") == []


def test_a_canary_waits_and_its_end_a_rollback_and_a_stop_do_not(platform, faq, ana, bo):
    edited(platform, ana, instructions="Two")
    two = ana.deploy("faq", "prod", canary=20)["bundle"]
    require(platform, "always")
    ana.deploy("faq", "prod", canary=10)
    request = waits(ana, canary=50)
    assert waits(ana)["id"] == waits(ana, bundle=two)["id"] == request["id"]
    assert ana.deploy("faq", "prod", bundle="previous")["ended_canary"]["status"] == "rolled_back"
    waits(ana, bundle=two)  # It was never everyone's, so this is no rollback.
    assert ana.post("/agents/faq/ship", {"canary": 5}, status=409)["waiting"]

    answer(bo, request)
    for share in ({"canary": 5}, {"canary": 50}, {}):
        ana.deploy("faq", "prod", **share)
    assert ana.deploy("faq", "prod", bundle="previous")["version"] == 1
    ana.post("/agents/faq/stop", {"env": "prod"})
    assert ana.deploy("faq", "prod", bundle=two)["version"] == 2


def test_a_team_s_rule_outlives_its_agent_and_is_not_lifted_by_the_agent_s(platform, faq, ana):
    assert "No agent belongs" in require(platform, "risky", team="Support")["warnings"][0]
    platform.patch("/agents/faq", {"team": "Support"})
    assert "still holds" in require(platform, "never")["warnings"][0]
    ana.patch("/agents/faq", {"team": ""}, status=403)
    platform.put("/promotion-rules", {"when": "always", "agent": "fqa"}, status=404)
    platform.put("/promotion-rules", {"when": "always"}, status=422)

    ana.delete("/agents/faq")
    ana.agent("faq")
    edited(platform, ana)
    request = waits(ana)
    assert request["why"] == "It is its first release."
    assert [author["name"] for author in request["authors"]] == ["ana"]
    rules = [(each["agent"], each["team"]) for each in platform.get("/promotion-rules")]
    assert rules == [("faq", None), (None, "Support")]


def test_a_lead_does_not_take_a_guarded_subagent_past_its_rule(platform, faq, ana, bo):
    require(platform, "always")
    ana.patch("/agents/faq", {"instructions": "Two"})
    ana.agent("lead", sub_agents=["faq"])
    [request] = ana.post("/agents/lead/ship", status=409)["waiting"]
    assert request["agent"] == "faq" and waits(ana, "lead")["id"] == request["id"]
    assert (live(platform), live(platform, "lead")) == (1, None)
    answer(bo, request)
    ana.post("/agents/lead/ship")

    require(platform, "always", agent="lead")
    ana.patch("/agents/faq", {"instructions": "Three"})
    [request] = ana.post("/agents/lead/ship", status=409)["waiting"]
    assert request["agent"] == "lead"
    answer(platform.key("approve", agents=["lead"]), request, status=404)
    assert platform.key("approve", agents=["lead"]).get("/promotions") == []
    assert len(platform.key("approve", agents=["lead", "faq"]).get("/promotions")) == 1
    assert platform.get("/promotions?offset=1") == []
    answer(bo, request)  # which has shown the subagent's change too
    ana.post("/agents/lead/ship")
    assert live(platform) == 3


def test_a_lead_that_production_ran_does_not_wait_for_its_subagent(platform, ana):
    ana.staged("faq")
    ana.agent("lead", sub_agents=["faq"])
    first = platform.promote("lead")["bundle"]
    ana.patch("/agents/lead", {"instructions": "Two"})
    platform.promote("lead")
    require(platform, "always")
    ana.post("/agents/lead/rollback", {"version": 1})
    assert ana.deploy("lead", "prod")["bundle"] == first
    assert ana.post("/agents/lead/ship", status=409)["waiting"]  # which would release faq itself


def test_the_authors_are_all_who_edited_any_part_and_whoever_asks(platform, ana, bo):
    cy, di = (key(platform, name, "release", "approve") for name in ("cy", "di"))
    bo.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    bo.agent("helper", skills=["tone"])
    bo.agent("faq", sub_agents=["helper"])
    assert not [text for text in bo.post("/agents/faq/ship")["warnings"] if "edits" in text]
    bo.patch("/agents/faq", {"instructions": "Oops."})
    bo.post("/agents/faq/rollback", {"version": 1})
    bo.patch("/agents/faq", {"owner": "Bo"})  # None of these is in a bundle.
    cy.post("/catalog/skills", {"name": "tone", "content": "Be brief."})
    cy.patch("/agents/helper", {"instructions": "Help."})
    ana.patch("/agents/faq", {"objective": "Answers.", "instructions": "Answer."})

    require(platform, "always")
    [request] = di.post("/agents/faq/ship", status=409)["waiting"]
    assert [each["name"] for each in request["authors"]] == ["cy", "ana", "di"]
    for author in (cy, ana, di):
        answer(author, request, status=403)
    answer(bo, request)
    said = "This takes along edits by someone else: cy (the skill tone, helper v2)."
    assert [w for w in ana.post("/agents/faq/ship")["warnings"] if "edits" in w] == [said]


def test_who_described_an_agent_is_an_author_of_its_first_release(platform, ana, bo):
    ana.staged("faq")
    require(platform, "always")
    edited(platform, bo, objective="Answers.")
    request = waits(ana, note="Fixed the refunds")
    answer(bo, request, status=403)
    answer(bo, request, "deny")
    assert "waiting" not in ana.deploy("faq", "prod", status=409, note="Fixed the refunds ")
    assert waits(ana, note="Fixed")["id"] != request["id"]


def test_a_person_is_one_author_by_any_credential_and_reviews_only_their_team(platform, faq):
    platform.patch("/agents/faq", {"team": "support"})
    require(platform, "always", team="support")
    people = {}
    for name, team in (("ana", "support"), ("bo", "support"), ("cy", "sales")):
        people[name] = sign_in_as(platform, name)
        for role in ("release", "approve"):
            platform.post("/roles", {"role": role, "team": team, "person": name})
    edited(platform, key(platform, "laptop", "user", owner="ana"), instructions="Two")
    request = waits(key(platform, "ci", "release"))

    answer(people["ana"], request, status=403)
    answer(key(platform, "phone", "approve", owner="ana"), request, status=403)
    absent = people["cy"].get("/promotions/promotion_0", status=404)
    assert people["cy"].get(f"/promotions/{request['id']}", status=404) == absent
    assert answer(people["cy"], request, status=404) == absent
    assert people["cy"].get("/promotions") == platform.key("invoke").get("/promotions") == []
    answer(people["bo"], request)
    assert people["ana"].deploy("faq", "prod")["version"] == 2
