"""What must hold after any faults. Each check compares the clients' ledger with the database.

A check yields what is wrong. Beside it stands a forgery that it has to notice.
"""

import pickle
import re
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from greenroom.platform.storage import tables
from tests.faults.cluster import pid_of
from tests.faults.load import Entry

CHECKS = {}


@dataclass
class Evidence:
    ledger: list
    asked: Counter  # of the model, by message
    killed: set  # pids
    logs: str
    rows: dict  # by table
    results: dict  # by job, as the database has them encrypted
    model_failed: bool

    @classmethod
    def gather(cls, cluster, load, model, results, *, model_failed=False):
        rows = {
            name: [row._asdict() for row in cluster.sql(sa.select(table))]
            for name, table in tables.metadata.tables.items()
        }
        asked = Counter(seen.last for seen in model.server.requests)
        return cls(load.ledger, asked, cluster.killed, cluster.logs, rows, results, model_failed)

    def acknowledged(self, *kinds):
        return [entry for entry in self.ledger if entry.kind in kinds and entry.acknowledged]

    def where(self, table, **wanted):
        return [row for row in self.rows[table] if wanted.items() <= row.items()]

    def name_of(self, row):
        """The name in the spec of the version that a row refers to."""
        found = self.where("agent_versions", agent=row["agent"], version=row["version"])
        return found[0]["spec"].get("instructions", "") if found else ""


def check(*forgeries, among=CHECKS):
    return lambda function: among.setdefault(function, forgeries) and function


def violations(evidence, checks=CHECKS):
    return [f"{each.__name__}: {found}" for each in checks for found in each(evidence)]


def unnoticed_forgeries(evidence, checks=CHECKS):
    original = pickle.dumps(evidence)  # a much quicker deep copy
    for each, forgeries in checks.items():
        for number, forge in enumerate(forgeries):
            forge(forged := pickle.loads(original))
            if not list(each(forged)):
                yield each.__name__, number


def _lose(table, kind, key):
    def forge(e):
        entry = e.acknowledged(kind)[-1]
        e.rows[table] = [row for row in e.rows[table] if row[key] != entry.body[key]]

    return forge


def _double(table, **wanted):
    return lambda e: e.rows[table].extend(e.where(table, **wanted))


def _alter(table, wanted, **columns):
    return lambda e: e.where(table, **wanted)[0].update(columns)


def _tell(kind, status, **body):
    return lambda e: e.ledger.append(Entry(kind, "forged", 0, status, body))


@check(
    _lose("agent_versions", "patch", "version"),
    _lose("test_runs", "test", "id"),
    _lose("jobs", "job", "id"),
    _lose("releases", "ship", "bundle"),
    lambda e: e.rows["runs"].clear(),
)
def no_acknowledged_write_is_lost(e):
    for entry in e.acknowledged("patch"):
        if e.name_of({"agent": entry.body["slug"], "version": entry.body["version"]}) != entry.name:
            yield entry
    kept = {"test": ("test_runs", "id"), "job": ("jobs", "id"), "ship": ("releases", "bundle")}
    kept["call"] = ("runs", "id")
    for entry in e.acknowledged(*kept):
        table, key = kept[entry.kind]
        # Usage is written once a second, so a killed replica takes its last second with it.
        excused = entry.kind == "call" and entry.replica in e.killed
        if not excused and not e.where(table, **{key: entry.body[key]}):
            yield entry


@check(
    _alter("test_runs", {}, status="running"),
    _alter("jobs", {}, status="queued"),
    lambda e: e.rows["work_progress"].append({"work": "forged"}),
)
def no_run_is_stuck(e):
    for row in e.rows["test_runs"] + e.rows["jobs"]:
        if row["status"] in ("queued", "running"):
            yield row["id"]
    yield from (row["work"] for row in e.rows["work_progress"])


