import pytest
from langchain_core.messages import AIMessage

from sayso.agent.testing import ScriptedModel, call
from sayso.guard.errors import InputError


def test_invoke_selects_reply_by_ai_message_count():
    model = ScriptedModel(["one", "two"])
    assert [model.invoke("Hi").text, model.invoke("Hi").text] == ["one", "one"]
    assert model.invoke(["Hi", AIMessage("one"), "More"]).text == "two"


def test_invoke_past_end_of_script_raises():
    model = ScriptedModel(["one", "two"])
    with pytest.raises(InputError, match="reply 3, but its script has ended"):
        model.invoke([AIMessage("one"), AIMessage("two"), "More"])


def test_stream_chunks_sum_to_scripted_reply():
    calls = [call("pay", amount=n) | {"id": f"c{n}"} for n in (1, 2)]
    first, *rest = ScriptedModel([AIMessage("Paying  both now. ", tool_calls=calls)]).stream("Pay")
    reply = sum(rest, first)
    assert reply.text == "Paying  both now. "
    assert reply.tool_calls == calls
