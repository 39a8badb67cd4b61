"""Schema 1: the initial tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sayso_backlog",
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("place", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("agent", "digest", "call"),
    )
    op.create_table(
        "sayso_calls",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("turn", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("args", sa.Text(), nullable=False),
        sa.Column("given", sa.Text()),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("p_allow", sa.Double()),
        sa.Column("guard", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("replaced", sa.Text()),
        sa.Column("review", sa.Text()),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("lease", sa.Text()),
        sa.Column("answer_step", sa.Integer()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("sayso_calls_repeat", "sayso_calls", ["thread", "digest"])
    op.create_index("sayso_calls_replaced", "sayso_calls", ["thread", "replaced"])
    op.create_index("sayso_calls_time", "sayso_calls", ["at"])
    op.create_table(
        "sayso_guard_events",
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("after", sa.Integer(), nullable=False),
        sa.Column("by", sa.Text()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("guard", sa.Text(), nullable=False),
        sa.Column("says", sa.Text(), nullable=False),
        sa.Column("certificate", sa.Text()),
        sa.PrimaryKeyConstraint("agent", "number"),
    )
    op.create_table(
        "sayso_guards",
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("certificate", sa.Text()),
        sa.Column("labellers", sa.Text()),
        sa.Column("scorer", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("agent", "version"),
    )
    op.create_table(
        "sayso_imports",
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("agent", "digest"),
    )
    op.create_index("sayso_imports_kept", "sayso_imports", ["agent", "kept"])
    op.create_table(
        "sayso_labels",
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("args", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("edit", sa.Boolean(), nullable=False),
        sa.Column("allowed", sa.Boolean(), nullable=False),
        sa.Column("chance", sa.Double(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("withdrawn_at", sa.Double()),
        sa.PrimaryKeyConstraint("agent", "number"),
    )
    op.create_index("sayso_labels_call", "sayso_labels", ["call"])
    op.create_index("sayso_labels_thread", "sayso_labels", ["thread"])
    op.create_table(
        "sayso_learning",
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("labels", sa.Integer(), nullable=False),
        sa.Column("removals", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text()),
        sa.PrimaryKeyConstraint("agent"),
    )
    op.create_table(
        "sayso_leases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        sa.UniqueConstraint("token"),
    )
    op.create_table(
        "sayso_notices",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("review", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("send_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("sayso_notices_due", "sayso_notices", ["agent", "send_at"])
    op.create_index("sayso_notices_review", "sayso_notices", ["review"])
    op.create_table(
        "sayso_records",
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("body", sa.Text()),
        sa.Column("salt", sa.Text()),
        sa.Column("body_digest", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("thread", "step"),
    )
    op.create_table(
        "sayso_reviews",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("args_json", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("p_allow", sa.Double()),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("owner_key", sa.Text()),
        sa.Column("forked", sa.Boolean(), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("rank", sa.Double(), nullable=False),
        sa.Column("assignee", sa.Text()),
        sa.Column("assignee_key", sa.Text()),
        sa.Column("claimed_until", sa.Double()),
        sa.Column("approvers", sa.Integer(), nullable=False),
        sa.Column("first_approver", sa.Text()),
        sa.Column("decided_by", sa.Text()),
        sa.Column("decided_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "sayso_reviews_by_assignee",
        "sayso_reviews",
        ["assignee_key", "status", "forked", "rank", "id"],
    )
    op.create_index(
        "sayso_reviews_by_owner", "sayso_reviews", ["owner_key", "status", "forked", "rank", "id"]
    )
    op.create_index(
        "sayso_reviews_by_route", "sayso_reviews", ["status", "forked", "route", "rank", "id"]
    )
    op.create_index("sayso_reviews_by_thread", "sayso_reviews", ["thread", "status", "rank", "id"])
    op.create_index(
        "sayso_reviews_by_tool", "sayso_reviews", ["status", "forked", "tool", "rank", "id"]
    )
    op.create_index("sayso_reviews_due", "sayso_reviews", ["status", "due_at"])
    op.create_index("sayso_reviews_queue", "sayso_reviews", ["status", "forked", "rank", "id"])
    op.create_table(
        "sayso_samples",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("chance", sa.Double(), nullable=False),
        sa.Column("check_rate", sa.Double(), nullable=False),
        sa.Column("read_by", sa.Text()),
        sa.Column("read_p_allow", sa.Double()),
        sa.Column("read_may_act", sa.Boolean()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("call"),
        sqlite_autoincrement=True,
    )
    op.create_index("sayso_samples_order", "sayso_samples", ["agent", "id"])
    op.create_table(
        "sayso_seals",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_table(
        "sayso_sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("csrf_digest", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("sayso_sessions_expiry", "sayso_sessions", ["expires_at"])
    op.create_table(
        "sayso_setups",
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("version"),
    )
    op.create_table(
        "sayso_threads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("owner_key", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("parent", sa.Text()),
        sa.Column("parent_step", sa.Integer()),
        sa.Column("fork", sa.Text()),
        sa.Column("erased_at", sa.Double()),
        sa.Column("wakes", sa.Integer(), nullable=False),
        sa.Column("wake_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("sayso_threads_owner", "sayso_threads", ["owner_key", "created_at"])
    op.create_index("sayso_threads_wake", "sayso_threads", ["wake_at"])
    op.create_table(
        "sayso_tokens",
        sa.Column("person", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("person"),
        sa.UniqueConstraint("digest"),
    )
