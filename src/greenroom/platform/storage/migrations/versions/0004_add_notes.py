"""Add notes."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "notes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("space", types.Text(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("owner", types.Text(), nullable=True),
        sa.Column("content", types.Text(), nullable=False),
        sa.Column("terms", types.Text(), nullable=False),
        sa.Column("digest", types.Text(), nullable=False),
        sa.Column("written_by", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["owner"], ["agents.slug"], name=op.f("fk_notes_owner"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_notes")),
        sa.UniqueConstraint("space", "env", "digest", name=op.f("uq_notes_space_env_digest")),
    )
    for statement in _TEXT_SEARCH[op.get_bind().dialect.name]:
        op.execute(statement)


_TEXT_SEARCH = {
    "postgresql": ["CREATE INDEX notes_search ON notes USING gin (to_tsvector('english', terms))"],
    "sqlite": [
        """CREATE VIRTUAL TABLE notes_search USING fts5(
            terms, content = 'notes', content_rowid = 'id', tokenize = 'porter ascii'
        )""",
        """CREATE TRIGGER notes_search_insert AFTER INSERT ON notes BEGIN
            INSERT INTO notes_search (rowid, terms) VALUES (new.id, new.terms);
        END""",
        """CREATE TRIGGER notes_search_delete AFTER DELETE ON notes BEGIN
            INSERT INTO notes_search (notes_search, rowid, terms)
            VALUES ('delete', old.id, old.terms);
        END""",
    ],
}
