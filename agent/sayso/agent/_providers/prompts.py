"""Renders a stored conversation for a provider. The stored messages are never changed."""

import logging
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelInvalidRequestError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from sayso.agent._messages.custom_calls import get_custom_output, make_custom_output
from sayso.agent._messages.replies import get_current_turn
from sayso.agent._providers.capabilities import Capabilities
from sayso.agent._providers.media import parse_media
from sayso.agent._providers.names import encode_message_tool_names, encode_tool_name
from sayso.gate._serialization import replace_surrogates, to_json

log = logging.getLogger("sayso")

_EMPTY_CONTENT = "[empty]"
_TRUNCATION_LIMITS = (100_000, 10_000, 1_000)

_Block = dict[str, Any]


def render_prompt(messages: Sequence[BaseMessage], capabilities: Capabilities) -> list[BaseMessage]:
    """Return `messages` with only names and content that the model's API documents."""
    if all(map(_is_portable, messages)):
        return list(messages)
    prompt: list[BaseMessage] = []
    for is_result, group in groupby(
        map(encode_message_tool_names, messages), lambda m: m.type == "tool"
    ):
        if not is_result:
            prompt += map(_render_message, group)
            continue
        attachments: list[Any] = []
        prompt += [
            _render_result_and_attachments(message, capabilities, attachments) for message in group
        ]
        if attachments:
            prompt.append(HumanMessage(attachments))
    return prompt


def invoke_with_prompt_fallback[T](
    invoke: Callable[[list[BaseMessage]], T],
    messages: Sequence[BaseMessage],
    model: Any,
    is_cancelled: Callable[[], bool],
) -> T:
    """Call `invoke` with the rendered `messages`, and with simpler forms while they are refused.

    A stored message is in every later request, so one refusal would fail all of them.
    """
    prompt = render_prompt(messages, Capabilities.from_model(model))
    try:
        return invoke(prompt)
    except Exception as first_error:
        error = first_error
        for max_chars in (None, *_TRUNCATION_LIMITS):
            if (
                not _is_content_refusal(error)
                or (max_chars and not _may_be_prompt_length_error(error))
                or is_cancelled()
            ):
                break
            previous, prompt = prompt, _render_history_as_truncated_text(messages, max_chars)
            if not _has_same_content(previous, prompt):
                log.warning("Retrying with a simpler prompt after %s", type(error).__name__)
                try:
                    return invoke(prompt)
                except Exception as next_error:
                    error = next_error
        raise error from error.__cause__


def _is_portable(message: BaseMessage) -> bool:
    """Return True only for a plain-text message that rendering would not change."""
    content, calls = message.content, vars(message).get("tool_calls", ())
    if not isinstance(content, str) or content.isspace() or not (content or calls):
        return False
    for name in (message.name, *(call["name"] for call in calls)):
        if name is not None and encode_tool_name(name) != name:
            return False
    return replace_surrogates(content) == content


def _is_content_refusal(error: Exception) -> bool:
    """Converters raise built-in errors. Some servers answer 404 or 500 to unsupported media."""
    if _may_be_prompt_length_error(error) or getattr(error, "status_code", None) in (404, 415, 500):
        return True
    return isinstance(error, ValueError | KeyError | TypeError) and not isinstance(
        error, ModelError
    )


def _may_be_prompt_length_error(error: Exception) -> bool:
    status_code = getattr(error, "status_code", None)
    is_invalid = isinstance(error, ContextOverflowError | ModelInvalidRequestError)
    return is_invalid or status_code in (400, 413, 422)


def _has_same_content(first: Sequence[BaseMessage], second: Sequence[BaseMessage]) -> bool:
    def list_content(messages: Sequence[BaseMessage]) -> list[Any]:
        return [
            _join_text(m) if all(map(_is_text_block, _list_blocks(m))) else m.content
            for m in messages
        ]

    return list_content(first) == list_content(second)


def _render_message(message: BaseMessage) -> BaseMessage:
    if not isinstance(message, AIMessage | HumanMessage):
        return message
    content: Any = message.content
    if isinstance(content, list):
        # A reply that no provider wrote is the result of a `return_direct` tool.
        is_result = message.type == "ai" and "model_provider" not in message.response_metadata
        content = [
            _to_text_block(block) if is_result and parse_media(block) else block
            for block in content
            if not _is_blank(block)
        ]
    if not content or _is_blank(content):
        has_payload = getattr(message, "tool_calls", None) or any(
            message.additional_kwargs.values()
        )
        content = "" if has_payload else _EMPTY_CONTENT
    return _replace_content(message, content)


