"""Copies a parent's steps, calls and reviews into a new fork, under new ids."""

import secrets
from collections.abc import Mapping

from sayso.agent.forks._fork_point import ForkPoint
from sayso.audit._projection import ProjectedCall, ProjectedRows, project_rows
from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.gate._call_status import close_call_with_result, make_refusal_record
from sayso.gate._digests import compute_reply_call_ids
from sayso.gate._reviews.lifecycle import close_review
from sayso.gate._storage import Connection
from sayso.gate._storage.audit_queries import list_thread_calls
from sayso.gate._storage.calls import insert_call, transition_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.reviews import get_review, insert_review, list_thread_reviews
from sayso.gate.records import EffectRecord, MessageRecord, Record, Step


def build_fork_message(
    log: ThreadLog, step: int, replacement: MessageRecord | None = None
) -> MessageRecord:
    """Return the message at `step` with an id, from which alone a fork derives its call ids."""
    message_id = log.messages[step].id or f"{log.thread.id}:{step}"
    message = replacement or log.messages[step]
    notes = {key: note for key, note in message.notes.items() if key != "place"}
    return message.model_copy(update={"id": message_id, "notes": notes})


def get_fork_call_id(fork_id: str, log: ThreadLog, call: CallHistory) -> str:
    """Return the id that `call` has in thread `fork_id`, when the same reply proposes it there."""
    reply = build_fork_message(log, call.reply_step)
    return compute_reply_call_ids(fork_id, reply, message_count=1)[call.record.position]


def copy_parent_log(
    transaction: ThreadTransaction, point: ForkPoint, last_message_step: int
) -> None:
    """Write the fork's first steps. They keep their step ids, so each verdict's context holds."""
    fork, parent = transaction.thread.id, point.parent.get_prefix(point.copied_count)
    new_ids = _assign_new_call_and_review_ids(fork, parent)
    steps = []
    for step in parent.steps:
        record = step.record
        assert record is not None
        if step.id in parent.messages:
            record = build_fork_message(parent, step.id, point.rewritten_messages.get(step.id))
        record = _replace_ids(record, new_ids)
        steps.append(Step(fork, transaction.append(record), step.kind, transaction.now, record))
    log = ThreadLog(transaction.thread, steps)
    projection = project_rows(log)
    _copy_call_and_review_rows(transaction.db, parent.thread.id, new_ids, projection)
    proposed_ids = compute_reply_call_ids(fork, log.messages[last_message_step], message_count=1)
    for call_id, call in projection.calls.items():
        if call.state == "started":
            transaction.append(EffectRecord(call=call_id, state="paused", attempt=call.attempt))
            transition_call(transaction.db, call_id, "cleared")
        if call.answer_step is None and call_id not in proposed_ids:
            _close_abandoned_call(transaction, call_id, call)


def _assign_new_call_and_review_ids(fork_id: str, parent: ThreadLog) -> dict[str, str]:
    """Map the call and review ids of `parent` to new ones. If two calls collide, the later wins."""
    new_ids = {review_id: secrets.token_hex(6) for review_id in project_rows(parent).reviews}
    used_ids: set[str] = set()
    for call_id, call in reversed(parent.calls.items()):
        new_id = get_fork_call_id(fork_id, parent, call)
        new_ids[call_id] = secrets.token_hex(10) if new_id in used_ids else new_id
        used_ids.add(new_id)
    return new_ids


def _replace_ids(record: Record, new_ids: Mapping[str, str]) -> Record:
    if not isinstance(record, MessageRecord):
        fields = {f: new_ids[getattr(record, f)] for f in ("call", "review") if hasattr(record, f)}
        return record.model_copy(update=fields)
    if (call_id := new_ids.get(record.notes.get("call", ""))) is None:
        return record
    return record.model_copy(update={"notes": record.notes | {"call": call_id}})


def _copy_call_and_review_rows(
    db: Connection, parent_id: str, new_ids: Mapping[str, str], projection: ProjectedRows
) -> None:
    """Copy the parent's calls and reviews, in the state that the fork's `projection` gives."""
    for call in list_thread_calls(db, parent_id):
        if new_id := new_ids.get(call.id):
            row = projection.calls[new_id].apply_to(call)
            insert_call(db, row._replace(id=new_id, given=None, lease=None, suspension_step=None))
    for review in list_thread_reviews(db, parent_id):
        if new_id := new_ids.get(review.id):
            copy = projection.reviews[new_id].apply_to(review)
            copy = copy._replace(id=new_id, due_at=None, assignee=None, claimed_until=None)
            insert_review(db, copy._replace(decided_at=None) if copy.status == "pending" else copy)


def _close_abandoned_call(
    transaction: ThreadTransaction, call_id: str, call: ProjectedCall
) -> None:
    """Refuse an open call that is not in the last message of the fork's conversation."""
    if call.review is not None and call.state in ("waiting", "unknown"):
        status = "withdrawn" if call.state == "waiting" else "finished"
        close_review(transaction, get_review(transaction.db, call.review), status, None)
    close_call_with_result(
        transaction, make_refusal_record(call_id, "Not run: the fork went on without this call.")
    )
