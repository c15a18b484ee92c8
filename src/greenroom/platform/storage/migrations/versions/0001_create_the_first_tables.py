"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "agents",
        sa.Column("slug", types.Text(), nullable=False),
        sa.Column("profile", sa.JSON(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("updated_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("slug", name=op.f("pk_agents")),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("digest", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("scopes", sa.JSON(), nullable=False),
        sa.Column("agents", sa.JSON(), nullable=False),
        sa.Column("generated", sa.Boolean(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_api_keys")),
        sa.UniqueConstraint("digest", name=op.f("uq_api_keys_digest")),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", types.Time(), nullable=False),
        sa.Column("actor", types.Text(), nullable=False),
        sa.Column("key_id", types.Text(), nullable=False),
        sa.Column("action", types.Text(), nullable=False),
        sa.Column("target", types.Text(), nullable=False),
        sa.Column("detail", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
    )
    with op.batch_alter_table("audit", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_audit_target"), ["target"], unique=False)

    op.create_table(
        "catalog",
        sa.Column("kind", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("entry", sa.JSON(), nullable=False),
        sa.Column("applied", sa.Boolean(), nullable=False),
        sa.Column("updated_by", types.Text(), nullable=False),
        sa.Column("updated_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name=op.f("pk_catalog")),
    )
    op.create_table(
        "connection_keys",
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("base_url", types.Text(), nullable=False),
        sa.Column("sealed", types.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", "base_url", name=op.f("pk_connection_keys")),
    )
    op.create_table(
        "platform_state",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("vault_fingerprint", types.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_platform_state")),
    )
    op.create_table(
        "runs",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("channel", types.Text(), nullable=False),
        sa.Column("key_id", types.Text(), nullable=False),
        sa.Column("model", types.Text(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("tokens_in", sa.BigInteger(), nullable=False),
        sa.Column("tokens_out", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("duration_ms", sa.Integer(), nullable=False),
        sa.Column("started_at", types.Time(), nullable=False),
        sa.Column("day", types.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
    )
    with op.batch_alter_table("runs", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_runs_agent_started_at"), ["agent", "started_at"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_runs_started_at"), ["started_at"], unique=False)

    op.create_table(
        "secrets",
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("sealed", types.Text(), nullable=False),
        sa.Column("hosts", sa.JSON(), nullable=False),
        sa.Column("updated_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_secrets")),
    )
    op.create_table(
        "settings",
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_settings")),
    )
    op.create_table(
        "agent_links",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("kind", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_agent_links_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("agent", "kind", "name", name=op.f("pk_agent_links")),
    )
    with op.batch_alter_table("agent_links", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_agent_links_kind_name"), ["kind", "name"], unique=False
        )

    op.create_table(
        "agent_versions",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("source", types.Text(), nullable=False),
        sa.Column("created_by", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_agent_versions_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("agent", "version", name=op.f("pk_agent_versions")),
    )
    op.create_table(
        "bundles",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("hash", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_bundles_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("agent", "hash", name=op.f("pk_bundles")),
    )
    op.create_table(
        "deployments",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("mock", sa.Boolean(), nullable=False),
        sa.Column("credentials", sa.JSON(), nullable=False),
        sa.Column("deployed_by", types.Text(), nullable=False),
        sa.Column("deployed_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_deployments_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("agent", "env", name=op.f("pk_deployments")),
    )
    op.create_table(
        "releases",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("deployed_by", types.Text(), nullable=False),
        sa.Column("deployed_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_releases_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_releases")),
    )
    with op.batch_alter_table("releases", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_releases_agent"), ["agent"], unique=False)

    op.create_table(
        "run_traces",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("trace", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], name=op.f("fk_run_traces_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_run_traces")),
    )
    op.create_table(
        "test_runs",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("models", types.Text(), nullable=False),
        sa.Column("full", sa.Boolean(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("summary", types.Text(), nullable=False),
        sa.Column("results", sa.JSON(), nullable=False),
        sa.Column("created_by", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("finished_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_test_runs_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_test_runs")),
        sa.UniqueConstraint("id", name=op.f("uq_test_runs_id")),
    )
    with op.batch_alter_table("test_runs", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_test_runs_agent_bundle"), ["agent", "bundle"], unique=False
        )
