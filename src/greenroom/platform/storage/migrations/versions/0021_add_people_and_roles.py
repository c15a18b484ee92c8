"""Add people and roles."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types
from greenroom.platform.storage.audit_text import searched

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("issuer", types.Text(), nullable=True),
        sa.Column("subject", types.Text(), nullable=True),
        sa.Column("email", types.Text(), nullable=True),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.Column("admitted_at", types.Time(), nullable=False),
        sa.Column("signed_in_at", types.Time(), nullable=True),
        sa.Column("offboarded_at", types.Time(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_people")),
        sa.UniqueConstraint("name", name=op.f("uq_people_name")),
        sa.UniqueConstraint("issuer", "subject", name=op.f("uq_people_issuer_subject")),
    )
    op.create_index(op.f("ix_people_email"), "people", ["email"])
    op.create_table(
        "roles",
        sa.Column("holder_type", types.Text(), nullable=False),
        sa.Column("holder", types.Text(), nullable=False),
        sa.Column("team", types.Text(), nullable=False),
        sa.Column("role", types.Text(), nullable=False),
        sa.Column("granted_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("holder_type", "holder", "team", "role", name=op.f("pk_roles")),
    )
    for table, column in (
        ("api_keys", "owner"),
        ("api_keys", "team"),
        ("sign_ins", "person"),
        ("audit", "credential"),
    ):
        op.add_column(table, sa.Column(column, types.Text(), nullable=True))
    op.add_column("audit", sa.Column("searched", types.Text(), server_default="", nullable=False))
    op.create_index(op.f("ix_audit_actor"), "audit", ["actor"])
    _make_the_audit_log_searchable()


def _make_the_audit_log_searchable() -> None:
    texts = (sa.column(name, types.Text()) for name in ("actor", "action", "target", "searched"))
    audit = sa.table("audit", sa.column("id"), sa.column("detail", sa.JSON()), *texts)
    filling = audit.update().where(audit.c.id == sa.bindparam("entry"))
    db, first, last = op.get_bind(), audit.select().order_by(audit.c.id).limit(1000), 0
    while rows := db.execute(first.where(audit.c.id > last)).mappings().all():
        db.execute(filling, [{"entry": row["id"], "searched": searched(row)} for row in rows])
        last = rows[-1]["id"]
