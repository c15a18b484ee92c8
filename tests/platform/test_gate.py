def cases(**statuses):
    return [{"name": name, "status": status} for name, status in statuses.items()]


def add_connection(platform, **fields):
    entry = {"name": "main", "base_url": "https://llm.example.com/v1", "model_name": "small"}
    platform.post("/catalog/llm", entry | fields)


def test_production_wants_the_latest_full_run_to_have_passed(platform):
    platform.agent("a")
    assert "no test run" in platform.deploy("a", "prod", status=409)["detail"]
    platform.record_test_run("a")
    platform.record_test_run("a", "failed", results=cases(one="passed", two="failed", six="error"))
    for no_verdict in ({"full": False}, {"status": "running"}, {"status": "cancelled"}):
        platform.record_test_run("a", **no_verdict)
        assert ": two, six." in platform.deploy("a", "prod", status=409)["detail"]
    assert platform.get("/agents/a")["prod"] is None
    platform.record_test_run("a")
    promoted = platform.deploy("a", "prod")
    assert (promoted["version"], promoted["url"]) == (1, f"{platform.url}/gw/a")
    assert promoted["mock"] and "the mock" in promoted["warnings"][0]
    assert len(promoted["gate"]["runs"]) == 6


def test_naming_a_bundle_is_no_way_around_the_gate(platform):
    untested = platform.staged("a")["bundle"]
    platform.deploy("a", "prod", bundle=untested, status=409)
    platform.deploy("a", "prod", force=True, status=422)
    platform.agent("b")
    platform.deploy("a", "prod", bundle=platform.promote("b")["bundle"], status=404)


def test_editing_a_skill_a_sub_agent_or_a_connection_makes_the_evidence_stale(platform):
    add_connection(platform)
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.agent("helper", skills=["tone"], llm={"connection": "main"})
    platform.agent("lead", sub_agents=["helper"])
    for edit in (
        lambda: platform.post("/catalog/skills", {"name": "tone", "content": "Be rude."}),
        lambda: platform.patch("/agents/helper", {"instructions": "Guess."}),
        lambda: add_connection(platform, model_name="large"),
    ):
        live = platform.promote("lead")["bundle"]
        edit()
        refused = platform.deploy("lead", "prod", status=409)
        assert [error["path"] for error in refused["errors"]] == ["helper", "lead"]
        assert platform.get("/agents/lead")["prod"]["bundle"] == live
    platform.record_test_run("lead")
    assert "'helper' has no test run" in platform.deploy("lead", "prod", status=409)["detail"]


def test_a_model_that_only_production_has_needs_a_run_of_its_own(platform):
    add_connection(platform)
    platform.agent("helper", llm={"connection": "main", "prod": {"model": "large"}})
    platform.agent("lead", sub_agents=["helper"])
    for slug in ("helper", "lead"):
        platform.record_test_run(slug)
    for slug in ("helper", "lead"):
        first = platform.get("/agents/lead/gate")["obstacles"][0]
        assert f"'{slug}' has no test run on production's model" in first["message"]
        platform.record_test_run(slug, models="prod")
    platform.deploy("lead", "prod")


def test_promotion_reports_and_audits_the_cases_that_were_weakened(platform):
    tests = [{"name": name, "input": "x", "expect_contains": "y"} for name in ("a", "b", "c")]
    platform.agent("faq", tests=tests)
    platform.promote("faq")
    platform.patch("/agents/faq", {"tests": [tests[0], {"name": "b", "input": "x"}]})
    platform.record_test_run("faq", "failed")
    for report in (platform.promote("faq")["gate"], platform.get("/audit")[0]["detail"]):
        assert (report["cases_removed"], report["cases_changed"]) == (["c"], ["b"])
        assert [run["status"] for run in report["runs"]] == ["failed", "passed"]


def test_a_bundle_that_was_in_production_is_restored_with_nothing_resolved_or_tested(platform):
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.agent("a", skills=["tone"])
    good = platform.promote("a")["bundle"]
    platform.deploy("a", "prod", bundle="previous", status=409)
    platform.record_test_run("a", "failed")
    platform.patch("/agents/a", {"skills": None})
    platform.delete("/catalog/skills/tone")
    bad = platform.promote("a")["bundle"]
    restored = platform.deploy("a", "prod", bundle="previous")
    assert (restored["bundle"], restored["version"]) == (good, 1)
    assert platform.deploy("a", "prod", bundle=bad[:8])["bundle"] == bad
    platform.deploy("a", "prod", bundle="%" * 8, status=404)
    assert [r["bundle"] for r in platform.get("/agents/a/releases")] == [bad, good, bad, good]


def test_a_missing_catalog_entry_fails_the_deploy_and_suggests_a_name(platform):
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.agent("a", skills=["tones"], mcps=["crm"], llm={"connection": "main"})
    refused = platform.deploy("a", status=422)
    assert {e["path"] for e in refused["errors"]} == {"skills[0]", "mcps[0]", "llm.connection"}
    assert "Did you mean 'tone'?" in refused["detail"]
