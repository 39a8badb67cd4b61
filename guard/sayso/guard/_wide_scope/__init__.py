"""The wide scope of a grant: one argument may vary, within a typed condition."""

from sayso.guard._wide_scope.proposal import propose_wide_scope
from sayso.guard._wide_scope.scope import WideScope, list_candidate_anchors

__all__ = ["WideScope", "list_candidate_anchors", "propose_wide_scope"]
