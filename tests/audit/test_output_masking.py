"""Searches every output for secrets, and for the calls of other threads."""

import queue
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated

import pytest
from langchain_core.tools import StructuredTool
from langgraph.types import interrupt
from pydantic import BaseModel, Field
from sqlalchemy import update
from typer.testing import CliRunner

from sayso.agent import Agent, StoreError, Webhook, Worker, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.cli.commands import audit as audit_cli
from sayso.cli.commands import review as review_cli
from sayso.gate import mask_output
from sayso.gate._storage.tables.learning import guards
from sayso.gate._storage.tables.threads import threads
from sayso.gate.events import Judged, Token, Turn
from sayso.gate.learning.import_export import export_runs
from sayso.gate.learning.repository import GuardRepository
from sayso.gate.review import Decision
from sayso.guard import Policy, Rule
from sayso.guard.errors import InputError
from sayso.guard.policy._v1 import PolicyV1
from sayso.web import Tokens
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.store_tampering import append_decompressed_streams
from tests.support.web_server import start_web_server

# Listed in the policy, named as a credential, marked in the schema, and in an invalid call.
SECRETS = LISTED, NAMED, MARKED, INVALID = "zq-listed", "zq-named two", "zq-marked", "zq-invalid"
WEBHOOK_SECRET = "0123456789abcdef" * 2
REQUEST = f"Connect with {', '.join(SECRETS)}"
POLICY = Policy(tools={"connect": {"secret": ["code"]}})


def search_hosts(query: str) -> str:
    """Find a host."""
    return f"No host for {query}."


def connect(
    code: str, options: dict, phrase: Annotated[str, Field(json_schema_extra={"writeOnly": True})]
) -> str:
    """Connect to a host."""
    return f"Connected with {code}, {options} and {phrase}."


def create_agent(script, tools=(search_hosts, connect), **options):
    return Agent(ScriptedModel(script), tools, **{"store": ":memory:", "learn": False} | options)


def run_conversation(agent):
    turn = agent.send("t", REQUEST, user="uma")
    while turn.pending:
        turn = agent.approve(turn.pending[0].id, by="uma")


SCRIPT = [
    call("search_hosts", query="billing"),
    call("connect", cod=INVALID),
    call("connect", code=LISTED, options={"apiKey": NAMED}, phrase=MARKED),
    f"I used {', '.join(SECRETS)}.",
]


@pytest.fixture(scope="module")
def forked_threads(tmp_path_factory):
    """An agent with thread `t`, a fork at each step, a fork of a fork, and their names."""
    path = tmp_path_factory.mktemp("store") / "sayso.db"
    with create_agent(SCRIPT, policy=POLICY, store=path, guard=fit_certified_guard()) as agent:
        run_conversation(agent)
        forks = [agent.fork("t", step.id).thread for step in agent.history("t")]
        yield agent, ["t", *forks, agent.fork(forks[0], 1).thread]


def read_bundle(path):
    with zipfile.ZipFile(path) as archive:
        return repr(
            [append_decompressed_streams(archive.read(name)) for name in archive.namelist()]
        )


def test_audit_outputs_of_fork_at_every_step_hold_no_secret(forked_threads):
    agent, names = forked_threads
    store = agent.store
    outputs = [audit.whatif(store, costs={"ask": 0.5}), list(export_runs(GuardRepository(store)))]
    for name in names:
        outputs += [audit.show(store, name), audit.search(store, thread=name)]
        outputs += [audit.diff(store, "t", name), audit.diff(store, name, names[-1])]
        outputs += [audit.report_html(store, [name]), audit.calls_csv(store, [name])]
        outputs.append(audit.replay(store, name, fit_certified_guard(1)))
        for review in agent.queue.pending(thread=name):
            outputs.append(mask_output(store, review.thread, agent.queue.detail(review.id)))
    assert [output for output in outputs if "zq-" in repr(output)] == []


def test_bundle_of_fork_at_every_step_holds_no_secret_and_replays(forked_threads, tmp_path):
    agent, names = forked_threads
    for name in names:
        exported = audit.export_bundle(agent.store, path := tmp_path / "bundle.zip", [name])
        assert "zq-" not in read_bundle(path)
        with audit.Bundle(path) as bundle:
            assert audit.verify(bundle, exported.head).problems == ()
            assert audit.replay(bundle, name).divergence is None


