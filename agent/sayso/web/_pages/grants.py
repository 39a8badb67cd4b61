"""The grants page."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from sayso.web._api.grants import GrantQuery, list_grants
from sayso.web._auth.dependencies import RequireSignIn
from sayso.web._middleware.concurrency_limit import CONCURRENCY_LIMIT
from sayso.web._views.rendering import render_page

router = APIRouter(dependencies=[CONCURRENCY_LIMIT])


@router.get("/grants", name="grants_page")
def render_grants_page(context: RequireSignIn, query: Annotated[GrantQuery, Query()]) -> Response:
    filters = query.model_dump(exclude_defaults=True, exclude={"after"})
    return render_page("grants.html", context, page=list_grants(context, query), filters=filters)
