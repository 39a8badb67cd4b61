"""Named, revocable API tokens, and the browser sessions that they open."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import cast

from sayso.gate import Grants, NotFound, Queue, Store, TokenRepository
from sayso.gate.limits import validate_name
from sayso.guard import InputError
from sayso.web.roles import ROLE_PERMISSIONS, Principal, Role

SESSION_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class TokenInfo:
    """An active token, without its secret."""

    name: str
    role: Role
    created_at: float


@dataclass(frozen=True, slots=True)
class Session:
    """A browser session."""

    principal: Principal
    csrf_digest: str

    def is_valid_csrf_token(self, csrf_token: str) -> bool:
        """Return whether `csrf_token` is this session's, comparing in constant time."""
        return secrets.compare_digest(hash_secret(csrf_token), self.csrf_digest)


class Tokens:
    """The tokens of a store. A user has one, and its name is recorded with their decisions."""

    def __init__(self, store: Store) -> None:
        self.store, self._repository = store, TokenRepository(store)

    def create(self, name: str, role: Role) -> str:
        """Create a token.

        Args:
            name: The user's name.
            role: The user's role.

        Returns:
            The secret, which cannot be read again.

        Raises:
            InputError: If `name` or `role` is invalid, or `name` already has a token.
        """
        name = validate_name("a token's name", name).strip()
        if role not in ROLE_PERMISSIONS:
            roles = ", ".join(ROLE_PERMISSIONS)
            raise InputError(f'there is no role "{role}"; choose from {roles}')
        secret = "sayso_" + secrets.token_urlsafe(32)
        if not self._repository.try_insert_token(hash_secret(secret), name, role):
            raise InputError(f'"{name}" already has a token; revoke it to make a new one')
        return secret

    def list_active(self) -> list[TokenInfo]:
        """Return the tokens that have not been revoked, by name."""
        rows = self._repository.list_tokens()
        return [TokenInfo(row.name, cast(Role, row.role), row.created_at) for row in rows]

    def revoke(self, name: str) -> None:
        """Delete a token and its sessions, revoke its user's grants and release their claims.

        Args:
            name: The user's name.

        Raises:
            NotFound: If `name` has no token.
        """
        if not self._repository.delete_token(validate_name("a token's name", name)):
            raise NotFound(f'there is no token named "{name}"')
        Grants(self.store).revoke_user_grants(name, reason=f"The token of {name} was revoked.")
        Queue(self.store).release_user_claims(name)

    def find_principal(self, secret: str) -> Principal | None:
        """Look up the user of a token.

        Args:
            secret: The token's secret.

        Returns:
            The user, or None if the token is unknown or revoked.
        """
        row = self._repository.find_token(hash_secret(secret))
        return None if row is None else Principal(row.name, cast(Role, row.role))

    def open_session(self, secret: str) -> tuple[str, str]:
        """Open a browser session that lasts `SESSION_SECONDS`.

        Args:
            secret: The secret of a valid token.

        Returns:
            The session's cookie value and its CSRF token.
        """
        cookie, csrf_token = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._repository.insert_session_and_delete_expired(
            hash_secret(cookie), hash_secret(secret), hash_secret(csrf_token), SESSION_SECONDS
        )
        return cookie, csrf_token

    def find_session(self, cookie: str) -> Session | None:
        """Look up a session.

        Args:
            cookie: The session's cookie value.

        Returns:
            The session, or None if it is unknown or expired.
        """
        row = self._repository.find_session(hash_secret(cookie))
        if row is None:
            return None
        return Session(Principal(row.name, cast(Role, row.role)), row.csrf_digest)

    def close_session(self, cookie: str) -> None:
        """Delete a session, if it exists.

        Args:
            cookie: The session's cookie value.
        """
        self._repository.delete_session(hash_secret(cookie))


def hash_secret(secret: str) -> str:
    """Return the SHA-256 of `secret`, whose 256 random bits need no salt or slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