def test_cli_outputs_of_fork_at_every_step_hold_no_secret(forked_threads):
    agent, names = forked_threads
    commands = [(audit_cli, ["search", "--forks"])]
    for name in names:
        commands += [(audit_cli, ["show", name]), (audit_cli, ["diff", "t", name])]
        commands += [(review_cli, ["show", r.id]) for r in agent.queue.pending(thread=name)]
    for module, arguments in commands:
        result = CliRunner().invoke(module.app, [*arguments, "--json", "--store", agent.store.name])
        assert result.exit_code == 0, result.output
        assert "zq-" not in result.output


def test_http_outputs_of_fork_at_every_step_hold_no_secret(forked_threads):
    agent, names = forked_threads
    tokens = {"uma": Tokens(agent.store).create("uma", "admin")}
    requests = [("/api/chat", {"thread": "t"}), ("/api/chat/threads", {})]
    for name in names:
        requests += [(path, {"thread": name}) for path in ("/api/audit/timeline", "/audit/thread")]
        requests += [("/audit/fork", {"thread": name, "at": 1})]
        requests += [("/audit/diff", {"left": "t", "right": name})]
    with start_web_server(agent, tokens) as server:
        for path, parameters in requests:
            response = server.get("uma", path, **parameters)
            assert response.status_code == 200, path
            assert "zq-" not in response.text


def test_diff_of_fork_with_other_secret_shows_different_placeholders():
    with create_agent(SCRIPT[2:], policy=POLICY) as agent:
        review = agent.send("t", "Connect").pending[0]
        fork = agent.fork("t", 2, args=review.args | {"code": "zq-other"}).thread
        row = audit.diff(agent.store, "t", fork).rows[0]
    codes = [entry.record.calls[0].args["code"] for entry in (row.left, row.right)]
    assert codes == ["[secret 1]", "[secret 4]"]


def test_stream_masks_calls_results_and_secret_split_over_tokens():
    policy = POLICY.model_copy(update={"rules": (Rule(tool=["connect"], action="allow"),)})
    with create_agent(SCRIPT[1:], policy=policy) as agent:
        events = [event for event in agent.stream("t", REQUEST) if not isinstance(event, Turn)]
    assert "zq-" not in repr(events)
    reply = "".join(event.text for event in events if isinstance(event, Token))
    assert reply == "I used [secret 1], [secret 2], [secret 3], [secret 4]."