@check(
    _double("agent_versions", agent="patched"),
    _double("test_runs"),
    _double("jobs"),
    _double("releases"),
    _double("runs", channel="test"),
    _double("runs", channel="openai"),
    lambda e: e.rows["test_trials"].append(e.rows["test_trials"][0] | {"number": 1}),
)
def nothing_is_recorded_twice(e):
    for table in ("agent_versions", "test_runs", "releases", "jobs"):
        names = Counter(row.get("task") or (row["agent"], e.name_of(row)) for row in e.rows[table])
        yield from (f"{name} in {table}" for name, count in names.items() if count > 1)
    for run in e.rows["test_runs"]:
        cases = e.where("test_cases", run=run["id"])
        ended = sorted(case["ended"] or 0 for case in cases)
        if ended != list(range(1, run["report"]["total"] + 1)):
            yield f"the cases of {run['id']}, which ended in the order {ended}"
        tried = Counter(trial["place"] for trial in e.where("test_trials", run=run["id"]))
        if any(tried[case["place"]] > case["result"]["repeat"] for case in cases if case["ended"]):
            yield f"the trials of {run['id']}"
    inputs = {row["id"]: row["trace"]["input"] for row in e.rows["run_traces"]}
    trials = Counter(inputs[row["id"]] for row in e.where("runs", channel="test", status="done"))
    yield from (f"the trial {text}" for text, count in trials.items() if count > e.asked[text])
    calls = [entry for entry in e.ledger if entry.kind == "call"]
    ids = Counter(row["id"] for row in e.where("runs", channel="openai"))
    if ids.total() > len(calls) or max(ids.values(), default=0) > 1:
        yield f"{ids.total()} records of {len(calls)} calls"


@check(
    lambda e: e.rows["releases"][0].update(e.where("test_runs", status="failed")[0]),
    lambda e: e.rows["test_runs"].clear(),
    lambda e: e.asked.clear(),
    _alter("deployments", {"env": "prod"}, bundle="forged"),
    _tell("call", 200, bundle="forged"),
    _tell("shortcut", 200),
)
def production_runs_only_what_passed(e):
    for release in e.rows["releases"]:
        passed = e.where("test_runs", bundle=release["bundle"], status="passed")
        proof = [run for run in passed if run["finished_at"] <= release["deployed_at"]]
        ran = proof and all(e.asked[c["name"]] for c in e.where("test_cases", run=proof[0]["id"]))
        if not ran or e.name_of(release).startswith("bad"):
            yield release
    released = {release["bundle"][:12] for release in e.rows["releases"]}
    served = {entry.body["bundle"] for entry in e.acknowledged("call")}
    served |= {row["bundle"][:12] for row in e.where("deployments", env="prod")}
    yield from served - released
    yield from e.acknowledged("shortcut")


@check(
    _alter("test_runs", {"status": "failed"}, status="cancelled"),
    _alter("jobs", {}, status="failed"),
    lambda e: e.results.update(dict.fromkeys(e.results, "forged")),
    _tell("call", 200, text="forg"),
)
def a_fault_changes_no_answer(e):
    for run in e.rows["test_runs"]:
        right = "failed" if e.name_of(run).startswith("bad") else "passed"
        errors = [
            c["result"]["detail"] for c in e.where("test_cases", run=run["id"], status="error")
        ]
        if (run["status"] != right or errors) and not (e.model_failed and errors):
            yield run["id"], run["status"], errors
    for job in e.rows["jobs"]:
        if (job["status"], e.results[job["id"]]) != ("passed", f"[mock:coder] {job['task']}"):
            yield job
    yield from (entry for entry in e.acknowledged("call") if entry.body["text"] != entry.name)


@check(
    _tell("patch", 500, detail="Greenroom failed."),
    _tell("patch", None),
    _tell("patch", 503, detail="psycopg.OperationalError"),
    lambda e: setattr(e, "logs", "Traceback"),
)
def errors_are_clean(e):
    for entry in e.ledger:
        detail = entry.body.get("detail", "")
        if not (
            entry.acknowledged
            or (entry.status is None and entry.replica in e.killed)
            or (entry.status == 409 and entry.kind in ("ship", "shortcut"))
            or (entry.status in (502, 503) and detail.startswith("The database does not answer."))
            or (entry.status == 502 and e.model_failed and detail.startswith("The agent failed:"))
        ):
            yield entry
    if "Traceback" in e.logs:
        yield e.logs[e.logs.index("Traceback") :][:6000]


@check(lambda e: setattr(e, "logs", "Worker host-1-ab is silent."))
def no_live_workers_run_is_taken(e):
    for name in re.findall(r"Worker (\S+) (?:is silent|lost its lease)", e.logs):
        if pid_of(name) not in e.killed:
            yield name
