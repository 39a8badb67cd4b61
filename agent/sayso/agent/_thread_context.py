"""Carries chosen context variables into threads, which by default start with an empty context.

Python has no hook for this, so importing this module wraps `Thread.start` and
`ThreadPoolExecutor.submit`. Both behave as before wherever none of the variables is set.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InterpreterPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from threading import Thread
from typing import Any

_Values = Mapping[ContextVar[Any], Any]

_variables: list[ContextVar[Any]] = []
_original_start, _original_submit = Thread.start, ThreadPoolExecutor.submit


def propagate_to_threads(variable: ContextVar[Any]) -> None:
    """Make new threads and thread pool tasks inherit `variable`, whose default must be None."""
    _variables.append(variable)


def _get_propagated_values() -> _Values:
    return {variable: value for variable in _variables if (value := variable.get()) is not None}


@contextmanager
def _override_context_values(values: _Values) -> Iterator[None]:
    with ExitStack() as stack:
        for variable, value in values.items():
            stack.enter_context(variable.set(value))
        yield


def _call_with_context_values[T](
    values: _Values, function: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    with _override_context_values(values):
        return function(*args, **kwargs)


def _start_thread_with_context(thread: Thread) -> None:
    if values := _get_propagated_values():
        vars(thread)["run"] = partial(_call_with_context_values, values, thread.run)
    _original_start(thread)


def _submit_task_with_context(
    executor: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Future[Any]:
    values = _get_propagated_values()
    # A task for another interpreter is pickled, which the values cannot be.
    if values and not isinstance(executor, InterpreterPoolExecutor):
        function = partial(_call_with_context_values, values, function)
    # A worker thread that starts now will also run other callers' tasks, so it inherits nothing.
    with _override_context_values(dict.fromkeys(values)):
        return _original_submit(executor, function, *args, **kwargs)


Thread.start = _start_thread_with_context  # type: ignore[method-assign, assignment]
ThreadPoolExecutor.submit = _submit_task_with_context  # type: ignore[method-assign, assignment]