def test_webhook_masks_credentials_without_policy():
    bodies = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.put(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response_only(204)
            self.end_headers()

    script = [call("connect", code="visible", options={"apiKey": NAMED}, phrase=MARKED)]
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.timeout = 30
        webhook = Webhook(f"http://127.0.0.1:{server.server_port}/", WEBHOOK_SECRET)
        with create_agent(script, webhook=webhook) as agent:
            agent.send("t", REQUEST)
            server.handle_request()
    body = bodies.get_nowait()
    assert "visible" in body
    assert "zq-" not in body


def test_worker_log_masks_error_that_quotes_secret(caplog):
    def reply(messages):
        if messages[-1].type == "tool":
            stop.set()
            raise ValueError(f"rejected prompt: {messages[-1].text}")
        return SCRIPT[2]

    stop = threading.Event()
    with create_agent(reply, policy=POLICY) as agent:
        agent.queue.decide(agent.send("t", REQUEST).pending[0].id, Decision("approve", "uma"))
        Worker(agent).run(stop)
    assert "rejected prompt" in caplog.text
    assert "zq-" not in caplog.text


def test_review_masks_field_marked_in_model_or_parameter_default():
    class Input(BaseModel):
        word: str = Field(json_schema_extra={"format": "password"})

    def unlock(word: str = Field(json_schema_extra={"format": "password"})) -> str:
        """Unlock."""

    typed = StructuredTool(name="typed", description="Run.", args_schema=Input, func=lambda word: 0)
    script = [[call("unlock", word="zq-a"), call("typed", word="zq-b")]]
    with create_agent(script, [unlock, typed]) as agent:
        reviews = {
            r.tool: mask_output(agent.store, r.thread, r) for r in agent.send("t", "Run").pending
        }
    assert reviews["unlock"].args == {"word": "[secret 1]"}
    assert reviews["typed"].args == {"word": "[secret 2]"}


def create_schema_tool(**properties):
    schema = {"type": "object", "properties": properties}
    return StructuredTool(name="run", description="Run.", args_schema=schema, func=lambda **_: "")


@pytest.mark.parametrize("value", ["zq-", "zq-short", "zq-long" * 200, ["zq-a", {"b": "zq-b"}]])
def test_timeline_masks_validation_error_that_quotes_value(value):
    tool = create_schema_tool(port={"type": "integer"})
    with create_agent([call("run", port=value), "Failed."], [tool]) as agent:
        agent.send("t", "Run")
        timeline = audit.show(agent.store, "t").model_dump_json()
    assert "Invalid call: port: " in timeline
    assert "zq-" not in timeline


def test_invalid_edit_error_masks_restored_secret():
    tool = create_schema_tool(login={"maxProperties": 1})
    with create_agent([call("run", login={"password": NAMED})], [tool]) as agent:
        review = agent.send("t", "Run").pending[0]
        with pytest.raises(InputError, match=r"\[secret 1\].* too many properties"):
            agent.edit(review.id, {"login": {"password": "[secret 1]", "a": 1}}, by="uma")


@pytest.mark.parametrize("name", ["qeury", "password"])
def test_invalid_call_does_not_hide_argument_of_valid_call(name):
    script = [call("search_hosts", **{name: "billing"}), call("search_hosts", query="billing db")]
    with create_agent(script) as agent:
        review = agent.send("t", "Find billing").pending[0]
        detail = mask_output(agent.store, review.thread, agent.queue.detail(review.id))
    assert detail.review.args == {"query": "billing db"}
    assert detail.request == "Find billing"
    assert detail.messages[1].calls[0].args == {name: "[secret 1]"}


def test_question_and_answer_of_tool_are_masked():
    def log_in(password: str) -> str:
        """Log in."""
        return f"Sent {interrupt({'confirm': password})}"

    with create_agent([call("log_in", password=NAMED), "Done."], [log_in]) as agent:
        question = agent.approve(agent.send("t", "Log in").pending[0].id, by="uma").pending[0]
        assert "zq-" not in repr(mask_output(agent.store, question.thread, question))
        agent.answer(question.id, {"otp": "zq-answer"}, by="uma")
        assert "zq-" not in audit.show(agent.store, "t").model_dump_json()


def test_thread_of_version_1_setup_replays_and_is_masked(tmp_path):
    with create_agent(SCRIPT[2:], policy=PolicyV1(), guard=fit_certified_guard()) as agent:
        run_conversation(agent)
        assert f"value={NAMED!r}" in repr(agent.history("t"))
        replay = agent.replay("t")
        assert replay.divergence is None
        assert replay.unchecked == 0
        audit.export_bundle(agent.store, path := tmp_path / "bundle.zip")
    assert "zq-named" not in read_bundle(path)


@pytest.fixture
def scored_thread():
    """A harness whose guard quotes other threads, and the name and verdict of a new thread."""
    harness = PaymentAgentHarness(guard=fit_certified_guard())
    with harness.agent:
        turn = harness.propose_call()
        yield harness, turn.thread, harness.get_verdict_record(turn).verdict


def test_stream_events_hold_no_precedent(scored_thread):
    harness, _, verdict = scored_thread
    assert verdict.evidence.precedents
    config = {"configurable": {"thread_id": "bare"}}
    graph_input = {"messages": [("user", harness.last_request[0])]}
    events = [*harness.agent.graph.stream(graph_input, config, stream_mode="custom")]
    events += harness.agent.stream("streamed", harness.last_request[0])
    assert [e.verdict.evidence.precedents for e in events if isinstance(e, Judged)] == [(), ()]


def test_exports_of_one_thread_quote_no_other_thread(scored_thread, tmp_path):
    harness, thread, verdict = scored_thread
    assert verdict.evidence.precedents[0].run.startswith("run-100-")
    exported = audit.export_bundle(harness.store, path := tmp_path / "bundle.zip", [thread])
    assert "run-100-" not in read_bundle(path)
    assert "run-100-" not in audit.report_html(harness.store, [thread])
    with audit.Bundle(path) as bundle:
        assert audit.verify(bundle, exported.head).ok
        replay = audit.replay(bundle, thread)
    assert replay.divergence is None
    assert replay.unchecked == 0


def test_bundle_without_precedents_detects_changed_thread_row(scored_thread, tmp_path):
    harness, thread, _ = scored_thread
    audit.export_bundle(harness.store, path := tmp_path / "bundle.zip", [thread])
    with audit.Bundle(path) as bundle:
        with bundle.write() as db:
            db.execute(update(threads).values(parent_step=3))
        assert not audit.verify(bundle).ok


def test_export_changed_guard_raises_store_error(scored_thread, tmp_path):
    harness, thread, _ = scored_thread
    with harness.store.write() as db:
        db.execute(update(guards).values(scorer=fit_certified_guard(1).scorer.to_bytes()))
    with pytest.raises(StoreError, match="was changed"):
        audit.export_bundle(harness.store, tmp_path / "bundle.zip", [thread])
