"""A run's events as a generator. The last item is the `Turn`."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

from sayso.gate._async_bridge import run_in_thread
from sayso.gate.events import Event, Turn

RunTurn = Callable[..., Turn]


def stream_events(run: RunTurn) -> Iterator[Event | Turn]:
    """Call `run(on_event=...)` on a new thread, which continues if the reader stops."""
    events: SimpleQueue[Event | None] = SimpleQueue()
    pool = ThreadPoolExecutor(1, thread_name_prefix="sayso-stream")
    turn = pool.submit(contextvars.copy_context().run, partial(run, on_event=events.put))
    turn.add_done_callback(lambda _: events.put(None))
    pool.shutdown(wait=False)
    while (event := events.get()) is not None:
        yield event
    yield turn.result()


async def astream_events(run: RunTurn) -> AsyncIterator[Event | Turn]:
    """Async `stream_events`. Tools use the reader's loop; cancelling its task cancels the run."""
    loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

    def enqueue_event(event: Event) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(events.put_nowait, event)

    turn = asyncio.create_task(run_in_thread(run, on_event=enqueue_event))
    turn.add_done_callback(lambda _: events.put_nowait(None))
    reader = asyncio.current_task()
    assert reader is not None

    def cancel_with_reader(_: object) -> None:
        if reader.cancelled():
            turn.cancel()

    # The reader may be cancelled between two events, which this generator would not see.
    reader.add_done_callback(cancel_with_reader)
    turn.add_done_callback(lambda _: reader.remove_done_callback(cancel_with_reader))
    try:
        while (event := await events.get()) is not None:
            yield event
    except asyncio.CancelledError:
        turn.cancel()
        raise
    yield turn.result()
