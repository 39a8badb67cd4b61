"""A thread as its owner sees it in chat. It is built from stored steps, so it survives a reload."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sayso.gate import NotFound, is_same_user, mask_output
from sayso.gate.records import (
    CallEventRecord,
    DecisionRecord,
    MessageRecord,
    ReviewRecord,
    Step,
    VerdictRecord,
)
from sayso.gate.review import describe_review_status
from sayso.gate.thread_views import find_thread_state, read_flagger_by_call, read_masked_steps
from sayso.guard import Route
from sayso.web._auth.dependencies import RequestContext
from sayso.web._chat_runner import RunProgress
from sayso.web._schemas import ApiModel

_DEFAULT_STEP_COUNT = 400


class MessageItem(ApiModel):
    """A reply is `stopped` if sayso wrote it to end the turn, and `text` then gives the cause."""

    kind: Literal["message"] = "message"
    id: str | None
    role: Literal["user", "assistant"]
    text: str
    stopped: bool = False


class ToolCallItem(ApiModel):
    """A call and its outcome. While `state` is `waiting`, `review` is the pending review's id."""

    kind: Literal["call"] = "call"
    id: str
    tool: str
    args: dict[str, Any]
    route: Route
    p_allow: float | None
    why: str
    state: Literal["waiting", "running", "done", "failed", "refused"] = "running"
    review: str | None = None
    outcome_unknown: bool = False
    decision: str | None = None
    result: str = ""
    flagged_by: str | None = None


class ConversationView(ApiModel):
    """A thread from step `first` to step `last`.

    It is `stalled` if it has no reply, is not running, has no pending review and was not stopped.
    """

    thread: str
    first: int
    last: int
    items: list[MessageItem | ToolCallItem]
    running: bool
    stalled: bool
    stopped_by: str | None
    failure: str | None


class UserThread(NamedTuple):
    """`step_count` is None until the thread's first message is stored."""

    step_count: int | None
    is_running: bool
    progress: RunProgress
    stopped_by: str | None = None


def require_owned_thread(context: RequestContext, thread: str) -> UserThread:
    """Return the state of `thread`. Raise `NotFound` unless the user owns it."""
    runner = context.app.chat_runner
    progress = runner.get_progress(thread) if runner else RunProgress()
    # Read before the store: a run that ends in between must not look idle with outdated steps.
    is_running = progress.is_running
    state = find_thread_state(context.store, thread)
    owner = progress.owner if state is None else state.owner
    if (state and not state.is_live) or not is_same_user(owner, context.username):
        raise NotFound(f'you have no thread "{thread}"')
    if state is None:
        return UserThread(None, is_running, progress)
    is_due = state.wake_at is not None and state.wake_at <= time.time()
    return UserThread(state.step_count, is_running or is_due, progress, state.cancelled_by)


def read_conversation(
    context: RequestContext, thread: str, first_step: int | None = None
) -> ConversationView:
    step_count, is_running, progress, stopped_by = require_owned_thread(context, thread)
    # Read before the steps, so that a run that is reported as ended has all its steps.
    unconfirmed_messages, error = progress.unconfirmed_messages, progress.error
    first_step = first_step or max(1, (step_count or 0) - _DEFAULT_STEP_COUNT)
    steps = read_masked_steps(context.store, thread, first_step)
    items = _build_conversation_items(steps, read_flagger_by_call(context.store, thread))
    new_records = (step.record for step in steps if step.id > progress.step_count_before_messages)
    stored_count = sum(isinstance(r, MessageRecord) and r.role == "user" for r in new_records)
    for text in unconfirmed_messages[stored_count:]:
        items.append(
            MessageItem(id=None, role="user", text=mask_output(context.store, thread, text))
        )
    has_reply = not items or (isinstance(items[-1], MessageItem) and items[-1].role == "assistant")
    is_paused = any(isinstance(item, ToolCallItem) and item.state == "waiting" for item in items)
    return ConversationView(
        thread=thread,
        first=first_step,
        last=steps[-1].id if steps else 0,
        items=items,
        running=is_running,
        stalled=not (is_running or has_reply or is_paused or stopped_by),
        stopped_by=stopped_by,
        failure=None if has_reply else error,
    )


def _build_conversation_items(
    steps: Sequence[Step], flagger_by_call: Mapping[str, str]
) -> list[MessageItem | ToolCallItem]:
    items: dict[int | str, MessageItem | ToolCallItem] = {}
    for step in steps:
        record = step.record
        if isinstance(record, MessageRecord):
            if record.role in ("user", "assistant") and (record.text or not record.calls):
                items[step.id] = MessageItem(
                    id=record.id,
                    role=record.role,
                    text=record.text,
                    stopped="stopped" in record.notes,
                )
        elif isinstance(record, VerdictRecord):
            items[record.call] = ToolCallItem(
                id=record.call,
                tool=record.tool,
                args=record.args,
                route=record.verdict.route,
                p_allow=record.verdict.p_allow,
                why=record.verdict.why,
                flagged_by=flagger_by_call.get(record.call),
            )
        elif isinstance(record, CallEventRecord) and isinstance(
            call := items.get(record.call), ToolCallItem
        ):
            items[record.call] = _apply_record_to_call_item(call, record)
    return list(items.values())


def _apply_record_to_call_item(call: ToolCallItem, record: CallEventRecord) -> ToolCallItem:
    changes: dict[str, Any] = {}
    if isinstance(record, ReviewRecord):
        changes = {"state": "waiting", "review": record.review}
    elif isinstance(record, DecisionRecord):
        kind = "outcome" if call.outcome_unknown else "approval"
        author = f" by {record.by}" if record.by else ""
        changes = {
            "state": "running" if record.final else "waiting",
            "decision": describe_review_status(record.action, kind) + author,
            "outcome_unknown": call.outcome_unknown and record.action not in ("done", "rerun"),
            "args": call.args if record.args is None else record.args,
        }
    elif record.state == "unknown":
        changes = {"outcome_unknown": True}
    elif record.state in ("done", "failed", "refused"):
        decision = f"cancelled by {record.cancelled_by}" if record.cancelled_by else call.decision
        changes = {"state": record.state, "result": str(record.content), "decision": decision}
    return call.model_copy(update=changes)
