"""Runs a graph's thread under its lease, until the turn ends or waits for a review."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import EmptyInputError

from sayso.agent._cancellation import CancellationMonitor
from sayso.agent._compat import is_internal_model_run
from sayso.agent._graph.graph import Graph
from sayso.agent._messages.replies import CANCELLED_REPLY, get_notes
from sayso.gate._async_bridge import (
    is_run_cancelled,
    raise_if_run_cancelled,
    run_coroutine_blocking,
)
from sayso.gate._masking.events import open_masking_listener
from sayso.gate._reviews.cancellation import cancel_turn
from sayso.gate._storage.event_log import ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.reviews import list_pending_reviews
from sayso.gate._storage.threads import reschedule_thread_unless_woken
from sayso.gate.errors import StoreError, ThreadPaused
from sayso.gate.events import Answered, Event, Judged, Token, Turn
from sayso.gate.gate import Gate
from sayso.gate.limits import validate_name

EventCallback = Callable[[Event], None]
ContextFactory = Callable[[str], Any]

RETRY_SECONDS = 60.0


def build_turn(runner: Runner, thread: str, state: Any) -> Turn:
    """Return the turn that the agent's own graph ended with `state`."""
    last = (state.get("messages") or [None])[-1]
    if isinstance(last, AIMessage) and not last.tool_calls:
        return Turn(thread, str(last.text), [], bool(get_notes(last).get("stopped")))
    return Turn(thread, None, runner.gate.queue.pending(thread=thread))


