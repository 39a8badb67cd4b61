"""Access tokens and sessions of the web app. Secrets are stored only as SHA-256 digests."""

from sqlalchemy import Column, Double, Index, Table, Text

from sayso.gate._storage.tables.threads import metadata

# `person` is `normalize_username(name)`, so each user has at most one token.
tokens = Table(
    "sayso_tokens",
    metadata,
    Column("person", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
)

# Browser sessions. `token` is a `tokens.digest`; revoking that token invalidates the session.
sessions = Table(
    "sayso_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("csrf_digest", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("sayso_sessions_expiry", "expires_at"),
)
