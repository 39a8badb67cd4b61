"""Whether a certificate covers a call, and from which `p_allow`."""

from dataclasses import dataclass
from typing import Self

from sayso.guard.certificate import Certificate
from sayso.guard.formatting import format_percent
from sayso.guard.policy import Policy

NO_GUARD_REASON = "No guard is fitted yet, so every call is asked."
NO_CERTIFICATE_REASON = "The guard has no certificate, so it may not act alone."
SHARED_SCOPE = ""
"""The name of the scope of all tools that have no per-tool costs."""


@dataclass(frozen=True, slots=True)
class Permission:
    """The lowest `p_allow` at which a call may act, or `threshold=None` with a `denial_reason`."""

    threshold: float | None
    denial_reason: str = ""

    @classmethod
    def deny(cls, reason: str = "") -> Self:
        return cls(None, reason)

    @classmethod
    def from_json(cls, value: float | str) -> Self:
        return cls.deny(value) if isinstance(value, str) else cls(value)

    def to_json(self) -> float | str:
        """Return the stored form: the threshold, or else the denial reason."""
        return self.denial_reason if self.threshold is None else self.threshold


def get_scope_name(tool: str, policy: Policy) -> str:
    """Return `tool` if it has per-tool costs and is tested separately, else `SHARED_SCOPE`."""
    return SHARED_SCOPE if policy.get_tool_policy(tool).costs is None else tool


def get_permission(
    certificate: Certificate | None,
    tool: str,
    model: str,
    policy: Policy,
    *,
    tool_digest: str | None,
    judge: str | None = None,
) -> Permission:
    """Check a call against `certificate`. `tool_digest` is None if the definition is unknown.

    `judge` is the version of the agent's judge.
    """
    if certificate is None:
        return Permission.deny(NO_CERTIFICATE_REASON)
    scope = next((scope for scope in certificate.scopes if tool in scope.tools), None)
    if scope is None:
        return Permission.deny(f"The certificate does not cover {tool} yet.")
    if scope.judge not in (None, judge):
        return Permission.deny("The certificate depends on a judge that is not certified here.")
    if tool_digest and certificate.definitions.get(tool, tool_digest) != tool_digest:
        return Permission.deny(
            f"The description or arguments of {tool} have changed since it was certified."
        )
    if model not in certificate.models:
        model_name = f"the agent model {model}" if model else "an unnamed agent model"
        return Permission.deny(f"The certificate does not cover {model_name} yet.")
    if policy.get_tool_policy(tool).costs is not None and not scope.alone:
        return Permission.deny(
            f"{tool} now has its own costs, and has not been certified on its own."
        )
    if (limit := policy.get_wrong_act_limit(tool)) < scope.limit:
        return Permission.deny(
            f"The limit for {tool} is now {format_percent(limit)}, "
            f"under the certified {format_percent(scope.limit)}."
        )
    # An added rule only removes calls from the guard. A removed rule exposes untested calls.
    if rule := policy.find_removed_rule(certificate.rules, tool):
        return Permission.deny(f"The certificate was earned under a rule that has changed: {rule}.")
    return Permission(scope.threshold)
