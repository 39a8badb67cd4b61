"""The repository's `langgraph.json` under `langgraph dev`, driven through the LangGraph SDK."""

import json
import os
import shutil
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from sayso.agent import Decision, Queue, Store, audit
from sayso.scenarios import find_scenario
from tests.conftest import require_dependency
from tests.support.integrations import APPROVE
from tests.support.server_process import run_server_process

ROOT = Path(__file__).parents[2]

MIDDLEWARE_AGENT_SOURCE = '''
from langchain.agents import create_agent
from sayso.agent import GuardMiddleware
from sayso.agent.testing import ScriptedModel, call

def pay(amount: int) -> str:
    """Pay."""
    return f"paid {amount}"

model = ScriptedModel([call("pay", amount=5), call("pay", amount=99), "Done."])
graph = create_agent(model, [pay], middleware=[GuardMiddleware([pay], name="custom")])
'''

OFFLINE_ENVIRONMENT = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
}


@pytest.fixture(scope="module")
def dev_server(tmp_path_factory):
    candidates = (
        os.environ.get("SAYSO_LANGGRAPH"),
        ROOT / ".venv-langgraph/bin/langgraph",
        "langgraph",
    )
    program = require_dependency(
        "langgraph-cli[inmem]", next(filter(shutil.which, filter(None, candidates)), None)
    )
    project_directory = tmp_path_factory.mktemp("dev")
    config = json.loads((ROOT / "langgraph.json").read_text())
    config["graphs"]["custom"] = "./custom.py:graph"
    (project_directory / "langgraph.json").write_text(json.dumps(config))
    (project_directory / "custom.py").write_text(MIDDLEWARE_AGENT_SOURCE)
    command = [program, "dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port"]
    with (
        run_server_process(
            command, cwd=project_directory, env={"PATH": os.environ["PATH"], **OFFLINE_ENVIRONMENT}
        ) as url,
        get_sync_client(url=url, api_key=None) as client,
        Store(project_directory / "sayso.db") as store,
    ):
        yield client, store


def test_dev_server_agent_interrupts_and_resumes(dev_server):
    client, store = dev_server
    request = {"role": "user", "content": next(find_scenario("refunds").tasks(0)).request}
    thread = client.threads.create()["thread_id"]
    state = client.runs.wait(thread, "refunds", input={"messages": [request]})
    (review_interrupt,) = state["__interrupt__"]
    assert [review.id for review in Queue(store).pending()] == [review_interrupt["value"]["review"]]
    state = client.runs.wait(
        thread, "refunds", command={"resume": {review_interrupt["id"]: APPROVE}}
    )
    assert [message["type"] for message in state["messages"][-2:]] == ["tool", "ai"]
    assert state["messages"][-2]["status"] == "success"
    assert Queue(store).pending() == []
    assert audit.replay(store, thread).matches


def test_dev_server_middleware_repeated_resume_does_not_approve_next_call(dev_server):
    client, store = dev_server
    request = {"role": "user", "content": "Pay both."}
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "custom", input={"messages": [request]})
    for _ in range(2):
        state = client.runs.wait(thread, "custom", command={"resume": APPROVE})
        (review_interrupt,) = state["__interrupt__"]
    assert review_interrupt["value"]["args"] == {"amount": 99}
    assert "error" in review_interrupt["value"]
    Queue(store).decide(review_interrupt["value"]["review"], Decision("reject", "ana"))
    parts = list(client.runs.stream(thread, "custom", input=None, stream_mode=["custom", "values"]))
    assert [part.data["state"] for part in parts if part.event == "custom"] == ["refused"]
    *_, state = (part.data for part in parts if part.event == "values")
    results = [message["content"] for message in state["messages"][2::2]]
    assert results[0] == "paid 5"
    assert "rejected" in results[1]
