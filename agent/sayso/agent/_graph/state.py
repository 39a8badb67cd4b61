"""The graph's state."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain_core.messages import AnyMessage, BaseMessage, convert_to_messages
from langgraph.channels.delta import DeltaChannel

from sayso.gate.calls import CallStage


class OpenCall(TypedDict):
    """A call of the last reply that has no tool message yet."""

    call: str
    stage: CallStage
    review: NotRequired[str]


def _append_messages(messages: list[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
    new_messages = (m for write in writes for m in (write if isinstance(write, list) else [write]))
    return [*messages, *convert_to_messages(new_messages)]


class State(TypedDict):
    # Messages are append-only and stored as deltas, so that storage is linear in their number.
    messages: Annotated[list[AnyMessage], DeltaChannel(_append_messages, snapshot_frequency=1000)]
    open_calls: NotRequired[list[OpenCall]]
