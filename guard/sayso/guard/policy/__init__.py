"""The policy: costs, rules, and the matching of rule conditions against arguments."""

from sayso.guard.policy.policy import Expiry, Policy, ToolPolicy

__all__ = ["Expiry", "Policy", "ToolPolicy"]
