"""The rate limit on invalid tokens."""

import threading
import time
from collections import OrderedDict, deque

from fastapi import HTTPException

from sayso.web import _limits
from sayso.web.roles import Principal
from sayso.web.tokens import Tokens, hash_secret

_MAX_TRACKED_ADDRESSES = 10_000


class RateLimitedAuthenticator:
    """Authenticates tokens, and temporarily blocks an address that sends too many invalid ones.

    A token that has authenticated before is never blocked, so that one broken client behind a
    proxy cannot lock out the others.
    """

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._failure_times: OrderedDict[str, deque[float]] = OrderedDict()
        self._valid_digests: set[str] = set()
        self._lock = threading.Lock()

    def authenticate_token(self, address: str, secret: str) -> Principal:
        digest = hash_secret(secret)
        if digest not in self._valid_digests and (seconds := self._get_retry_seconds(address)):
            message = f"too many invalid tokens; try again in {seconds} seconds"
            raise HTTPException(429, message, {"Retry-After": str(seconds)})
        if principal := self._tokens.find_principal(secret):
            self._valid_digests.add(digest)
            return principal
        with self._lock:
            self._valid_digests.discard(digest)
            times = self._failure_times.setdefault(address, deque(maxlen=_limits.MAX_AUTH_FAILURES))
            times.append(time.monotonic())
            self._failure_times.move_to_end(address)
            if len(self._failure_times) > _MAX_TRACKED_ADDRESSES:
                self._failure_times.popitem(last=False)
        raise HTTPException(401, "that token is wrong or revoked", {"WWW-Authenticate": "Bearer"})

    def _get_retry_seconds(self, address: str) -> int:
        with self._lock:
            times = self._failure_times.get(address)
            if times is None or len(times) < _limits.MAX_AUTH_FAILURES:
                return 0
            window_end = times[0] + _limits.AUTH_FAILURE_WINDOW_SECONDS
            return max(0, int(window_end + 1 - time.monotonic()))
