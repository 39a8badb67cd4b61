"""The review operations of the CLI and the web app. Every result is a masked view."""

import copy
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sayso.gate._call_status import get_call_status
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask, mask_output
from sayso.gate._reviews.decisions import map_reviews_capturing_errors, require_pending
from sayso.gate._reviews.granting import GrantableCall
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import read_steps
from sayso.gate._usernames import is_same_user
from sayso.gate.errors import AlreadyDecided, NotFound, NotPermitted
from sayso.gate.grant_views import GrantOffer
from sayso.gate.queue import CLAIM_SECONDS, Queue
from sayso.gate.records import Action, DecisionRecord, MessageRecord, ReviewRecord
from sayso.gate.review import Decision, Review, ReviewDetail, describe_review_status
from sayso.gate.review_views import (
    CallProgress,
    ReviewDetailView,
    ReviewEvent,
    ReviewPage,
    ReviewView,
)
from sayso.guard._features.text import truncate_text
from sayso.guard._message_formats import extract_text
from sayso.guard.errors import SaysoError

# Counting scans the queue, so a count above the threshold is cached.
_COUNT_CACHE_THRESHOLD = 1000
_COUNT_CACHE_SECONDS = 5.0
_MAX_FAILURE_LENGTH = 1000
_CLEARING_STATUSES = ("approve", "edit", "rerun")
_COPIED_FIELDS = ReviewView.model_fields.keys() - {"claimed_by", "assignee"}


@dataclass(frozen=True, slots=True)
class BulkResult:
    """The outcome of one operation on several reviews.

    Attributes:
        reviews: The reviews that were changed, in their new state.
        errors: The error message for each other review, by id.
    """

    reviews: list[ReviewView]
    errors: dict[str, str]


