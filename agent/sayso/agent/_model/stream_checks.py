"""Preserves the evidence that a stream was truncated, for any provider.

LangChain completes partial JSON, so a stream that ends inside 1250 would propose 12.
"""

from typing import Any
from uuid import uuid4

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel

from sayso.agent._compat import has_finish_check, unwrap_model
from sayso.agent._messages.completion import STREAMED_ARGUMENTS


class _StreamAnnotator(BaseCallbackHandler):
    """Copies each chunk's argument text into its metadata. It does not turn streaming on.

    Merging the chunks concatenates the text, so the reply carries it to whichever node checks it.
    """

    run_inline = True

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if (message := getattr(chunk, "message", None)) is None:
            return
        texts: dict[str, str] = {}
        for fragment in getattr(message, "tool_call_chunks", ()):
            key = uuid4().hex if fragment["index"] is None else str(fragment["index"])
            texts[key] = texts.get(key, "") + (fragment["args"] or "")
        message.response_metadata = {**message.response_metadata, STREAMED_ARGUMENTS: texts}


STREAM_ANNOTATOR = _StreamAnnotator()


def add_model_callback(model: Any, handler: BaseCallbackHandler) -> None:
    """Add `handler` to the callbacks of `model` in place, once."""
    if not isinstance(model := unwrap_model(model), BaseChatModel):
        return
    if isinstance(model.callbacks, BaseCallbackManager):
        model.callbacks.add_handler(handler, inherit=False)
    elif handler not in (model.callbacks or ()):
        model.callbacks = [*(model.callbacks or ()), handler]


def is_stop_reason_optional(model: Any) -> bool:
    return getattr(unwrap_model(model), "require_finish_signal", None) is False


def enable_finish_check(model: BaseChatModel) -> BaseChatModel:
    """Return `model` with its check for a stream's final event, which a custom URL disables."""
    if not has_finish_check(model) or model.require_finish_signal is not None:
        return model
    return model.model_copy(update={"require_finish_signal": True})
