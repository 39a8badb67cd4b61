"""Remembered approvals. Each row is derived from the records of the thread that gave it."""

from sqlalchemy import Boolean, Column, Double, Index, Table, Text

from sayso.gate._storage.tables.threads import metadata

# `call` is the approved call, which holds the arguments; this table holds only their digest, `key`.
# `audience` names the covered threads. `wide_scope` is a `WideScope`, or null for the exact call.
grants = Table(
    "sayso_grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("thread", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("wide_scope", Text),
    Column("remember", Text, nullable=False),
    Column("audience", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("by_key", Text, nullable=False),
    Column("needs_reviewer", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    Column("revoked_by", Text),
    Index("sayso_grants_key", "key", "audience"),
    Index("sayso_grants_tool", "agent", "tool"),
    Index("sayso_grants_thread", "thread"),
    Index("sayso_grants_time", "created_at", "id"),
)
