"""FastAPI dependencies that authenticate a request and check a permission."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from sayso.adapters.http import ServiceGate
from sayso.gate import Grants, NotPermitted, ReviewDetailView, ReviewService, Store
from sayso.guard import InputError
from sayso.web._auth.rate_limit import RateLimitedAuthenticator
from sayso.web._context import AppContext
from sayso.web.roles import Permission, Principal

_CSRF_HEADER = "X-CSRF-Token"
# The percent-encoded user name that the requesting page shows.
_DISPLAYED_USER_HEADER = "X-Sayso-Person"
_PERMISSION_DESCRIPTIONS: dict[Permission, str] = {
    "sign_in": "sign in or read reviews",
    "submit": "submit calls; create a token with the service role",
    "chat": "chat",
    "decide": "decide calls",
    "read": "read other users' threads or the guard's statistics",
    "audit": "replay, fork, verify or export",
    "administer": "manage tokens, change the guard or erase threads",
}

_BearerCredentials = Annotated[
    HTTPAuthorizationCredentials | None,
    Depends(HTTPBearer(auto_error=False, description="A token from `sayso token create`.")),
]


@dataclass(frozen=True, slots=True)
class RequestContext:
    """The server's state, and the authenticated user of one request."""

    app: AppContext
    principal: Principal

    @property
    def store(self) -> Store:
        return self.app.store

    @property
    def username(self) -> str:
        return self.principal.name

    @property
    def reviews(self) -> ReviewService:
        """The review service, limited to the reviews that this user may see."""
        if self.principal.has_permission("read"):
            return self.app.reviews
        return self.app.reviews.restrict_to_owner(self.username)

    @property
    def service_gate(self) -> ServiceGate:
        """The server's gate, limited to the calls of this service."""
        if self.app.gate is None:
            raise InputError("this server accepts no calls; start it with --tools FILE")
        return ServiceGate(self.app.gate, self.username)

    @property
    def grants(self) -> Grants:
        """The grants that this user may see."""
        return Grants(
            self.store, user=None if self.principal.has_permission("read") else self.username
        )

    def get_review_detail(self, review_id: str) -> ReviewDetailView:
        """Return the detail view, whose `barred` also accounts for this user's role."""
        detail = self.reviews.get_detail(review_id, viewer=self.username)
        error = self.get_permission_error("decide")
        return detail.model_copy(update={"barred": error}) if error else detail

    def get_permission_error(self, permission: Permission) -> str | None:
        if self.principal.has_permission(permission):
            return None
        return f"the {self.principal.role} role may not {_PERMISSION_DESCRIPTIONS[permission]}"


def get_app_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


def get_cookie_name(request: Request) -> str:
    # A host's ports share cookies, so two servers on one host need different names.
    return f"sayso_session_{request.url.port or 0}"


def authenticate_token(request: Request, secret: str) -> Principal:
    authenticator: RateLimitedAuthenticator = request.app.state.authenticator
    return authenticator.authenticate_token(request.client.host if request.client else "", secret)


def authenticate_session(request: Request) -> Principal:
    """Return the user of the session cookie. A state change also needs the CSRF token."""
    cookie = request.cookies.get(get_cookie_name(request))
    session = get_app_context(request).tokens.find_session(cookie) if cookie else None
    if session is None:
        message = "sign in, or send a token as Authorization: Bearer TOKEN"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    displayed_name = request.headers.get(_DISPLAYED_USER_HEADER)
    if displayed_name is not None and unquote(displayed_name) != session.principal.name:
        message = f"this browser is now signed in as {session.principal.name}; nothing was changed"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    is_state_change = request.method not in ("GET", "HEAD")
    if is_state_change and not session.is_valid_csrf_token(request.headers.get(_CSRF_HEADER, "")):
        raise NotPermitted("this request lacks the session's CSRF token; sign in again")
    return session.principal


def _create_permission_dependency(permission: Permission) -> Any:
    def authorize_request(request: Request, bearer: _BearerCredentials) -> RequestContext:
        if bearer:
            principal = authenticate_token(request, bearer.credentials)
        else:
            principal = authenticate_session(request)
        request.state.context = context = RequestContext(get_app_context(request), principal)
        if error := context.get_permission_error(permission):
            raise NotPermitted(error)
        return context

    return Depends(authorize_request)


RequireSignIn = Annotated[RequestContext, _create_permission_dependency("sign_in")]
RequireSubmit = Annotated[RequestContext, _create_permission_dependency("submit")]
RequireChat = Annotated[RequestContext, _create_permission_dependency("chat")]
RequireDecide = Annotated[RequestContext, _create_permission_dependency("decide")]
RequireRead = Annotated[RequestContext, _create_permission_dependency("read")]
RequireAudit = Annotated[RequestContext, _create_permission_dependency("audit")]
RequireAdmin = Annotated[RequestContext, _create_permission_dependency("administer")]