@dataclass(eq=False)
class Runner:
    """Runs the threads of `graph`, whose calls go through `gate`.

    Attributes:
        load_history: For a graph with no checkpointer: returns the messages that a thread's run
            starts from.
        get_context: Returns the LangGraph runtime context for a thread.
        asynchronous: Use the graph's async methods.
        model_node: The node whose tokens are streamed. None means any node, in any subgraph.
        build_turn: Converts a run's final state to a `Turn`.
    """

    graph: Graph
    gate: Gate
    _: KW_ONLY
    load_history: Callable[[str], Sequence[BaseMessage]] | None = None
    get_context: ContextFactory | None = None
    asynchronous: bool = False
    model_node: str | None = "model"
    build_turn: Callable[[Runner, str, Any], Turn] = build_turn

    def run(
        self,
        thread: str,
        message: BaseMessage | None = None,
        *,
        user: str | None = None,
        config: RunnableConfig | None = None,
        on_event: EventCallback | None = None,
        wait: float | None = None,
    ) -> Turn:
        """Send `message`, or with None continue from the last checkpoint.

        `wait` is the timeout in seconds for the thread's lease. The default outlasts a stale lease.
        """
        store = self.gate.store
        lease = get_thread_lease_name(validate_name("a thread's name", thread))
        with store.leases.acquire(
            lease, timeout=store.leases.ttl_seconds + 5 if wait is None else wait
        ):
            if message is not None:
                raise_if_run_cancelled()
            self.gate.queue.expire(thread)
            while True:
                new_thread = self.gate.describe_new_thread(user) if message else None
                with begin_thread_transaction(
                    store, thread, new_thread, flush=False
                ) as transaction:
                    self.gate.check_thread_access(transaction.thread, user)
                    if message:
                        _raise_if_paused(transaction)
                    wake_count = transaction.mark_runnable()
                is_marked = transaction.cancelled_by is not None
                if is_marked and message is None:
                    self._reschedule_thread(thread, wake_count, None)
                    return self.get_cancelled_turn(thread)
                monitor = CancellationMonitor(store, thread, has_stale_mark=is_marked)
                try:
                    with (
                        monitor.activate(),
                        open_masking_listener(
                            store, thread, lambda: self.gate.config, on_event
                        ) as on_masked_event,
                    ):
                        state = self._run_graph(thread, message, config or {}, on_masked_event)
                    raise_if_run_cancelled()
                except Exception:
                    if is_run_cancelled():
                        with begin_thread_transaction(store, thread) as transaction:
                            cancel_turn(transaction, user or transaction.thread.owner or "user")
                    elif monitor.has_refused:
                        # The next iteration returns the cancelled turn.
                        message = None
                        continue
                    # The sender of `message` receives the exception, so no worker may retry it.
                    retry_at = None if message else time.time() + RETRY_SECONDS
                    with suppress(StoreError):
                        self._reschedule_thread(thread, wake_count, retry_at)
                    raise
                # Rescheduling fails if a decision arrived during the run. Run again to act on it.
                if self._reschedule_thread(thread, wake_count, None):
                    return self.build_turn(self, thread, state)
                message = None

    def get_cancelled_turn(self, thread: str) -> Turn:
        """Return the turn of a cancelled thread. Only unknown outcomes can still be pending."""
        pending = self.gate.queue.pending(thread=thread)
        return Turn(thread, None if pending else CANCELLED_REPLY, pending, stopped=True)

    def load_state(self, thread: str) -> Mapping[str, Any]:
        """Return the state in the last checkpoint of `thread`."""
        config: RunnableConfig = {"configurable": {"thread_id": thread}}
        if self.asynchronous:
            return dict(run_coroutine_blocking(self.graph.aget_state(config)).values)
        return dict(self.graph.get_state(config).values)

    def _run_graph(
        self,
        thread: str,
        message: BaseMessage | None,
        config: RunnableConfig,
        on_event: EventCallback | None,
    ) -> Any:
        """Run the graph once, and return its final state."""
        messages = [message] if message else []
        if self.load_history:
            messages = [*self.load_history(thread), *messages]
        configurable = {**config.get("configurable", {}), "thread_id": thread}
        arguments: dict[str, Any] = {
            "input": {"messages": messages} if message or self.load_history else None,
            "config": {**config, "configurable": configurable},
            "context": self.get_context(thread) if self.get_context else None,
            "durability": "sync" if self.graph.checkpointer else None,
        }
        # A thread whose first run crashed before any checkpoint has no state to continue from.
        with suppress(EmptyInputError):
            if on_event:
                return self._stream_graph(arguments, on_event)
            if self.asynchronous:
                return run_coroutine_blocking(self.graph.ainvoke(**arguments))
            return self.graph.invoke(**arguments)
        return {}

    def _stream_graph(self, arguments: dict[str, Any], on_event: EventCallback) -> Any:
        """Run the graph, pass its events to `on_event`, and return its final state."""
        has_subgraphs = self.model_node is None
        arguments |= {"stream_mode": ["values", "messages", "custom"], "subgraphs": has_subgraphs}
        chunks: Iterator[Any] = (
            _to_sync_iterator(self.graph.astream(**arguments))
            if self.asynchronous
            else self.graph.stream(**arguments)
        )
        state: Any = {}
        for chunk in chunks:
            mode, data = chunk[-2:]
            if mode == "values":
                state = state if has_subgraphs and chunk[0] else data
            elif mode == "messages":
                message, metadata = data
                if (
                    isinstance(message, AIMessage)
                    and message.text
                    and self._is_user_facing_model_run(metadata)
                ):
                    on_event(Token(str(message.text), message.id))
            elif isinstance(data, Judged | Answered):
                on_event(data)
        return state

    def _is_user_facing_model_run(self, metadata: Mapping[str, Any]) -> bool:
        """Return whether the model run with `metadata` writes to the user."""
        if self.model_node is None:
            return not is_internal_model_run(metadata)
        return bool(metadata["langgraph_node"] == self.model_node)

    def _reschedule_thread(self, thread: str, wake_count: int, wake_at: float | None) -> bool:
        with self.gate.store.write() as db:
            return reschedule_thread_unless_woken(db, thread, wake_count, wake_at)


def _raise_if_paused(transaction: ThreadTransaction) -> None:
    thread = transaction.thread.id
    for review in list_pending_reviews(transaction.db, {"thread": thread}, limit=1):
        raise ThreadPaused(
            f'thread "{thread}" waits on review {review.id} ({review.tool}), so the message '
            "was not sent; decide the review first"
        )


def _to_sync_iterator(chunks: AsyncIterator[Any]) -> Iterator[Any]:
    async def read_chunk() -> Any:
        return await anext(chunks, None)

    return iter(lambda: run_coroutine_blocking(read_chunk()), None)
