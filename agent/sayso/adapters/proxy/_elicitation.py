"""The form that asks a client's user about a call, and the decision in their answer."""

import json

from mcp import types

from sayso.adapters.proxy._clients import RequestContext
from sayso.gate import Decision, ReviewView
from sayso.gate.limits import MAX_REASON_CHARS
from sayso.guard import escape_control_characters

MAX_MESSAGE_CHARS = 20_000
# `approve` is required, because some clients accept a form with no fields without showing it.
_SCHEMA = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Run this call"},
        "reason": {"type": "string", "title": "Reason (optional)"},
    },
    "required": ["approve"],
}


def supports_forms(context: RequestContext) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def build_form(review: ReviewView) -> types.ElicitRequestFormParams | None:
    """Return None if the arguments are too long to show. Nobody may approve a truncated call."""
    args = json.dumps(review.args, indent=2, ensure_ascii=False)
    message = escape_control_characters(f"Run {review.tool}?\n{args}\n{review.why}")
    if len(message) > MAX_MESSAGE_CHARS:
        return None
    return types.ElicitRequestFormParams(message=message, requested_schema=_SCHEMA)


def parse_answer(answer: object, user: str) -> Decision | None:
    """Return None for a dismissed form or a malformed answer."""
    if not isinstance(answer, types.ElicitResult) or answer.action == "cancel":
        return None
    content = answer.content or {}
    is_approved = answer.action == "accept" and content.get("approve")
    if not isinstance(is_approved, bool):
        return None
    reason = str(content.get("reason") or "")[:MAX_REASON_CHARS]
    return Decision("approve" if is_approved else "reject", user, reason)
