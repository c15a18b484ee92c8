"""Add run search, totals and erasures, and count and index the runs that are there."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types
from greenroom.terms import terms

revision = "0017"
down_revision = "0016"

_COUNTS = ("requests", "errors", "cancelled", "tokens_in", "tokens_out", "unpriced", "duration_ms")
_AT_ONCE = 1000


def upgrade() -> None:
    _set_apart_runs_of_earlier_agents()
    _extend_runs()
    _name_the_agent_of_each_share()
    _add_totals()
    _add_texts()
    op.add_column("notes", sa.Column("told_by", types.Text(), nullable=True))
    op.create_table(
        "erasures",
        sa.Column("digest", types.Text(), nullable=False),
        sa.Column("at", types.Time(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=True),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_erasures")),
    )
    op.create_index(op.f("ix_erasures_expires_at"), "erasures", ["expires_at"])


def _set_apart_runs_of_earlier_agents() -> None:
    """Books the runs of a deleted agent apart from those of the one that has taken its slug."""
    op.execute(
        """UPDATE runs SET agent = agent || '#0'
        WHERE agent IN (SELECT target FROM audit WHERE action = 'agent.delete')
        AND started_at < (SELECT created_at FROM agents WHERE slug = runs.agent)"""
    )


def _extend_runs() -> None:
    failed = sa.Column[bool]("failed", sa.Boolean(), server_default=sa.false(), nullable=False)
    op.add_column("runs", failed)
    op.add_column("runs", sa.Column("part_of", types.Text(), nullable=True))
    op.execute("UPDATE runs SET failed = true WHERE status = 'error'")
    op.create_index(op.f("ix_runs_bundle_started_at"), "runs", ["bundle", "started_at"])
    for columns, only in (
        (["failed", "started_at"], sa.column("failed", sa.Boolean) == sa.true()),
        (["part_of"], sa.text("part_of IS NOT NULL")),
    ):
        name = op.f(f"ix_runs_{'_'.join(columns)}")
        op.create_index(name, "runs", columns, sqlite_where=only, postgresql_where=only)


def _name_the_agent_of_each_share() -> None:
    op.add_column("run_shares", sa.Column("agent", types.Text(), nullable=True))
    op.execute("UPDATE run_shares SET agent = (SELECT agent FROM runs WHERE id = run_shares.id)")
    with op.batch_alter_table("run_shares") as shares:
        shares.alter_column("agent", existing_type=types.Text(), nullable=False)
        shares.drop_constraint(op.f("pk_run_shares"), type_="primary")
        shares.create_primary_key(op.f("pk_run_shares"), ["id", "agent", "model"])


def _add_totals() -> None:
    key = ("dimension", "agent", "ends_at", "env", "value", "writer")
    totals = op.create_table(
        "run_totals",
        sa.Column("dimension", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("ends_at", types.Time(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("value", types.Text(), nullable=False),
        sa.Column("writer", sa.BigInteger(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("durations", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint(*key, name=op.f("pk_run_totals")),
    )
    op.create_index(op.f("ix_run_totals_ends_at"), "run_totals", ["ends_at"])
    sums = defaultdict[Any, Counter[str]](Counter)
    durations = defaultdict[Any, Counter[int]](Counter)
    for kind, (spent, buckets) in _alike_shares().items():
        for place, counts_run, unpriced in _places(_Kind(*kind)):
            sums[place].update(tokens_in=spent[0], tokens_out=spent[1], cost_usd=spent[2])
            if counts_run:
                runs, status = buckets.total(), _Kind(*kind).status
                sums[place].update(requests=runs, unpriced=runs * unpriced, duration_ms=spent[3])
                sums[place].update(errors=runs * (status == "error"))
                sums[place].update(cancelled=runs * (status == "cancelled"))
                durations[place].update(buckets)
    rows = [
        dict(zip(key, (*place, 0), strict=True))
        | {name: min(figures[name], 2**63 - 1) for name in (*_COUNTS, "cost_usd")}
        | {"durations": [durations[place][n] for n in range(max(durations[place]) + 1)]}
        for place, figures in sums.items()
    ]
    op.bulk_insert(totals, rows)


class _Kind(NamedTuple):
    """Says where a model's share of a run counts."""

    agent: str
    env: str
    day: str
    hour: str | None  # only of the last day, as no earlier hour is ever read
    channel: str
    key_id: str
    model: str
    status: str
    is_first: bool  # of its run's shares
    run_unpriced: bool
    unpriced: bool


