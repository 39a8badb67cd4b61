"""The router of every API module: strict JSON parsing and the documented error responses.

A route's `name` is its OpenAPI operation id and its `route` label in the metrics, so it is stable.
"""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json

from sayso.web import _limits
from sayso.web._schemas import ErrorResponse

_STATUS_DESCRIPTIONS = {
    400: "The request is invalid.",
    401: "No valid token or session.",
    403: "The role, a claim or a rule forbids it.",
    404: "The resource does not exist, or this user may not see it.",
    409: "The review is already decided, or the thread is busy or paused.",
    413: "The body is too large.",
    422: "A field is missing or of the wrong type.",
    429: "Too many invalid tokens, or too many concurrent chats or waiting requests.",
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorResponse, "description": description}
    for status, description in _STATUS_DESCRIPTIONS.items()
}


class _StrictJsonRequest(Request):
    async def json(self) -> Any:
        """Unlike `json`, pydantic rejects lone surrogates, NaN and deep nesting."""
        try:
            body = from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            if "recursion" not in str(error):
                raise HTTPException(400, f"the body is not valid JSON: {error}") from None
        else:
            if _is_within_depth_limit(body):
                return body
        raise HTTPException(400, f"the body is nested deeper than {_limits.MAX_BODY_DEPTH} levels")


class _StrictJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            return await handler(_StrictJsonRequest(request.scope, request.receive))

        return handle_request


def create_api_router(tag: str, *dependencies: Any) -> APIRouter:
    return APIRouter(
        prefix="/api",
        tags=[tag],
        dependencies=dependencies,
        route_class=_StrictJsonRoute,
        responses=ERROR_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )


def _is_within_depth_limit(body: Any) -> bool:
    containers = [body]
    for _ in range(_limits.MAX_BODY_DEPTH):
        containers = [
            child
            for parent in containers
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return not containers