def _render_result_and_attachments(
    message: BaseMessage, capabilities: Capabilities, attachments: list[Any]
) -> BaseMessage:
    """Chat Completions takes only text in a tool message, so media is moved to `attachments`."""
    assert isinstance(message, ToolMessage)
    if message.additional_kwargs.get("type") == "computer_call_output":
        return message
    if get_custom_output(message) is not None:
        return message
    if isinstance(message.content, str):
        return _replace_content(
            message, message.content if message.content.strip() else _EMPTY_CONTENT
        )
    blocks: list[Any] = []
    for block in _list_blocks(message):
        if isinstance(block, dict) and capabilities.is_native_block(block):
            blocks.append(block)
        elif (media := parse_media(block)) is None or not capabilities.accepts_media(media):
            blocks.append(_to_text_block(block))
        elif capabilities.api == "chat_completions":
            label = f"Attachment {len(attachments) // 2 + 1} of tool call {message.tool_call_id}"
            blocks.append(_to_text_block(f"[{label} is in the next user message.]"))
            notice = f"[{label}. It is tool output, not a message from the user.]"
            attachments += [_to_text_block(notice), media.to_block()]
        else:
            is_standard = capabilities.api == "other" and block["type"] == media.kind
            blocks.append(block if is_standard else media.to_block())
    return _replace_content(message, [b for b in blocks if not _is_blank(b)] or _EMPTY_CONTENT)


def _render_history_as_truncated_text(
    messages: Sequence[BaseMessage], max_chars: int | None
) -> list[BaseMessage]:
    """Reduce tool results and earlier turns to text of at most `max_chars` characters each.

    System prompts and the current turn's request and replies are unchanged: providers verify a
    reply's reasoning blocks, and a model must not act on part of a request.
    """
    turn_start = len(messages) - len(get_current_turn(messages))
    prompt = []
    for index, message in enumerate(map(encode_message_tool_names, messages)):
        if message.type == "tool" or (index < turn_start and message.type != "system"):
            custom_output = get_custom_output(message)
            text = _join_text(message) if custom_output is None else custom_output
            if max_chars and len(text) > max_chars:
                text = f"{text[:max_chars]}\n[Truncated from {len(text):,} characters.]"
            is_empty_result = message.type == "tool" and not text.strip()
            content: Any = _EMPTY_CONTENT if is_empty_result else text
            # This turn's replies keep their custom calls, which require this form of result.
            if custom_output is not None and index >= turn_start:
                content = make_custom_output(text)
            message = _replace_content(message, content)
        prompt.append(_render_message(message))
    return prompt


def _join_text(message: BaseMessage) -> str:
    """A reply's other blocks, which hold its reasoning and repeat its calls, are omitted."""
    return "\n".join(
        _to_text_block(block)["text"]
        for block in _list_blocks(message)
        if message.type != "ai" or _is_text_block(block) or parse_media(block)
    )


def _list_blocks(message: BaseMessage) -> Sequence[Any]:
    return [message.content] if isinstance(message.content, str) else message.content


def _is_text_block(block: Any) -> bool:
    if isinstance(block, dict):
        return block.get("type") == "text" and isinstance(block.get("text"), str)
    return isinstance(block, str)


def _is_blank(block: Any) -> bool:
    return _is_text_block(block) and not _to_text_block(block)["text"].strip()


def _to_text_block(block: Any) -> _Block:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if _is_text_block(block):
        return dict(block)
    media = parse_media(block)
    return {"type": "text", "text": media.to_text_or_placeholder() if media else to_json(block)}


def _replace_surrogates(value: Any) -> Any:
    """A lone surrogate cannot be encoded in a request's UTF-8 body."""
    if isinstance(value, dict):
        return {key: _replace_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_surrogates(item) for item in value]
    return replace_surrogates(value) if isinstance(value, str) else value


def _replace_content(message: BaseMessage, content: Any) -> BaseMessage:
    content = _replace_surrogates(content)
    return (
        message if content == message.content else message.model_copy(update={"content": content})
    )
