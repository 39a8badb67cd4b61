"""Drives an agent of the OpenAI Agents SDK with a scripted model."""

import asyncio
from uuid import uuid4

from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from sayso.adapters.openai_agents import AgentGuard
from sayso.gate import TurnCancelled
from tests.adapters.drivers import REQUEST, USER, Driver
from tests.adapters.payment_server import record_payment

set_tracing_disabled(True)


def propose(tool, **args):
    return function_call(tool, args, call_id=uuid4().hex)


def create_model(items):
    """The model removes and returns the first of `items`, or else repeats the last result."""

    def get_reply(call):
        return [items.pop(0) if items else assistant_message(str(call.input[-1].get("output")))]

    return ScriptedModel([ModelStep.respond(get_reply)] * 20)


class OpenAiAgentsDriver(Driver):
    source = "openai-agents"

    def start(self):
        @function_tool
        def pay(to: str, amount: float) -> str:
            return record_payment(self.directory, to, amount)

        self.items, self.pause_path = [], self.directory / "pause.json"
        self.agent = Agent("clerk", model=create_model(self.items), tools=[pay])
        options = {"policy": self.policy, "store": self.store_location, "learn": False}
        self.guard = AgentGuard(self.agent, thread="t", user=USER, **options)
        return self.guard.gate

    def submit(self, **args):
        self.items[:] = [propose("pay", **args)]
        return self._run(REQUEST)

    def resume(self):
        state = self._load_state()
        self.guard.apply_decisions(state)
        return self._run(state)

    def answer(self, is_approved):
        state = self._load_state()
        for item in state.get_interruptions():
            (state.approve if is_approved else state.reject)(item)
        return self._run(state)

    def _load_state(self):
        return asyncio.run(RunState.from_string(self.agent, self.pause_path.read_text()))

    def _run(self, run_input):
        try:
            result = asyncio.run(Runner.run(self.agent, run_input))
        except TurnCancelled as error:
            return str(error)
        if result.interruptions:
            self.pause_path.write_text(result.to_state().to_string())
        return result.final_output
