"""Ends the wait for a model call at a timeout, a cancellation or an interruption.

A blocked socket read cannot be interrupted, so the call runs in a daemon thread. An abandoned call
ends at its next token, and its reply is discarded.
"""

import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelTimeoutError

from sayso.agent._cancellation import TurnCancelled
from sayso.gate import RunControl, RunInterrupted, StoreError
from sayso.gate.run_control import get_run_control
from sayso.gate.running_call import is_inside_tool
from sayso.guard._daemon import start_daemon_thread

_POLL_SECONDS = 0.3


class ModelWatchdog(BaseCallbackHandler):
    """Watches one model call, which must have this object among its callbacks."""

    raise_error = run_inline = True

    def __init__(self, timeout_seconds: float, is_cancelled: Callable[[], bool]) -> None:
        self._timeout_seconds, self._is_cancelled = timeout_seconds, is_cancelled
        # Interrupting a sub-agent's model would leave the enclosing tool unfinished.
        self._control = RunControl() if is_inside_tool() else get_run_control()
        self._active_at, self._is_abandoned = time.monotonic(), False

    def run_call[T](self, invoke_model: Callable[[], T]) -> T:
        """Return the result of `invoke_model`.

        Raises:
            ModelTimeoutError: The model gave no output for `timeout_seconds`.
            TurnCancelled: `is_cancelled` returned True.
            RunInterrupted: The run's `RunControl` was interrupted.
        """
        self._raise_if_interrupted()
        future = start_daemon_thread(invoke_model)
        try:
            while not wait([future], min(_POLL_SECONDS, self._timeout_seconds)).done:
                self._control.model_active_at = self._active_at
                with suppress(StoreError):
                    if self._is_cancelled():
                        raise TurnCancelled("the turn was cancelled during a model call")
                self._raise_if_interrupted()
                if time.monotonic() - self._active_at >= self._timeout_seconds:
                    raise ModelTimeoutError(f"no output for {self._timeout_seconds:g} s")
        finally:
            self._is_abandoned, self._control.model_active_at = True, None
        return future.result()

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        if self._is_abandoned:
            raise RunInterrupted
        self._active_at = time.monotonic()

    on_chat_model_start = on_stream_event = on_llm_new_token

    def _raise_if_interrupted(self) -> None:
        if self._control.is_interrupted:
            raise RunInterrupted
