"""Remembered approvals. A decision with `remember` creates one."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from sayso.gate import Grant, GrantPage
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireDecide, RequireSignIn
from sayso.web._middleware.concurrency_limit import CONCURRENCY_LIMIT
from sayso.web._schemas import ApiModel, MessageResponse, PageSize, ReasonRequest

router = create_api_router("grants", CONCURRENCY_LIMIT)


class GrantQuery(ApiModel):
    by: str | None = None
    tool: str | None = None
    thread: str | None = Field(default=None, description="The thread in which it was given.")
    include_ended: bool = False
    after: str | None = Field(default=None, description="The `next` of the previous page.")
    limit: PageSize = 25


class GrantResponse(MessageResponse):
    grant: Grant


@router.get("/grants")
def list_grants(context: RequireSignIn, query: Annotated[GrantQuery, Query()]) -> GrantPage:
    """List grants, newest first. The user role gets only those given in its own threads."""
    return context.grants.list_grants(**query.model_dump())


@router.get("/grants/{grant}")
def get_grant(context: RequireSignIn, grant: str) -> Grant:
    return context.grants.get_grant(grant)


@router.post("/grants/{grant}/revoke")
def revoke_grant(context: RequireDecide, grant: str, body: ReasonRequest) -> GrantResponse:
    """End a grant on every host. A call that it cleared, and that has not started, is asked."""
    view = context.grants.revoke(grant, by=context.username, reason=body.reason)
    return GrantResponse(grant=view, says=f"The grant for {view.tool} is revoked.")
