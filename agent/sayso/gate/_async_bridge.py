"""Calls sync code from async code and the reverse, so that other modules need one version."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from sayso.gate.errors import RunCancelled

MAX_CONCURRENT_RUNS = 1024

_caller_loop: contextvars.ContextVar[asyncio.AbstractEventLoop] = contextvars.ContextVar(
    "sayso_loop"
)
# The futures of the enclosing `run_in_thread` calls, outermost first.
_awaiting_futures: contextvars.ContextVar[tuple[asyncio.Future[Any], ...]] = contextvars.ContextVar(
    "sayso_awaiting_futures", default=()
)


async def run_in_thread[**P, T](
    function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run `function(*args, **kwargs)` in a thread. Its async tools run on the caller's loop."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    context.run(_caller_loop.set, loop)
    # `result` exists before `function` starts, and `Task.cancel` cancels it synchronously.
    result: asyncio.Future[T] = loop.create_future()
    context.run(_awaiting_futures.set, (*_awaiting_futures.get(), result))
    executor_future = loop.run_in_executor(
        _get_thread_pool(os.getpid()), context.run, partial(function, *args, **kwargs)
    )
    executor_future.add_done_callback(partial(_copy_future_outcome, result))
    return await result


def _copy_future_outcome[T](target: asyncio.Future[T], source: asyncio.Future[T]) -> None:
    error = asyncio.CancelledError() if source.cancelled() else source.exception()
    if target.done():
        return
    if error is None:
        target.set_result(source.result())
    else:
        target.set_exception(error)


def is_run_cancelled() -> bool:
    """Return whether a task that awaits this code through `run_in_thread` was cancelled."""
    return any(future.cancelled() for future in _awaiting_futures.get())


def raise_if_run_cancelled() -> None:
    if is_run_cancelled():
        raise RunCancelled("the asyncio task that awaited this run was cancelled")


def run_coroutine_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Block on `coroutine`, on the loop of the enclosing `run_in_thread` or a background loop."""
    loop = _caller_loop.get(None)
    if loop is None or not loop.is_running():
        loop = _get_background_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


def start_background_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Schedule `coroutine` on the background loop, which outlives any caller's loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_background_loop(os.getpid()))


# Both caches are keyed by `pid`, because threads do not survive `os.fork`.
@cache
def _get_thread_pool(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CONCURRENT_RUNS, thread_name_prefix="sayso-run")


@cache
def _get_background_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sayso-loop", daemon=True).start()
    return loop
