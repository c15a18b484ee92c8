"""What the pages of runs and of usage cost with a million runs, against ten thousand."""

import json
import random
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from benchmarks.measure import clean_folder, least, report
from greenroom.platform.config import Config
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.migrate import migrating, upgrade
from greenroom.platform.storage.types import now
from tests.support.console import Console
from tests.support.platform import PlatformServer
from tests.support.postgres import Postgres

FEW, MANY = 10_000, 1_000_000
AGENTS = [f"agent-{number}" for number in range(10)]
BEFORE_TOTALS = "0016"  # The upgrade from there counts and indexes the runs.
AT_ONCE = 10_000
AS_TEXT = {dict: json.dumps, datetime: lambda at: at.isoformat(" ", "microseconds")[:26]}


def made_up(chance, number, count, end):
    """One of `count` runs that are spread evenly over 30 days, with a trace for one in ten."""
    at, failed = end - timedelta(days=30 * (1 - number / count)), chance.random() < 0.05
    run = {"id": f"run_{chance.getrandbits(96):024x}", "agent": chance.choice(AGENTS)}
    run |= {"env": "stage" if chance.random() < 0.1 else "prod", "version": 1}
    run |= {"bundle": f"{at.day % 5}" * 64, "key_id": f"key_{chance.randrange(5)}"}
    run |= {"channel": chance.choice(["openai", "openai", "mcp"]), "user": f"user-{number % 150}"}
    run |= {"model": f"main/model-{chance.randrange(3)}", "status": "error" if failed else "done"}
    run |= {"tokens_in": 900, "tokens_out": 90, "cost_usd": 0.004, "started_at": at}
    run |= {"duration_ms": int(chance.lognormvariate(7, 0.8)), "day": at.date().isoformat()}
    trace = {"steps": [], "input": f"Where is my order {number}?", "output": "It is on its way."}
    return run, None if number % 10 else {"id": run["id"], "trace": trace}


def insert(db, table, rows):
    """Fills only the given columns, through the driver: SQLAlchemy would take minutes."""
    into = "{} ({})".format(table.name, ", ".join(f'"{name}"' for name in rows[0]))
    values = [[*row.values()] for row in rows]
    for place, first in enumerate(values[0]):
        if as_text := AS_TEXT.get(type(first)):
            for row in values:
                row[place] = as_text(row[place])
    cursor = db.connection.cursor()
    if db.dialect.name == "sqlite":
        cursor.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * len(rows[0]))})", values)
    else:
        with cursor.copy(f"COPY {into} FROM STDIN") as copy:
            for row in values:
                copy.write_row(row)


def fill(config, count):
    chance, end, engine = random.Random(count), now(), Database(config.database).engine
    with migrating(engine) as db:
        upgrade(db, BEFORE_TOTALS)
        if db.dialect.name == "sqlite":  # The indexes stay in memory while they are filled.
            db.exec_driver_sql("PRAGMA cache_size = -500000")
        first = {"version": 1, "created_at": end}
        agent, saved = first | {"updated_at": end}, first | {"source": "apply", "created_by": ""}
        insert(db, tables.agents, [agent | {"slug": s, "profile": {"name": s}} for s in AGENTS])
        insert(db, tables.versions, [saved | {"agent": slug, "spec": {}} for slug in AGENTS])
        for start in range(0, count, AT_ONCE):
            numbers = range(start, min(count, start + AT_ONCE))
            runs, traces = zip(*(made_up(chance, n, count, end) for n in numbers), strict=True)
            insert(db, tables.runs, runs)
            insert(db, tables.run_traces, [*filter(None, traces)])
    engine.dispose()  # The upgrade gets a connection as a server has it.
    started = time.monotonic()
    with migrating(engine) as db:
        upgrade(db)
    print(f"  The upgrade of {count:,} runs took {time.monotonic() - started:.1f} s.")
    with engine.begin() as db:
        rated = sa.select(tables.runs.c.id, sa.literal(0), tables.runs.c.started_at)
        rated = rated.where(tables.runs.c.id.endswith("0"))
        db.execute(tables.run_feedback.insert().from_select(["id", "score", "at"], rated))
        if db.dialect.name == "postgresql":  # as its autovacuum would soon
            db.exec_driver_sql("ANALYZE")
    engine.dispose()


@contextmanager
def serving(folder, url, count):
    folder.mkdir()
    fill(Config(data_dir=folder, database_url=url), count)
    with PlatformServer(folder, database_url=url, works=False) as server:
        [middle] = server.get(f"/runs?agent=agent-0&limit=1&offset={count // len(AGENTS) // 2}")
        yield server, Console(server.url, server.token), middle["id"]


def milliseconds(address, server, console, middle):
    started, address = time.perf_counter(), address.format(middle=middle)
    in_api = address.startswith("/api")
    response = console.http.get(address, headers=server.headers if in_api else {})
    assert response.status_code == 200, response.text
    return (time.perf_counter() - started) * 1000


def deleting(server, slug):
    started = time.perf_counter()
    server.delete(f"/agents/{slug}")
    return (time.perf_counter() - started) * 1000


PAGES = {
    "A page of runs": "/agents/agent-0/runs",
    "A page from the middle": "/agents/agent-0/runs?before={middle}",
    "A page of errors": "/agents/agent-0/runs?error=true",
    "A page of bad feedback": "/agents/agent-0/runs?feedback=0",
    "GET /api/runs": "/api/runs?limit=50",
    "GET /api/runs of one user": "/api/runs?limit=50&user=user-7",
    "GET /api/runs with a rare word": "/api/runs?text=7770",
    "The usage page": "/agents/agent-0/usage",
    "GET /api/usage by model": "/api/usage?by=model",
    "The dashboard": "/",
}
COMMON_WORD = "/agents/agent-0/runs?text=order"


def measure(name, folder, new_url, many):
    print(name)
    with ExitStack() as stack:
        sides = [
            stack.enter_context(serving(folder / f"{name}-{count}", new_url(), count))
            for count in (FEW, many)
        ]

        def times(address):
            return least(*(partial(milliseconds, address, *side) for side in sides), rounds=15)

        for what, address in PAGES.items():
            small, large = times(address)
            report(f"  {what}", large / small, 2, detail=f"{small:.1f} ms, {large:.1f} ms")
        print("  A word that every kept text has: {:.1f} ms, {:.1f} ms".format(*times(COMMON_WORD)))
        deletions = (min(deleting(server, slug) for slug in AGENTS[:3]) for server, *_ in sides)
        print("  Deleting an agent: {:.0f} ms, {:.0f} ms".format(*deletions))


def main(many=MANY):
    print(f"With {many:,} runs against {FEW:,}:")
    with clean_folder() as folder:
        measure("SQLite", folder, lambda: "", many)
        with Postgres() as postgres:
            measure("PostgreSQL", folder, postgres.new_database, many)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
