"""A review as a LangGraph interrupt, in the shape of LangChain's per-call tool approval.

The stored decision is authoritative. A resume value is only one more way to submit it.

`interrupt()` numbers a task's pauses and replays saved resume values by position, so one value can
reach a later pause. Here an interrupt's id comes from its review, and no value is replayed.
"""

import math
import time
from contextlib import AbstractContextManager, suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt

from sayso.agent._calls.resume_values import (
    NotADecision,
    ResumeDecision,
    build_response_schema,
    parse_resume_decision,
)
from sayso.agent._compat import GraphTask, raise_interrupt
from sayso.gate import AlreadyDecided, Decision, NotPermitted, Queue, Review, Store
from sayso.gate._execution.suspension import list_suspensions
from sayso.gate._reviews.decisions import require_pending
from sayso.gate._serialization import compute_digest
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import read_record
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.reviews import list_thread_reviews
from sayso.gate._storage.threads import get_thread, mark_thread_idle
from sayso.gate.records import VerdictRecord
from sayso.guard.errors import InputError

# How long a repeated resume value waits for evidence that the run which took the first is alive.
CONCURRENT_RUN_TIMEOUT_SECONDS = 2.0


def interrupt_for_review(queue: Queue, review_id: str, config: RunnableConfig) -> None:
    """Interrupt the graph on a pending review, unless this run's resume value decides it.

    A refused resume value changes nothing, and the interrupt is raised again with an `error`.
    """
    task, review, error_message = GraphTask(config), queue.get(review_id), None
    if (resume_value := _consume_resume_value(queue.store, task, review)) is not None:
        try:
            _submit_resume_value_as_decision(queue, task, review, resume_value)
        except (InputError, NotPermitted) as error:
            error_message = str(error)
        except AlreadyDecided:
            _take_over_or_raise_already_decided(queue, task, review.id, resume_value)
    if not _holds_thread_lease(queue.store, review.thread):
        task.delete_unkeyed_resume_value()
    if queue.get(review_id).status == "pending":
        raise_interrupt(_build_interrupt(queue, review_id, error_message))


def raise_if_resumed_late(queue: Queue, review_id: str, config: RunnableConfig) -> None:
    """Raise `AlreadyDecided` if this run has a resume value for a review that is closed.

    A value that repeats the decision is accepted if no other run is continuing the thread.
    """
    task = GraphTask(config)
    if not task.has_resume_value:
        return
    review = queue.get(review_id)
    if review.status == "pending" or not task.has_raised_interrupt(compute_interrupt_id(review_id)):
        return
    if (resume_value := _consume_resume_value(queue.store, task, review)) is not None:
        _take_over_or_raise_already_decided(queue, task, review_id, resume_value)


def raise_if_resumed_while_running(queue: Queue, call_id: str, config: RunnableConfig) -> None:
    """Raise `AlreadyDecided` if this run has a resume value while another executes `call_id`."""
    if not GraphTask(config).has_resume_value:
        return
    with queue.store.read() as db:
        call = get_call(db, call_id)
        is_running = call.state == "started" and queue.store.leases.is_live(db, call.lease)
    if is_running and call.review:
        require_pending(queue.get(call.review))


def compute_interrupt_id(review_id: str) -> str:
    return compute_digest("interrupt", review_id)[:32]


def _build_interrupt(queue: Queue, review_id: str, error_message: str | None) -> Interrupt[Any]:
    detail, interrupt_id = queue.detail(review_id), compute_interrupt_id(review_id)
    review = detail.review
    with queue.store.read() as db:
        call = get_call(db, review.call)
        position = read_record(db, call.thread, call.step, VerdictRecord).position
        if review.kind == "question":
            suspension = list_suspensions(db, call)[-1].suspension
            assert suspension is not None
            return Interrupt(
                suspension.question, id=interrupt_id, response_schema=suspension.response_schema
            )
    request = {
        "type": "tool_approval",
        "tool_call_id": detail.messages[-1].calls[position].id,
        "name": review.tool,
        "args": review.args,
        "description": review.why,
        "review": review.id,
        "kind": review.kind,
        "route": review.route,
        "p_allow": review.p_allow,
        # Precedents quote other threads, whose erasure would not reach this thread's checkpoints.
        "evidence": detail.verdict.evidence.copy_without_precedents().model_dump(
            mode="json", exclude_defaults=True
        ),
    }
    return Interrupt(
        request | ({"error": error_message} if error_message else {}),
        id=interrupt_id,
        response_schema=build_response_schema(review, detail.setup.tools[review.tool].parameters),
    )


