"""Lists and revokes grants. It needs only the store, so any process can use it."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice

from sayso.gate import limits
from sayso.gate._call_status import read_arguments_with_defaults
from sayso.gate._grants.keys import UNOWNED_AUDIENCE
from sayso.gate._grants.matching import get_grant_status, is_reviewer, parse_wide_scope
from sayso.gate._grants.revocation import revoke_grants, revoke_user_grants
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._reviews.current_policy import (
    get_newest_reviewer_list,
    list_applicable_policies,
)
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.grants import (
    GrantedCall,
    GrantRow,
    find_grant,
    list_granted_calls,
    list_newest_grants,
)
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread
from sayso.gate._usernames import is_same_user, normalize_username
from sayso.gate.errors import AlreadyDecided, NotFound, NotPermitted
from sayso.gate.grant_views import Grant, GrantPage, GrantStatus, describe_audience
from sayso.gate.review_views import ReviewView
from sayso.guard.errors import InputError

_BATCH_SIZE = 500


class Grants:
    """The grants in a store. An approval with `remember` creates one. Every result is masked.

    A method that takes a `grant_id` raises `NotFound` if that grant is unknown or out of scope.

    Args:
        store: The store that holds the grants.
        agent: Limits the scope to the grants of this agent.
        user: Limits the scope to the grants given by this user, or in their threads.
    """

    def __init__(self, store: Store, *, agent: str | None = None, user: str | None = None) -> None:
        self._store, self._agent, self._user = store, agent, user

    def list_grants(
        self,
        *,
        by: str | None = None,
        tool: str | None = None,
        thread: str | None = None,
        include_ended: bool = False,
        limit: int = 100,
        after: str | None = None,
    ) -> GrantPage:
        """List grants, newest first.

        Args:
            by: Only those that this user gave.
            tool: Only those for this tool.
            thread: Only those that were given in this thread.
            include_ended: Whether to include those that are no longer active.
            limit: The page size.
            after: The `next` cursor of the previous page.

        Returns:
            The page.

        Raises:
            InputError: `limit` is under 1, or a filter is not a valid name.
        """
        if limit < 1:
            raise InputError(f"`limit` must be at least 1; got {limit}")
        filters = {"agent": self._agent, "by": by, "tool": tool, "thread": thread}
        columns = {k: limits.validate_name(k, v) for k, v in filters.items() if v is not None}
        if by is not None:
            columns["by_key"] = normalize_username(columns.pop("by")) or ""
        cursor = None if after is None else self._load_grant_in_scope(after)
        with self._store.read() as db:
            matches = (
                row
                for row in _iter_newest_grants(db, cursor, columns)
                if self._is_in_scope(db, row)
                and (include_ended or self._get_status(db, row) == "active")
            )
            rows = list(islice(matches, limit + 1))
        next_cursor = rows[limit - 1].id if len(rows) > limit else None
        return GrantPage(grants=self._build_views(rows[:limit]), next=next_cursor)

    def get_grant(self, grant_id: str) -> Grant:
        """Get a grant, active or not.

        Args:
            grant_id: The grant's id.

        Returns:
            Its view.
        """
        return self._build_views([self._load_grant_in_scope(grant_id)])[0]

    def find_review_grant(self, review: ReviewView) -> Grant | None:
        """Find the grant that an approval created.

        Args:
            review: The decided review.

        Returns:
            The grant. It is None if a rule decides the call, or if an equal grant already existed.
        """
        with self._store.read() as db:
            rows = list_newest_grants(db, 1, thread=review.thread, call=review.call)
        return self.get_grant(rows[0].id) if rows else None

    def list_calls(self, grant_id: str) -> list[GrantedCall]:
        """List the calls that a grant cleared. This scans all calls in the store.

        Args:
            grant_id: The grant's id.

        Returns:
            The id, thread, step, time and state of each call, oldest first.
        """
        grant = self._load_grant_in_scope(grant_id)
        with self._store.read() as db:
            return list_granted_calls(db, grant)

    def revoke(self, grant_id: str, *, by: str, reason: str = "") -> Grant:
        """End a grant on every host. A call that it cleared, and that has not started, is asked.

        Args:
            grant_id: The grant's id.
            by: The user who gave it, the owner of the thread in which it was given, or a reviewer.
            reason: Recorded with the revocation.

        Returns:
            The revoked grant.

        Raises:
            NotPermitted: `by` is none of those.
            AlreadyDecided: The grant was already revoked.
        """
        limits.validate_name("the person's name (by)", by)
        reason = limits.validate_text("the reason", reason, limits.MAX_REASON_CHARS)
        grant = self._load_grant_in_scope(grant_id)
        with self._store.read() as db:
            if not (_is_party(db, grant, by) or is_reviewer(by, self._get_reviewers(db, grant))):
                raise NotPermitted(
                    f"{by} cannot revoke grant {grant.id}: only {grant.by}, the owner of its "
                    "thread or a reviewer can"
                )
        if not revoke_grants(self._store, [grant], by, reason):
            raise AlreadyDecided(f"grant {grant.id} was already revoked")
        return self.get_grant(grant.id)

    def revoke_user_grants(self, user: str, *, reason: str) -> int:
        """Revoke every grant that a user gave, as an operator: no authority is checked.

        Args:
            user: The user's name.
            reason: Recorded with each revocation.

        Returns:
            The number of revoked grants.
        """
        columns = {} if self._agent is None else {"agent": self._agent}
        return revoke_user_grants(self._store, user, None, reason, **columns)

    def _load_grant_in_scope(self, grant_id: str) -> GrantRow:
        with self._store.read() as db:
            grant = find_grant(db, limits.validate_name("a grant's id", grant_id))
            if grant is None or not self._is_in_scope(db, grant):
                raise NotFound(f'there is no grant "{grant_id}"')
        return grant

    def _is_in_scope(self, db: Connection, grant: GrantRow) -> bool:
        is_visible = self._user is None or _is_party(db, grant, self._user)
        return is_visible and self._agent in (None, grant.agent)

    def _get_reviewers(self, db: Connection, grant: GrantRow) -> tuple[str, ...]:
        version = get_call(db, grant.call).setup
        return get_newest_reviewer_list(
            list_applicable_policies(self._store, db, version, grant.tool)
        )

    def _get_status(self, db: Connection, grant: GrantRow) -> GrantStatus:
        status = get_grant_status(db, grant, self._get_reviewers(db, grant), time.time())
        version = get_call(db, grant.call).setup
        original_spec = self._store.get_config(version).tools[grant.tool]
        newer_specs = (
            config.tools[grant.tool]
            for config in self._store.iter_newer_configs(db, version)
            if config.agent == grant.agent and grant.tool in config.tools
        )
        is_tool_changed = next(newer_specs, original_spec) != original_spec
        return "tool_changed" if status == "active" and is_tool_changed else status

    def _build_views(self, rows: Sequence[GrantRow]) -> list[Grant]:
        masks = {name: build_thread_mask(self._store, name) for name in {r.thread for r in rows}}
        with self._store.read() as db:
            return [self._build_view(db, row, masks[row.thread]) for row in rows]

    def _build_view(self, db: Connection, row: GrantRow, mask: OutputMask) -> Grant:
        args = read_arguments_with_defaults(self._store, db, get_call(db, row.call))
        derived_fields = {
            "args": mask.mask_arguments(row.tool, args),
            "wide_scope": mask.apply(parse_wide_scope(row)),
            "audience": describe_audience(
                row.remember, row.by, covers_unowned=row.audience == UNOWNED_AUDIENCE
            ),
            "status": self._get_status(db, row),
        }
        columns = {k: v for k, v in row._asdict().items() if k in Grant.model_fields}
        return Grant.model_validate(columns | derived_fields)


def _is_party(db: Connection, grant: GrantRow, name: str) -> bool:
    """Return whether `name` gave `grant`, or owns the thread in which it was given."""
    return is_same_user(name, grant.by) or is_same_user(name, get_thread(db, grant.thread).owner)


def _iter_newest_grants(
    db: Connection, after: GrantRow | None, columns: dict[str, str]
) -> Iterator[GrantRow]:
    while batch := list_newest_grants(db, _BATCH_SIZE, after, **columns):
        yield from batch
        after = batch[-1]
