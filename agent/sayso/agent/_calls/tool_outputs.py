"""What a tool returns to a graph: a tool message, or commands with one inside."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langgraph.types import Command, Overwrite

from sayso.agent._compat import GraphTask, list_command_updates
from sayso.gate._serialization import to_json, to_jsonable

Messages = list[BaseMessage]


def normalize_command_messages(output: Any) -> Any:
    """Return `output` with each command's messages as a list of message objects."""
    if isinstance(output, Command):
        return _map_messages(output, lambda messages: messages)
    if isinstance(output, list) and any(isinstance(item, Command) for item in output):
        return [normalize_command_messages(item) for item in output]
    return output


def list_messages(output: Any) -> Messages:
    """Return the messages in a normalized `output`, in order."""
    if isinstance(output, list):
        return [message for item in output for message in list_messages(item)]
    if isinstance(output, Command):
        return list_messages([v for key, v in list_command_updates(output) if key == "messages"])
    if isinstance(output, Overwrite):
        return list_messages(output.value)
    return [output] if isinstance(output, BaseMessage) else []


def get_tool_message(output: Any, call: ToolCall) -> ToolMessage:
    """Return the call's tool message in a normalized `output`.

    It is the last with the call's id, since a hand-off's command has the whole conversation.
    """
    if isinstance(output, ToolMessage):
        return output
    for message in reversed(list_messages(output)):
        if isinstance(message, ToolMessage) and message.tool_call_id == call["id"]:
            return message
    return ToolMessage("Done.", tool_call_id=call["id"])


def list_new_user_and_system_messages(output: Any, earlier: Sequence[BaseMessage]) -> Messages:
    """Return the user and system messages that `output` adds to the conversation `earlier`."""
    if not (messages := [m for m in list_messages(output) if m.type in ("human", "system")]):
        return []
    earlier_ids = {message.id for message in earlier if message.id}
    return [message for message in messages if message.id not in earlier_ids]


def merge_recorded_tool_message(output: Any, original: ToolMessage, recorded: ToolMessage) -> Any:
    """Return `output` with the content of the gate's `recorded` message in its `original` one.

    This keeps what a record cannot contain: the state update, the jump and the artifact object.
    """
    match output:
        case ToolMessage() if output is original:
            update = {name: getattr(recorded, name) for name in ("id", "name", "content", "status")}
            metadata = output.response_metadata | recorded.response_metadata
            return output.model_copy(update=update | {"response_metadata": metadata})
        case Command():
            return _map_messages(
                output, lambda messages: merge_recorded_tool_message(messages, original, recorded)
            )
        case list():
            return [merge_recorded_tool_message(item, original, recorded) for item in output]
    return output


def make_artifacts_serializable(output: Any, task: GraphTask) -> Any:
    """Return a normalized `output` in which each artifact can be saved in a checkpoint of `task`.

    One that cannot is replaced by its JSON form, or else by its JSON text.
    """
    match output:
        case ToolMessage(artifact=artifact) if artifact is not None:
            if task.can_serialize(artifact):
                return output
            artifact = to_jsonable(artifact)
            if not task.can_serialize(artifact):
                artifact = to_json(artifact)
            return output.model_copy(update={"artifact": artifact})
        case Command():
            return _map_messages(
                output, lambda messages: make_artifacts_serializable(messages, task)
            )
        case list():
            return [make_artifacts_serializable(item, task) for item in output]
    return output


def extract_commands(output: Any, tool_call_id: str | None) -> list[Command[Any]]:
    """Return the commands in `output`. Only one for a parent graph keeps the call's message."""

    def remove_call_message(messages: Messages) -> Messages:
        return [m for m in messages if getattr(m, "tool_call_id", None) != tool_call_id]

    if isinstance(output, ToolMessage):
        return []
    commands: list[Command[Any]] = []
    for item in output if isinstance(output, list) else [output]:
        if isinstance(item, Command):
            commands.append(item if item.graph else _map_messages(item, remove_call_message))
        elif other_messages := remove_call_message(list_messages(item)):
            commands.append(Command(update={"messages": other_messages}))
    return commands


def _map_messages(command: Command[Any], transform: Callable[[Messages], Messages]) -> Command[Any]:
    """Apply `transform` to the messages of an update: a dict, pairs, a dataclass or a model."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, Overwrite):
            return Overwrite(convert_value(value.value))
        is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str)
        is_sequence = isinstance(value, list | tuple) and not is_pair
        return transform(convert_to_messages(value if is_sequence else [value]))

    pairs = [
        (key, convert_value(value) if key == "messages" and value is not None else value)
        for key, value in list_command_updates(command)
    ]
    if not any(key == "messages" for key, _ in pairs):
        return command
    update = dict(pairs)
    # `ToolNode` checks only a dict, and fails on `Overwrite`. A repeated key needs the pairs too.
    fits_dict = len(update) == len(pairs) and isinstance(update["messages"], list)
    return replace(command, update=update if fits_dict else tuple(pairs))
