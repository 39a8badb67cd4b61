"""The names of `sayso.gate` that `sayso.agent` also exports."""

from sayso.gate import (
    AlreadyDecided,
    Decision,
    NotFound,
    NotPermitted,
    Queue,
    Review,
    Store,
    StoreError,
    ThreadBusy,
    ThreadPaused,
    Turn,
    Webhook,
    Worker,
    idempotency_key,
)

__all__ = [
    "AlreadyDecided",
    "Decision",
    "NotFound",
    "NotPermitted",
    "Queue",
    "Review",
    "Store",
    "StoreError",
    "ThreadBusy",
    "ThreadPaused",
    "Turn",
    "Webhook",
    "Worker",
    "idempotency_key",
]
