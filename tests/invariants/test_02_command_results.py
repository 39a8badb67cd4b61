"""Every message in a tool's `Command` reaches the model and the record."""

from dataclasses import dataclass

import pytest
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.payments import get_records, get_tool_messages


@dataclass
class DataclassUpdate:
    messages: list


class ModelUpdate(BaseModel):
    messages: list


def make_tool_message(call_id):
    return {"role": "tool", "content": "Declined.", "tool_call_id": call_id}


COMMAND_FACTORIES = {
    "dict message": lambda message: Command(update={"messages": [message]}),
    "tuple of messages": lambda message: Command(update={"messages": (message,)}),
    "single message": lambda message: Command(update={"messages": message}),
    "pairs": lambda message: Command(update=[("messages", [message])]),
    "repeated key": lambda message: Command(update=[("messages", []), ("messages", [message])]),
    "dataclass": lambda message: Command(update=DataclassUpdate([message])),
    "model": lambda message: Command(update=ModelUpdate(messages=[message])),
    "commands": lambda message: [Command(update={}), Command(update={"messages": [message]})],
}


def test_command_with_any_update_type_delivers_tool_message(harness):
    @tool
    def charge(update_type: str, runtime: ToolRuntime):
        """Charge."""
        return COMMAND_FACTORIES[update_type](make_tool_message(runtime.tool_call_id))

    script = [
        [call("charge", update_type=update_type) for update_type in COMMAND_FACTORIES],
        "Done.",
    ]
    agent = harness.build_agent(script, Rule(tool="charge", action="allow"), extra_tools=[charge])
    agent.send("t", "Go")
    results = [
        record.content for record in get_records(agent, "t", "effect") if record.state != "started"
    ]
    assert get_tool_messages(agent) == ["Declined."] * len(COMMAND_FACTORIES)
    assert results == ["Declined."] * len(COMMAND_FACTORIES)


@pytest.mark.parametrize("extra_message", [HumanMessage("The receipt."), ("user", "The receipt.")])
def test_command_with_extra_message_delivers_both_messages(harness, extra_message):
    @tool
    def charge(runtime: ToolRuntime):
        """Charge."""
        tool_message = ToolMessage("Charged.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [tool_message, extra_message]})

    agent = harness.build_agent(
        [call("charge"), "Done."], Rule(tool="charge", action="allow"), extra_tools=[charge]
    )
    agent.send("t", "Go")
    assert [message.text for message in agent.model.prompts[-1][-2:]] == [
        "Charged.",
        "The receipt.",
    ]
    assert agent.replay("t").matches
