"""Keeps model calls and tools from starting in a cancelled turn, whichever code starts them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Self

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelError
from langchain_core.tracers.context import register_configure_hook

from sayso.agent._thread_context import propagate_to_threads
from sayso.gate import Store
from sayso.gate._async_bridge import is_run_cancelled
from sayso.gate._storage.threads import is_turn_cancelled
from sayso.gate.errors import RunCancelled

# LangChain adds this handler to every run in the context, whatever config that run is given.
_active_monitor = ContextVar["CancellationMonitor | None"]("sayso_cancellation", default=None)
register_configure_hook(_active_monitor, inheritable=True)
propagate_to_threads(_active_monitor)


class TurnCancelled(RunCancelled, ModelError):
    """A model call or tool was not started. As a `ModelError`, LangChain does not retry it."""


class CancellationMonitor(BaseCallbackHandler):
    """Makes each model call and tool raise `TurnCancelled` once `thread` is cancelled.

    Args:
        skip_first_check: The caller has just checked `thread`, so the first run needs no check.
        has_stale_mark: `thread` is still marked from its previous turn. The mark is ignored until
            the guard has recorded the new message, which clears it.
    """

    raise_error = run_inline = ignore_chain = True

    def __init__(
        self,
        store: Store,
        thread: str,
        *,
        skip_first_check: bool = False,
        has_stale_mark: bool = False,
    ) -> None:
        self.store, self.thread, self.has_stale_mark = store, thread, has_stale_mark
        self.is_active = self.has_refused = False
        self._skips_next, self._context = skip_first_check, copy_context()
        parent = _active_monitor.get()
        self.chain: list[CancellationMonitor] = [self, *(parent.chain if parent else ())]
        for monitor in self.chain:
            if skip_first_check and (monitor.store, monitor.thread) == (store, thread):
                monitor.has_stale_mark = False

    @contextmanager
    def activate(self) -> Iterator[Self]:
        """Check the runs that start in the block, also in the threads that it starts."""
        self.is_active = True
        try:
            with _active_monitor.set(self):
                yield self
        finally:
            self.is_active = False

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        # Outer monitors are inherited through the config, but the innermost one decides.
        if _active_monitor.get() not in (self, None):
            return
        # An agent may run inside a tool of another. The innermost monitor of each thread checks it.
        innermost = {(m.store, m.thread): m for m in reversed(self.chain) if m.is_active}
        for monitor in innermost.values():
            monitor.raise_if_cancelled()

    on_llm_start = on_tool_start = on_chat_model_start

    def raise_if_cancelled(self) -> None:
        if self._skips_next:
            self._skips_next = False
            return
        is_marked = is_turn_cancelled(self.store, self.thread)
        self.has_stale_mark &= is_marked
        if (is_marked and not self.has_stale_mark) or self._context.copy().run(is_run_cancelled):
            self.has_refused = True
            raise TurnCancelled(f'the turn of thread "{self.thread}" was cancelled')
