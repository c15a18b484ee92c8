"""Replicas, as many workers and PostgreSQL, as real processes. It signals none but these."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa

from greenroom.platform.storage.tables import leases
from tests.support.command import wait_until
from tests.support.postgres import Postgres
from tests.support.replicas import replica

LEASE_S = 12
HANG_S = 180  # only ends a test that would hang


def eventually(condition):
    return wait_until(condition, HANG_S)


class Cluster(ExitStack):
    def __init__(self, greenroom, *flags, size=2, lease_s=LEASE_S, pool_size=None, **env):
        super().__init__()
        self._greenroom, self._size, self._lease_s, self.env = greenroom, size, lease_s, env
        self._flags = flags  # of every process
        self._pool_size = pool_size  # With one, every process goes through PgBouncer.
        self.replicas, self.workers = [], []
        self.killed = set()  # pids
        self._logs = []

    def start(self):
        """All at once, on an empty database: they race to migrate it and to make a vault key."""
        self.postgres = self.enter_context(Postgres())
        url = self.env["GREENROOM_DATABASE_URL"] = self.postgres.new_database()
        if self._pool_size:
            pooled = self.postgres.pooled(url, size=self._pool_size)
            self.env["GREENROOM_DATABASE_URL"] = self.enter_context(pooled)
        url = sa.make_url(url).set(drivername="postgresql+psycopg")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
        self.replenish()

    def replenish(self):
        """As a supervisor would."""
        missing = [self._add_replica] * (self._size - len(self.replicas))
        missing += [self._add_worker] * (self._size - len(self.workers))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda add: add(), missing))

    def kill(self, process):
        self.killed.add(process.pid)
        self.replicas = [each for each in self.replicas if each.process is not process]
        self.workers = [each for each in self.workers if each is not process]
        process.kill()
        process.wait()

    @property
    def logs(self):
        return "".join(read() for read in self._logs)

    def sql(self, statement, **values):
        with self.engine.connect() as db:
            return db.execute(statement, values).all()

    def worker_of(self, work):
        query = sa.text("SELECT executor_id FROM dbos.workflow_status WHERE workflow_uuid = :id")
        [(name,)] = self.sql(query, id=work["id"])
        return next(worker for worker in self.workers if worker.pid == pid_of(name))

    def outlast_a_lease(self, worker):
        """Counts renewals, as the workers do, until there are more than a lease has."""
        seen = set()

        def renewed_often():
            held = self.sql(leases.select())
            seen.update(lease.beat for lease in held if pid_of(lease.worker) == worker.pid)
            return len(seen) > 8

        eventually(renewed_often)

    def has_lost_its_lease(self, worker):
        return worker.pid in map(pid_of, re.findall(r"Worker (\S+) lost its lease", self.logs))

    def _add_replica(self):
        started = self.enter_context(
            replica(self._greenroom, "--no-worker", *self._flags, **self.env)
        )
        started.http.timeout = 2 * HANG_S
        self._logs.append(lambda: started.stderr)
        self.replicas.append(started)

    def _add_worker(self):
        log = self.enter_context(tempfile.NamedTemporaryFile("a"))  # noqa: SIM115
        flags = ("--data-dir", "data", "--lease", self._lease_s, *self._flags)
        process = self._greenroom.start("worker", *flags, env=self.env, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        self._logs.append(read := Path(log.name).read_text)
        assert process.stdout.readline(), read()
        self.workers.append(process)


def pid_of(worker_name):
    return int(worker_name.split("-")[-2])
