"""Threads, their records, and the state of each call and review."""

from sqlalchemy import Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()

# Each `X_key` column holds `normalize_username(X)`, for indexed lookups.
threads = Table(
    "sayso_threads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("owner", Text),
    Column("owner_key", Text),
    Column("created_at", Double, nullable=False),
    Column("length", Integer, nullable=False),
    Column("head", Text, nullable=False),
    # Set for a fork: its parent thread, the fork point, and its settings as JSON.
    Column("parent", Text),
    Column("parent_step", Integer),
    Column("fork", Text),
    Column("erased_at", Double),
    # `wakes` increments whenever the thread becomes runnable. A worker may run it from `wake_at`.
    Column("wakes", Integer, nullable=False),
    Column("wake_at", Double),
    # Set from a cancellation until the next user message.
    Column("cancelled_by", Text),
    # The `source` of the gate that created the thread. It is null for a thread of schema 1.
    Column("source", Text),
    Index("sayso_threads_owner", "owner_key", "created_at"),
    Index("sayso_threads_wake", "wake_at"),
)

# The event log. Each `digest` chains to the previous step's. Erasure clears `body` and `salt`.
records = Table(
    "sayso_records",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("step", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("body", Text),
    Column("salt", Text),
    Column("body_digest", Text, nullable=False),
    Column("digest", Text, nullable=False),
)

# Each `body` is an `AgentConfig`. `used_at` is when an agent last started with it, or 0.
setups = Table(
    "sayso_setups",
    metadata,
    Column("version", Text, primary_key=True),
    Column("used_at", Double, nullable=False),
    Column("body", Text, nullable=False),
)

# One row for each call. `sayso.gate.calls` defines the values of `state`. `route` and `p_allow`
# come from the verdict and never change. `args` and `digest` describe the arguments that will run.
# `given` holds the arguments before validation, if they differ. `replaced` is the digest of the
# model's original call, if a person edited it.
calls = Table(
    "sayso_calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("thread", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("turn", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("setup", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("args", Text, nullable=False),
    Column("given", Text),
    Column("digest", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("p_allow", Double),
    Column("guard", Text),
    Column("state", Text, nullable=False),
    Column("replaced", Text),
    Column("review", Text),
    Column("attempt", Integer, nullable=False),
    Column("lease", Text),
    Column("answer_step", Integer),
    # The step of the tool's most recent `paused` effect record.
    Column("suspension_step", Integer),
    # The grant that cleared the call, from its verdict.
    Column("grant_id", Text),
    Index("sayso_calls_repeat", "thread", "digest"),
    Index("sayso_calls_replaced", "thread", "replaced"),
    Index("sayso_calls_time", "at"),
    Index(
        "sayso_calls_open",
        "tool",
        sqlite_where=text("answer_step IS NULL"),
        postgresql_where=text("answer_step IS NULL"),
    ),
)

reviews = Table(
    "sayso_reviews",
    metadata,
    Column("id", Text, primary_key=True),
    Column("thread", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("args_json", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("p_allow", Double),
    Column("why", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("setup", Text, nullable=False),
    Column("owner", Text),
    Column("owner_key", Text),
    Column("forked", Boolean, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("due_at", Double),
    Column("rank", Double, nullable=False),
    Column("assignee", Text),
    Column("assignee_key", Text),
    Column("claimed_until", Double),
    Column("approvers", Integer, nullable=False),
    Column("first_approver", Text),
    Column("decided_by", Text),
    Column("decided_at", Double),
    Column("escalated_at", Double),
    Column("source", Text),
    Index("sayso_reviews_queue", "status", "forked", "rank", "id"),
    Index("sayso_reviews_by_route", "status", "forked", "route", "rank", "id"),
    Index("sayso_reviews_by_tool", "status", "forked", "tool", "rank", "id"),
    Index("sayso_reviews_by_owner", "owner_key", "status", "forked", "rank", "id"),
    Index("sayso_reviews_by_assignee", "assignee_key", "status", "forked", "rank", "id"),
    Index("sayso_reviews_by_thread", "thread", "status", "rank", "id"),
    Index("sayso_reviews_due", "status", "due_at"),
)

# One row; see `status.py`.
store_status = Table(
    "sayso_status",
    metadata,
    Column("state", Text, primary_key=True),
    Column("copied_to", Text),
    Column("restored_at", Double),
)

leases = Table(
    "sayso_leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("token", Text, nullable=False, unique=True),
    Column("machine", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# The webhook's outbox.
notices = Table(
    "sayso_notices",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("review", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("send_at", Double, nullable=False),
    Index("sayso_notices_due", "agent", "send_at"),
    Index("sayso_notices_review", "review"),
)

# Snapshots of the head digest of every thread. Each `digest` covers `body` and the previous one.
seals = Table(
    "sayso_seals",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),
    Column("digest", Text, nullable=False),
)
