"""Checks a decision, records it, and applies it to its call. Expiry is applied the same way."""

from collections.abc import Callable, Iterable, Sequence

from sayso.gate._call_status import close_call_with_result, make_refusal_record
from sayso.gate._digests import compute_call_digest
from sayso.gate._labels import insert_call_labels
from sayso.gate._reviews.authorization import check_authority
from sayso.gate._reviews.current_policy import (
    apply_current_policy,
    get_newest_reviewer_list,
    list_review_policies,
    reopen_call_if_underapproved,
)
from sayso.gate._reviews.lifecycle import (
    close_review,
    escalate_review,
    make_escalation_record,
    open_review,
)
from sayso.gate._reviews.reservations import reserve_or_stop_call, reset_edited_call_usage
from sayso.gate._rule_matching import create_call_context
from sayso.gate._serialization import to_json
from sayso.gate._storage.calls import get_call, transition_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.reviews import get_review, update_review
from sayso.gate._usernames import is_same_user
from sayso.gate._validation.arguments import Arguments, validate_against_schema
from sayso.gate._validation.edit_validation import (
    check_edited_formats,
    check_edited_keys,
    normalize_edit,
)
from sayso.gate._validation.tool_registry import ToolRegistry
from sayso.gate.errors import AlreadyDecided, NotPermitted
from sayso.gate.records import DecisionRecord, EffectRecord
from sayso.gate.review import ACTIONS, Decision, Review, describe_review_status
from sayso.guard.errors import InputError, SaysoError
from sayso.guard.policy import Policy

_KIND_DESCRIPTIONS = {
    "approval": "a call that has not run",
    "outcome": "an unknown outcome",
    "question": "a tool's question",
}


def require_pending(review: Review) -> None:
    if review.status != "pending":
        by = f" by {review.decided_by}" if review.decided_by else ""
        description = describe_review_status(review.status, review.kind)
        raise AlreadyDecided(f"review {review.id} was already {description}{by}")


def map_reviews_capturing_errors[T](
    operation: Callable[[str], T], review_ids: Iterable[str]
) -> dict[str, T | SaysoError]:
    """Return, for each distinct id, the result of `operation` or the error that it raised."""
    results: dict[str, T | SaysoError] = {}
    for review_id in dict.fromkeys(review_ids):
        try:
            results[review_id] = operation(review_id)
        except SaysoError as error:
            results[review_id] = error
    return results


def apply_decision(
    transaction: ThreadTransaction,
    review: Review,
    decision: Decision,
    tools: ToolRegistry | None,
    recorded_facts: dict[str, bool] | None = None,
) -> Review:
    """Record `decision`, and return the updated review, or the new one that an edit requires.

    An edit is validated by `tools` if that has the tool, and otherwise by the stored JSON Schema.
    In a replay or a fork, its rules read `recorded_facts`.
    """
    require_pending(review)
    _validate_decision(review, decision)
    policies = list_review_policies(transaction.store, transaction.db, review)
    reviewers = get_newest_reviewer_list(policies)
    check_authority(review, decision.by, reviewers, transaction.now)
    record = DecisionRecord(
        call=review.call,
        review=review.id,
        action=decision.action,
        by=decision.by,
        digest=review.digest,
        reason=decision.reason,
        answer=decision.answer,
        facts=recorded_facts or {},
        reviewers=None if reviewers == tuple(policies[-1].reviewers) else reviewers,
    )
    if decision.action == "edit":
        arguments = _validate_edit(transaction, review, decision, tools)
        if arguments.args != review.args:
            return _apply_edit(transaction, review, record, arguments, policies)
        record = record.model_copy(update={"action": "approve"})
    answers_question = (review.kind, record.action) == ("question", "respond")
    if answers_question or record.action in ("approve", "rerun"):
        return _apply_approval(transaction, review, record, policies)
    _append_decision_and_label(transaction, review, record)
    close_call_with_result(transaction, _make_final_result(review, record))
    return close_review(transaction, review, decision.action, decision.by)


def apply_expiry(transaction: ThreadTransaction, review: Review) -> Review:
    """Escalate an overdue ask, and reject an overdue escalation. Neither is a label."""
    if review.status != "pending" or review.due_at is None or review.due_at > transaction.now:
        return review
    if review.route == "ask":
        transaction.mark_runnable()
        escalation = make_escalation_record(review, "Nobody answered in time.")
        review = escalate_review(transaction, review, escalation)
        return apply_expiry(transaction, apply_current_policy(transaction, review))
    record = DecisionRecord(
        call=review.call, review=review.id, action="expire", by=None, digest=review.digest
    )
    transaction.append(record)
    close_call_with_result(transaction, _make_final_result(review, record))
    return close_review(transaction, review, "expire", None)


def _validate_decision(review: Review, decision: Decision) -> None:
    if decision.action not in ACTIONS[review.kind]:
        subject, choices = _KIND_DESCRIPTIONS[review.kind], ", ".join(ACTIONS[review.kind])
        raise InputError(f"review {review.id} is about {subject}; choose one of {choices}")
    if decision.digest not in (None, review.digest):
        raise AlreadyDecided(
            f"review {review.id} holds other arguments than those of `digest`; reload the review"
        )
    if decision.answer is not None and (review.kind, decision.action) != ("question", "respond"):
        raise InputError("`answer` is valid only with the action respond, on a tool's question")


