"""Threads as a chat front end reads them, with secrets masked."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import read_steps, read_undamaged_steps
from sayso.gate._storage.labels import get_flagger_by_call
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import (
    OwnedThreadRow,
    ThreadFilter,
    find_thread,
    list_owned_threads,
)
from sayso.gate.limits import MAX_NAME_CHARS, validate_text
from sayso.gate.records import MessageRecord, Step
from sayso.guard.base_model import FrozenModel
from sayso.guard.errors import InputError

_TITLE_CHARS = 100
_BATCH_SIZE = 200


class ThreadSummary(FrozenModel):
    """A thread in a user's thread list.

    Attributes:
        title: The start of the first user message.
        active_at: The time of the last step.
        waiting: Whether the thread has a pending review.
        cursor: The value of `after` that lists the threads that follow this one.
    """

    thread: str
    title: str
    created_at: float
    active_at: float
    waiting: bool
    cursor: str


class ThreadState(NamedTuple):
    """The stored state of a thread.

    Attributes:
        wake_at: When the thread is due to be resumed, or None if it is idle.
        is_live: False for a fork or an erased thread.
        cancelled_by: The person who cancelled the last turn, if it was cancelled.
    """

    owner: str | None
    step_count: int
    wake_at: float | None
    is_live: bool
    cancelled_by: str | None


def list_user_threads(
    store: Store,
    owner: str | None,
    limit: int,
    *,
    search: str = "",
    after: str | None = None,
    agent: str | None = None,
) -> list[ThreadSummary]:
    """List a user's threads, most recently active first, without forks and erased threads.

    Args:
        store: The store that holds the threads.
        owner: The user's name, or None for the threads that have no owner.
        limit: The maximum number of threads.
        search: Text that the thread's name, a user message or a reply must contain, in any case.
        after: The `cursor` of the last thread of the previous page.
        agent: Limits the list to this agent's threads.

    Returns:
        One page of threads.
    """
    search = _normalize_for_search(validate_text("the search text", search, MAX_NAME_CHARS))
    # SQL sees escaped JSON, and SQLite lowercases only ASCII, so SQL gets just one ASCII word.
    filters = ThreadFilter(owner, agent, max(re.findall("[a-z0-9]*", search), key=len))
    rows = _iter_thread_rows(store, filters, _parse_cursor(after) if after else None)
    matches = (row for row in rows if not search or _has_search_text(store, row.id, search))
    return [
        ThreadSummary(
            thread=row.id,
            title=_read_thread_title(store, row.id),
            created_at=row.created_at,
            active_at=row.active_at,
            waiting=row.has_pending_review,
            cursor=f"{row.active_at!r}:{row.id}",
        )
        for row in islice(matches, limit)
    ]


def find_thread_state(store: Store, thread: str) -> ThreadState | None:
    """Return the state of `thread`, or None if it does not exist."""
    with store.read() as db:
        row = find_thread(db, thread)
    if row is None:
        return None
    is_live = row.parent is None and row.erased_at is None
    return ThreadState(row.owner, row.length, row.wake_at, is_live, row.cancelled_by)


def read_masked_steps(store: Store, thread: str, first_step: int) -> list[Step]:
    """Return the masked steps of `thread` from the id `first_step` on, in order."""
    with store.read() as db:
        steps = read_steps(db, thread, first_step)
    return list(map(build_thread_mask(store, thread).apply, steps))


def has_thread_secrets(store: Store, thread: str) -> bool:
    """Return whether a call in `thread` has a secret argument, so its output needs masking."""
    return build_thread_mask(store, thread).has_secrets


def read_flagger_by_call(store: Store, thread: str) -> dict[str, str]:
    """Return the name of the person who flagged each flagged call of `thread`, by call id."""
    with store.read() as db:
        return get_flagger_by_call(db, thread)


def get_call_thread_name(store: Store, call_id: str) -> str:
    """Return the name of a call's thread. An unknown `call_id` raises `NotFound`."""
    with store.read() as db:
        return get_call(db, call_id).thread


def _parse_cursor(cursor: str) -> tuple[float, str]:
    match = re.fullmatch(r"([0-9]{1,12}\.[0-9]{1,20}):(.+)", cursor)
    if match is None or not cursor.isprintable():
        raise InputError("`after` must be the `cursor` of a listed thread")
    return float(match[1]), match[2]


def _iter_thread_rows(
    store: Store, filters: ThreadFilter, before: tuple[float, str] | None
) -> Iterator[OwnedThreadRow]:
    while True:
        with store.read() as db:
            rows = list_owned_threads(db, filters, before, _BATCH_SIZE)
        yield from rows
        if len(rows) < _BATCH_SIZE:
            return
        before = rows[-1].active_at, rows[-1].id


def _normalize_for_search(text: str) -> str:
    return " ".join(text.lower().split())


def _has_search_text(store: Store, thread: str, search: str) -> bool:
    """Match the masked text, so that a search cannot confirm a guess at a secret."""
    if search in _normalize_for_search(thread):
        return True
    with store.read() as db:
        steps = read_undamaged_steps(db, thread)
    texts = [
        record.text
        for step in steps
        if isinstance(record := step.record, MessageRecord)
        and record.role in ("user", "assistant")
        and search in _normalize_for_search(record.text)
    ]
    if not texts:
        return False
    mask = build_thread_mask(store, thread, steps)
    return any(search in _normalize_for_search(mask.mask_text(text)) for text in texts)


def _read_thread_title(store: Store, thread: str) -> str:
    with store.read() as db:
        records = [step.record for step in read_steps(db, thread, 1, 2, "message")]
    texts = (r.text for r in records if isinstance(r, MessageRecord) and r.role == "user")
    return build_thread_mask(store, thread).mask_text(next(texts, thread))[:_TITLE_CHARS]
