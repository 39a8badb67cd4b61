"""Runs user code that may hang. In a pool it would block later work and the process's exit."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from itertools import batched

_MAX_CONCURRENCY = 32


def start_daemon_thread[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` in a new daemon thread, with a copy of the current context."""
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(
        target=contextvars.copy_context().run, args=(run_function,), daemon=True
    ).start()
    return future


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` of each item, in order, from up to `_MAX_CONCURRENCY` threads at once."""
    results: list[R] = []
    for batch in batched(items, _MAX_CONCURRENCY, strict=False):
        futures = [start_daemon_thread(partial(function, item)) for item in batch[1:]]
        results += [function(batch[0]), *(future.result() for future in futures)]
    return results
