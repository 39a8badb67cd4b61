"""Applies a policy that is newer than a call's verdict. It can only add requirements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sayso.gate._call_status import read_arguments_with_defaults
from sayso.gate._reviews.authorization import has_authority
from sayso.gate._reviews.lifecycle import escalate_review, get_expiry_seconds, open_review
from sayso.gate._rule_matching import has_link_changed_rule, match_stored_call
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import CallRow, get_call
from sayso.gate._storage.event_log import ThreadTransaction, read_record
from sayso.gate._storage.reviews import list_thread_reviews, update_review
from sayso.gate._storage.store import Store
from sayso.gate.records import ReviewRecord, VerdictRecord
from sayso.gate.review import Review, ReviewRoute
from sayso.guard._permission import Permission
from sayso.guard._route_selection import route_call
from sayso.guard.policy import Policy
from sayso.guard.policy.rules import yields_to_grants


@dataclass(frozen=True, slots=True)
class Requirement:
    """The approval that a call needs before it may run."""

    route: ReviewRoute
    approvers: int
    why: str


def list_applicable_policies(
    store: Store,
    db: Connection,
    version: str,
    tool: str | None = None,
    local_policy: Policy | None = None,
) -> list[Policy]:
    """Return the distinct policies that apply to a call of `tool` checked under config `version`.

    In order: that of the agent's latest configuration with `tool` (by default, with any of its
    tools), the calling process's `local_policy`, and the verdict's.
    """
    original_config = store.get_config(version)
    tools = original_config.tools.keys() if tool is None else {tool}
    newer_configs = store.iter_newer_configs(db, version)
    matching_configs = (
        config
        for config in newer_configs
        if config.agent == original_config.agent and tools & config.tools.keys()
    )
    latest_policy = next((config.policy for config in matching_configs), None)
    candidates = [latest_policy] if local_policy == latest_policy else [latest_policy, local_policy]
    original_policy = original_config.policy
    newer_policies = [policy for policy in candidates if policy and policy != original_policy]
    return [*newer_policies, original_policy]


def list_review_policies(store: Store, db: Connection, review: Review) -> list[Policy]:
    """Return the policies that apply to `review`. A fork without live tools has only its own."""
    if review.forked and review.owner is None:
        return [store.get_config(review.setup).policy]
    return list_applicable_policies(store, db, review.setup, review.tool)


def get_newest_reviewer_list(policies: Iterable[Policy]) -> tuple[str, ...]:
    """Return the newest non-empty `reviewers`, so that removing the list authorizes nobody new."""
    return next((tuple(policy.reviewers) for policy in policies if policy.reviewers), ())


def get_shortest_expiry_seconds(policies: Iterable[Policy], route: ReviewRoute) -> float | None:
    """Return the shortest expiry that any of `policies` sets for `route`."""
    timeouts = (get_expiry_seconds(policy, route) for policy in policies)
    return min((seconds for seconds in timeouts if seconds is not None), default=None)


def compute_tightened_review(store: Store, db: Connection, review: Review) -> Review:
    """Return the pending `review` as the current policy requires it. Writes nothing."""
    policies = list_review_policies(store, db, review)
    if len(policies) == 1:
        return review
    if review.kind != "question":
        requirement = _get_strictest_requirement(
            store, db, get_call(db, review.call), policies[:-1]
        )
        if requirement and requirement.route == "escalate":
            approvers = max(review.approvers, requirement.approvers)
            if (review.route, review.approvers) != ("escalate", approvers):
                review = review._replace(route="escalate", approvers=approvers, why=requirement.why)
    reviewers = get_newest_reviewer_list(policies)
    if review.first_approver and not has_authority(review, review.first_approver, reviewers):
        review = review._replace(first_approver=None)
    if review.assignee and not has_authority(review, review.assignee, reviewers):
        review = review._replace(assignee=None, claimed_until=None)
    if (
        not review.forked
        and (seconds := get_shortest_expiry_seconds(policies, review.route)) is not None
    ):
        due_at = (review.escalated_at or review.opened_at) + seconds
        review = review._replace(due_at=min(due_at, review.due_at or due_at))
    return review


def apply_current_policy(transaction: ThreadTransaction, review: Review) -> Review:
    """Save the result of `compute_tightened_review` if `review` is pending, and return it."""
    if review.status != "pending":
        return review
    required_review = compute_tightened_review(transaction.store, transaction.db, review)
    if required_review == review:
        return review
    fields = ("route", "approvers", "first_approver")
    if any(getattr(required_review, field) != getattr(review, field) for field in fields):
        review = record_tightening(transaction, review, _build_tightening_record(required_review))
        required_review = compute_tightened_review(transaction.store, transaction.db, review)
    return update_review(
        transaction.db,
        review,
        assignee=required_review.assignee,
        claimed_until=required_review.claimed_until,
        due_at=required_review.due_at,
    )


def record_tightening(
    transaction: ThreadTransaction, review: Review, record: ReviewRecord
) -> Review:
    """Append a `tightened` record, and apply it to the pending `review`."""
    record = record.model_copy(update={"call": review.call, "review": review.id})
    if record.route != review.route:
        review = escalate_review(transaction, review, record)
    else:
        transaction.append(record)
    return update_review(
        transaction.db,
        review,
        why=record.why,
        approvers=record.approvers or 1,
        first_approver=record.approved_by,
    )


def reopen_call_if_underapproved(
    transaction: ThreadTransaction,
    call: CallRow,
    policies: Sequence[Policy],
    *,
    is_starting: bool = False,
) -> Review | None:
    """Open a review for a cleared `call` whose approvals do not satisfy `policies`.

    If the call `is_starting`, symbolic links are resolved again, also for the verdict's policy.
    """
    store, db = transaction.store, transaction.db
    has_link_changed = False
    if is_starting and policies[-1].has_path_rule(call.tool):
        arguments = read_arguments_with_defaults(store, db, call)
        has_link_changed = has_link_changed_rule(store, db, call, arguments, policies[-1])
    if not (unapplied_policies := policies if has_link_changed else policies[:-1]):
        return None
    requirement = _get_strictest_requirement(
        store, db, call, unapplied_policies, is_starting=is_starting
    )
    if requirement and has_link_changed:
        why = f"A path resolves differently than when the call was checked. {requirement.why}"
        requirement = replace(requirement, why=why)
    approved_by: list[str] = []
    reviews = list_thread_reviews(db, call.thread) if call.review else []
    approvals = [item for item in reviews if item.call == call.id and item.kind != "question"]
    if approvals:
        review = max(approvals, key=lambda item: (item.opened_at, item.id == call.review))
        why = "The approver is no longer a reviewer."
        if requirement is None or requirement.route == "ask":
            requirement = Requirement(review.route, review.approvers, why)
        elif requirement.approvers < review.approvers:
            requirement = Requirement("escalate", review.approvers, why)
        required_review = review._replace(route=requirement.route)
        reviewers = get_newest_reviewer_list(policies)
        names = filter(None, (review.first_approver, review.decided_by))
        approved_by = [name for name in names if has_authority(required_review, name, reviewers)]
    if requirement is None or len(approved_by) >= requirement.approvers:
        return None
    return reopen_call(transaction, call, requirement, next(iter(approved_by), None))


def reopen_call(
    transaction: ThreadTransaction, call: CallRow, requirement: Requirement, approved_by: str | None
) -> Review:
    """Pause a cleared `call` again. `approved_by` is an earlier approver who still counts."""
    return open_review(
        transaction,
        call,
        requirement.route,
        requirement.why,
        approvers=requirement.approvers,
        first_approver=approved_by,
        event="reopened",
    )


def _get_strictest_requirement(
    store: Store,
    db: Connection,
    call: CallRow,
    policies: Sequence[Policy],
    *,
    is_starting: bool = False,
) -> Requirement | None:
    """Return the strictest requirement of `policies`. Block rules apply when a call is claimed."""
    arguments = read_arguments_with_defaults(store, db, call)
    verdict = read_record(db, call.thread, call.step, VerdictRecord).verdict
    p_allow = call.p_allow if call.replaced is None else None
    was_certified = verdict.route == "act" and not verdict.ruled
    permission = Permission(
        0.0 if was_certified else None, "The policy no longer allows this call."
    )
    requirements = []
    rules = match_stored_call(store, db, call, arguments, policies, is_starting=is_starting)
    for policy, rule in zip(policies, rules, strict=True):
        if yields_to_grants(rule) and call.grant_id is not None:
            continue
        _, why, route = route_call(call.tool, rule, p_allow, policy, permission)
        if route == "ask" or route == "escalate":
            requirements.append(Requirement(route, rule.approvers if rule else 1, why))
    return max(
        requirements, key=lambda item: (item.route == "escalate", item.approvers), default=None
    )


def _build_tightening_record(review: Review) -> ReviewRecord:
    return ReviewRecord(
        call=review.call,
        review=review.id,
        event="tightened",
        route=review.route,
        why=review.why,
        approvers=review.approvers,
        approved_by=review.first_approver,
    )
