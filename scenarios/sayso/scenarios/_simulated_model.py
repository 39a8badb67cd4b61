"""A scripted chat model that reads only the conversation, and injects errors at random."""

import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, ToolCall

from sayso.agent._messages.replies import get_current_turn, get_notes
from sayso.agent.testing import ScriptedModel

MODEL_NAME = "simulated"


@dataclass(frozen=True, slots=True)
class TurnState:
    """The user's `request`, and the `results` of this turn's calls by tool name.

    `rng` is seeded by `request`, so every process that resumes a thread injects the same errors.
    `error_scale` multiplies each error's probability.
    """

    request: str
    results: dict[str, str]
    rng: random.Random
    error_scale: float

    def sample_error(self, probabilities: Mapping[str, float]) -> str | None:
        """Draw a key of `probabilities`, or None with the remaining probability."""
        weights = [probability * self.error_scale for probability in probabilities.values()]
        return self.rng.choices([*probabilities, None], [*weights, 1 - sum(weights)])[0]


ModelScript = Callable[[TurnState], ToolCall | str]
"""Returns the next tool call, or the text reply that ends the turn."""


def create_simulated_model(script: ModelScript, *, error_scale: float = 1.0) -> ScriptedModel:
    def generate_reply(messages: Sequence[BaseMessage]) -> ToolCall | str:
        turn = get_current_turn(messages)
        request, last_message = str(turn[0].text), turn[-1]
        call_state = get_notes(last_message).get("state")
        if last_message.type == "tool" and call_state in ("refused", "failed"):
            reason = str(last_message.text).partition("Reason: ")[2]
            return f"I have left it there: {reason.rstrip('.') or 'that call did not go through'}."
        results = {
            message.name or "": str(message.text).rpartition("Result:\n")[2]
            for message in turn
            if message.type == "tool"
        }
        output = script(TurnState(request, results, random.Random(request), error_scale))
        if isinstance(output, str):
            return output
        return output | {"id": f"call_{zlib.crc32(request.encode()):08x}_{len(messages)}"}

    return ScriptedModel(generate_reply, model_name=MODEL_NAME)
