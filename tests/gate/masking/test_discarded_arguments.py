"""A call whose arguments are discarded still identifies its secrets."""

from zipfile import ZipFile

import pytest
from langchain_core.messages import AIMessage

from sayso.agent import audit
from sayso.agent.testing import ScriptedModel, call
from sayso.gate import Gate
from tests.support.integrations import INTEGRATIONS, build_guarded_agent

SECRET = "Zq7hunter2"
REQUEST = f"Log in as ana with {SECRET}"
MALFORMED = f'{{"user": "ana", "pasword": "misnamed", "password": "{SECRET}",}}'
REPLIES = {
    "malformed": AIMessage(
        "", invalid_tool_calls=[{"name": "log_in", "id": "1", "args": MALFORMED, "error": None}]
    ),
    "truncated": AIMessage(
        "",
        tool_calls=[call("log_in", password=SECRET) | {"id": "1"}],
        response_metadata={"finish_reason": "length"},
    ),
    "not finite": call("log_in", password=SECRET, user=float("nan")),
}


def log_in(user: str, password: str) -> str:
    """Log in."""
    return "ok"


@pytest.mark.parametrize("integration", INTEGRATIONS)
@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_show_after_discarded_call_masks_its_secret(integration, reply):
    model = ScriptedModel([reply, "Done."])
    with build_guarded_agent(integration, model, [log_in], store=":memory:", learn=False) as agent:
        agent.send("t", REQUEST)
        timeline = audit.show(agent.store, "t").model_dump_json()
        assert audit.replay(agent.store, "t").matches
    assert "Log in as ana with [secret 1]" in timeline
    assert SECRET not in timeline
    assert "misnamed" not in timeline


def test_export_bundle_after_discarded_call_omits_its_arguments(tmp_path):
    model, path = ScriptedModel([REPLIES["malformed"], "Done."]), tmp_path / "bundle.zip"
    with build_guarded_agent("agent", model, [log_in], store=":memory:", learn=False) as agent:
        agent.send("t", REQUEST)
        audit.export_bundle(agent.store, path)
    with ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"Log in as ana" in content
    assert SECRET.encode() not in content
    assert b"misnamed" not in content
    with audit.Bundle(path) as bundle:
        assert audit.replay(bundle, "t").matches


def test_check_call_with_malformed_arguments_masks_secret():
    with Gate([log_in], store=":memory:") as gate:
        gate.check_call("t", "log_in", MALFORMED, messages=[{"role": "user", "content": REQUEST}])
        assert SECRET not in audit.show(gate.store, "t").model_dump_json()
