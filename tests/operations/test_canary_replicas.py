"""A canary on two real processes and PostgreSQL. `bench_canary` times its rollback."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.canaries import (
    NEW,
    OLD,
    POLITE,
    RUDE,
    report,
    says_its_instructions,
    sides,
    users,
)
from tests.support.command import wait_until
from tests.support.replicas import replica
from tests.support.work import MAIN


def test_a_user_keeps_their_side_and_a_rollback_happens_once(
    greenroom, model_server, postgres, shop
):
    env = {"GREENROOM_DATABASE_URL": postgres.new_database(migrated=True)}
    flags = "--allow-host", "127.0.0.1"
    model_server.respond(says_its_instructions)
    with (
        replica(greenroom, *flags, **env) as first,
        replica(greenroom, *flags, **env) as second,
        ThreadPoolExecutor() as pool,
    ):

        def on_both(ask):
            return list(pool.map(ask, (first, second)))

        def ship_canary(instructions):
            first.patch("/agents/faq", {"instructions": instructions})
            first.post("/agents/faq/ship", {"canary": 50})
            wait_until(lambda: instructions in sides(second, users(24)).values())

        first.connect(model_server)
        first.put("/secrets", {"name": "hook", "value": "whsec_" + "A" * 32})
        notify = {"url": f"{shop.url}/hook", "secret": "secret://hook"}
        first.agent("faq", llm=MAIN, instructions=OLD, monitors=[POLITE], notify=notify)
        first.post("/agents/faq/ship")
        ship_canary(NEW)
        here, there = on_both(lambda api: sides(api, users(24)))
        assert here == there and set(here.values()) == {OLD, NEW}
        counted = on_both(report)[0]["errors"]
        assert counted["canary"]["users"] == list(here.values()).count(NEW)

        ship_canary(RUDE)
        on_both(lambda api: sides(api, users(60)))
        wait_until(lambda: all(each["status"] == "rolled_back" for each in on_both(report)))

        wait_until(lambda: on_both(lambda api: {*sides(api, users(24)).values()}) == [{OLD}] * 2)
        wait_until(lambda: report(first)["outbox"][0]["status"] == "sent")
        actions = [each["action"] for each in first.get("/audit")]
        assert actions.count("canary.rolled_back") == len(shop.bodies) == 1
        assert len(report(second)["outbox"]) == 1
        assert "Traceback" not in first.stderr + second.stderr
