"""The guard page, and its what-if preview."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from sayso.gate import list_certificate_needs, load_predictions
from sayso.guard import Costs
from sayso.web._api.audit import WhatIfQuery, run_what_if
from sayso.web._api.guard import MAX_PLOTTED_CALLS, get_guard_status, list_guard_versions
from sayso.web._auth.dependencies import RequireRead
from sayso.web._views.rendering import render_page

router = APIRouter()


@router.get("/guard", name="guard_page")
def render_guard_page(context: RequireRead) -> Response:
    predictions = load_predictions(context.store, context.app.agent_name, last=MAX_PLOTTED_CALLS)
    return render_page(
        "guard.html",
        context,
        status=get_guard_status(context),
        versions=list_guard_versions(context)[::-1],
        has_predictions=predictions is not None,
        policy=context.app.get_config().policy,
    )


@router.get("/guard/whatif", name="whatif_preview")
def render_what_if_preview(
    context: RequireRead, query: Annotated[WhatIfQuery, Query()]
) -> Response:
    app, changes = context.app, query.model_dump(exclude_unset=True, exclude={"certified"})
    return render_page(
        "whatif.html",
        context,
        whatif=run_what_if(context, query),
        thresholds=app.get_config().policy.replace_costs(changes).costs.thresholds,
        certificate_needs=list_certificate_needs(app.store, Costs(**changes), app.agent_name),
    )
