"""The review queue. It needs only the store, so any process can use it."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace

from sayso.gate import limits
from sayso.gate._call_status import get_call_status
from sayso.gate._masking.outputs import build_thread_mask, mask_input_errors
from sayso.gate._reviews.authorization import check_authority
from sayso.gate._reviews.cancellation import cancel_call, check_may_cancel_call
from sayso.gate._reviews.current_policy import (
    apply_current_policy,
    compute_tightened_review,
    get_newest_reviewer_list,
    list_review_policies,
)
from sayso.gate._reviews.decisions import (
    apply_decision,
    apply_expiry,
    map_reviews_capturing_errors,
    require_pending,
)
from sayso.gate._reviews.granting import remember_approval, validate_remember_fields
from sayso.gate._reviews.lifecycle import escalate_review, make_escalation_record
from sayso.gate._reviews.outcomes import expire_remote_claims
from sayso.gate._reviews.restoration import restore_if_backup
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import (
    ThreadTransaction,
    begin_thread_transaction,
    read_context_messages,
    read_record,
)
from sayso.gate._storage.reviews import (
    count_pending_reviews,
    get_review,
    list_overdue_reviews,
    list_pending_reviews,
    update_review,
)
from sayso.gate._storage.store import Store
from sayso.gate._usernames import is_same_user
from sayso.gate._validation.arguments import convert_arguments_to_json
from sayso.gate._validation.tool_registry import ToolProvider
from sayso.gate.errors import AlreadyDecided, NotPermitted
from sayso.gate.records import VerdictRecord
from sayso.gate.review import Decision, Review, ReviewDetail
from sayso.guard.errors import InputError, SaysoError

CLAIM_SECONDS = 900.0
_FILTERS = ("route", "tool", "thread", "assignee", "owner", "source")


class Queue:
    """Lists and decides reviews. A worker or the agent then resumes the decided thread.

    A method that changes a review raises `NotFound` for an unknown id, `AlreadyDecided` if the
    review is closed, and `NotPermitted` if `by` lacks the authority. It then changes nothing.

    Args:
        store: The store that holds the reviews. If it is a backup, it is marked as restored.
        tool_provider: Validates edits with the tools' own types. Without it, an edit is validated
            against the JSON Schema that was stored with its review.
        tool_scope: The agent name and the source that `tool_provider` belongs to. Another agent or
            source can have a different tool of the same name.
    """

    def __init__(
        self,
        store: Store,
        tool_provider: ToolProvider | None = None,
        tool_scope: tuple[str, str | None] | None = None,
    ) -> None:
        restore_if_backup(store)
        self.store = store
        self._tool_provider, self._tool_scope = tool_provider, tool_scope

    def pending(
        self, *, limit: int | None = None, after: str | None = None, **filters: str | None
    ) -> list[Review]:
        """List the pending reviews, ordered by expected cost and age.

        Args:
            limit: The maximum number of reviews.
            after: The id of the last review of the previous page.
            **filters: Values for `route`, `tool`, `thread`, `assignee`, `owner` or `source`.

        Returns:
            The matching reviews. Those of a fork are included only if `thread` names it.
        """
        valid_filters = _validate_filters(filters)
        with self.store.read() as db:
            cursor = None if after is None else get_review(db, after)
            return list_pending_reviews(db, valid_filters, after=cursor, limit=limit)

    def count(self, **filters: str | None) -> int:
        """Return the number of pending reviews that match `filters`, as in `pending`."""
        with self.store.read() as db:
            return count_pending_reviews(db, _validate_filters(filters))

    def get(self, review: str) -> Review:
        """Return the review with the id `review`, pending or closed."""
        with self.store.read() as db:
            return get_review(db, review)

    def detail(self, review: str) -> ReviewDetail:
        """Return the review with the id `review`, with its verdict and conversation."""
        with self.store.read() as db:
            current = get_review(db, review)
            record = read_record(db, current.thread, get_call(db, current.call).step, VerdictRecord)
            messages = read_context_messages(db, current.thread, record.context)
        config = self.store.get_config(current.setup)
        return ReviewDetail(current, record.verdict, config, messages, record.args)

    def decide(self, review: str, decision: Decision) -> Review:
        """Record the first decision on a review.

        Args:
            review: The review's id.
            decision: The decision. A secret that an edit leaves masked keeps its value.

        Returns:
            The review, which is still pending if it needs a second approver. If an edit needs a
            reviewer, it is the new review that was opened for that.

        Raises:
            NotPermitted: The person lacks the authority, or `decision.route` is not the review's.
        """
        reason = limits.validate_text("the reason", decision.reason, limits.MAX_REASON_CHARS)
        answer = convert_arguments_to_json({"answer": decision.answer})["answer"]
        decision = replace(decision, reason=reason, answer=answer)
        validate_remember_fields(decision)
        grant_mask = decision.remember and build_thread_mask(self.store, self.get(review).thread)
        error_mask: AbstractContextManager[None] = nullcontext()
        tools = None
        if decision.args is not None:
            current = self.get(review)
            mask = build_thread_mask(self.store, current.thread)
            args = mask.restore_secrets(convert_arguments_to_json(decision.args), current.args)
            decision = replace(decision, args=args)
            error_mask = mask_input_errors(self.store, current.thread)
            if self._tool_provider and self._is_in_tool_scope(current):
                tools = self._tool_provider.get_snapshot().tools
        with error_mask, self._lock_pending_review(review, decision.by) as (transaction, current):
            if decision.route not in (None, current.route):
                raise NotPermitted(f"review {review} now has the route {current.route}")
            decided = apply_decision(transaction, current, decision, tools)
            if grant_mask:
                remember_approval(transaction, review, decision, grant_mask)
            return apply_current_policy(transaction, decided)

    def decide_all(
        self, review_ids: Iterable[str], decision: Decision
    ) -> dict[str, Review | SaysoError]:
        """Decide each review in its own transaction, so that one error affects no other.

        Args:
            review_ids: The reviews' ids.
            decision: The decision for all of them.

        Returns:
            For each id, the result of `decide` or the error that it raised.
        """
        return map_reviews_capturing_errors(
            lambda review: self.decide(review, decision), review_ids
        )

    def claim(self, review: str, *, by: str, seconds: float = CLAIM_SECONDS) -> Review:
        """Reserve a review for one person, until it is released or the claim expires.

        Args:
            review: The review's id.
            by: The person's name.
            seconds: The duration of the claim.

        Returns:
            The claimed review.
        """
        with self._lock_pending_review(review, by) as (transaction, current):
            db, now = transaction.db, transaction.now
            check_authority(current, by, self._get_reviewers(db, current), now)
            return update_review(db, current, assignee=by, claimed_until=now + seconds)

    def release(self, review: str, *, by: str) -> Review:
        """End a claim.

        Args:
            review: The review's id.
            by: The name of the person who holds the claim.

        Returns:
            The unclaimed review.

        Raises:
            NotPermitted: Someone else holds the claim.
        """
        with self._lock_pending_review(review, by) as (transaction, current):
            claimant = current.get_claimant(transaction.now)
            if claimant and not is_same_user(claimant, by):
                raise NotPermitted(f"review {review} is claimed by {claimant}")
            return update_review(transaction.db, current, assignee=None, claimed_until=None)

    def pass_up(self, review: str, *, by: str, reason: str = "") -> Review:
        """Turn an ask into an escalation.

        Args:
            review: The review's id.
            by: The person's name.
            reason: Shown to the reviewers.

        Returns:
            The escalated review.

        Raises:
            InputError: The review is already escalated.
        """
        reason = limits.validate_text("the reason", reason, limits.MAX_REASON_CHARS)
        with self._lock_pending_review(review, by) as (transaction, current):
            if current.route != "ask":
                raise InputError(f"review {review} is already escalated")
            reviewers = self._get_reviewers(transaction.db, current)
            check_authority(current, by, reviewers, transaction.now)
            record = make_escalation_record(current, reason, by)
            if reviewers != tuple(self.store.get_config(current.setup).policy.reviewers):
                record = record.model_copy(update={"reviewers": reviewers})
            transaction.mark_runnable()
            return apply_current_policy(transaction, escalate_review(transaction, current, record))

    def cancel(self, review: str, *, by: str, reason: str = "") -> Review:
        """End a review's call, pending or approved, unless it has started. It is not a label.

        Args:
            review: The review's id.
            by: The call's approver, the thread's owner or a listed reviewer.
            reason: Passed on to the model.

        Returns:
            The review. An approved one keeps its status; see `get_canceller`.
        """
        limits.validate_name("the person's name (by)", by)
        reason = limits.validate_text("the reason", reason, limits.MAX_REASON_CHARS)
        current = self.get(review)
        with begin_thread_transaction(self.store, current.thread) as transaction:
            call = get_call(transaction.db, current.call)
            check_may_cancel_call(self.store, transaction.db, call, current.owner, by)
            cancel_call(transaction, call, by, reason)
            transaction.mark_runnable()
            return get_review(transaction.db, review)

    def may_cancel(self, review: Review, by: str) -> bool:
        """Return whether the person named `by` could cancel the call of `review` now."""
        with self.store.read() as db:
            try:
                check_may_cancel_call(self.store, db, get_call(db, review.call), review.owner, by)
            except AlreadyDecided, NotPermitted:
                return False
        return True

    def release_user_claims(self, user: str) -> None:
        """End every claim that `user` holds."""
        for review in self.pending(assignee=user):
            with suppress(AlreadyDecided, NotPermitted):
                self.release(review.id, by=user)

    def get_canceller(self, review: Review) -> str | None:
        """Return the name of the person who cancelled the call of `review`, if anyone did."""
        with self.store.read() as db:
            result = get_call_status(db, get_call(db, review.call)).result
        return result.cancelled_by if result else None

    def check_authority(self, review: Review, by: str) -> None:
        """Raise `NotPermitted` unless `by` may decide `review` under the current policy."""
        with self.store.read() as db:
            check_authority(review, by, self._get_reviewers(db, review), time.time())

    def apply_current_policies(self) -> None:
        """Tighten each pending review that was opened under a policy that has been replaced."""
        with self.store.read() as db:
            pending = list_pending_reviews(db, {})
            outdated = [r for r in pending if compute_tightened_review(self.store, db, r) != r]
        for review in outdated:
            self._apply_expiry_and_policy(review)

    def expire(self, thread: str | None = None) -> list[Review]:
        """Apply the policy's expiry to each overdue review.

        Args:
            thread: Only this thread's reviews. Without it, unreported claims expire too.

        Returns:
            The reviews that changed.
        """
        if thread is None:
            expire_remote_claims(self.store)
        with self.store.read() as db:
            overdue = list_overdue_reviews(db, thread)
        return list(map(self._apply_expiry_and_policy, overdue))

    def _is_in_tool_scope(self, review: Review) -> bool:
        if self._tool_scope is None or review.forked:
            return True
        agent, source = self._tool_scope
        return self.store.get_config(review.setup).agent == agent and review.source in (
            None,
            source,
        )

    def _get_reviewers(self, db: Connection, review: Review) -> tuple[str, ...]:
        return get_newest_reviewer_list(list_review_policies(self.store, db, review))

    def _apply_expiry_and_policy(self, review: Review) -> Review:
        """Apply expiry and the current policy to `review`, in a transaction of their own."""
        with begin_thread_transaction(self.store, review.thread) as transaction:
            review = apply_expiry(transaction, get_review(transaction.db, review.id))
            return apply_expiry(transaction, apply_current_policy(transaction, review))

    @contextmanager
    def _lock_pending_review(
        self, review_id: str, by: str
    ) -> Iterator[tuple[ThreadTransaction, Review]]:
        limits.validate_name("the person's name (by)", by)
        with self.store.read() as db:
            review = get_review(db, review_id)
            is_outdated = compute_tightened_review(self.store, db, review) != review
        is_overdue = (review.due_at or math.inf) <= time.time()
        # Expiry and a stricter policy stay recorded even if the caller's change is then refused.
        if review.status == "pending" and (is_outdated or is_overdue):
            self._apply_expiry_and_policy(review)
        with begin_thread_transaction(self.store, review.thread) as transaction:
            review = apply_current_policy(transaction, get_review(transaction.db, review_id))
            require_pending(review)
            yield transaction, review


def _validate_filters(filters: dict[str, str | None]) -> dict[str, str]:
    if unknown := filters.keys() - set(_FILTERS):
        raise InputError(
            f"reviews have no filter {min(unknown)}; choose from {', '.join(_FILTERS)}"
        )
    valid = {k: limits.validate_name(k, v) for k, v in filters.items() if v is not None}
    if valid.get("route", "ask") not in ("ask", "escalate"):
        raise InputError(f'a review\'s route is ask or escalate, not "{valid["route"]}"')
    return valid
