"""Restricts and compares the calls that certificates cover."""

from collections.abc import Collection

from sayso.guard._permission import SHARED_SCOPE, get_permission
from sayso.guard.certificate import Certificate, Scope
from sayso.guard.policy import Policy


def get_scopes_by_name(certificate: Certificate | None) -> dict[str, Scope]:
    scopes = certificate.scopes if certificate else ()
    return {scope.tools[0] if scope.alone else SHARED_SCOPE: scope for scope in scopes}


def restrict_certificate(
    certificate: Certificate | None,
    *,
    scope_names: Collection[str] | None = None,
    excluded_tools: Collection[str] = (),
) -> Certificate | None:
    """Return `certificate` with only `scope_names` and no `excluded_tools`, or None if empty."""
    scopes = tuple(
        scope.model_copy(update={"tools": tools})
        for name, scope in get_scopes_by_name(certificate).items()
        if scope_names is None or name in scope_names
        if (tools := tuple(tool for tool in scope.tools if tool not in excluded_tools))
    )
    return certificate.model_copy(update={"scopes": scopes}) if certificate and scopes else None


def find_valid_part(
    certificate: Certificate | None, policy: Policy, judge: str | None
) -> Certificate | None:
    """Return the part of `certificate` that no change of `policy` or `judge` has suspended."""
    if certificate is None:
        return None
    any_model = certificate.model_copy(update={"models": ("",)})
    suspended_tools = [
        tool
        for tool in certificate.tools
        if get_permission(any_model, tool, "", policy, tool_digest=None, judge=judge).denial_reason
    ]
    return restrict_certificate(certificate, excluded_tools=suspended_tools)


def has_same_coverage(first: Certificate | None, second: Certificate | None) -> bool:
    """Whether both certificates permit the same calls."""
    if first is None or second is None:
        return first is second
    first_coverage, second_coverage = (
        {(t, c.definitions.get(t), s.threshold, s.judge) for s in c.scopes for t in s.tools}
        for c in (first, second)
    )
    return first_coverage == second_coverage and set(first.models) == set(second.models)
