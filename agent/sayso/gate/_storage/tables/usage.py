"""Tables for limits, repeats and volume. Every key is a digest that includes the agent's name."""

from sqlalchemy import Column, Double, Index, Table, Text

from sayso.gate._storage.tables.threads import metadata

# One row for each counter that a live call adds to; see `Entry`. `at` is null while the call waits
# for a person who was told that it exceeds the limit. Such a row is in no total.
usage = Table(
    "sayso_usage",
    metadata,
    Column("call", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("thread", Text, nullable=False),
    Column("at", Double),
    Column("amount", Double, nullable=False),
    Column("expires_at", Double),
    Index("sayso_usage_key", "key", "at", "amount"),
    Index("sayso_usage_thread", "thread", "key", "at"),
)

# One row for each live call that repeated another; see `RepeatKey`.
repeats = Table(
    "sayso_repeats",
    metadata,
    Column("call", Text, primary_key=True),
    Column("family", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("labelled_at", Double),
    Index("sayso_repeats_family", "family", "labelled_at"),
)
