"""Creating and moving agents, the ways that could lead across teams, and what is limited to one."""

import threading
from datetime import timedelta

import pytest

from greenroom.platform.metering import ledger
from greenroom.platform.storage.tables import agents
from tests.support.command import wait_until
from tests.support.evals import need_sandbox, verdict
from tests.support.files import upload_folder
from tests.support.jobs import stopped
from tests.support.model_turns import Turn, call, say
from tests.support.people import console_as
from tests.support.triggers import SECRET, deliver, webhook
from tests.support.two_teams import in_team, member

MAIN = {"connection": "main"}
LIMITED = "is limited to teams that"


@pytest.fixture
def ana(platform, model_server):
    """She releases in sales. The agent `okapi` is in the team zebra, where she has no role."""
    model_server.respond(lambda seen: say(seen.last))
    platform.connect(model_server, price_in_per_mtok=1e5, price_out_per_mtok=1e5)
    in_team(platform, "zebra", "okapi", llm=MAIN)
    return member(platform, "ana", sales="release")


@pytest.fixture
def both(platform, ana):
    return member(platform, "bo", sales="release", zebra="release", legal="view")


def limit(platform, model_server, kind, name, *teams):
    if kind == "secret":
        return platform.put("/secrets", {"name": name, "teams": teams})["warnings"]
    return platform.connect(model_server, name, teams=teams)["warnings"]


def test_a_new_agent_goes_to_its_authors_only_team(platform, ana):
    assert ana.agent("a")["team"] == "sales"
    ana.post("/apply", {"agents": [{"name": "b", "spec": {"sub_agents": ["c"]}}, {"name": "c"}]})
    assert platform.key("user", team="sales").agent("d")["team"] == "sales"
    console = console_as(platform, "ana")
    assert console.post("/new", name="e").json()["go"] == "/agents/e"
    assert console.post("/examples", file="team.yaml").json()["go"] == "/agents/release-notes"
    assert {agent["team"] for agent in platform.get("/agents")} == {"sales", "zebra"}
    assert len(ana.get("/agents")) == len(platform.get("/agents")) - 1


def test_a_person_of_several_teams_names_one_where_they_may_edit(platform, both, greenroom):
    refused = both.post("/agents", {"name": "a"}, status=422)["detail"]
    assert refused == "team: is needed for the new agent 'a': one of sales, zebra."
    for team in ("legal", "absent"):
        assert "takes the user role there" in in_team(both, team, "a", status=403)["detail"]
    assert in_team(both, "zebra", "a")["team"] == "zebra"
    both.patch("/agents/a", {"team": "sales"}, status=403)
    console = console_as(platform, "bo")
    assert 'name="team" value="zebra"' in console.get("/new?team=zebra").text
    console.post("/examples", file="reviewer.md", team="zebra")
    assert both.get("/agents/reviewer")["team"] == "zebra"
    assert "zebra" in console.get("/").text and "zebra" in greenroom("ls", env=both.env).stdout


def test_names_that_look_the_same_are_one_team(platform, ana):
    platform.put("/promotion-rules", {"team": "Équipe  Sud ", "when": "always"})
    bo = member(platform, "bo", **{" E\u0301quipe Sud": "release"})
    assert in_team(platform, "Équipe\xa0Sud ", "a")["team"] == "Équipe Sud"
    in_team(bo, "Équipe Sud ", "b")
    key = bo.key("release", team="E\u0301quipe Sud")
    key.patch("/agents/b", {"team": "E\u0301quipe Sud"})
    assert key.post("/agents/a/ship", status=409)["waiting"]
    limited = platform.put("/secrets", {"name": "s", "value": "v", "teams": ["Équipe Sud "]})
    budget = {"scope_type": "team", "scope": "E\u0301quipe Sud", "amount_usd": 1}
    assert limited["teams"] == [platform.post("/budgets", budget)["scope"]] == ["Équipe Sud"]
    assert in_team(platform, " ", "c")["team"] == ""
    [warning] = in_team(platform, "equipe sud", "d")["warnings"]
    assert warning.startswith("Its team 'equipe sud' is new, and is not 'Équipe Sud'.")

    untidy = {"name": "c", "team": "legal "}  # as 0.1.0 stored it
    platform.sql(agents.update().filter_by(slug="c").values(profile=untidy))
    assert platform.key("user").patch("/agents/c", {"instructions": "Hi"})["team"] == "legal "
    assert member(platform, "cy", legal="view").get("/agents/c")


