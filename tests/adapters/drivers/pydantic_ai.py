"""Drives a pydantic-ai agent with a scripted model."""

import asyncio
from uuid import uuid4

from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from sayso.adapters.pydantic_ai import GuardCapability
from sayso.gate import TurnCancelled
from tests.adapters.drivers import REQUEST, USER, Driver
from tests.adapters.payment_server import record_payment

PAUSE = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])


def create_model(calls):
    """The model removes and proposes the first of `calls`, or else repeats the last result."""

    def get_reply(messages, _):
        if calls:
            return ModelResponse([ToolCallPart(*calls.pop(0), tool_call_id=uuid4().hex)])
        results = [p for p in messages[-1].parts if isinstance(p, ToolReturnPart)]
        return ModelResponse([TextPart(results[-1].model_response_str() if results else "Hello.")])

    return FunctionModel(get_reply, model_name="scripted")


class PydanticAiDriver(Driver):
    source = "pydantic-ai"

    def start(self):
        def pay(to: str, amount: float) -> str:
            return record_payment(self.directory, to, amount)

        self.calls, self.pause_path = [], self.directory / "pause.json"
        self.guard = GuardCapability(policy=self.policy, store=self.store_location, learn=False)
        self.agent = Agent(
            create_model(self.calls),
            tools=[pay],
            capabilities=[self.guard],
            output_type=[str, DeferredToolRequests],
        )
        return self.guard.gate

    def submit(self, **args):
        self.calls[:] = [("pay", args)]
        return self._run(REQUEST)

    def resume(self):
        messages, requests = PAUSE.validate_json(self.pause_path.read_bytes())
        results = self.guard.build_results(requests)
        return self._run(message_history=messages, deferred_tool_results=results)

    def answer(self, is_approved):
        messages, requests = PAUSE.validate_json(self.pause_path.read_bytes())
        approvals = {call.tool_call_id: is_approved for call in requests.approvals}
        results = requests.build_results(approvals=approvals)
        return self._run(message_history=messages, deferred_tool_results=results)

    def _run(self, *args, **options):
        try:
            result = asyncio.run(
                self.agent.run(*args, conversation_id="t", user_id=USER, **options)
            )
        except (RuntimeError, TurnCancelled) as error:
            return str(error)
        if isinstance(result.output, str):
            return result.output
        self.pause_path.write_bytes(PAUSE.dump_json((result.all_messages(), result.output)))
        return None