_SHARES = """
    SELECT r.agent, env, day,
        CASE WHEN started_at > :yesterday THEN substr(CAST(started_at AS TEXT), 1, 13) END,
        channel, key_id, coalesce(s.model, r.model), status,
        s.id IS NULL OR s.model = (SELECT min(model) FROM run_shares WHERE id = s.id),
        r.cost_usd IS NULL, CASE WHEN s.id IS NULL THEN r.cost_usd ELSE s.cost_usd END IS NULL,
        coalesce(s.tokens_in, r.tokens_in), coalesce(s.tokens_out, r.tokens_out),
        coalesce(CASE WHEN s.id IS NULL THEN r.cost_usd ELSE s.cost_usd END, 0), duration_ms
    FROM runs r LEFT JOIN run_shares s ON s.id = r.id
"""


def _alike_shares() -> dict[Any, tuple[list[Any], Counter[int]]]:
    """Adds up each kind's tokens, cost and time, and counts its durations by bucket."""
    yesterday = sa.bindparam("yesterday", types.now() - timedelta(days=1), types.Time())
    query = sa.text(_SHARES).bindparams(yesterday).execution_options(yield_per=_AT_ONCE)
    kinds = defaultdict[Any, tuple[list[Any], Counter[int]]](lambda: ([0, 0, 0, 0], Counter()))
    for row in op.get_bind().execute(query):
        spent, buckets = kinds[row[:-4]]
        spent[:] = map(operator.add, spent, row[-4:])
        buckets[round(math.log(max(row[-1], 1), 1.1))] += 1
    return kinds


def _places(kind: _Kind) -> Iterator[tuple[tuple[Any, ...], bool, bool]]:
    """Yields each row's key, whether the share counts as a run there, and as an unpriced one."""
    day_ends = datetime.fromisoformat(kind.day).replace(tzinfo=UTC) + timedelta(days=1)
    whole = kind.is_first, kind.run_unpriced
    for agent in (kind.agent, "") if kind.hour else ():
        ends_at = datetime.fromisoformat(f"{kind.hour}:00+00:00") + timedelta(hours=1)
        yield ("hour", agent, ends_at, "", ""), *whole
    for name in ("day", "channel", "key_id", "agent"):
        yield (name, kind.agent, day_ends, kind.env, getattr(kind, name)), *whole
    yield ("model", kind.agent, day_ends, kind.env, kind.model), True, kind.unpriced


def _add_texts() -> None:
    texts = op.create_table(
        "run_texts",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("asked", types.Text(), nullable=False),
        sa.Column("terms", types.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["run_traces.id"], name=op.f("fk_run_texts_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_run_texts")),
        sa.UniqueConstraint("id", name=op.f("uq_run_texts_id")),
    )
    db = op.get_bind()
    for statement in _TEXT_SEARCH[db.dialect.name]:
        op.execute(statement)
    traces = sa.text("SELECT id, trace FROM run_traces").columns(trace=sa.JSON())
    for some in db.execute(traces.execution_options(yield_per=_AT_ONCE)).partitions(_AT_ONCE):
        op.bulk_insert(texts, [_text(*row) for row in some if row.trace.get("input") is not None])


def _text(id: str, trace: dict[str, Any]) -> dict[str, str]:
    said = [trace["input"], trace.get("output")]
    said += [step.get(part) for step in trace["steps"] for part in ("arguments", "result")]
    words = dict.fromkeys(terms(" ".join(filter(None, said))))
    asked = " ".join(trace["input"].split())[:200].encode(errors="replace").decode()
    return {"id": id, "asked": asked, "terms": " ".join(words)[:200_000].rstrip()}


_TEXT_SEARCH = {
    "postgresql": [
        """CREATE INDEX run_texts_search ON run_texts
        USING gin (array_to_tsvector(string_to_array(terms, ' ')))"""
    ],
    "sqlite": [
        """CREATE VIRTUAL TABLE run_texts_search USING fts5(
            terms, content = 'run_texts', content_rowid = 'number', tokenize = 'ascii',
            detail = none, columnsize = 0
        )""",
        """CREATE TRIGGER run_texts_search_insert AFTER INSERT ON run_texts BEGIN
            INSERT INTO run_texts_search (rowid, terms) VALUES (new.number, new.terms);
        END""",
        """CREATE TRIGGER run_texts_search_delete AFTER DELETE ON run_texts BEGIN
            INSERT INTO run_texts_search (run_texts_search, rowid, terms)
            VALUES ('delete', old.number, old.terms);
        END""",
    ],
}