def test_a_taken_slug_tells_only_that(platform, ana):
    before = platform.get("/agents/okapi")
    for path, body in (("/agents", {"name": "okapi"}), ("/apply", {"agents": [{"name": "okapi"}]})):
        refused = ana.post(path, body, status=409)
        assert refused["detail"] == "The slug 'okapi' is not free. Choose another."
    assert platform.get("/agents/okapi") == before
    ana.agent("okays")
    assert ana.get("/agents/okapj", status=404)["detail"].count("okapi") == 0
    assert "Did you mean 'okays'?" in ana.get("/agents/okay", status=404)["detail"]


@pytest.mark.parametrize("way", ["sub_agents", "permissions"])
def test_no_subagent_leads_into_another_team(platform, ana, both, way):
    def linking(slug):
        if way == "sub_agents":
            return {"sub_agents": [slug]}
        return {"sandbox": {}, "permissions": {"tools": [f"Agent({slug})"]}}

    ana.agent("lead")
    console = console_as(platform, "ana")
    real, absent = (
        (
            ana.patch("/agents/lead", linking(slug), status=422)["detail"]
            + console.post("/agents/lead/spec/check", text=str(linking(slug)), version=1).text
        ).replace(slug, "SLUG")
        for slug in ("okapi", "tapir")
    )
    assert real == absent
    assert "in another team" in both.patch("/agents/lead", linking("okapi"), status=422)["detail"]


def test_a_link_that_the_whole_servers_key_made_stays_its_own(platform, ana, both, model_server):
    key = platform.key("release")
    ana.agent("lead", llm=MAIN)
    key.patch("/agents/lead", {"sub_agents": ["okapi"]})
    bundle = key.deploy("lead")["bundle"]
    model_server.script(call("ask_okapi", message="Hi"))
    ana.chat("lead", "Ask")

    ana.patch("/agents/lead", {"instructions": "The link may stay."})
    assert "subagent in another team" in ana.deploy("lead", status=422)["detail"]
    for client, named in ((ana, bundle), (both, bundle), (both, "")):
        assert "another team" in client.deploy("lead", bundle=named, status=403)["detail"]
    assert [agent["slug"] for agent in ana.get("/export?agent=lead")["agents"]] == ["lead"]
    assert [row["group"] for row in ana.get("/usage")] == ["lead"]
    assert [row["group"] for row in both.get("/usage")] == ["lead", "okapi"]
    assert console_as(platform, "ana").get("/agents/lead/deploy").status_code == 200


def test_a_remote_agent_at_this_server_has_only_the_rights_of_its_key(platform, ana):
    platform.deploy("okapi")
    url = f"{platform.gateway('okapi')}/agui"
    ana.staged("keyless", remote={"url": url})
    assert "401" in ana.chat("keyless", "Hi", status=502)["detail"]
    for team in ("sales", "zebra"):
        key = {"name": team, "value": f"Bearer {platform.key('invoke', team=team).token}"}
        platform.put("/secrets", key | {"hosts": [platform.url], "teams": [team]})
        ana.agent(team, remote={"url": url, "headers": {"Authorization": f"secret://{team}"}})
    ana.deploy("sales")
    assert "404" in ana.chat("sales", "Hi", status=502)["detail"]
    assert LIMITED in ana.deploy("zebra", status=422)["detail"]


def test_dropping_another_teams_subagent_does_not_name_its_cases(platform, ana, both):
    platform.patch("/agents/okapi", {"tests": [{"name": "stripes", "input": "Hi"}]})
    in_team(platform, "sales", "lead", sub_agents=["okapi"])
    platform.promote("lead")
    ana.patch("/agents/lead", {"sub_agents": None})
    assert ana.get("/agents/lead/gate")["cases_removed"] == ["okapi: case 1"]
    assert both.get("/agents/lead/gate")["cases_removed"] == ["okapi: stripes"]
    assert "stripes" not in str(ana.post("/agents/lead/ship"))


def test_a_refusal_names_a_role_that_can_be_granted(platform, both):
    in_team(platform, "legal", "terms")
    assert "the user role" in both.post("/agents/terms/test", status=403)["detail"]
    viewer = member(platform, "cy", legal="view")
    refused = platform.http.get(f"{platform.url}/v1/models", headers=viewer.headers)
    assert "You need the user role" in refused.text


