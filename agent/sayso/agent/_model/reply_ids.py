"""Gives a new id to a reply whose id is already in the conversation.

`add_messages` would overwrite the earlier message before any guard node could see the reply.
"""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult


class ReplyIdDeduplicator(BaseCallbackHandler):
    """Replaces a reply's id by its run's id if the prompt or `messages` already have it."""

    run_inline = True

    def __init__(self, messages: Iterable[BaseMessage] = ()) -> None:
        self._reserved_ids = {message.id for message in messages if message.id}
        self._used_ids_by_run: dict[UUID, set[str]] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **_: Any
    ) -> None:
        prompt_ids = {message.id for prompt in messages for message in prompt if message.id}
        self._used_ids_by_run[run_id] = self._reserved_ids | prompt_ids

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if message is not None and message.id in self._used_ids_by_run.get(run_id, ()):
            message.id = str(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        used_ids = self._used_ids_by_run.pop(run_id, ())
        for generations in response.generations:
            for generation in generations:
                if isinstance(generation, ChatGeneration) and generation.message.id in used_ids:
                    # A copy, since the earlier message may be the same object.
                    generation.message = generation.message.model_copy(update={"id": str(run_id)})

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._used_ids_by_run.pop(run_id, None)


REPLY_ID_DEDUPLICATOR = ReplyIdDeduplicator()
