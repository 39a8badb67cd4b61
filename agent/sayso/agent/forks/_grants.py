"""Decides which grants hold in a fork. A fork creates none, and one with live tools uses none."""

from sayso.agent.forks._lineage import Lineage
from sayso.agent.forks._log_copy import get_fork_call_id
from sayso.gate._digests import compute_call_digest
from sayso.gate._grants.matching import (
    GrantMatch,
    GrantQuery,
    get_grant_status,
    iter_covering_grants,
)
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import find_call
from sayso.gate._storage.grants import GrantRow
from sayso.gate._storage.store import Store
from sayso.gate.records import GrantRecord


class ForkGrantFinder:
    """A call that an ancestor also made keeps its grant. A new one gets those of the fork point.

    A grant that an ancestor gave holds only once the fork has approved the same call.
    """

    def __init__(self, store: Store, lineage: Lineage) -> None:
        self._store, self._lineage = store, lineage
        self._origins = {
            step.record.grant: (log, log.calls[step.record.call])
            for log in lineage.logs
            for step in log.grant_steps
            if isinstance(step.record, GrantRecord)
        }

    def find_grant(self, query: GrantQuery) -> GrantMatch | None:
        with self._store.read() as db:
            for call in self._lineage.calls_by_fork_id.get(query.call, ()):
                verdict = call.record.verdict
                if verdict.grant is not None and not self._is_approval_missing(
                    db, query, verdict.grant
                ):
                    return GrantMatch.from_verdict(verdict)
                if verdict.grant is None and not verdict.ruled:
                    return None
            if not self._lineage.logs:
                return None
            root_query = query._replace(thread=self._lineage.logs[-1].thread.id)
            for grant in iter_covering_grants(db, root_query):
                if self._is_active_at_fork_point(db, query, grant):
                    return GrantMatch.from_row(grant)
        return None

    def _is_active_at_fork_point(self, db: Connection, query: GrantQuery, grant: GrantRow) -> bool:
        at = self._lineage.get_root_fork_time()
        if grant.id not in self._origins and grant.created_at > at:
            return False
        if grant.revoked_at is not None and grant.revoked_at > at:
            grant = grant._replace(revoked_at=None)
        status = get_grant_status(db, grant, query.config.policy.reviewers, at)
        return status == "active" and not self._is_approval_missing(db, query, grant.id)

    def _is_approval_missing(self, db: Connection, query: GrantQuery, grant_id: str) -> bool:
        """Return whether an ancestor gave the grant for a call that the fork has not cleared."""
        if grant_id not in self._origins:
            return False
        log, origin = self._origins[grant_id]
        call = find_call(db, get_fork_call_id(query.thread, log, origin))
        digest = compute_call_digest(origin.record.tool, origin.final_args)
        return call is None or call.digest != digest or call.state in ("waiting", "refused")