def test_a_rollback_needs_no_subagent_that_was_deleted_since(platform, ana):
    ana.agent("helper")
    ana.agent("lead", sub_agents=["helper"])
    first = ana.post("/agents/lead/ship")["bundle"]
    ana.patch("/agents/lead", {"sub_agents": None})
    ana.post("/agents/lead/ship")
    ana.post("/agents/helper/stop", {"env": "prod"})
    ana.delete("/agents/helper")
    in_team(platform, "zebra", "helper", instructions="Another one.")
    platform.record_test_run("helper", "failed", [{"name": "stripes", "status": "failed"}])
    preview = console_as(platform, "ana").get(f"/agents/lead/deploy/{first}")
    assert preview.status_code == 200 and "stripes" not in preview.text
    assert ana.deploy("lead", "prod", bundle="previous")["bundle"] == first


def test_a_move_names_the_links_that_cross_and_what_is_lost(platform, ana, model_server):
    ana.agent("helper", llm=MAIN)
    ana.staged("lead", sub_agents=["helper"])
    limit(platform, model_server, "connection", "main", "sales")
    move = {"team": "zebra"}
    platform.patch("/agents/helper", move, headers={"X-Confirm": "ask"}, status=409)
    crossing, lost = platform.patch("/agents/helper", move)["warnings"]
    assert "'lead' and its subagent 'helper' are now in different teams" in crossing
    assert lost.startswith("lead (stage) loses the connection 'main' at once")
    ana.get("/agents/helper", status=404)


def test_memory_is_the_teams_own_unless_the_whole_servers_key_shares_it(
    platform, ana, model_server
):
    platform.patch("/agents/okapi", {"memory": {"scope": "team"}})
    platform.deploy("okapi")
    ana.staged("a", llm=MAIN, memory={"scope": "team"})
    model_server.script(call("memory__remember", content="Stripes are secret."))
    platform.chat("okapi", "Remember")
    for client, slug, recalls in ((platform, "okapi", True), (ana, "a", False)):
        model_server.script(call("memory__recall", query="stripes"))
        assert ("are secret" in client.chat(slug, "Recall")["reply"]) is recalls
    ana.patch("/agents/a", {"memory": {"scope": "org"}})
    assert "every team shares" in ana.deploy("a", status=403)["detail"]
    platform.key("user").deploy("a")


def test_the_dashboard_of_a_teams_agent_shows_only_that_team(platform, ana, model_server):
    ana.agent("a", llm=MAIN, tools=[{"type": "builtin", "name": "platform_dashboard"}])
    ana.deploy("a", status=403)
    for slug in ("a", "okapi"):
        platform.deploy(slug)
    platform.chat("okapi", "Hi")

    def report(**asked):
        model_server.script(call("platform_dashboard", **asked))
        return ana.chat("a", "Report")["reply"]

    reports = [report(kind=kind) for kind in ("overview", "tests", "deployments", "usage", "audit")]
    assert '"slug": "a"' in reports[0] and "okapi" not in "".join(reports)
    assert report(slug="okapi") == report(slug="tapir").replace("tapir", "okapi")


def test_neither_a_hash_nor_the_catalog_leads_into_another_team(platform, ana, model_server):
    folder = upload_folder(platform, {"plan.md": b"Stripes."})
    platform.patch("/agents/okapi", {"knowledge": [folder]})
    assert ana.post("/files/missing", {"refs": [folder]})["missing"] == [folder]
    ana.post("/agents", {"name": "a", "spec": {"knowledge": [folder]}}, status=422)

    skill = {"name": "tone", "content": "Be brief."}
    platform.post("/catalog/skills", skill)
    ana.post("/apply", {"skills": [skill]})
    assert (
        "whole server"
        in ana.post("/catalog/skills", skill | {"content": "x"}, status=403)["detail"]
    )
    assert "skills" not in ana.get("/export")

    platform.connect(model_server, "zebra-models", teams=["zebra"])
    assert ana.get("/catalog")["llm_connections"] == [{"name": "main"}]
    ana.agent("b", llm={"connection": "zebra-model"})
    assert "zebra-models" not in ana.deploy("b", status=422)["detail"]
    limit(platform, model_server, "connection", "main", "zebra")
    console = console_as(platform, "ana")
    assert "No model is connected" in console.get("/new").text
    console.post("/examples", file="reviewer.md")
    assert not ana.get("/agents/reviewer")["spec"]["llm"].get("connection")


