"""The sign-in and tokens pages."""

from fastapi import APIRouter, HTTPException, Request, Response

from sayso.web._auth.dependencies import RequireAdmin, authenticate_session
from sayso.web._views.rendering import render_page
from sayso.web.roles import ROLE_PERMISSIONS

router = APIRouter()


@router.get("/signin", name="sign_in_page")
def render_sign_in_page(request: Request) -> Response:
    try:
        principal = authenticate_session(request)
    except HTTPException:
        principal = None
    return render_page("signin.html", None, session_principal=principal)


@router.get("/tokens", name="tokens_page")
def render_tokens_page(context: RequireAdmin) -> Response:
    tokens = context.app.tokens.list_active()
    return render_page("tokens.html", context, tokens=tokens, roles=list(ROLE_PERMISSIONS))
