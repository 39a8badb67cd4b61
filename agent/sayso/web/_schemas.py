"""The base class of request and response bodies, and the types that several routes share."""

from typing import Annotated

from pydantic import ConfigDict, Field

from sayso.gate.limits import MAX_REASON_CHARS
from sayso.guard import FrozenModel
from sayso.web import _limits

StepId = Annotated[int, Field(ge=1, lt=2**31)]
PageSize = Annotated[int, Field(ge=1, le=_limits.MAX_PAGE_SIZE)]


class ApiModel(FrozenModel):
    # FastAPI needs a model's schema when the route is defined.
    model_config = ConfigDict(defer_build=False)


class ReasonRequest(ApiModel):
    reason: str = Field(default="", max_length=MAX_REASON_CHARS)


class MessageResponse(ApiModel):
    """A description of the result, for display."""

    says: str


class ErrorResponse(ApiModel):
    """The cause of an error, and how to fix it."""

    error: str