def uses(url):
    """Each way in which a spec can name the secret `key` or the connection `other`."""
    headers = {"Authorization": "secret://key"}
    other = {"connection": "other"}
    reply = {"url": url, "headers": headers, "body": {"text": "{result}"}}
    return [
        {"tools": [{"name": "find", "url": url, "headers": headers}]},
        {"mcps": [{"name": "crm", "url": url, "headers": headers}]},
        {"mcps": ["crm"]},
        {"plugins": ["billing"]},
        {"remote": {"url": url, "headers": headers}},
        {"sandbox": {"repos": [f"{url}/acme/app"], "credential": "secret://key"}},
        {"notify": {"url": url, "secret": "secret://key"}},
        {"triggers": [webhook() | {"webhook": {"signature": "github", "secret": "secret://key"}}]},
        {"triggers": [{"name": "t", "cron": "0 3 * * *", "task": "Go", "reply": reply}]},
        {"llm": {"connection": "keyed"}},
        {"llm": other},
        {"llm": MAIN | {"prod": other}},
        {"llm": MAIN | {"fallback": [other]}},
        {"llm": MAIN, "judge": other},
        {"harness": {"id": "hermes"} | other},
    ]


def test_what_is_limited_to_other_teams_cannot_be_staged_tested_or_shipped(
    platform, ana, model_server, shop
):
    headers = {"Authorization": "secret://key"}
    platform.put("/secrets", {"name": "key", "value": "v", "hosts": [shop.url], "teams": ["zebra"]})
    platform.connect(model_server, "other", teams=["zebra"])
    platform.connect(model_server, "keyed", headers={"X-Key": "secret://key"})
    platform.post("/catalog/mcps", {"name": "crm", "url": shop.url, "headers": headers})
    tools = [{"name": "find", "url": shop.url}]
    platform.post("/catalog/plugins", {"name": "billing", "headers": headers, "tools": tools})
    ana.agent("a")
    for spec in uses(shop.url):
        ana.put("/agents/a/spec", spec)
        for client, path in ((ana, "deploy"), (ana, "test"), (platform, "ship")):
            refused = client.post(f"/agents/a/{path}", status=422)["detail"]
            assert LIMITED in refused and "zebra" not in refused, spec
    assert not shop.requests and not model_server.requests


def test_a_deployed_agent_loses_a_secret_at_once(platform, ana, model_server, shop):
    platform.put("/secrets", {"name": "key", "value": "the-value", "hosts": [shop.url]})
    headers = {"Authorization": "secret://key"}
    tools = [{"name": "find", "url": shop.url, "headers": headers}]
    bundle = ana.staged("a", llm=MAIN, tools=tools)["bundle"]
    ana.staged("lead", llm=MAIN, sub_agents=["a"])
    ana.staged("far", remote={"url": shop.url, "headers": headers})
    platform.patch("/agents/okapi", {"tools": tools})
    platform.deploy("okapi")

    def find(slug):
        model_server.script(call("find"))
        return platform.chat(slug, "Find")["reply"]

    assert find("a") == "ok"
    [warning] = limit(platform, model_server, "secret", "key", "zebra")
    assert warning == "These lose the secret 'key' at once: a (stage), far (stage), lead (stage)."
    assert LIMITED in find("a") and LIMITED in ana.chat("far", "Hi", status=502)["detail"]
    model_server.script(call("ask_a", message="Find"), call("find"))
    assert LIMITED in ana.post("/agents/lead/job", {"task": "Ask"})["result"]
    assert LIMITED in ana.deploy("a", bundle=bundle, status=422)["detail"]
    assert len(shop.requests) == 1
    assert find("okapi") == "ok" and shop.requests[-1].headers["Authorization"] == "the-value"

    platform.put("/secrets", {"name": "key", "value": "a-new-value"})  # which keeps its teams
    assert LIMITED in find("a")
    assert limit(platform, model_server, "secret", "key") == [] and find("a") == "ok"


def test_a_job_loses_a_secret_between_two_calls(platform, ana, model_server, shop):
    platform.put("/secrets", {"name": "key", "value": "the-value", "hosts": [shop.url]})
    tools = [{"name": "find", "url": shop.url, "headers": {"X-Key": "secret://key"}}]
    ana.staged("a", llm=MAIN, tools=tools)
    second = call("find")
    second.hold = threading.Event()
    model_server.script(call("find"), second)
    job = ana.post("/agents/a/job", {"task": "Find twice", "wait": False})
    wait_until(lambda: len(model_server.requests) == 2)
    limit(platform, model_server, "secret", "key", "zebra")
    second.hold.set()
    assert LIMITED in stopped(ana, job["id"])["result"] and len(shop.requests) == 1