def _apply_approval(
    transaction: ThreadTransaction,
    review: Review,
    record: DecisionRecord,
    policies: Sequence[Policy],
) -> Review:
    if is_same_user(record.by or "", review.first_approver):
        raise NotPermitted(f"review {review.id} needs a second approver, other than {record.by}")
    is_final = review.approvers == 1 or review.first_approver is not None
    _append_decision_and_label(transaction, review, record.model_copy(update={"final": is_final}))
    if not is_final:
        return update_review(
            transaction.db, review, first_approver=record.by, assignee=None, claimed_until=None
        )
    transition_call(transaction.db, review.call, "cleared")
    closed = close_review(transaction, review, record.action, record.by)
    if review.kind != "approval":
        return closed
    return _reserve_and_get_review(transaction, closed, policies)


def _reserve_and_get_review(
    transaction: ThreadTransaction, closed: Review, policies: Sequence[Policy]
) -> Review:
    """Return the review that a limit reopened for the approved call, or else `closed`."""
    db, is_edit = transaction.db, closed.status == "edit"
    if reserve_or_stop_call(transaction, get_call(db, closed.call), policies, is_new_edit=is_edit):
        return closed
    return get_review(db, get_call(db, closed.call).review or closed.id)


def _validate_edit(
    transaction: ThreadTransaction, review: Review, decision: Decision, tools: ToolRegistry | None
) -> Arguments:
    spec = transaction.store.get_config(review.setup).tools[review.tool]
    check_edited_keys(spec.parameters, decision.args, review.args)
    previous = Arguments.from_call_row(get_call(transaction.db, review.call))
    if tools is not None and review.tool in tools.specs:
        arguments = tools.validate_arguments(review.tool, decision.args, previous)
    else:
        args = decision.args
        if previous.snapshot is not None:
            args = normalize_edit(spec.parameters, args, review.args)
        arguments = validate_against_schema(spec, args).inherit_snapshot(previous)
    check_edited_formats(spec.parameters, arguments.args, review.args)
    return arguments


def _apply_edit(
    transaction: ThreadTransaction,
    review: Review,
    record: DecisionRecord,
    arguments: Arguments,
    policies: Sequence[Policy],
) -> Review:
    """The new `arguments` pass the rules again, and may need a reviewer or a second approver."""
    db, args = transaction.db, arguments.args
    context = create_call_context(transaction.store, db, get_call(db, review.call), record.facts)
    rules = [policy.rule_for(review.tool, arguments.full_args, context) for policy in policies]
    for rule in rules:
        if rule is not None and rule.action == "block":
            raise NotPermitted(f"the edited call is blocked by a rule: {rule}")
    rule = rules[-1]
    # The number of approvers never drops, or one approver could edit the second one away.
    approvers = max(review.approvers, rule.approvers if rule else 1)
    escalates = rule is not None and rule.action == "escalate" and review.route == "ask"
    is_final = approvers == 1 and not escalates
    record = record.model_copy(update={"args": args, "final": is_final, "facts": context.facts})
    _append_decision_and_label(transaction, review, record)
    transition_call(
        db,
        review.call,
        "cleared",
        args=to_json(args),
        given=arguments.serialize_input(),
        digest=compute_call_digest(review.tool, args),
        replaced=get_call(db, review.call).replaced or review.digest,
    )
    edited = update_review(db, review, args_json=to_json(args))
    closed = close_review(transaction, edited, "edit", record.by)
    call = get_call(db, review.call)
    reset_edited_call_usage(transaction, call)
    if is_final:
        transaction.flush()
        reopened = reopen_call_if_underapproved(transaction, call, policies)
        return reopened or _reserve_and_get_review(transaction, closed, policies)
    why = f"Edited by {record.by}. " + (f"Rule: {rule}." if rule else review.why)
    first_approver = record.by if review.route == "escalate" else None
    return open_review(
        transaction, call, "escalate", why, approvers=approvers, first_approver=first_approver
    )


def _append_decision_and_label(
    transaction: ThreadTransaction, review: Review, record: DecisionRecord
) -> None:
    transaction.append(record)
    if review.kind == "approval" and not review.forked:
        insert_call_labels(
            transaction,
            review.call,
            review.args,
            source="decision",
            allowed=record.action == "approve",
            by=record.by or "",
            reason=record.reason,
            edited_args=record.args,
        )


def _make_final_result(review: Review, record: DecisionRecord) -> EffectRecord:
    """Return what the model receives for a call that `record` ends. Scorers read these texts."""
    reason = f" Reason: {record.reason}" if record.reason else ""
    match review.kind, record.action:
        case _, "respond":
            content = f"Not run: a person answered instead. {record.reason}"
            return EffectRecord(call=review.call, state="refused", content=content)
        case _, "done":
            content = f"A person confirmed that this call took effect. {record.reason}".strip()
            return EffectRecord(call=review.call, state="done", content=content)
        case "outcome", _:
            content = "Outcome unknown: this call may or may not have taken effect."
            content += f" Do not repeat it.{reason}"
            return EffectRecord(call=review.call, state="failed", content=content, error=True)
        case "question", "expire":
            content = "Not finished: the tool started, but nobody answered its question in time."
        case "question", _:
            content = "Not finished: the tool started, but a person declined to answer its"
            content += f" question.{reason}"
        case _, "expire":
            content = "Not run: nobody approved this call in time."
        case _:
            content = f"Not run: a person rejected this call. Do not propose it again.{reason}"
    return make_refusal_record(review.call, content)
