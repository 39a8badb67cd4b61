"""Identifiers that are derived from content, so that repeating a step repeats them."""

from typing import Any

from sayso.gate._serialization import compute_digest
from sayso.gate.records import MessageRecord


def compute_call_id(thread: str, reply_id: str | int, position: int, tool: str, args: Any) -> str:
    """Models reuse their own call ids, so the id depends on the reply and the call's content."""
    return compute_digest(thread, reply_id, position, tool, args)[:20]


def compute_reply_call_ids(thread: str, reply: MessageRecord, message_count: int) -> list[str]:
    """Return the id of each call in `reply`, which is the last of `message_count` messages."""
    reply_id = reply.notes.get("place") or reply.id or message_count
    return [
        compute_call_id(thread, reply_id, position, call.tool, call.args)
        for position, call in enumerate(reply.calls)
    ]


def compute_turn_id(first_message_id: str | None) -> str:
    return compute_digest(first_message_id)[:12]


def compute_call_digest(tool: str, args: dict[str, Any]) -> str:
    return compute_digest(tool, args)[:32]


def compute_keyed_call_id(thread: str, idempotency_key: str) -> str:
    return compute_digest("idempotency key", thread, idempotency_key)[:20]
