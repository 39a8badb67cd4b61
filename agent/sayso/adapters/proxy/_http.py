"""The streamable HTTP transport, with its Host, Origin and token checks."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware

from sayso.adapters.proxy._clients import DECIDE_SCOPE, ProxyUser
from sayso.gate import run_in_thread

Authenticate = Callable[[str], ProxyUser | None]

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


@dataclass(frozen=True)
class _TokenVerifier:
    authenticate: Authenticate

    async def verify_token(self, token: str) -> AccessToken | None:
        if (user := await run_in_thread(self.authenticate, token)) is None:
            return None
        scopes = [DECIDE_SCOPE] if user.may_decide else []
        return AccessToken(token=token, client_id=user.name, scopes=scopes)


def create_http_server(
    server: Server[Any], hosts: Collection[str], authenticate: Authenticate | None
) -> uvicorn.Server:
    names = (*_LOOPBACK_HOSTS, *hosts)
    # No Origin is allowed: a page on another local port must not reach the tools either.
    security = TransportSecuritySettings(allowed_hosts=[*names, *(f"{name}:*" for name in names)])
    verifier = authenticate and _TokenVerifier(authenticate)
    app = server.streamable_http_app(transport_security=security, token_verifier=verifier)
    if verifier:
        # The SDK adds this itself only for an OAuth server.
        app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(verifier))
    config = uvicorn.Config(
        app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=1
    )
    return uvicorn.Server(config)
