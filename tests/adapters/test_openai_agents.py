"""What is particular to the OpenAI Agents SDK. `test_contract.py` has the common behaviour."""

import asyncio
from contextlib import ExitStack
from typing import Annotated
from uuid import uuid4

import pytest
from agents import (
    Agent,
    AgentHooks,
    ApplyPatchTool,
    CustomTool,
    LocalShellTool,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic import AfterValidator, Field

from sayso import audit
from sayso.adapters.openai_agents import AgentGuard
from sayso.gate import Decision
from sayso.guard import InputError, Policy, Rule
from tests.adapters.drivers.mcp import describe_payment_server
from tests.adapters.drivers.openai_agents import create_model, propose
from tests.adapters.payment_server import read_payments

ALLOW = Rule(tool="pay", action="allow")


class Harness:
    def __init__(self, stack):
        self.stack, self.effects = stack, []

        @function_tool
        def pay(amount: float, note: str = "none") -> str:
            self.effects.append(amount)
            return "paid"

        self.pay = pay

    def create_agent(self, *items, name="clerk", **options):
        return Agent(name, model=create_model(list(items)), **{"tools": [self.pay], **options})

    def guard_agent(self, agent, *rules, **options):
        options = {"thread": "t", "store": ":memory:", "learn": False, **options}
        self.guard = self.stack.enter_context(
            AgentGuard(agent, policy=Policy(rules=rules), **options)
        )
        self.agent, self.queue = agent, self.guard.gate.queue

    def run(self, run_input="Pay", **options):
        return asyncio.run(Runner.run(self.agent, run_input, **options))

    def decide_and_resume(self, paused, action="approve", args=None, **options):
        (review,) = self.queue.pending()
        self.queue.decide(review.id, Decision(action, "ana", args=args))
        state = asyncio.run(RunState.from_string(self.agent, paused.to_state().to_string()))
        assert self.guard.apply_decisions(state) == []
        return self.run(state, **options)


@pytest.fixture
def sdk():
    with ExitStack() as stack:
        yield Harness(stack)


def test_call_that_omits_default_runs_under_allow_rule(sdk):
    sdk.guard_agent(sdk.create_agent(propose("pay", amount=5)), ALLOW)
    assert sdk.run().final_output == "paid"


def test_streamed_run_is_interrupted(sdk):
    async def run_streamed():
        result = Runner.run_streamed(sdk.agent, "Pay")
        async for _ in result.stream_events():
            pass
        return result

    sdk.guard_agent(sdk.create_agent(propose("pay", amount=5)))
    assert sdk.decide_and_resume(asyncio.run(run_streamed())).final_output == "paid"


def test_second_run_of_session_resumes_its_call(sdk):
    session = SQLiteSession("s")
    sdk.guard_agent(sdk.create_agent(propose("pay", amount=1)))
    sdk.decide_and_resume(sdk.run(session=session), session=session)
    sdk.agent.model = create_model([propose("pay", amount=2)])
    sdk.decide_and_resume(sdk.run("Again", session=session), session=session)
    assert sdk.effects == [1, 2]
    assert audit.replay(sdk.guard.gate.store, "t").divergence is None


@pytest.mark.parametrize(("amount", "expected"), [(0.5, [50]), (2, [])])
def test_rule_matches_value_that_validator_produced(sdk, amount, expected):
    @function_tool
    def pay(amount: Annotated[float, AfterValidator(lambda euros: euros * 100)]) -> None:
        sdk.effects.append(amount)

    block = Rule(tool="pay", action="block", when={"amount": {"gt": 100}})
    sdk.guard_agent(sdk.create_agent(propose("pay", amount=amount), tools=[pay]), ALLOW, block)
    sdk.run()
    assert sdk.effects == expected


def test_generated_default_runs_as_reviewed(sdk):
    @function_tool(strict_mode=False)
    def pay(key: str = Field(default_factory=lambda: uuid4().hex)) -> None:
        sdk.effects.append(key)

    sdk.guard_agent(sdk.create_agent(propose("pay"), tools=[pay]))
    paused = sdk.run()
    reviewed_key = sdk.queue.pending()[0].args["key"]
    sdk.decide_and_resume(paused)
    assert sdk.effects == [reviewed_key]


def test_always_approve_does_not_approve_later_call(sdk):
    sdk.guard_agent(sdk.create_agent(propose("pay", amount=1), propose("pay", amount=900)))
    state = sdk.run().to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    assert "Not run" in sdk.run(state).final_output
    assert sdk.effects == [1]


def test_reused_call_id_in_later_run_runs_again(sdk):
    sdk.guard_agent(sdk.create_agent(), ALLOW)
    for request in ("Pay", "Pay again"):
        sdk.agent.model = create_model([function_call("pay", {"amount": 1}, call_id="c0")])
        sdk.run(request)
    assert sdk.effects == [1, 1]


@pytest.mark.parametrize("create_handoff", [lambda agent: agent, handoff], ids=["agent", "handoff"])
def test_call_of_handoff_target_is_guarded(sdk, create_handoff):
    payer = sdk.create_agent(propose("pay", amount=5), name="payer")
    sdk.guard_agent(
        sdk.create_agent(propose("transfer_to_payer"), tools=[], handoffs=[create_handoff(payer)])
    )
    paused = sdk.run()
    assert sdk.effects == []
    sdk.decide_and_resume(paused, "edit", {"amount": 4, "note": ""})
    assert sdk.effects == [4]


def test_call_of_agent_tool_pauses_and_resumes_parent(sdk):
    payer = sdk.create_agent(propose("pay", amount=5), name="payer").as_tool("delegate", "Pay.")
    agent = sdk.create_agent(propose("delegate", input="Pay 5"), tools=[payer])
    sdk.guard_agent(agent, Rule(tool="delegate", action="allow"))
    paused = sdk.run()
    assert sdk.effects == []
    assert sdk.decide_and_resume(paused).final_output == "paid"
    assert audit.replay(sdk.guard.gate.store, "t").divergence is None


def test_tool_of_clone_is_guarded(sdk):
    sdk.guard_agent(sdk.create_agent(propose("pay", amount=5), tools=[]))
    sdk.agent = sdk.agent.clone(tools=[sdk.pay])
    assert len(sdk.run().interruptions) == 1


def test_tool_of_mcp_server_is_guarded(sdk, tmp_path):
    async def run_and_approve():
        async with MCPServerStdio(
            describe_payment_server(tmp_path)["mcpServers"]["bank"]
        ) as server:
            item = propose("pay", to="acme", amount=5)
            sdk.guard_agent(sdk.create_agent(item, tools=[], mcp_servers=[server]))
            state = (await Runner.run(sdk.agent, "Pay")).to_state()
            assert read_payments(tmp_path) == []
            state.approve(state.get_interruptions()[0])
            await Runner.run(sdk.agent, state)

    asyncio.run(run_and_approve())
    assert read_payments(tmp_path) == [("acme", 5)]


def build_local_tool(kind, effects):
    """Return a tool, a call of it, and edited arguments whose effect is `b`."""
    fields = {"type": f"{kind}_call", "id": "i", "call_id": "c", "status": "completed"}
    if kind == "shell":
        tool = ShellTool(executor=lambda request: effects.extend(request.data.action.commands))
        return tool, fields | {"action": {"commands": ["a"]}}, {"commands": ["b"]}
    if kind == "custom_tool":
        tool = CustomTool("run", "Run.", lambda _, text: effects.append(text))
        return tool, fields | {"name": "run", "input": "a"}, {"input": "b"}

    class Editor:
        def delete_file(self, operation):
            effects.append(operation.path)

    operation = {"type": "delete_file", "path": "a"}
    edited = operation | {"path": "b", "diff": None, "move_to": None}
    return ApplyPatchTool(editor=Editor()), fields | {"operation": operation}, edited


@pytest.mark.parametrize("kind", ["shell", "apply_patch", "custom_tool"])
@pytest.mark.parametrize(("action", "expected"), [("edit", ["b"]), ("reject", [])])
def test_local_tool_follows_decision(sdk, kind, action, expected):
    tool, item, edited = build_local_tool(kind, sdk.effects)
    sdk.guard_agent(sdk.create_agent(item, tools=[tool]))
    sdk.decide_and_resume(sdk.run(), action, edited if action == "edit" else None)
    assert sdk.effects == expected


def test_review_shows_result_of_earlier_call(sdk):
    agent = sdk.create_agent(propose("pay", amount=1), propose("pay", amount=2))
    sdk.guard_agent(agent, Rule(tool="pay", action="allow", when={"amount": 1}))
    sdk.run()
    messages = sdk.queue.detail(sdk.queue.pending()[0].id).messages
    assert [message.text for message in messages if message.role == "tool"] == ["paid"]


def test_thread_and_user_come_from_run_context(sdk):
    agent = sdk.create_agent(propose("pay", amount=1), propose("pay", amount=2))
    sdk.guard_agent(agent, thread=lambda c: c["thread"], user=lambda c: c["user"])
    sdk.run(context={"thread": "t7", "user": "uma"})
    assert [(review.thread, review.owner) for review in sdk.queue.pending()] == [("t7", "uma")]
    with pytest.raises(Exception, match="is not bob's"):
        sdk.run(context={"thread": "t7", "user": "bob"})


def test_agents_own_hooks_still_run(sdk):
    class Hooks(AgentHooks):
        async def on_llm_start(self, *_):
            sdk.effects.append("model")

        async def on_end(self, *_):
            sdk.effects.append("end")

    sdk.guard_agent(sdk.create_agent(hooks=Hooks()))
    sdk.run()
    assert sdk.effects == ["model", "end"]


def test_tool_without_approval_interface_raises(sdk):
    with pytest.raises(InputError, match="cannot be guarded"):
        sdk.guard_agent(sdk.create_agent(tools=[LocalShellTool(executor=str)]))


def test_policy_with_unknown_argument_raises(sdk):
    with pytest.raises(InputError, match="amuont"):
        sdk.guard_agent(sdk.create_agent(), Rule(tool="pay", action="block", when={"amuont": 1}))


def test_second_guard_on_agent_raises(sdk):
    sdk.guard_agent(sdk.create_agent())
    with pytest.raises(InputError, match="already has"):
        sdk.guard_agent(sdk.agent)


@pytest.mark.parametrize("kind", ["shell", "apply_patch", "custom_tool"])
def test_rejection_of_local_tool_in_state_closes_review(sdk, kind):
    tool, item, _ = build_local_tool(kind, sdk.effects)
    sdk.guard_agent(sdk.create_agent(item, tools=[tool]))
    state = sdk.run().to_state()
    (review,) = sdk.queue.pending()
    state.reject(state.get_interruptions()[0])
    sdk.run(state)
    assert sdk.queue.get(review.id).status == "reject"


def test_parallel_calls_resume_one_at_a_time(sdk):
    calls = [propose("pay", amount=1), propose("pay", amount=2)]
    sdk.guard_agent(sdk.create_agent())
    sdk.agent.model = ScriptedModel([calls, [assistant_message("Done")]])
    result, remaining_counts = sdk.run(), []
    for review in sorted(sdk.queue.pending(), key=lambda review: review.args["amount"]):
        sdk.queue.decide(review.id, Decision("approve", "ana"))
        state = result.to_state()
        remaining_counts.append(len(sdk.guard.apply_decisions(state)))
        result = sdk.run(state)
    assert remaining_counts == [1, 0]
    assert (result.final_output, sdk.effects) == ("Done", [1, 2])


def test_tools_own_needs_approval_still_interrupts_under_allow_rule(sdk):
    sdk.pay.needs_approval = True
    sdk.guard_agent(sdk.create_agent(propose("pay", amount=1)), ALLOW)
    assert len(sdk.guard.apply_decisions(sdk.run().to_state())) == 1
    assert sdk.effects == []


def test_arguments_that_are_not_json_do_not_run(sdk):
    sdk.guard_agent(sdk.create_agent(function_call("pay", "{oops", call_id="c")), ALLOW)
    state = sdk.run().to_state()
    state.approve(state.get_interruptions()[0])
    assert "Invalid call" in sdk.run(state).final_output
