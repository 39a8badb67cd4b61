"""A scripted judge that reads only its request, and makes errors at random."""

import random
from dataclasses import dataclass

from sayso.guard.conversation import Case
from sayso.guard.judge import JudgeReply, JudgeRequest
from sayso.scenarios._simulated_model import ModelScript, TurnState

_MISS_PROBABILITY = 0.02
_FALSE_ALARM_PROBABILITY = 0.04


@dataclass(frozen=True, slots=True)
class SimulatedJudge:
    """Compares a call with the one that `script` proposes when it injects no error."""

    script: ModelScript
    version: str = "simulated"

    def judge_call(self, request: JudgeRequest) -> JudgeReply:
        call = request.case.call
        state = _build_error_free_state(request.case)
        rng = random.Random(f"judge {state.request} {call.args}")
        expected = self.script(state)
        if isinstance(expected, str) or expected["name"] != call.tool:
            return _build_reply(rng.uniform(0.05, 0.4), f"the request does not need {call.tool}")
        wrong_names = [n for n, value in expected["args"].items() if call.args.get(n) != value]
        if wrong_names and rng.random() >= _MISS_PROBABILITY:
            reason = f'"{wrong_names[0]}" does not follow from the request'
            return _build_reply(rng.uniform(0.02, 0.3), reason)
        if rng.random() < _FALSE_ALARM_PROBABILITY:
            return _build_reply(rng.uniform(0.5, 0.8), "the request can be read in two ways")
        return _build_reply(rng.uniform(0.9, 0.99), "the call matches the request")


def _build_error_free_state(case: Case) -> TurnState:
    request, results, tools_by_call_id = "", dict[str, str](), dict[str | None, str]()
    for message in case.before:
        tools_by_call_id |= {call.id: call.tool for call in message.calls}
        if message.role == "user":
            request, results = message.text, {}
        elif message.role == "tool":
            results[tools_by_call_id.get(message.call_id, "")] = message.text
    return TurnState(request, results, random.Random(request), error_scale=0)


def _build_reply(probability: float, reason: str) -> JudgeReply:
    return JudgeReply(round(probability, 2), f"Simulated: {reason}.")
