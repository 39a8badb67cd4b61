"""Schema 2: cancellation, suspended calls, escalation time and store status."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sayso_threads", sa.Column("cancelled_by", sa.Text()))
    op.add_column("sayso_calls", sa.Column("suspension_step", sa.Integer()))
    op.add_column("sayso_reviews", sa.Column("escalated_at", sa.Double()))
    op.add_column("sayso_threads", sa.Column("source", sa.Text()))
    op.add_column("sayso_reviews", sa.Column("source", sa.Text()))
    op.add_column("sayso_samples", sa.Column("judge", sa.Text()))
    op.add_column("sayso_samples", sa.Column("judge_probability", sa.Double()))
    op.add_column("sayso_samples", sa.Column("judge_may_act", sa.Boolean()))
    is_open = sa.text("answer_step IS NULL")
    op.create_index(
        "sayso_calls_open", "sayso_calls", ["tool"], sqlite_where=is_open, postgresql_where=is_open
    )
    status = op.create_table(
        "sayso_status",
        sa.Column("state", sa.Text(), primary_key=True),
        sa.Column("copied_to", sa.Text()),
        sa.Column("restored_at", sa.Double()),
    )
    op.bulk_insert(status, [{"state": "active"}])
    op.add_column("sayso_calls", sa.Column("grant_id", sa.Text()))
    op.create_table(
        "sayso_grants",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("wide_scope", sa.Text()),
        sa.Column("remember", sa.Text(), nullable=False),
        sa.Column("audience", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("by_key", sa.Text(), nullable=False),
        sa.Column("needs_reviewer", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.Column("revoked_at", sa.Double()),
        sa.Column("revoked_by", sa.Text()),
        sa.Index("sayso_grants_key", "key", "audience"),
        sa.Index("sayso_grants_tool", "agent", "tool"),
        sa.Index("sayso_grants_thread", "thread"),
        sa.Index("sayso_grants_time", "created_at", "id"),
    )
    op.create_table(
        "sayso_judge_usage",
        sa.Column("agent", sa.Text(), primary_key=True),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("calls", "failures", "skipped", "input_tokens", "output_tokens")
        ),
    )
    op.create_table(
        "sayso_usage",
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("at", sa.Double()),
        sa.Column("amount", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.Index("sayso_usage_key", "key", "at", "amount"),
        sa.Index("sayso_usage_thread", "thread", "key", "at"),
    )
    op.create_table(
        "sayso_repeats",
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("family", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("labelled_at", sa.Double()),
        sa.Index("sayso_repeats_family", "family", "labelled_at"),
    )
