"""A scripted chat model, for testing a policy through the real graph with no provider."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

from sayso.agent._messages.completion import classify_completion
from sayso.guard.errors import InputError

Reply = str | ToolCall | list[ToolCall] | AIMessage
Script = Sequence[Reply] | Callable[[list[BaseMessage]], Reply]


def call(tool: str, /, **args: Any) -> ToolCall:
    """Create a call of `tool` for a script. `ScriptedModel` gives it a new id in each reply."""
    return ToolCall(name=tool, args=args, id=None, type="tool_call")


class ScriptedModel(BaseChatModel):
    """A chat model that replies from a script.

    A reply is text, a `call`, a list of parallel calls, or an `AIMessage`.

    Attributes:
        script: A function from the conversation to a reply, or a sequence of replies. The index
            is the number of AI messages in the conversation, so every thread starts at the first.
        model_name: The name that the agent records.
        prompts: The conversations of the last 100 requests.
    """

    script: Any
    model_name: str = "scripted"
    prompts: list[list[BaseMessage]] = Field(default_factory=list, repr=False)

    def __init__(self, script: Script, **fields: Any) -> None:
        super().__init__(**{"script": script, **fields})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        """Return this model unchanged, because tools do not affect the script."""
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(
            generations=[ChatGeneration(message=self._record_prompt_and_reply(messages))]
        )

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._record_prompt_and_reply(messages)
        for word in re.findall(r"\s*\S+|\s+", reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        calls: list[Any] = [c | {"args": json.dumps(c["args"])} for c in reply.tool_calls]
        chunks: list[Any] = [
            {"name": c["name"], "args": c["args"], "id": c["id"], "index": index}
            for index, c in enumerate([*calls, *reply.invalid_tool_calls])
        ]
        metadata = reply.response_metadata
        if classify_completion(reply).status == "complete":
            metadata = {"finish_state": "complete"} | metadata
        final_chunk = AIMessageChunk(
            content="", tool_call_chunks=chunks, response_metadata=metadata
        )
        yield ChatGenerationChunk(message=final_chunk)

    def _record_prompt_and_reply(self, messages: list[BaseMessage]) -> AIMessage:
        self.prompts.append(messages)
        del self.prompts[:-100]
        if callable(self.script):
            reply = self.script(messages)
        elif (index := sum(message.type == "ai" for message in messages)) < len(self.script):
            reply = self.script[index]
        else:
            raise InputError(f"the model was asked for reply {index + 1}, but its script has ended")
        if isinstance(reply, AIMessage):
            return reply.model_copy()
        if isinstance(reply, str):
            return AIMessage(reply)
        calls = reply if isinstance(reply, list) else [reply]
        return AIMessage(
            "", tool_calls=[c | {"id": c["id"] or f"call_{uuid4().hex[:12]}"} for c in calls]
        )
