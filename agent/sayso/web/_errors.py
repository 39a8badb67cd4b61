"""Converts exceptions to responses: JSON for the API, and HTML for pages."""

import logging
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from langchain_core.exceptions import ModelError
from starlette.exceptions import HTTPException

from sayso.agent.models import describe_model_error
from sayso.gate import (
    AlreadyDecided,
    NotFound,
    NotPermitted,
    StoreDamaged,
    StoreError,
    ThreadBusy,
    ThreadPaused,
)
from sayso.guard import SaysoError, escape_control_characters
from sayso.web import _limits
from sayso.web._middleware.security import SECURITY_HEADERS
from sayso.web._views.rendering import render_page

log = logging.getLogger("sayso")

_STATUS_CODES: dict[type[Exception], int] = {
    NotPermitted: 403,
    NotFound: 404,
    AlreadyDecided: 409,
    ThreadBusy: 409,
    ThreadPaused: 409,
}
_STATUS_MESSAGES = {404: "no resource exists at this URL", 413: _limits.BODY_TOO_LARGE_MESSAGE}


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (SaysoError, ModelError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error_type, _build_error_response)


def _build_error_response(request: Request, error: Exception) -> Response:
    status, message = _get_status_and_message(error)
    headers: Mapping[str, str] = {**SECURITY_HEADERS, **(getattr(error, "headers", None) or {})}
    if request.url.path.startswith(("/api/", "/metrics", "/health")):
        return JSONResponse({"error": escape_control_characters(message)}, status, headers)
    if status == 401:
        current_url = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse("/signin?" + urlencode({"next": current_url}), 303)
    context = getattr(request.state, "context", None)
    page = render_page("error.html", context, status=status, message=message)
    page.status_code = status
    page.headers.update(headers)
    return page


def _get_status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, StoreDamaged):
        log.error("The store is damaged: %s", error)
        return 409, f"damaged data: {error}"
    if isinstance(error, StoreError):
        log.warning("The store failed: %s", error)
        return 503, "the store is unavailable; try again"
    if isinstance(error, SaysoError):
        codes = (code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        return next(codes, 400), str(error)
    if isinstance(error, ModelError):
        return 502, describe_model_error(error, include_message=False)
    if isinstance(error, RequestValidationError):
        return 422, "; ".join(map(_format_field_error, error.errors()[:10]))
    if isinstance(error, HTTPException):
        return error.status_code, _STATUS_MESSAGES.get(error.status_code, error.detail)
    return 500, "internal server error; see the server log"


def _format_field_error(error: Mapping[str, Any]) -> str:
    location = ".".join(str(part)[:80] for part in error["loc"][1:]) or error["loc"][0]
    cause = "unknown key" if error["type"] == "extra_forbidden" else error["msg"]
    return f"{location}: {cause.removeprefix('Value error, ')}"
