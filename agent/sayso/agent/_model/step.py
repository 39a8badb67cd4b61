"""One model step, for every integration: the turn's limits, the request and any continuations."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage

from sayso.agent._cancellation import CancellationMonitor, TurnCancelled
from sayso.agent._messages.conversion import to_conversation
from sayso.agent._messages.replies import (
    CANCELLED_REPLY,
    add_notes,
    apply_edits_and_order_results,
    get_completion,
    get_current_turn,
    get_notes,
    is_truncated_text_reply,
)
from sayso.agent._model.stream_checks import STREAM_ANNOTATOR
from sayso.agent._model.watchdog import ModelWatchdog
from sayso.agent._providers.prompts import invoke_with_prompt_fallback
from sayso.gate import Gate, limits
from sayso.gate._async_bridge import raise_if_run_cancelled

# Sends a prompt to the model with additional callbacks, and returns the new messages.
InvokeModel = Callable[[list[BaseMessage], list[BaseCallbackHandler]], list[BaseMessage]]


def generate_replies(
    gate: Gate,
    thread: str,
    history: Sequence[BaseMessage],
    model: Any,
    invoke_model: InvokeModel,
    *,
    sanitize: Callable[[list[BaseMessage], list[BaseMessage]], list[BaseMessage]],
    model_input: Sequence[BaseMessage] | None = None,
) -> list[BaseMessage]:
    """Call the model until it finishes a reply or the turn must stop. Return the new messages.

    Args:
        history: The thread's conversation, with its system prompt.
        model: The chat model, whose capabilities decide how the prompt is rendered.
        sanitize: Given one response and the messages before it, returns the messages to store.
        model_input: What the model receives, if middleware has made that differ from `history`.
    """
    replies: list[BaseMessage] = []
    while True:
        messages = [*history, *replies]
        if stop_reply := build_stop_reply_if_needed(gate, thread, messages):
            return [*replies, stop_reply]
        is_cancelled = partial(gate.is_cancelled, thread, to_conversation(messages))
        with CancellationMonitor(gate.store, thread, skip_first_check=True).activate() as monitor:
            try:
                response = invoke_with_prompt_fallback(
                    partial(_invoke_with_watchdog, gate, invoke_model, is_cancelled),
                    apply_edits_and_order_results(
                        messages if model_input is None else [*model_input, *replies]
                    ),
                    model,
                    is_cancelled,
                )
            except Exception as error:
                monitor.has_refused |= isinstance(error, TurnCancelled)
                if not monitor.has_refused:
                    raise
        # A retry or fallback may have converted `TurnCancelled` to another error, or to a reply.
        if monitor.has_refused:
            raise_if_run_cancelled()
            return [*replies, _make_stop_reply(CANCELLED_REPLY)]
        replies += sanitize(response, messages)
        if not (response and is_truncated_text_reply(replies[-1])):
            return replies


def record_replies_if_final(
    gate: Gate, thread: str, history: Sequence[BaseMessage], replies: Sequence[BaseMessage]
) -> None:
    """Record `replies` if they end the turn. A reply with calls is recorded with its verdicts."""
    if not any(isinstance(reply, AIMessage) and reply.tool_calls for reply in replies):
        gate.record_messages(thread, to_conversation([*history, *replies]))


def build_stop_reply_if_needed(
    gate: Gate, thread: str, messages: Sequence[BaseMessage]
) -> AIMessage | None:
    """Return the reply that ends the turn if it is cancelled, at a limit, or cannot be finished."""
    if gate.is_cancelled(thread, to_conversation(messages)):
        return _make_stop_reply(CANCELLED_REPLY)
    config, turn = gate.config, get_current_turn(messages)
    refused_count = 0
    for message in reversed(turn):
        if message.type == "tool" and not get_notes(message).get("unasked"):
            break
        refused_count += message.type == "ai" and not is_truncated_text_reply(message)
    unfinished = [get_completion(m) for m in takewhile(is_truncated_text_reply, reversed(turn))]
    if unfinished and unfinished[0].status == "incomplete":
        reason = f"the model did not finish its reply ({unfinished[0].cause})"
    elif len(unfinished) > (max_count := limits.MAX_REPLY_CONTINUATIONS):
        reason = f"the model's reply was still paused after {max_count} continuations"
    elif refused_count > config.max_retries:
        reason = f"{refused_count} replies in a row held only invalid, blocked or rejected calls"
        last = get_completion(next(message for message in reversed(turn) if message.type == "ai"))
        if last.is_truncated:
            reason += f". The last one was cut short ({last.cause})"
    elif sum(message.type == "ai" for message in turn) >= config.max_model_calls:
        reason = f"this turn reached its limit of {config.max_model_calls} model calls"
    elif len(messages) >= limits.MAX_THREAD_MESSAGES:
        reason = f"the thread reached its limit of {limits.MAX_THREAD_MESSAGES:,} messages"
    else:
        return None
    return _make_stop_reply(f"Stopped: {reason}.")


def _invoke_with_watchdog(
    gate: Gate,
    invoke_model: InvokeModel,
    is_cancelled: Callable[[], bool],
    prompt: list[BaseMessage],
) -> list[BaseMessage]:
    watchdog = ModelWatchdog(gate.model_timeout_seconds, is_cancelled)
    return watchdog.run_call(lambda: invoke_model(prompt, [watchdog, STREAM_ANNOTATOR]))


def _make_stop_reply(text: str) -> AIMessage:
    return add_notes(AIMessage(text, id=str(uuid4())), {"stopped": True})