def _holds_thread_lease(store: Store, thread: str) -> bool:
    """Return whether a `Runner` started this run, in which case it has no resume values."""
    return store.leases.get_held_lease(get_thread_lease_name(thread)) is not None


def _acquire_thread_lease(store: Store, thread: str) -> AbstractContextManager[object]:
    return store.leases.acquire(get_thread_lease_name(thread), timeout=store.leases.ttl_seconds + 5)


def _consume_resume_value(store: Store, task: GraphTask, review: Review) -> Any:
    """Return this run's resume value for `review`, or None."""
    if _holds_thread_lease(store, review.thread):
        return None
    interrupt_id = compute_interrupt_id(review.id)
    if task.read_unkeyed_resume_value() is not None and task.has_raised_interrupt(interrupt_id):
        return task.read_unkeyed_resume_value(consume=True)
    return task.keyed_resume_values.get(interrupt_id)


def _submit_resume_value_as_decision(
    queue: Queue, task: GraphTask, review: Review, resume_value: Any
) -> None:
    store = queue.store
    if review.kind == "question":
        # A value in the shape of a decision may be a repeated approval of this same call.
        with suppress(NotADecision):
            _raise_if_resume_value_ambiguous(
                store, task, review, parse_resume_decision(resume_value)
            )
        decision = Decision("respond", task.user or review.owner or "user", answer=resume_value)
    else:
        _raise_if_resume_value_ambiguous(
            store, task, review, parsed := parse_resume_decision(resume_value)
        )
        decision = parsed.to_decision(review, task.user)
    with _acquire_thread_lease(store, review.thread):
        was_idle = not _is_thread_scheduled(store, review.thread)
        queue.decide(review.id, decision)
        if was_idle:
            _unschedule_thread(store, review.thread)


def _raise_if_resume_value_ambiguous(
    store: Store, task: GraphTask, review: Review, parsed: ResumeDecision
) -> None:
    """Refuse an unkeyed value that may be a late or repeated one for another review."""
    if task.keyed_resume_values or parsed.review:
        return
    with store.read() as db:
        others = [row for row in list_thread_reviews(db, review.thread) if row.id != review.id]
    if task.is_checkpoint_explicit:
        others = [row for row in others if (row.decided_at or math.inf) > task.step_started_at]
    if parsed.type == "reject":
        # A rejection runs nothing, so it is accepted unless it could be a repeat.
        others = [row for row in others if row.status == "reject"]
    if others:
        raise InputError(
            "the resume value is ambiguous, because this thread has another review that it may "
            f'be for; key it by the interrupt\'s id, or add "review": "{review.id}"'
        )


def _take_over_or_raise_already_decided(
    queue: Queue, task: GraphTask, review_id: str, resume_value: Any
) -> None:
    """Raise `AlreadyDecided` unless the value repeats the decision and no other run continues.

    If two runs continued the thread, each would call the model.
    """
    review = queue.get(review_id)
    with suppress(InputError):
        is_repeat = parse_resume_decision(resume_value).type == review.status != "edit"
        if is_repeat and _try_take_over_thread(queue.store, task, review):
            return
    task.delete_unkeyed_resume_value()
    try:
        require_pending(review)
    except AlreadyDecided as error:
        error.add_note("If the thread is still paused, run it with None as its input.")
        raise


def _try_take_over_thread(store: Store, task: GraphTask, review: Review) -> bool:
    """Return whether this run may continue the thread, because no other run has done so."""
    with _acquire_thread_lease(store, review.thread):
        if _is_thread_scheduled(store, review.thread) and not task.has_finished():
            _unschedule_thread(store, review.thread)
            return True
    deadline = time.monotonic() + CONCURRENT_RUN_TIMEOUT_SECONDS
    while not task.has_finished():
        with store.read() as db:
            call = get_call(db, review.call)
            if call.state == "started" and store.leases.is_live(db, call.lease):
                return False
            # A run stores its result before it releases its lease, so this run has crashed.
            if call.state == "started" == get_call(db, review.call).state:
                return True
        if time.monotonic() > deadline:
            return True
        time.sleep(0.05)
    return False


def _is_thread_scheduled(store: Store, thread: str) -> bool:
    """Return whether `thread` is scheduled for a worker."""
    with store.read() as db:
        return get_thread(db, thread).wake_at is not None


def _unschedule_thread(store: Store, thread: str) -> None:
    """Keep workers from continuing `thread`, since this run does."""
    with store.write() as db:
        mark_thread_idle(db, thread)
