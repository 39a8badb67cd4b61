"""Chat. Every role can read and write only its own threads."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field

from sayso.gate import ThreadBusy, ThreadPaused
from sayso.gate.limits import MAX_MESSAGE_CHARS, MAX_NAME_CHARS
from sayso.gate.thread_views import ThreadSummary, has_thread_secrets, list_user_threads
from sayso.guard import SaysoError, escape_control_characters
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireChat
from sayso.web._chat_runner import THREAD_BUSY_MESSAGE
from sayso.web._schemas import ApiModel, PageSize, StepId
from sayso.web._views.conversation import ConversationView, read_conversation, require_owned_thread
from sayso.web._views.markdown import render_markdown

router = create_api_router("chat")

_TOKEN_POLL_SECONDS = 0.02
_TOKEN_POLLS_PER_RENDER = 5
_TOKEN_POLLS_PER_STORE_POLL = 10
# A stream ends after this time, so that its client must authenticate again.
_MAX_STREAM_SECONDS = 60

SearchText = Annotated[str, Query(max_length=MAX_NAME_CHARS)]


class SendMessageRequest(ApiModel):
    text: str = Field(max_length=MAX_MESSAGE_CHARS, pattern=r"\S")
    thread: str | None = Field(default=None, description="If omitted, a new thread starts.")
    interrupt: bool = Field(
        default=False, description="Stop the current turn first, if it runs or waits for a review."
    )


class ThreadReference(ApiModel):
    thread: str


@router.get("/chat/threads")
def list_chats(
    context: RequireChat, limit: PageSize = 30, search: SearchText = "", after: str | None = None
) -> list[ThreadSummary]:
    """List your threads, most recently active first.

    `search` matches a thread's name and messages. `after` is the last listed thread's `cursor`.
    """
    return list_user_threads(context.store, context.username, limit, search=search, after=after)


@router.get("/chat")
def get_chat(context: RequireChat, thread: str, first: StepId | None = None) -> ConversationView:
    """Get one of your threads: its recent steps, or all from step `first`."""
    return read_conversation(context, thread, first)


@router.post("/chat/messages", status_code=202)
def send_message(context: RequireChat, body: SendMessageRequest) -> ThreadReference:
    """Send a message and return immediately. `/api/chat/events` streams the run."""
    runner, thread = context.app.require_chat_runner(), body.thread
    step_count, is_in_turn = 0, False
    if thread is None:
        thread = f"chat-{secrets.token_hex(6)}"
    else:
        state = require_owned_thread(context, thread)
        pending = context.app.queue.pending(thread=thread)
        for review in pending:
            # Stopping a turn does not settle an unknown outcome.
            if review.kind == "outcome" or not body.interrupt:
                raise ThreadPaused(f"{review.tool} waits for a decision; the message was not sent")
        if state.is_running and not body.interrupt:
            raise ThreadBusy(THREAD_BUSY_MESSAGE)
        step_count, is_in_turn = state.step_count or 0, state.is_running or bool(pending)
    runner.send_message(
        thread, body.text, context.username, step_count=step_count, interrupt=is_in_turn
    )
    return ThreadReference(thread=thread)


@router.post("/chat/stop")
def stop_chat(context: RequireChat, body: ThreadReference) -> ThreadReference:
    """Cancel the current turn and its calls that have not started. A running tool finishes."""
    require_owned_thread(context, body.thread)
    context.app.require_chat_runner().stop_thread(body.thread, context.username)
    return body


@router.post("/chat/resume", status_code=202)
def resume_chat(context: RequireChat, body: ThreadReference) -> ThreadReference:
    """Resume a thread that an error or a crash stopped."""
    require_owned_thread(context, body.thread)
    context.app.require_chat_runner().resume_thread(body.thread, context.username)
    return body


def _authorize_stream(context: RequireChat, thread: str) -> str:
    """Return `thread`. This is a dependency, so its errors precede the response's headers."""
    context.app.require_chat_runner()
    require_owned_thread(context, thread)
    return thread


@router.get("/chat/events", name="follow_chat", response_class=EventSourceResponse)
async def stream_chat_events(
    context: RequireChat, thread: Annotated[str, Depends(_authorize_stream)], html: bool = False
) -> AsyncIterator[ServerSentEvent]:
    """Stream server-sent events while a thread runs.

    `token` has more `text` of the reply whose id is `message`; a new stream first repeats the text
    so far. `step` reports that the thread has new steps, and `idle` that the run has ended.
    With `html`, less frequent `reply` events replace `token`: their `html` is the reply so far.
    """
    runner, deadline = context.app.require_chat_runner(), time.monotonic() + _MAX_STREAM_SECONDS
    message_id, sent_count, step_count, has_secrets = None, 0, None, False
    while time.monotonic() < deadline and not runner.shutdown_event.is_set():
        try:
            state = await run_in_threadpool(require_owned_thread, context, thread)
        except SaysoError:
            return
        if state.step_count != step_count:
            step_count = state.step_count
            # A secret can span two chunks, so a thread that has one sends no tokens.
            has_secrets = await run_in_threadpool(has_thread_secrets, context.store, thread)
            yield ServerSentEvent(event="step", data={"last": step_count})
        if not state.is_running:
            yield ServerSentEvent(event="idle", data={})
            return
        was_running_here = state.progress.is_running
        for poll_index in range(_TOKEN_POLLS_PER_STORE_POLL):
            progress = runner.get_progress(thread)
            if was_running_here and not progress.is_running:
                break
            reply = progress.reply
            if reply.message_id != message_id:
                message_id, sent_count = reply.message_id, 0
            is_due = not html or poll_index % _TOKEN_POLLS_PER_RENDER == 0
            if is_due and not has_secrets and (chunks := reply.chunks[sent_count:]):
                sent_count += len(chunks)
                if html:
                    markup = await run_in_threadpool(render_markdown, "".join(reply.chunks))
                    name, data = "reply", {"html": str(markup)}
                else:
                    name, data = "token", {"text": escape_control_characters("".join(chunks))}
                yield ServerSentEvent(event=name, data={"message": message_id, **data})
            await asyncio.sleep(_TOKEN_POLL_SECONDS)
