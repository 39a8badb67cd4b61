"""Turns a person's decision or flag on a live call into labels."""

from typing import Any, Literal

from sayso.gate._evaluation import build_case
from sayso.gate._serialization import to_json
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.labels import LabelRow, insert_labels
from sayso.gate._storage.samples import find_sample
from sayso.gate._storage.usage import mark_repeat_labelled
from sayso.guard.conversation import Call, Message


def insert_call_labels(
    transaction: ThreadTransaction,
    call_id: str,
    args: dict[str, Any],
    *,
    source: Literal["decision", "flag"],
    allowed: bool,
    by: str,
    reason: str,
    edited_args: dict[str, Any] | None = None,
) -> None:
    """Label `args` of a call outside a fork. `edited_args` get a second label, as allowed."""
    store, db = transaction.store, transaction.db
    call, sample = get_call(db, call_id), find_sample(db, call_id)
    config = store.get_config(call.setup)

    def serialize_masked(arguments: dict[str, Any]) -> str:
        messages = [Message("assistant", "", (Call("", call.tool, arguments),))]
        case = build_case(messages, 0, arguments, config.policy, config.create_mask())
        return to_json(case.call.args)

    route, ask_probability = (sample.route, sample.chance) if sample else (call.route, 1.0)
    label = LabelRow(
        thread=call.thread,
        call=call_id,
        source=source,
        tool=call.tool,
        args=serialize_masked(args),
        route="act" if source == "flag" else route,
        edit=call.replaced is not None,
        allowed=allowed,
        chance=1.0 if source == "flag" else ask_probability,
        by=by,
        reason=reason,
    )
    labels = [label]
    if edited_args is not None:
        labels.append(label._replace(args=serialize_masked(edited_args), edit=True, allowed=True))
    insert_labels(store, db, transaction.thread.agent, labels)
    mark_repeat_labelled(db, call_id, transaction.now)