class ReviewService:
    """Lists and changes reviews for a front end.

    A method that takes a `review_id` raises `NotFound` if the review does not exist or is outside
    the service's scope. One that changes a review raises the errors of the same `Queue` method.

    Args:
        queue: The queue to operate on.
        include_forks: Whether the reviews of forks are in scope.
    """

    def __init__(self, queue: Queue, *, include_forks: bool = True) -> None:
        self.queue, self._store, self._include_forks = queue, queue.store, include_forks
        self._owner: str | None = None
        self._count_cache: dict[frozenset[tuple[str, str]], tuple[int, float]] = {}

    def restrict_to_owner(self, owner: str) -> Self:
        """Limit the scope to one user's threads, and redact system prompts and precedents.

        Args:
            owner: The user's name.

        Returns:
            A restricted copy of this service.
        """
        service = copy.copy(self)
        service._owner = owner
        return service

    def list_pending(
        self, *, limit: int | None = None, after: str | None = None, **filters: str | None
    ) -> ReviewPage:
        """List pending reviews, by expected cost and age.

        Args:
            limit: The page size. By default, all reviews are listed.
            after: The `next` cursor of the previous page.
            **filters: The filters of `Queue.pending`.

        Returns:
            The page.
        """
        if self._owner is not None:
            filters["owner"] = self._owner
        fetch_limit = None if limit is None else limit + 1
        matches = self.queue.pending(limit=fetch_limit, after=after, **filters)
        reviews = [review for review in matches[:limit] if self._is_in_scope(review)]
        has_next = bool(reviews) and limit is not None and len(matches) > limit
        return ReviewPage(
            reviews=self.build_views(reviews),
            total=self._count_pending_cached(filters) if has_next or after else len(reviews),
            next=reviews[-1].id if has_next else None,
        )

    def get_review(self, review_id: str) -> ReviewView:
        """Get a review, pending or closed.

        Args:
            review_id: The review's id.

        Returns:
            Its view.
        """
        return self._build_masked_view(self._load_review_in_scope(review_id))

    def get_detail(self, review_id: str, *, viewer: str | None = None) -> ReviewDetailView:
        """Get a review with its conversation, verdict and history.

        Args:
            review_id: The review's id.
            viewer: The user whose authority `barred` reports.

        Returns:
            The detail view.
        """
        stored = self.queue.detail(review_id)
        review = self._require_in_scope(stored.review)
        mask = build_thread_mask(self._store, review.thread)
        detail = mask.apply(stored)
        if self._owner is not None:
            detail = _redact_for_owner(detail)
        return ReviewDetailView(
            review=_convert_to_view(detail.review),
            request=detail.request,
            tool=detail.setup.tools[review.tool],
            proposed=detail.proposed,
            verdict=detail.verdict,
            thresholds=detail.setup.policy.get_costs(review.tool).thresholds,
            messages=detail.messages,
            trail=self._list_masked_review_events(stored, mask),
            barred=None if viewer is None else self._get_authority_error(review, viewer),
            cancelled_by=self.queue.get_canceller(review),
            grant_offer=self._build_grant_offer(review, viewer, mask),
            failure=self._build_progress(review).failure,
            formats=dict(detail.setup.get_formats(review.tool)),
        )

    def get_progress(self, review_id: str) -> CallProgress:
        """Get what has become of a review's call.

        Args:
            review_id: The review's id.

        Returns:
            Whether the review is pending, whether its call has ended, and any failure.
        """
        return self._build_progress(self._load_review_in_scope(review_id))

    def build_views(self, reviews: Sequence[Review]) -> list[ReviewView]:
        """Mask reviews that the caller already has, such as `Turn.pending`.

        Args:
            reviews: The unmasked reviews.

        Returns:
            Their views, in order.
        """
        threads = {review.thread for review in reviews}
        masks = {thread: build_thread_mask(self._store, thread) for thread in threads}
        return [_convert_to_view(masks[review.thread].apply(review)) for review in reviews]

    def decide(self, review_id: str, decision: Decision) -> ReviewView:
        """Record a decision.

        Args:
            review_id: The review's id.
            decision: The decision. Its `digest`, if any, is that of the view.

        Returns:
            The review after the decision, or the new review if an edit needs a reviewer.

        Raises:
            AlreadyDecided: If the review is closed, or `decision.digest` does not match.
            NotPermitted: If a service restricted to an owner is asked for a grant for everyone.
        """
        review = self._load_review_in_scope(review_id)
        if decision.remember == "everyone" and self._owner is not None:
            raise NotPermitted("only a reviewer can give a grant for everyone")
        if decision.digest is not None:
            require_pending(review)
            if decision.digest != self._build_masked_view(review).digest:
                raise AlreadyDecided(
                    f"the digest does not match the arguments of review {review_id}; reload it"
                )
            decision = replace(decision, digest=review.digest)
        return self._build_masked_view(self.queue.decide(review_id, decision))

    def claim(self, review_id: str, *, by: str, seconds: float = CLAIM_SECONDS) -> ReviewView:
        """Reserve a review for one user.

        Args:
            review_id: The review's id.
            by: The user's name.
            seconds: The duration of the claim.

        Returns:
            The claimed review.
        """
        review = self._load_review_in_scope(review_id)
        return self._build_masked_view(self.queue.claim(review.id, by=by, seconds=seconds))

    def release(self, review_id: str, *, by: str) -> ReviewView:
        """Release a claim.

        Args:
            review_id: The review's id.
            by: The claimant's name.

        Returns:
            The unclaimed review.
        """
        return self._build_masked_view(
            self.queue.release(self._load_review_in_scope(review_id).id, by=by)
        )

    def pass_up(self, review_id: str, *, by: str, reason: str = "") -> ReviewView:
        """Escalate an ask to the reviewers.

        Args:
            review_id: The review's id.
            by: The user's name.
            reason: A note for the reviewers.

        Returns:
            The escalated review.
        """
        review = self._load_review_in_scope(review_id)
        return self._build_masked_view(self.queue.pass_up(review.id, by=by, reason=reason))

    def cancel(self, review_id: str, *, by: str, reason: str = "") -> ReviewView:
        """Cancel a review's call, pending or approved, unless it has started.

        Args:
            review_id: The review's id.
            by: The user's name.
            reason: A note for the model.

        Returns:
            The review after the cancellation.
        """
        review = self._load_review_in_scope(review_id)
        return self._build_masked_view(self.queue.cancel(review.id, by=by, reason=reason))

    def may_cancel(self, review_id: str, *, by: str) -> bool:
        """Check whether `cancel` would succeed now.

        Args:
            review_id: The review's id.
            by: The user's name.

        Returns:
            True if the call has not started and `by` may cancel it.
        """
        return self.queue.may_cancel(self._load_review_in_scope(review_id), by)

    @staticmethod
    def apply_to_each(
        review_ids: Iterable[str], operation: Callable[[str], ReviewView]
    ) -> BulkResult:
        """Apply an operation to each review separately, so that one error blocks no other.

        Args:
            review_ids: The reviews' ids. Duplicates are ignored.
            operation: A function of a review's id that calls a method of this service.

        Returns:
            The changed reviews and the errors.
        """
        results = map_reviews_capturing_errors(operation, review_ids)
        return BulkResult(
            reviews=[view for view in results.values() if isinstance(view, ReviewView)],
            errors={key: str(e) for key, e in results.items() if isinstance(e, SaysoError)},
        )

    def _build_progress(self, review: Review) -> CallProgress:
        if review.status not in _CLEARING_STATUSES:
            is_pending = review.status == "pending"
            return CallProgress(is_pending=is_pending, has_ended=not is_pending)
        with self._store.read() as db:
            call = get_call_status(db, get_call(db, review.call))
        result, failure = call.result, None
        if call.state == "unknown":
            failure = (
                f"{review.tool} was approved, but its outcome is unknown. It has a new review."
            )
        elif result and result.error and not result.cancelled_by:
            text = build_thread_mask(self._store, review.thread).mask_text(
                extract_text(result.content)
            )
            phrase = "did not run" if result.state == "refused" else "failed"
            failure = f"{review.tool} was approved, but {phrase}: "
            failure += truncate_text(text, _MAX_FAILURE_LENGTH)
        return CallProgress(is_pending=False, has_ended=bool(result or failure), failure=failure)

    def _build_grant_offer(
        self, review: Review, viewer: str | None, mask: OutputMask
    ) -> GrantOffer | None:
        if (review.kind, review.status) != ("approval", "pending"):
            return None
        with self._store.read() as db:
            call = GrantableCall.load(self._store, db, review)
        return call.build_offer(
            viewer or "the approver", mask, is_restricted=self._owner is not None
        )

    def _is_in_scope(self, review: Review) -> bool:
        is_owned = self._owner is None or is_same_user(self._owner, review.owner)
        return is_owned and (self._include_forks or not review.forked)

    def _require_in_scope(self, review: Review) -> Review:
        if not self._is_in_scope(review):
            raise NotFound(f'there is no review "{review.id}"')
        return review

    def _load_review_in_scope(self, review_id: str) -> Review:
        return self._require_in_scope(self.queue.get(review_id))

    def _build_masked_view(self, review: Review) -> ReviewView:
        return _convert_to_view(mask_output(self._store, review.thread, review))

    def _count_pending_cached(self, filters: Mapping[str, str | None]) -> int:
        key = frozenset((name, value) for name, value in filters.items() if value)
        count, expires_at = self._count_cache.get(key, (0, 0.0))
        if (now := time.monotonic()) >= expires_at:
            if count:
                # Concurrent requests use the stale count while this one recounts.
                self._count_cache[key] = count, now + _COUNT_CACHE_SECONDS
            count = self.queue.count(**filters)
            if count > _COUNT_CACHE_THRESHOLD:
                self._count_cache[key] = count, now + _COUNT_CACHE_SECONDS
            else:
                self._count_cache.pop(key, None)
        return count

    def _get_authority_error(self, review: Review, by: str) -> str | None:
        try:
            self.queue.check_authority(review, by)
        except NotPermitted as error:
            return str(error)
        return None

    def _list_masked_review_events(
        self, detail: ReviewDetail, mask: OutputMask
    ) -> list[ReviewEvent]:
        review = detail.review
        has_initial_route = review.kind == "approval" and review.route == detail.verdict.route
        if has_initial_route and review.status == "pending" and review.first_approver is None:
            return []
        with self._store.read() as db:
            first_step = get_call(db, review.call).step
            steps = read_steps(db, review.thread, first_step, kind="review")
            steps += read_steps(db, review.thread, first_step, kind="decision")
        events = []
        action: Action | None
        for step in sorted(steps, key=lambda step: step.id):
            match record := step.record:
                case DecisionRecord(call=review.call):
                    kind = self.queue.get(record.review).kind
                    action, what = record.action, describe_review_status(record.action, kind)
                    reason = record.reason
                case ReviewRecord(call=review.call) if record.event != "opened":
                    action, what, reason = None, record.event.replace("_", " "), record.why
                case _:
                    continue
            reason = mask.mask_text(reason)
            events.append(
                ReviewEvent(at=step.at, by=record.by, action=action, what=what, reason=reason)
            )
        return events


def _convert_to_view(masked_review: Review) -> ReviewView:
    fields = {name: getattr(masked_review, name) for name in _COPIED_FIELDS}
    claimant = masked_review.get_claimant(time.time())
    return ReviewView(**fields, claimed_by=claimant, assignee=claimant)


def _redact_for_owner(detail: ReviewDetail) -> ReviewDetail:
    """Remove the system prompt, and the precedents, which are other users' calls."""
    evidence, no_quote = detail.verdict.evidence, dict.fromkeys(("lead", "match", "trail"), "")
    sources = tuple(
        source.model_copy(update=no_quote) if source.origin == "system" else source
        for source in evidence.sources
    )
    if any(message.role == "system" for message in detail.messages):
        evidence = evidence.copy_without_judge_reason()
    evidence = evidence.copy_without_precedents().model_copy(update={"sources": sources})
    redacted = MessageRecord(role="system", text="")
    return replace(
        detail,
        verdict=detail.verdict.model_copy(update={"evidence": evidence}),
        messages=[redacted if m.role == "system" else m for m in detail.messages],
    )
