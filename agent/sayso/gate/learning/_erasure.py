"""Removes a thread from labels, samples and stored guards."""

from sayso.gate._storage import Connection
from sayso.gate._storage.guards import StoredScorer, list_guard_rows, read_scorer, replace_scorer
from sayso.gate._storage.labels import delete_thread_labels, increment_removal_count
from sayso.gate._storage.samples import delete_thread_samples
from sayso.gate._storage.threads import get_thread
from sayso.guard._guard_version import compute_guard_version
from sayso.guard.scorer import Scorer


def erase_thread_from_learning(db: Connection, thread: str) -> None:
    """Delete the samples and labels of `thread`, and remove its precedents from all guards.

    Call this before the thread's calls are deleted, and under `GuardManager.hold_lease`, so that
    no refit is reading the thread. A changed guard keeps its version and gets a new digest.
    """
    agent = get_thread(db, thread).agent
    delete_thread_samples(db, thread)
    if not delete_thread_labels(db, thread):
        return
    # Another agent in the store may have a copy of the same guard.
    for row in list_guard_rows(db):
        if replacement := _remove_precedents(read_scorer(db, row.agent, row.version), thread):
            replace_scorer(db, row.agent, row.version, replacement)
            increment_removal_count(db, row.agent)
    increment_removal_count(db, agent)


def _remove_precedents(stored_scorer: StoredScorer, thread: str) -> StoredScorer | None:
    """Return the scorer without the precedents from `thread`, or None if it has none."""
    if not stored_scorer.is_intact:
        # It may contain the thread's text and cannot be edited. The empty scorer stays damaged.
        return StoredScorer(b"", "")
    scorer = Scorer.from_bytes(stored_scorer.content)
    content = scorer.without_runs({thread}).to_bytes()
    if content == scorer.to_bytes():
        return None
    return StoredScorer(content, compute_guard_version(content))
