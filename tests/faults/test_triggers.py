"""Each tick and each delivery makes one job, while replicas and workers are killed."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import httpx2
import pytest
import sqlalchemy as sa

from greenroom.platform.storage import tables
from greenroom.platform.storage.database import lock_for_change
from greenroom.platform.storage.types import now
from tests.faults.cluster import Cluster, eventually
from tests.support.triggers import SECRET, sign, webhook

pytestmark = [pytest.mark.faults, pytest.mark.timeout(600)]

ROUNDS, DELIVERIES, SCHEDULES = 2, 10, 4
WAITING = sa.text("SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
TICKING = sa.text(
    "SELECT workflow_uuid FROM dbos.workflow_status "
    "WHERE queue_name = 'cron' AND status = 'PENDING'"
)


def send(cluster, number):
    """As a sender does: again and again, at any replica, until one says 202."""
    data = json.dumps({"text": f"delivery {number}"})

    def attempt():
        with suppress(httpx2.TransportError, RuntimeError):
            api = random.choice(cluster.replicas)
            headers = sign("standard", data, id=f"msg_{number}")
            answer = api.http.post(f"{api.url}/hooks/bot/hook", content=data, headers=headers)
            return answer.status_code == 202 and answer.json()["job"]

    return number, eventually(attempt)


def make_due(cluster):
    """Brings each schedule's tick into the past, so that the test need not wait for one."""
    with cluster.engine.begin() as db:
        lock_for_change(db)
        db.execute(tables.schedules.update().values(due_at=now() - timedelta(days=9)))


def test_each_tick_and_each_delivery_makes_one_job(greenroom, shop):
    never = f"0 0 1 {(now().month + 5) % 12 + 1} *"
    crons = [{"name": f"c{n}", "task": f"tick {n}", "cron": never} for n in range(SCHEDULES)]
    hook = webhook("standard", max_concurrent=2, reply={"url": shop.url, "body": {"to": "{text}"}})
    unended = sa.select(tables.jobs.c.id).filter_by(finished_at=None)
    due = tables.schedules.select().where(tables.schedules.c.due_at <= sa.bindparam("at"))
    unanswered = tables.deliveries.select().filter_by(reply="pending")
    sending = []
    with Cluster(greenroom, "--allow-host", shop.host, lease_s=6) as cluster:
        cluster.start()
        api = cluster.replicas[0]
        api.put("/secrets", {"name": "hook", "value": SECRET})
        api.agent("bot", triggers=[hook, *crons])
        api.post("/agents/bot/ship", {})
        with ThreadPoolExecutor(2 * DELIVERIES) as pool:
            for round in range(ROUNDS):
                with cluster.engine.begin() as db:
                    # All that would make a job stops here, in its transaction, and some die there.
                    db.execute(sa.text("LOCK TABLE deliveries IN SHARE MODE"))
                    make_due(cluster)
                    numbers = [*range(round * DELIVERIES, (round + 1) * DELIVERIES)] * 2
                    sending += [pool.submit(send, cluster, number) for number in numbers]
                    eventually(lambda: len(cluster.sql(WAITING)) >= 3)
                    busy = eventually(lambda: cluster.sql(TICKING))[0][0]
                    cluster.kill(cluster.worker_of({"id": busy}))
                    cluster.kill(cluster.replicas[round % 2].process)
                cluster.replenish()
                eventually(lambda: not cluster.sql(due, at=now()))
                answers = {each.result() for each in sending}
                eventually(lambda: not (cluster.sql(unended) or cluster.sql(unanswered)))
        jobs = cluster.sql(tables.jobs.select())

    assert len(answers) == ROUNDS * DELIVERIES  # Both sendings of each got the same job.
    assert sorted(j.id for j in jobs if j.trigger == "hook") == sorted(id for _, id in answers)
    ticks = sorted(job.trigger for job in jobs if job.trigger != "hook")
    assert ticks == sorted([cron["name"] for cron in crons] * ROUNDS)
    assert {job.status for job in jobs} == {"passed"}
    replies = {
        (r.headers["webhook-id"], body) for r, body in zip(shop.requests, shop.bodies, strict=True)
    }
    assert sorted(json.loads(body)["to"] for _, body in replies) == sorted(
        f"delivery {number}" for number, _ in answers
    )
