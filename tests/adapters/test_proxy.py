"""What is particular to the MCP proxy. `test_contract.py` has the common behaviour."""

import asyncio
import math
import socket
import sys
import threading
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import anyio
import httpx
import pytest
from mcp import Client, MCPError, types

from sayso.adapters import _async_gate
from sayso.adapters.proxy import Proxy, _retries, _threads, _tool_calls
from sayso.gate import Decision
from sayso.gate._execution import executor
from sayso.guard import InputError, Policy, Rule
from tests.adapters.drivers.mcp import describe_payment_server, join_text, start_http
from tests.adapters.payment_server import read_payments

ACME = {"to": "acme", "amount": 5}
PAID = "Paid 5 to acme."
ALLOW = Rule(tool="pay", action="allow")
APPROVAL = types.ElicitResult(action="accept", content={"approve": True})
both_revisions = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Harness:
    def __init__(self, stack, servers, directory, policy, **options):
        proxy = Proxy(servers, user="uma", policy=policy, store=":memory:", learn=False, **options)
        self.proxy, self.directory = stack.enter_context(proxy), directory
        self.queue, self.url = proxy.gate.queue, start_http(proxy)

    @property
    def payments(self):
        return read_payments(self.directory)

    def run(self, use_client, **client_options):
        async def connect():
            async with Client(self.url, **client_options) as client:
                return await use_client(client)

        return asyncio.run(connect())

    def pay(self, args=ACME, **client_options):
        return self.run(lambda client: client.call_tool("pay", args), **client_options)

    def approve_pending(self):
        (review,) = self.queue.pending()
        self.queue.decide(review.id, Decision("approve", "ana"))


