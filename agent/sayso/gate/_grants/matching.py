"""Finds the grant that covers a call."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from sayso.gate._evaluation import Evaluation
from sayso.gate._grants.keys import UNOWNED_AUDIENCE, CallKeys, list_thread_audiences
from sayso.gate._storage import Connection
from sayso.gate._storage.grants import GrantRow, has_grants_for_tool, list_grants_by_key
from sayso.gate._storage.status import get_store_status
from sayso.gate._storage.store import Store
from sayso.gate._usernames import is_same_user
from sayso.gate.config import AgentConfig
from sayso.gate.grant_views import GrantStatus, describe_grant
from sayso.guard._wide_scope import WideScope
from sayso.guard.verdict import Verdict


class GrantQuery(NamedTuple):
    """A validated call. `user` is that of `ThreadRow`, and `args` include the defaults."""

    call: str
    thread: str
    user: str
    config: AgentConfig
    tool: str
    args: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class GrantMatch:
    """The `id` of the grant that covers a call, and the `why` of that call's verdict."""

    id: str
    why: str

    @staticmethod
    def from_row(grant: GrantRow) -> GrantMatch:
        """Other users read `why`, and it outlives an erasure, so it quotes no argument."""
        scope = parse_wide_scope(grant)
        return GrantMatch(grant.id, describe_grant(grant.id, grant.by, grant.remember, scope))

    @staticmethod
    def from_verdict(verdict: Verdict) -> GrantMatch | None:
        why = verdict.why if verdict.route == "act" else f"Grant {verdict.grant}."
        return None if verdict.grant is None else GrantMatch(verdict.grant, why)

    def apply_to_evaluation(self, evaluation: Evaluation) -> Evaluation:
        """Name this grant in a verdict that acts. If the evaluator failed, the call is asked."""
        if evaluation.verdict.route != "act":
            return evaluation
        verdict = evaluation.verdict.model_copy(update={"grant": self.id, "why": self.why})
        return replace(evaluation, verdict=verdict)


class GrantFinder(Protocol):
    def find_grant(self, query: GrantQuery) -> GrantMatch | None:
        """Return a grant that covers a call to which no rule applies."""


@dataclass(frozen=True, slots=True)
class LiveGrantFinder:
    """Reads `store` on each call, so a grant or a revocation on any host applies at once."""

    store: Store

    def find_grant(self, query: GrantQuery) -> GrantMatch | None:
        reviewers = query.config.policy.reviewers
        with self.store.read() as db:
            for grant in iter_covering_grants(db, query):
                if get_grant_status(db, grant, reviewers, time.time()) == "active":
                    return GrantMatch.from_row(grant)
        return None


def iter_covering_grants(db: Connection, query: GrantQuery) -> Iterator[GrantRow]:
    """Yield the grants, active or not, whose scope and audience include the call."""
    if not has_grants_for_tool(db, query.config.agent, query.tool):
        return
    keys = CallKeys(query.config, query.tool, query.args).list_candidate_keys()
    audiences = list_thread_audiences(query.thread, query.user)
    for grant in list_grants_by_key(db, keys, audiences):
        if grant.audience == UNOWNED_AUDIENCE and query.user not in ("", grant.by_key):
            continue
        scope = parse_wide_scope(grant)
        if scope is None or scope.covers_value(query.args.get(scope.argument)):
            yield grant


def get_grant_status(
    db: Connection, grant: GrantRow, reviewers: Sequence[str], now: float
) -> GrantStatus:
    """Return whether `grant` is in force at `now`, ignoring changes to its tool."""
    if grant.revoked_at is not None:
        return "revoked"
    if grant.expires_at is not None and grant.expires_at <= now:
        return "expired"
    # A backup lacks the revocations that came after it.
    if grant.created_at <= (get_store_status(db).restored_at or 0):
        return "restored"
    if grant.needs_reviewer and not is_reviewer(grant.by, reviewers):
        return "reviewer_removed"
    return "active"


def is_reviewer(name: str, reviewers: Sequence[str]) -> bool:
    """An empty list of `reviewers` admits every user."""
    return not reviewers or any(is_same_user(name, reviewer) for reviewer in reviewers)


def parse_wide_scope(grant: GrantRow) -> WideScope | None:
    return None if grant.wide_scope is None else WideScope.model_validate_json(grant.wide_scope)
