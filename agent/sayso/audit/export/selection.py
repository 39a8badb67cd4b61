"""Selects the calls and threads of an export by the filters of a search."""

from collections.abc import Collection, Iterator
from typing import Unpack

from sayso.audit import timeline
from sayso.audit._options import MAX_RESULTS
from sayso.audit.call_search import CallSummary, SearchFilters, search
from sayso.gate._storage.audit_queries import list_threads
from sayso.gate._storage.store import Store
from sayso.guard.errors import InputError


def select_threads(
    store: Store, threads: Collection[str] | None = None, **filters: Unpack[SearchFilters]
) -> Collection[str] | None:
    """Select the threads of a report or a bundle.

    Args:
        store: A store or a `Bundle`.
        threads: The candidates. The default is all threads.
        **filters: The filters of `search`.

    Returns:
        The candidates that have a matching call, oldest first; with no filter, `threads`. With
        only `person`, also that person's threads without a call.

    Raises:
        InputError: No thread matches.
    """
    filter_names = {name for name, value in filters.items() if value}
    if not filter_names:
        return threads
    if filter_names == {"person"} and threads is None:
        matches = timeline.threads(store, person=filters["person"], limit=MAX_RESULTS)
        newest_first = [thread.id for thread in matches if thread.parent is None]
    else:
        newest_first = [call.thread for call in iter_matching_calls(store, threads, filters)]
    if not newest_first:
        raise InputError("no thread matches the search, so there is nothing to export")
    return list(dict.fromkeys(reversed(newest_first)))


def iter_matching_calls(
    store: Store, threads: Collection[str] | None, filters: SearchFilters
) -> Iterator[CallSummary]:
    """Yield the calls that match `filters`, in `threads` or else in all that are not forks."""
    with store.read() as db:
        thread_ids = [None] if threads is None else [row.id for row in list_threads(db, threads)]
    for thread in thread_ids:
        cursor = None
        while True:
            page = search(store, thread=thread, limit=MAX_RESULTS, after=cursor, **filters)
            yield from page.calls
            if (cursor := page.next) is None:
                break
