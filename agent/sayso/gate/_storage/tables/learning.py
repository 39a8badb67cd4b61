"""Tables of guards, samples and labels. Each agent in a store has separate rows."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from sayso.gate._storage.tables.threads import metadata

# One row per agent. `revision` increases when `state` changes, and `removals` when labels or
# precedents are removed. `labels` is the last label number; the row lock orders label commits.
learning = Table(
    "sayso_learning",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("labels", Integer, nullable=False),
    Column("removals", Integer, nullable=False, default=0),
    Column("state", Text),
)

# `certificate` is the one that a rollback would restore, and `labellers` are the people whose
# labels it depends on. `digest` equals `version` until a thread is erased from `scorer`.
guards = Table(
    "sayso_guards",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("digest", Text, nullable=False),
    Column("certificate", Text),
    Column("labellers", Text),
    Column("scorer", LargeBinary, nullable=False),
)

# `after` is the id of the latest sample at the time.
guard_events = Table(
    "sayso_guard_events",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("after", Integer, nullable=False),
    Column("by", Text),
    Column("kind", Text, nullable=False),
    Column("guard", Text, nullable=False),
    Column("says", Text, nullable=False),
    Column("certificate", Text),
)

# One row per live call that matched no rule. `route` is the route before a spot check or shadow
# mode, and `chance` is the probability of a review. The `read_` columns cache the shadow score of
# guard version `read_by`. `judge` is the version of the agent's judge, and the other `judge_`
# columns are null unless it read the call.
samples = Table(
    "sayso_samples",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("call", Text, nullable=False, unique=True),
    Column("model", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("chance", Double, nullable=False),
    Column("check_rate", Double, nullable=False),
    Column("read_by", Text),
    Column("read_p_allow", Double),
    Column("read_may_act", Boolean),
    Column("judge", Text),
    Column("judge_probability", Double),
    Column("judge_may_act", Boolean),
    Index("sayso_samples_order", "agent", "id"),
    sqlite_autoincrement=True,
)

# `source` is decision, flag or import. For an import, `thread` is the run's digest. `edit` marks
# arguments that a person wrote. `chance` is the probability of collecting the label.
labels = Table(
    "sayso_labels",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("thread", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("args", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("edit", Boolean, nullable=False),
    Column("allowed", Boolean, nullable=False),
    Column("chance", Double, nullable=False),
    Column("by", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("reason", Text, nullable=False),
    Column("withdrawn_at", Double),
    Index("sayso_labels_call", "call"),
    Index("sayso_labels_thread", "thread"),
)

# Imported runs. While `kept` is set, the run is in the holdout set and no fit uses it.
imports = Table(
    "sayso_imports",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("kept", Boolean, nullable=False),
    Column("body", Text, nullable=False),
    Index("sayso_imports_kept", "agent", "kept"),
)

# Imported calls that need a label. `place` is the sort key.
backlog = Table(
    "sayso_backlog",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("place", Double, nullable=False),
)

# Running totals for each agent. `failures` are included in `calls`, and `skipped` counts the tool
# calls for which the cascade did not need the judge.
judge_usage = Table(
    "sayso_judge_usage",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("failures", BigInteger, nullable=False),
    Column("skipped", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
)
