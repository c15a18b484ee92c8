"""A new agent inherits no spending or limit, and a deletion takes nothing off a team's bill."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.platform.budgets.conftest import DOLLAR, ask, budget, rate, spent, statuses
from tests.support.command import wait_until
from tests.support.model_server import Turn, call
from tests.support.work import MAIN


def usage(api, query=""):
    return {row["group"]: row["cost_usd"] for row in api.get(f"/usage?{query}")}


def again(api, slug, team):
    api.delete(f"/agents/{slug}")
    api.post("/agents", {"name": slug, "team": team, "spec": {"llm": MAIN}})
    api.deploy(slug)


def test_a_call_in_flight_on_another_replica_stays_with_the_deleted_agent(
    one, two, settle, model_server
):
    one.patch("/agents/faq", {"team": "red"})
    budget(one, 2, "agent", "faq")
    rate(one, 2, "agent", "faq", window="day")
    settle()
    assert statuses(two) == [200]  # which that replica has yet to write
    hold = threading.Event()
    model_server.script(Turn("Late.", usage=DOLLAR, hold=hold))
    with ThreadPoolExecutor() as pool:
        late = pool.submit(ask, two)
        wait_until(lambda: len(model_server.requests) == 2)
        again(one, "faq", "blue")
        two.core.cache.clear()
        hold.set()
        old_run = late.result().headers["x-request-id"]
    assert one.get("/budgets") == one.get("/rate-limits") == []
    for scope in (("agent", "faq"), ("team", "blue"), ("company", "")):
        budget(one, 1 if scope[0] == "agent" else 50, *scope)
    one.post("/agents", {"name": "other", "team": "red"})
    budget(one, 50, "team", "red")
    settle()

    blue = one.key("user", team="blue")
    assert spent(one) == {"company": 2, "faq": 0, "blue": 0, "red": 2}
    assert blue.get("/runs") == blue.get("/usage") == one.get("/runs?agent=faq") == []
    assert blue.get("/runs?agent=faq (deleted)") == []
    assert blue.get("/overview")["last_24_hours"]["requests"] == 0
    blue.get(f"/runs/{old_run}", status=404)
    kept = one.get(f"/runs/{old_run}")
    assert (kept["agent"], kept["cost_usd"], kept["input"]) == ("faq (deleted)", 1, None)

    first, second = ask(two), ask(two)
    assert (first.status_code, second.status_code) == (200, 429)
    assert "budget of the agent faq is spent" in second.text
    settle()
    assert spent(one) == {"company": 3, "faq": 1, "blue": 1, "red": 2}
    assert usage(one) == {"faq": 1, "faq (deleted)": 2}
    assert usage(one, "agent=faq (deleted)") == {"faq (deleted)": 2}
    assert usage(blue) == usage(one, "agent=faq") == {"faq": 1}
    [run] = blue.get("/runs")
    assert run["agent"] == blue.get(f"/runs/{run['id']}")["shares"][0]["agent"] == "faq"


def test_a_leads_copy_of_a_deleted_subagent_spends_nothing_of_the_next(one, model_server):
    one.patch("/agents/faq", {"team": "red"})
    spec = {"llm": MAIN, "sub_agents": ["faq"], "execution": {"compact": False}}
    one.post("/agents", {"name": "lead", "team": "red", "spec": spec})
    old = one.promote("lead")["bundle"]
    red = one.key("release", team="red")
    one.patch("/agents/lead", {"sub_agents": []})
    one.promote("lead")
    again(one, "faq", "blue")
    budget(one, 0, "agent", "faq")

    one.connect(model_server, teams=["red"], price_in_per_mtok=1, price_out_per_mtok=2)
    assert red.deploy("lead", "prod", bundle=old)["warnings"] == []
    model_server.script(call("ask_faq", message="Go"))
    assert red.chat("lead", "Hi", "prod")["status"] == "done"

    assert model_server.requests[-1].results == ["Yes."]
    assert spent(one) == {"faq": 0}
    assert usage(one)["faq (deleted)"] == 1
    assert one.key("view", team="blue").get("/usage") == []
