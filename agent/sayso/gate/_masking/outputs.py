"""Masks a thread's secrets in records, reviews and errors before they are shown or sent."""

import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._storage.event_log import read_undamaged_steps
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import find_thread
from sayso.gate.errors import StoreError
from sayso.gate.records import Step
from sayso.guard.errors import InputError


def build_thread_mask(
    store: Store,
    thread: str,
    steps: Iterable[Step] | None = None,
    *,
    related_threads: Iterable[str] = (),
    quotable_threads: Collection[str] | None = None,
) -> OutputMask:
    """Collect the secrets of `thread`, of `related_threads`, and of their ancestors.

    An argument is secret if it is a credential, or any policy or tool schema in `store` marks it.
    Pass the `steps` of `thread` if they are already read. `quotable_threads` is as in `OutputMask`.
    """
    threads = list(dict.fromkeys([thread, *related_threads]))
    with store.read() as db:
        for name in threads:
            row = find_thread(db, name) if name else None
            if row is not None and row.parent is not None and row.parent not in threads:
                threads.append(row.parent)
        histories = [read_undamaged_steps(db, thread) if steps is None else steps]
        histories += [read_undamaged_steps(db, name) for name in threads[1:]]
    return OutputMask(store.list_configs(), histories, quotable_threads)


def mask_output[T](store: Store, thread: str, value: T) -> T:
    """Mask the secrets of a thread in one value.

    Args:
        store: The store that holds the thread.
        thread: The thread's name.
        value: Text, JSON data, a step, a record, a review or an event.

    Returns:
        A masked copy. A masked review's `digest` is not that of the real arguments.
    """
    return build_thread_mask(store, thread).apply(value)


@contextmanager
def mask_input_errors(store: Store, thread: str) -> Iterator[None]:
    """Mask the message of an `InputError`, because validation can quote a restored secret."""
    try:
        yield
    except InputError as error:
        error.args = (build_thread_mask(store, thread).mask_error(str(error)),)
        raise error from None


def format_masked_error(
    store: Store, thread: str, error: BaseException, text: str | None = None
) -> str:
    """Describe an error without the secrets of a thread.

    Args:
        store: The store that holds the thread.
        thread: The thread in which `error` occurred.
        error: The exception.
        text: The description to mask. By default, the traceback of `error`.

    Returns:
        The masked text. If `store` cannot be read, only the name of the error's type, or the
        message of a `StoreError`.
    """
    try:
        mask = build_thread_mask(store, thread)
    except StoreError:
        return str(error) if isinstance(error, StoreError) else type(error).__name__
    return mask.mask_error("".join(traceback.format_exception(error)) if text is None else text)