def test_servers_and_repositories_lose_a_secret_and_a_rollback_warns(
    platform, ana, model_server, shop
):
    need_sandbox()
    platform.put("/secrets", {"name": "key", "value": "the-value", "hosts": [shop.url]})
    _, mcps, *_, sandbox = uses(shop.url)[:6]
    ana.staged("fixer", llm=MAIN, **sandbox)
    ana.agent("a", llm=MAIN, **mcps)
    platform.promote("a")
    ana.patch("/agents/a", {"mcps": None})
    platform.promote("a")
    limit(platform, model_server, "secret", "key", "zebra")

    assert LIMITED in "".join(ana.deploy("a", "prod", bundle="previous")["warnings"])
    assert LIMITED in "".join(ana.chat("a", "Hi", "prod")["warnings"])
    assert LIMITED in ana.post("/agents/fixer/job", {"task": "Fix"})["error"]
    assert not any("Authorization" in request.headers for request in shop.requests)


def test_triggers_and_notify_lose_their_secrets_at_once(platform, ana, model_server, shop):
    for name in ("hook", "signs"):
        platform.put("/secrets", {"name": name, "value": SECRET})
    platform.put("/secrets", {"name": "key", "value": "v", "hosts": [shop.url]})
    reply = {"url": shop.url, "headers": {"X-Key": "secret://key"}, "body": {"text": "{result}"}}
    notify = {"url": shop.url, "secret": "secret://signs"}
    ana.agent("bot", triggers=[webhook(reply=reply)], notify=notify)
    platform.promote("bot")
    for name in ("signs", "key"):
        assert "bot (prod)" in limit(platform, model_server, "secret", name, "zebra")[0]

    job = deliver(platform, {"text": "Hi"})["job"]
    wait_until(lambda: ana.request("GET", f"/jobs/{job}").text.count(f"{LIMITED} 'bot'") == 4)
    assert not shop.requests
    limit(platform, model_server, "secret", "hook", "zebra")
    deliver(platform, {"text": "Again"}, status=503)


def test_a_deployed_agent_loses_a_connection_at_once(platform, ana, model_server):
    platform.put("/secrets", {"name": "key", "value": "v", "hosts": ["127.0.0.1"]})
    platform.connect(model_server, "keyed", headers={"X-Key": "secret://key"})
    for name in ("other", "last"):
        platform.connect(model_server, name)
    other = {"connection": "other"}
    ana.staged("own", llm=other)
    ana.staged("light", llm=other, execution={"light_model": "small"})
    ana.staged("keyed", llm={"connection": "keyed"})
    ana.staged("chain", llm=MAIN | {"fallback": [other, {"connection": "last"}]})
    ana.agent("judged", llm=MAIN, judge=other, monitors=[{"name": "kind", "judge": "Is kind."}])
    platform.promote("judged")
    for slug in ("own", "light", "keyed"):
        ana.chat(slug, "Hi")

    assert "chain (stage), judged (prod), light (stage), own (stage)" in "".join(
        limit(platform, model_server, "connection", "other", "zebra")
    )
    limit(platform, model_server, "secret", "key", "zebra")
    model_server.requests.clear()
    for slug in ("own", "light", "keyed"):
        assert LIMITED in ana.chat(slug, "Hi", status=502)["detail"]
    assert not model_server.requests
    model_server.script(Turn(status=503, error="down"))
    assert "so last/scripted answered" in ana.chat("chain", "Hi")["warnings"][0]

    model_server.respond(
        lambda seen: verdict(True, "Kind.") if "judge" in seen.system else say(".")
    )
    run = ana.chat("judged", "Hi", "prod")["run"]
    wait_until(lambda: ana.get(f"/runs/{run}")["verdicts"])
    assert ana.get(f"/runs/{run}")["verdicts"][0]["status"] == "error"


