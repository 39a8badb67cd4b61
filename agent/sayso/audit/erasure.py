"""Erases a thread and every quotation of it, such that the store still verifies."""

import json
import secrets
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Protocol

from sayso.audit._seals import BodyDigests, ErasureMarker, SealBody, SealedHead, append_seal
from sayso.audit.integrity._checks import IntegrityChecker
from sayso.gate import limits
from sayso.gate._serialization import replace_surrogates, to_json
from sayso.gate._storage import Connection
from sayso.gate._storage.audit_queries import list_fork_ids, list_threads
from sayso.gate._storage.checkpoints import delete_checkpoints
from sayso.gate._storage.erasure import (
    clear_thread_content,
    get_scrubbed_guard_digests,
    list_verdicts_containing,
    purge_deleted_pages,
    replace_record_body,
)
from sayso.gate._storage.event_log import compute_body_digest
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import find_thread, get_thread
from sayso.gate.errors import StoreError
from sayso.gate.learning._erasure import erase_thread_from_learning
from sayso.gate.learning.manager import GuardManager
from sayso.guard.base_model import FrozenModel

_LEASE_TIMEOUT_SECONDS = 10.0


class Checkpointer(Protocol):
    """A framework's own storage of threads, such as a LangGraph checkpointer."""

    def delete_thread(self, thread_id: str, /) -> None:
        """Delete everything that is stored for `thread_id`."""


class Erasure(FrozenModel):
    """The result of `erase`.

    Attributes:
        threads: The thread and all its forks.
        records: The number of records whose content was deleted.
        amended: The number of verdicts in other threads from which a precedent was removed.
        seal: The digest of the seal that records the erasure. None if nothing was left to erase.
    """

    threads: tuple[str, ...]
    records: int
    amended: int
    seal: str | None


def erase(
    store: Store,
    thread: str,
    *,
    by: str,
    reason: str = "",
    checkpointer: Checkpointer | None = None,
) -> Erasure:
    """Permanently delete the content of a thread and its forks. Names, times and digests remain.

    An interrupted erasure is completed by calling this again.

    Args:
        store: The thread's store.
        thread: The thread's name.
        by: Who erases it.
        reason: Why. It is kept in the seal, with `by`.
        checkpointer: The graph's checkpointer, if it does not keep its checkpoints in `store`.

    Returns:
        What was erased.

    Raises:
        ThreadBusy: Another process is running the thread or one of its forks.
        StoreError: The thread is erased, but a reader kept old pages in the SQLite file.
    """
    by = limits.validate_name("the person's name (by)", by)
    reason = replace_surrogates(limits.validate_text("the reason", reason, limits.MAX_REASON_CHARS))
    with store.read() as db:
        agent = get_thread(db, thread).agent
    with ExitStack() as leases:
        leases.enter_context(GuardManager(store, agent).hold_lease())
        with store.read() as db:
            lease_names = [get_thread_lease_name(name) for name in _lock_fork_tree(db, thread)]
        for lease_name in lease_names:
            leases.enter_context(store.leases.acquire(lease_name, timeout=_LEASE_TIMEOUT_SECONDS))
        with store.write() as db:
            marker = ErasureMarker(at=time.time(), by=by, reason=reason)
            erasure = _erase_fork_tree(store, db, thread, marker)
        if checkpointer is not None:
            for name in erasure.threads:
                checkpointer.delete_thread(name)
    if not purge_deleted_pages(store):
        raise StoreError(
            f"{store.name}: the thread is erased, but an open read transaction keeps its old pages "
            "in the file; repeat the erasure after that transaction ends"
        )
    return erasure


def _lock_fork_tree(db: Connection, root: str) -> list[str]:
    """Return `root` and its descendants. Locking each before listing its forks misses none."""
    thread_ids = [root]
    for thread in thread_ids:
        find_thread(db, thread, lock=True)
        thread_ids += [fork for fork in list_fork_ids(db, thread) if fork not in thread_ids]
    return thread_ids


def _erase_fork_tree(store: Store, db: Connection, root: str, marker: ErasureMarker) -> Erasure:
    thread_ids = _lock_fork_tree(db, root)
    rows = [row for row in list_threads(db, thread_ids) if row.erased_at is None]
    for row in rows:
        erase_thread_from_learning(db, row.id)
        clear_thread_content(db, row.id, marker.at)
    for thread in thread_ids:
        delete_checkpoints(db, thread)
    amended = _remove_precedents_citing_thread(IntegrityChecker(store, db), root)
    seal_body = SealBody(
        heads={row.id: SealedHead(row.length, row.head, None) for row in rows},
        erased={row.id: marker for row in rows},
        amended=amended,
        scrubbed=get_scrubbed_guard_digests(db),
    )
    return Erasure(
        threads=tuple(thread_ids),
        records=sum(row.length for row in rows),
        amended=sum(map(len, amended.values())),
        seal=append_seal(db, seal_body).digest if rows or amended else None,
    )


def _remove_precedents_citing_thread(checker: IntegrityChecker, thread: str) -> BodyDigests:
    """Rewrite each verdict that cites `thread`. Return the new digests of the undamaged ones."""
    digests = defaultdict[str, dict[int, str]](dict)
    for row in list_verdicts_containing(checker.db, f'"run":{to_json(thread)}'):
        try:
            fields = json.loads(row.body or "")
            evidence = fields["verdict"].get("evidence", {})
            precedents = evidence.get("precedents", [])
            evidence["precedents"] = [entry for entry in precedents if entry["run"] != thread]
            if "judge" in evidence:
                # The judge saw the precedent, and its reason may quote it.
                evidence["judge"]["reason"] = ""
        except ValueError, KeyError, TypeError, AttributeError:
            # A damaged verdict that quotes `thread` cannot be edited, so its body is emptied.
            replace_record_body(checker.db, row, "{}", row.salt)
            continue
        if evidence["precedents"] == precedents:
            continue
        # With the original salt, the original digest would confirm a guess at the precedent.
        body, salt = to_json(fields), secrets.token_hex(8)
        replace_record_body(checker.db, row, body, salt)
        if checker.is_body_intact(row):
            digests[row.thread][row.step] = compute_body_digest(salt, body)
    return dict(digests)
