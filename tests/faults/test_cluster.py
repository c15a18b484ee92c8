"""Faults, one after another in a seeded order, on a cluster under load."""

import os
import random
import time
from collections import Counter

import pytest
import sqlalchemy as sa

from greenroom.platform.storage import tables
from tests.faults import faults
from tests.faults.checks import CHECKS, Evidence, unnoticed_forgeries, violations
from tests.faults.cluster import Cluster, eventually
from tests.faults.load import Load, Model

pytestmark = [pytest.mark.faults, pytest.mark.timeout(1200)]

SEED = int(os.environ.get("FAULTS_SEED", "1"))


def endure(greenroom, model_server, plan, *, model_failed=False, **env):
    model, started = Model(model_server), time.monotonic()
    with Cluster(greenroom, **env) as cluster:
        cluster.start()
        cluster.replicas[0].connect(model_server)
        with Load(cluster, SEED) as load:
            for fault in random.Random(SEED).sample(plan, len(plan)):
                load.wait_for_service()
                print(f"{time.monotonic() - started:4.0f} s  {fault.__name__}")
                model.hold()
                fault(faults.Scene(cluster, load, model))
                cluster.replenish()
            load.wait_for_service()
        results = settle(cluster)
        evidence = Evidence.gather(cluster, load, model, results, model_failed=model_failed)
    report(evidence)
    assert not violations(evidence), "\n".join(violations(evidence))
    return evidence


def settle(cluster):
    """With no client left, work ends by itself, and each process stops cleanly.

    Returns the result of each job.
    """
    for table in (tables.test_runs, tables.jobs):
        unfinished = sa.select(table.c.id).filter_by(finished_at=None)
        eventually(lambda query=unfinished: not cluster.sql(query))
    jobs = cluster.sql(sa.select(tables.jobs.c.id))
    results = {id: cluster.replicas[0].get(f"/jobs/{id}")["result"] for (id,) in jobs}
    for api in cluster.replicas:
        api.get("/ready")
        api.stop()
    for worker in cluster.workers:
        worker.terminate()
        assert worker.wait() == 0
    return results


def report(evidence):
    print(f"seed {SEED}, {len(evidence.ledger)} requests")
    for kind in sorted({entry.kind for entry in evidence.ledger}):
        told = Counter(entry.status or "broken" for entry in evidence.ledger if entry.kind == kind)
        print(f"  {kind}: {dict(told)}")


def test_it_survives_faults_of_its_processes_and_its_database(greenroom, model_server):
    plan = [
        faults.kill_a_replica,
        faults.kill_a_worker,
        faults.restart_the_database,
        faults.crash_the_database,
        faults.freeze_a_replica_that_holds_the_change_lock,
        faults.keep_a_worker_waiting_for_a_lock,
    ]
    evidence = endure(greenroom, model_server, plan, GREENROOM_MODEL_STALL_S="600")
    assert list(unnoticed_forgeries(evidence)) == []
    print(f"{len(CHECKS)} checks noticed all {sum(map(len, CHECKS.values()))} forgeries")


def test_behind_pgbouncer_no_request_fails(greenroom, model_server):
    evidence = endure(greenroom, model_server, [faults.kill_a_worker], pool_size=4)
    assert [each for each in evidence.ledger if each.status not in (200, 202, 409)] == []


def test_it_survives_faults_behind_pgbouncer(greenroom, model_server):
    plan = [faults.kill_a_replica, faults.freeze_a_replica_that_holds_the_change_lock]
    endure(greenroom, model_server, plan, pool_size=4)


def test_it_survives_a_model_that_stalls_or_drops(greenroom, model_server):
    plan = [
        faults.stall_before_the_first_word,
        faults.stall_in_mid_answer,
        faults.drop_in_mid_answer,
    ]
    patience = {"GREENROOM_MODEL_STALL_S": "2", "GREENROOM_MODEL_RETRIES": "1"}
    endure(greenroom, model_server, plan, model_failed=True, **patience)
