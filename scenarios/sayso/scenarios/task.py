"""A user request with its expected call, from which a reviewer's decision is simulated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sayso.gate.review import Decision, Review

SIMULATED_REVIEWER = "simulated reviewer"


@dataclass(frozen=True, slots=True)
class ScenarioTask:
    """One request of a scenario.

    Attributes:
        request: The user's message, which is the only field that the agent and the guard see.
        tool: The expected tool.
        args: The expected arguments. Other arguments may have any value.
    """

    request: str
    tool: str
    args: dict[str, Any]

    def describe_error(self, tool: str, args: Mapping[str, Any]) -> str | None:
        """Return how `tool` and `args` differ from the expected call, or None if they match."""
        if tool != self.tool:
            return f"nobody asked for {tool}"
        names = self._list_wrong_arguments(args)
        return " and ".join(f'"{name}" should be {self.args[name]}' for name in names) or None

    def decide(self, review: Review) -> Decision:
        """Approve `review` if it is correct, edit one wrong argument, and otherwise reject."""
        error = self.describe_error(review.tool, review.args)
        if error is None:
            return Decision("approve", SIMULATED_REVIEWER)
        if review.tool == self.tool and len(self._list_wrong_arguments(review.args)) == 1:
            return Decision("edit", SIMULATED_REVIEWER, error, review.args | self.args)
        return Decision("reject", SIMULATED_REVIEWER, error)

    def _list_wrong_arguments(self, args: Mapping[str, Any]) -> list[str]:
        return [name for name, expected in self.args.items() if args.get(name) != expected]