@pytest.fixture
def start_bank(tmp_path):
    with ExitStack() as stack:

        def start(*rules, wait_seconds=math.inf, **settings):
            servers, policy = describe_payment_server(tmp_path), Policy(rules=rules, **settings)
            return Harness(stack, servers, tmp_path, policy, wait_seconds=wait_seconds)

        yield start


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Two servers with the same tools and prompts. Only `east` is trusted."""
    directory = tmp_path_factory.mktemp("library")
    script = str(Path(__file__).with_name("library_server.py"))
    servers = {
        name: {"command": sys.executable, "args": [script, name, str(directory)]}
        for name in ("east", "west")
    }
    rules = [Rule(tool=["east_hold", "west_hold", "east_announce"], action="allow")]
    policy = Policy(
        rules=rules, trusted_servers=["east"], tools={"west_hold": {"idempotent": True}}
    )
    with ExitStack() as stack:
        yield Harness(stack, {"mcpServers": servers}, directory, policy, wait_seconds=0)


@dataclass
class RequestCounts:
    """The numbers of `tools/call` requests that the proxy has started and ended."""

    started: int = 0
    ended: int = 0


@pytest.fixture
def request_counts(monkeypatch):
    counts, handle_request = RequestCounts(), _tool_calls.ToolCallHandler.__call__

    async def count_request(*args):
        counts.started += 1
        try:
            return await handle_request(*args)
        finally:
            counts.ended += 1

    monkeypatch.setattr(_tool_calls.ToolCallHandler, "__call__", count_request)
    return counts


@pytest.fixture(autouse=True)
def disable_time_limits(monkeypatch):
    """No result may depend on the time between two requests."""
    monkeypatch.setattr(_threads, "TURN_IDLE_SECONDS", math.inf)
    monkeypatch.setattr(_retries, "PARALLEL_WINDOW_SECONDS", math.inf)


class HoldCall:
    """Sends identical requests for the `hold` tool, and reads the files that the tool writes."""

    def __init__(self, library, tool="east_hold"):
        self.directory, self.tool, self.key = library.directory, tool, uuid4().hex

    def start_request(self, client):
        return asyncio.create_task(client.call_tool(self.tool, {"key": self.key}))

    async def wait_for_marker(self, suffix):
        path = self.directory / f"{self.key}.{suffix}"
        await wait_until(path.exists)

    def release_tool(self):
        (self.directory / f"{self.key}.release").touch()

    @property
    def run_count(self):
        return len((self.directory / f"{self.key}.started").read_text())


async def wait_until(predicate):
    async with asyncio.timeout(30):
        while not predicate():
            await asyncio.sleep(0.01)


def answer_with(answer, messages=None):
    async def fill_form(_, params):
        if messages is not None:
            messages.append(params.message)
        return answer

    return {"elicitation_callback": fill_form}


@both_revisions
def test_call_waits_for_queue_and_reports_progress(start_bank, mode):
    bank, messages = start_bank(), []

    async def approve_on_progress(_, __, message):
        messages.append(message)
        bank.approve_pending()

    result = bank.run(lambda c: c.call_tool("pay", ACME, None, approve_on_progress), mode=mode)
    assert join_text(result) == PAID
    assert messages[0].startswith("Waiting for review")


@both_revisions
def test_retry_of_waiting_call_finds_same_call_and_next_call_is_new(
    start_bank, request_counts, mode
):
    bank = start_bank()

    async def cancel_and_retry(client):
        for request_count in (1, 2):
            request = asyncio.create_task(client.call_tool("pay", ACME))
            await wait_until(lambda n=request_count: request_counts.started == n)
            await wait_until(bank.queue.pending)
            request.cancel()
        await wait_until(lambda: request_counts.ended == 2)
        bank.approve_pending()
        assert join_text(await client.call_tool("pay", ACME)) == PAID
        second_call = asyncio.create_task(client.call_tool("pay", ACME))
        await wait_until(bank.queue.pending)
        assert bank.payments == [("acme", 5)]
        bank.approve_pending()
        await second_call

    bank.run(cancel_and_retry, mode=mode)
    assert bank.payments == [("acme", 5)] * 2


@pytest.mark.parametrize(("window_seconds", "run_count"), [(math.inf, 2), (-1, 1)])
def test_identical_request_in_progress_is_parallel_only_within_window(
    library, monkeypatch, request_counts, window_seconds, run_count
):
    monkeypatch.setattr(_retries, "PARALLEL_WINDOW_SECONDS", window_seconds)
    hold = HoldCall(library)

    async def call_twice(client):
        requests = [hold.start_request(client) for _ in range(2)]
        await wait_until(lambda: request_counts.started == 2)
        hold.release_tool()
        return await asyncio.gather(*requests)

    assert all(join_text(result).endswith("released") for result in library.run(call_twice))
    assert hold.run_count == run_count


def test_parallel_request_reports_progress_and_gets_its_own_review(start_bank):
    bank, messages = start_bank(), []

    async def record_progress(_, __, message):
        messages.append(message)

    async def call_twice(client):
        requests = asyncio.gather(
            *(client.call_tool("pay", ACME, None, record_progress) for _ in range(2))
        )
        await wait_until(lambda: "Waiting for an identical request" in messages)
        for _ in range(2):
            await wait_until(bank.queue.pending)
            bank.approve_pending()
        return await requests

    assert [join_text(result) for result in bank.run(call_twice)] == [PAID, PAID]
    assert bank.payments == [("acme", 5)] * 2


@both_revisions
@pytest.mark.parametrize("cancel_timeout", [math.inf, 0])
@pytest.mark.parametrize(
    ("tool", "store_function", "expected_text", "run_count"),
    [
        ("east_hold", "store_unknown_outcome", "may have taken effect", 1),
        ("west_hold", "store_suspension", "released", 2),
    ],
)
def test_retry_before_cancellation_is_stored_runs_only_idempotent_tool_again(
    library,
    monkeypatch,
    request_counts,
    mode,
    cancel_timeout,
    tool,
    store_function,
    expected_text,
    run_count,
):
    hold, may_store = HoldCall(library, tool), threading.Event()
    store_outcome, execute_call = getattr(executor, store_function), _tool_calls.execute_call
    executed_call_ids = []

    def store_after_event(*args):
        may_store.wait(60)
        return store_outcome(*args)

    def record_execution(gate, call, run_tool):
        executed_call_ids.append(call.id)
        return execute_call(gate, call, run_tool)

    monkeypatch.setattr(executor, store_function, store_after_event)
    monkeypatch.setattr(_tool_calls, "execute_call", record_execution)
    monkeypatch.setattr(_async_gate, "_CANCEL_TIMEOUT_SECONDS", cancel_timeout)

    async def cancel_and_retry(client):
        request = hold.start_request(client)
        await hold.wait_for_marker("started")
        request.cancel()
        await hold.wait_for_marker("cancelled")
        hold.release_tool()
        retry = hold.start_request(client)
        await wait_until(lambda: request_counts.started == 2)
        if cancel_timeout == 0:
            # The first request has ended, so the retry reads the call in the state `started`.
            await wait_until(lambda: len(executed_call_ids) == 2 or retry.done())
        may_store.set()
        return await retry

    assert expected_text in join_text(library.run(cancel_and_retry, mode=mode))
    assert hold.run_count == run_count
    assert len(set(executed_call_ids)) == 1


@both_revisions
@pytest.mark.parametrize("cancelled_count", [1, 2])
def test_retry_that_arrives_before_cancellation_does_not_run_again(
    library, request_counts, mode, cancelled_count
):
    hold = HoldCall(library)

    async def retry_and_cancel(client):
        requests = []
        for _ in range(cancelled_count + 1):
            requests.append(hold.start_request(client))
            await wait_until(lambda: request_counts.started == len(requests))
        await hold.wait_for_marker("started")
        for request in requests[:-1]:
            request.cancel()
        await hold.wait_for_marker("cancelled")
        hold.release_tool()
        return await requests[-1]

    assert "may have taken effect" in join_text(library.run(retry_and_cancel, mode=mode))
    assert hold.run_count == 1
    assert [r.kind for r in library.queue.pending() if r.args == {"key": hold.key}] == ["outcome"]


@both_revisions
def test_retry_after_cancellation_simultaneous_with_result_gets_recorded_result(
    start_bank, monkeypatch, request_counts, mode
):
    bank, execute_call = start_bank(ALLOW), _tool_calls.execute_call
    has_result = threading.Event()

    async def return_after_cancellation(*args):
        call = await execute_call(*args)
        has_result.set()
        # A task whose future is already done resumes normally in a cancelled scope.
        while request_counts.started == 1 and anyio.current_effective_deadline() != -math.inf:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
        return call

    monkeypatch.setattr(_tool_calls, "execute_call", return_after_cancellation)

    async def cancel_and_retry(client):
        request = asyncio.create_task(client.call_tool("pay", ACME))
        await wait_until(has_result.is_set)
        request.cancel()
        await wait_until(lambda: request_counts.ended == 1)
        return await client.call_tool("pay", ACME)

    assert join_text(bank.run(cancel_and_retry, mode=mode)) == PAID
    assert bank.payments == [("acme", 5)]


@both_revisions
@pytest.mark.parametrize(
    ("answer", "expected_status"),
    [
        (types.ElicitResult(action="decline"), "reject"),
        (types.ElicitResult(action="cancel"), None),
        (types.ElicitResult(action="accept", content={}), None),
        (types.ElicitResult(action="accept", content={"approve": "yes"}), None),
    ],
)
def test_elicitation_without_explicit_approval_does_not_run(
    start_bank, mode, answer, expected_status
):
    bank = start_bank()
    assert bank.pay(mode=mode, **answer_with(answer)).is_error
    assert len(bank.queue.pending()) == (expected_status is None)
    assert bank.payments == []


def test_elicitation_shows_arguments_with_secret_masked(start_bank):
    bank, messages = start_bank(tools={"pay": {"secret": ["to"]}}), []
    bank.pay({"to": "DE89370400440532", "amount": 5}, **answer_with(APPROVAL, messages))
    assert '\n  "amount": 5' in messages[0]
    assert "DE89370400440532" not in messages[0]
    assert bank.payments == [("DE89370400440532", 5)]


def test_arguments_too_long_to_show_are_not_elicited(start_bank):
    bank = start_bank(wait_seconds=0)
    assert bank.pay({"to": "x " * 20_000, "amount": 5}, **answer_with(APPROVAL)).is_error
    assert bank.payments == []


def test_decision_in_queue_ends_open_elicitation(start_bank):
    bank = start_bank()

    async def approve_in_queue(*_):
        bank.approve_pending()
        await asyncio.Event().wait()

    assert join_text(bank.pay(mode="legacy", elicitation_callback=approve_in_queue)) == PAID


@both_revisions
def test_ask_escalated_during_elicitation_is_not_decided(start_bank, mode):
    bank = start_bank(wait_seconds=0)

    async def escalate_and_approve(*_):
        bank.queue.pass_up(bank.queue.pending()[0].id, by="uma")
        return APPROVAL

    assert bank.pay(mode=mode, elicitation_callback=escalate_and_approve).is_error
    assert bank.payments == []


def test_request_state_works_once_and_only_for_its_call(start_bank):
    bank = start_bank(wait_seconds=0)

    async def replay_state(client):
        pause = await client.session.call_tool("pay", ACME, allow_input_required=True)
        responses = dict.fromkeys(pause.input_requests, APPROVAL)

        def retry(args, state):
            return client.session.call_tool(
                "pay",
                args,
                input_responses=responses,
                request_state=state,
                allow_input_required=True,
            )

        assert isinstance(await retry(ACME, None), types.InputRequiredResult)
        for args, state in [(ACME | {"amount": 900}, pause.request_state), (ACME, "forged")]:
            with pytest.raises(MCPError, match="requestState"):
                await retry(args, state)
        assert join_text(await retry(ACME, pause.request_state)) == PAID
        with pytest.raises(MCPError, match="requestState"):
            await retry(ACME, pause.request_state)

    bank.run(replay_state, **answer_with(APPROVAL))
    assert bank.payments == [("acme", 5)]


def test_rejected_call_is_asked_again_after_idle_time(start_bank, monkeypatch):
    bank = start_bank()
    bank.pay(**answer_with(types.ElicitResult(action="decline")))
    monkeypatch.setattr(_threads, "TURN_IDLE_SECONDS", 0)
    assert join_text(bank.pay(**answer_with(APPROVAL))) == PAID


def test_review_shows_earlier_result_and_proxy_agent(start_bank):
    bank = start_bank(Rule(tool="pay", action="allow", when={"to": "acme"}), wait_seconds=0)
    bank.pay()
    bank.pay({"to": "bob", "amount": 1})
    detail = bank.queue.detail(bank.queue.pending()[0].id)
    assert [message.text for message in detail.messages if message.role == "tool"] == [PAID]
    assert (detail.setup.agent, detail.setup.model) == ("mcp-proxy", "mcp-proxy")


def test_unknown_tool_is_blocked(start_bank):
    result = start_bank(ALLOW).run(lambda client: client.call_tool("pya", ACME))
    assert result.is_error
    assert 'no tool "pya"' in join_text(result)


@both_revisions
def test_read_only_tool_of_trusted_server_passes_progress_and_structured_result(library, mode):
    updates = []

    async def record_progress(*update):
        updates.append(update)

    async def call_tool(client):
        result = await client.call_tool("east_count", {}, progress_callback=record_progress)
        await wait_until(lambda: len(updates) == 2)
        return result

    assert library.run(call_tool, mode=mode).structured_content == {"books": 2}
    assert updates == [(1, 2, "step 1"), (2, 2, "step 2")]


def test_read_only_tool_of_untrusted_server_is_asked(library):
    assert "waits for a person" in join_text(library.run(lambda c: c.call_tool("west_count", {})))


@both_revisions
def test_resources_prompts_and_completions_reach_their_servers(library, mode):
    async def check_passthrough(client):
        assert client.instructions == "Use east.\n\nUse west."
        resources = (await client.list_resources()).resources
        assert [resource.uri for resource in resources] == ["east://index", "west://index"]
        assert len((await client.list_resource_templates()).resource_templates) == 2
        assert (await client.read_resource("west://index")).contents[0].text == "index of west"
        assert (await client.read_resource("west://books/emma")).contents[
            0
        ].text == "emma from west"
        with pytest.raises(MCPError):
            await client.read_resource("north://index")
        prompt = await client.get_prompt("west_greet", {"name": "Ana"})
        assert prompt.messages[0].content.text == "Hello Ana from west"
        reference = types.PromptReference(name="west_greet")
        result = await client.complete(reference, {"name": "name", "value": "A"})
        assert result.completion.values == ["A-west"]

    library.run(check_passthrough, mode=mode)


@both_revisions
@pytest.mark.filterwarnings("ignore:resources/subscribe")
def test_list_changes_and_resource_updates_reach_client(library, mode):
    methods = set()
    expected = {"tools/list_changed", "prompts/list_changed", "resources/updated"}

    async def record_message(message):
        methods.add(message.method.removeprefix("notifications/"))

    async def trigger_changes(client):
        async with AsyncExitStack() as stack:
            if mode == "legacy":
                await client.subscribe_resource("east://index")
            else:
                filters = {"tools_list_changed": True, "prompts_list_changed": True}
                await stack.enter_async_context(
                    client.listen(resource_subscriptions=["east://index"], **filters)
                )
            await client.call_tool("east_announce", {})
            await wait_until(lambda: expected <= methods)
        return [tool.name for tool in (await client.list_tools()).tools]

    assert "added" in library.run(trigger_changes, mode=mode, message_handler=record_message)


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "evil.test"}, 421),
        ({"Origin": "https://evil.test"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
    ],
)
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_http_request_with_foreign_host_or_origin_is_refused(
    library, headers, expected_status, revision
):
    headers = headers | {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": revision,
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert (
        httpx.post(library.url, json=body, headers=headers, trust_env=False).status_code
        == expected_status
    )


def test_start_http_beyond_loopback_without_authentication_raises(library):
    # An unbound socket has the wildcard address, and accepts no connection.
    with socket.socket() as listener, pytest.raises(InputError, match="authenticate"):
        library.proxy.start_http(listener)


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"rules": [Rule(tool="pya", action="block")]}, "pya"),
        ({"trusted_servers": ["bnak"]}, "bnak"),
    ],
)
def test_policy_with_unknown_name_raises(tmp_path, settings, expected_error):
    with pytest.raises(InputError, match=expected_error):
        Proxy(
            describe_payment_server(tmp_path),
            user="uma",
            policy=Policy(**settings),
            store=":memory:",
        )


def test_retry_with_equal_float_finds_same_call(start_bank):
    bank = start_bank(wait_seconds=0)
    bank.pay()
    bank.approve_pending()
    assert join_text(bank.pay(ACME | {"amount": 5.0})) == PAID