def test_the_commands_limit_to_teams(platform, ana, model_server, greenroom):
    def run(*words, **options):
        return greenroom(*words, env=platform.env, **options)

    ana.staged("a", llm=MAIN)
    platform.put("/secrets", {"name": "key", "value": "v"})
    assert "Teams: sales." in run("secrets", "set", "key", "--keep-value", "--team", "sales").stdout
    assert run("secrets", "ls").stdout.split()[-1] == "sales"
    narrowed = run("connections", "set", "main", "--keep-key", "--team", "zebra")
    assert "a (stage)" in narrowed.stderr
    run("connections", "set", "main", "--keep-key", "--model", "scripted")
    assert run("connections", "ls").stdout.split()[-1] == "zebra"
    run("connections", "set", "main", "--keep-key", "--all-teams")
    ana.chat("a", "Hi")
    assert "the team sales may spend" in run("budgets", "set", "5", "--team", "sales").stdout
    for refused in (
        platform.put("/secrets", {"name": "key", "teams": ["sale"]}, status=422),
        platform.post("/budgets", budget("sale", 1), status=422),
    ):
        assert "there is no team 'sale'. Did you mean 'sales'?" in refused["detail"]
    platform.put("/secrets", {"name": "new", "teams": ["sales"]}, status=422)


def test_the_console_limits_to_teams(platform, ana, model_server):
    in_team(platform, "Sales, north", "north")
    admin = console_as(platform, "root", groups=["admins"])
    platform.post("/roles", {"group": "admins", "role": "admin"})
    admin.post("/vault", name="key", value="v", teams="zebra\r\n Sales, north \r\n")
    assert platform.get("/secrets")[0]["teams"] == ["Sales, north", "zebra"]
    assert "Sales, north" in admin.get("/vault").text
    admin.post("/vault", name="key", editing="key", teams="")
    assert platform.get("/secrets")[0]["teams"] == []

    ana.staged("a", llm=MAIN)
    form = {"name": "main", "editing": "main", "base_url": model_server.url, "teams": "zebra"}
    assert "a (stage)" in "".join(admin.post("/catalog/llm", **form).json()["warnings"])
    assert "teams" not in platform.get("/catalog")["llm_connections"][0]  # until it is confirmed

    for form, team in (({}, "Sales, north"), ({"team": " zebra "}, "zebra"), ({"team": ""}, "")):
        admin.post("/agents/north/details", name="North", **form)
        assert platform.get("/agents/north")["team"] == team


def budget(team, usd):
    return {"scope_type": "team", "scope": team, "amount_usd": usd}


def test_a_teams_budget_counts_each_call_of_its_agents_once(platform, ana, model_server):
    ana.staged("helper", llm=MAIN)
    ana.staged("lead", llm=MAIN, sub_agents=["helper"])
    model_server.script(call("ask_helper", message="Hi"))
    cost = ana.chat("lead", "Ask")["usage"]["cost_usd"]
    platform.deploy("okapi")
    platform.chat("okapi", "Hi")

    saved = platform.post("/budgets", budget("sales", cost))
    assert saved["spent_usd"] == pytest.approx(cost) and cost > 0
    platform.post("/budgets", budget("sales", cost / 2))
    for path, body in (("chat", {"message": "Hi", "env": "stage"}), ("job", {"task": "Hi"})):
        refused = platform.post(f"/agents/helper/{path}", body, status=429)
        assert "monthly budget of the team sales is spent" in refused["detail"]
    platform.chat("okapi", "Hi")


def test_a_teams_rate_limit_counts_all_its_agents(platform, ana):
    for slug in ("a", "b"):
        ana.staged(slug)
    platform.deploy("okapi")
    rate = {"scope_type": "team", "scope": "sales", "requests": 1, "window": "day"}
    platform.post("/rate-limits", rate)
    ana.chat("a", "Hi")
    assert "rate limit of the team sales" in ana.chat("b", "Hi", status=429)["detail"]
    platform.chat("okapi", "Hi")


def test_a_warm_call_within_a_team_makes_no_query(platform, ana, model_server, monkeypatch):
    # Under any budget, other replicas' totals are read twice a second, not for each call.
    monkeypatch.setattr(ledger, "FRESH", timedelta(hours=1))
    secret = {"name": "key", "value": "v", "hosts": ["127.0.0.1"], "teams": ["sales"]}
    platform.put("/secrets", secret)
    platform.connect(model_server, teams=["sales"], headers={"X-Key": "secret://key"})
    platform.post("/budgets", budget("sales", 1000))
    ana.staged("a", llm=MAIN)
    keys = platform.key("invoke", team="sales"), platform.key("invoke", owner="ana"), ana

    def calls():
        for key in keys:
            asked = {"model": "a", "messages": [{"role": "user", "content": "Hi"}]}
            assert key.openai("a").chat.completions.create(**asked).choices[0].message.content

    assert platform.queries_when_warm(calls) == []
