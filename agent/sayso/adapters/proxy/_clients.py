"""Identifies the client of a request."""

from dataclasses import dataclass
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.context import ServerRequestContext

RequestContext = ServerRequestContext[Any, Any]
DECIDE_SCOPE = "decide"


@dataclass(frozen=True, slots=True)
class ProxyUser:
    """The person behind a client. Without `may_decide`, their asks go to the queue."""

    name: str
    may_decide: bool = True


def get_user(context: RequestContext, default_name: str) -> ProxyUser:
    """Return the owner of the request's token, or `default_name` if tokens are not in use."""
    user = context.request and context.request.scope.get("user")
    if isinstance(user, AuthenticatedUser):
        return ProxyUser(user.username, DECIDE_SCOPE in user.scopes)
    return ProxyUser(default_name)


def get_session_id(context: RequestContext) -> str:
    """Return the id of an HTTP session, or "" on stdio and from revision 2026-07-28."""
    return str(context.request.headers.get("mcp-session-id", "")) if context.request else ""
