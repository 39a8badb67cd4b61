"""OpenAI's custom tools take free text. Their calls and results have their own content blocks."""

from typing import Any

from langchain_core.messages import BaseMessage


def convert_custom_call_and_result(
    reply: BaseMessage, result: Any
) -> tuple[BaseMessage, BaseMessage]:
    """Return `reply` and its tool message `result` in the form that a custom call requires.

    The call's block holds the text that ran. Any result, a refusal included, is an output block.
    """
    if not isinstance(reply.content, list):
        return reply, result
    for index, block in enumerate(reply.content):
        is_wrapped = isinstance(block, dict) and block.get("type") == "non_standard"
        call: Any = block["value"] if is_wrapped else block  # type: ignore[index]
        is_custom = isinstance(call, dict) and call.get("type") == "custom_tool_call"
        if is_custom and call.get("call_id") == result.tool_call_id:
            calls = getattr(reply, "tool_calls", ())
            args: Any = next((c["args"] for c in calls if c["id"] == result.tool_call_id), {})
            call = call | {"input": args.get("__arg1", call.get("input"))}
            content = list(reply.content)
            content[index] = {**block, "value": call} if is_wrapped else call  # type: ignore[dict-item]
            output = make_custom_output(_get_text(result.content))
            return (
                reply.model_copy(update={"content": content}),
                result.model_copy(update={"content": output}),
            )
    return reply, result


def make_custom_output(text: str) -> list[dict[str, str]]:
    return [{"type": "custom_tool_call_output", "output": text}]


def get_custom_output(message: BaseMessage) -> str | None:
    """Return the text of a tool message that `convert_custom_call_and_result` converted."""
    match message.content:
        case [{"type": "custom_tool_call_output", "output": str(text)}]:
            return text
    return None


def _get_text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_get_text, content))
    if isinstance(content, dict):
        return str(content.get("output", content.get("text", "")))
    return str(content)
