"""Queries on the tokens and sessions tables, which hold only digests of secrets."""

import time
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from sayso.gate._storage.prepared import PreparedStatement
from sayso.gate._storage.store import Store
from sayso.gate._storage.tables.auth import sessions, tokens
from sayso.gate._usernames import normalize_username


class TokenRow(NamedTuple):
    name: str
    role: str
    created_at: float


class SessionRow(NamedTuple):
    name: str
    role: str
    csrf_digest: str


_TOKENS = select(tokens.c.name, tokens.c.role, tokens.c.created_at)
_TOKEN = PreparedStatement(_TOKENS.where(tokens.c.digest == bindparam("digest")))
_SESSION = PreparedStatement(
    select(tokens.c.name, tokens.c.role, sessions.c.csrf_digest)
    .join_from(sessions, tokens, sessions.c.token == tokens.c.digest)
    .where(sessions.c.digest == bindparam("digest"), sessions.c.expires_at > bindparam("now"))
)


class TokenRepository:
    """Keeps API tokens and sessions in `store`, by digest. A user has at most one token."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def try_insert_token(self, digest: str, name: str, role: str) -> bool:
        """Store a token's `digest` and `role`. Return False if `name` already has a token."""
        row = {"digest": digest, "person": normalize_username(name), "name": name, "role": role}
        statement = self._store.build_upsert(tokens).values(**row, created_at=time.time())
        with self._store.write() as db:
            result = db.execute(statement.on_conflict_do_nothing().returning(tokens.c.name))
            return result.first() is not None

    def list_tokens(self) -> list[TokenRow]:
        """Return all tokens, by name."""
        with self._store.read() as db:
            return list(map(TokenRow._make, db.execute(_TOKENS.order_by(tokens.c.person))))

    def find_token(self, digest: str) -> TokenRow | None:
        """Return the token with this `digest`, if there is one."""
        with self._store.read() as db:
            return next(map(TokenRow._make, _TOKEN.fetch_tuples(db, digest=digest)), None)

    def delete_token(self, name: str) -> bool:
        """Delete the token of `name` and its sessions. Return False if there is none."""
        statement = delete(tokens).where(tokens.c.person == normalize_username(name))
        with self._store.write() as db:
            return db.execute(statement).rowcount > 0

    def insert_session_and_delete_expired(
        self, digest: str, token_digest: str, csrf_digest: str, seconds: float
    ) -> None:
        """Store a session, and delete the expired ones.

        Args:
            digest: The digest of the session's cookie.
            token_digest: The digest of the token that signed in.
            csrf_digest: The digest of the session's CSRF token.
            seconds: The session's lifetime.
        """
        now = time.time()
        row = {"digest": digest, "token": token_digest, "csrf_digest": csrf_digest}
        with self._store.write() as db:
            db.execute(delete(sessions).where(sessions.c.expires_at < now))
            db.execute(insert(sessions), {**row, "expires_at": now + seconds})

    def find_session(self, digest: str) -> SessionRow | None:
        """Return the unexpired session with `digest`, if any."""
        with self._store.read() as db:
            rows = _SESSION.fetch_tuples(db, digest=digest, now=time.time())
        return next(map(SessionRow._make, rows), None)

    def delete_session(self, digest: str) -> None:
        """Delete the session whose cookie has this `digest`."""
        with self._store.write() as db:
            db.execute(delete(sessions).where(sessions.c.digest == digest))
