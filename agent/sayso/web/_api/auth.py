"""Sessions and tokens."""

from typing import Any

from fastapi import Request, Response
from pydantic import Field

from sayso.gate import NotPermitted, is_same_user
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import (
    RequireAdmin,
    RequireSignIn,
    authenticate_token,
    get_app_context,
    get_cookie_name,
)
from sayso.web._schemas import ApiModel
from sayso.web.roles import Principal, Role
from sayso.web.tokens import SESSION_SECONDS, TokenInfo

router = create_api_router("access")


class SignInRequest(ApiModel):
    token: str = Field(max_length=200)


class SignInResponse(ApiModel):
    """Each state change that uses the session cookie must send `csrf` as `X-CSRF-Token`."""

    person: Principal
    csrf: str


class RevokeTokenRequest(ApiModel):
    name: str


class CreateTokenRequest(ApiModel):
    name: str
    role: Role


class CreateTokenResponse(CreateTokenRequest):
    token: str


@router.post("/session")
def sign_in(request: Request, response: Response, body: SignInRequest) -> SignInResponse:
    """Open a browser session. A script needs none: it sends its token with each request."""
    secret = body.token.strip()
    principal = authenticate_token(request, secret)
    if not principal.has_permission("sign_in"):
        raise NotPermitted(f"the {principal.role} role may not sign in")
    cookie, csrf_token = get_app_context(request).tokens.open_session(secret)
    is_https = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
    name = get_cookie_name(request)
    response.set_cookie(
        name, cookie, SESSION_SECONDS, secure=is_https, httponly=True, samesite="lax"
    )
    return SignInResponse(person=principal, csrf=csrf_token)


@router.get("/session", name="who_am_i")
def get_principal(context: RequireSignIn) -> Principal:
    return context.principal


@router.delete("/session", status_code=204)
def sign_out(request: Request, response: Response, context: RequireSignIn) -> None:
    context.app.tokens.close_session(request.cookies.get(get_cookie_name(request), ""))
    response.delete_cookie(get_cookie_name(request))


@router.get("/openapi.json", name="openapi", include_in_schema=False)
def get_openapi_schema(request: Request, _: RequireSignIn) -> dict[str, Any]:
    schema: dict[str, Any] = request.app.openapi()
    return schema


@router.get("/tokens")
def list_tokens(context: RequireAdmin) -> list[TokenInfo]:
    return context.app.tokens.list_active()


@router.post("/tokens", status_code=201)
def create_token(context: RequireAdmin, body: CreateTokenRequest) -> CreateTokenResponse:
    """Create a token. No other response contains its secret."""
    secret = context.app.tokens.create(body.name, body.role)
    return CreateTokenResponse(name=body.name.strip(), role=body.role, token=secret)


@router.post("/tokens/revoke", status_code=204)
def revoke_token(context: RequireAdmin, body: RevokeTokenRequest) -> None:
    if is_same_user(body.name, context.username):
        raise NotPermitted("cannot revoke your own token through the API; use sayso token revoke")
    context.app.tokens.revoke(body.name)
