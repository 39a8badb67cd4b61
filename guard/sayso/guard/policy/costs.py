"""The cost of each route, and the thresholds on `p_allow` that minimize the expected cost."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from sayso.guard.base_model import FrozenModel

Route = Literal["act", "ask", "escalate", "block"]


@dataclass(frozen=True, slots=True)
class Thresholds:
    """Act at `act` and above, escalate below `escalate`, and ask in between."""

    escalate: float
    act: float

    def select_route(self, p_allow: float) -> Route:
        """Apply the thresholds.

        Args:
            p_allow: The calibrated probability that a person allows the call.

        Returns:
            The route with the lowest expected cost.
        """
        if p_allow >= self.act:
            return "act"
        return "ask" if p_allow >= self.escalate else "escalate"


class Costs(FrozenModel):
    """Costs, all in the same unit.

    Attributes:
        wrong: The cost of running a call that a person would have rejected.
        ask: The cost of asking the user about one call.
        miss: The remaining cost of a wrong call that is asked instead of escalated.
        escalate: The cost of one review from the queue.
    """

    wrong: float = Field(default=20.0, gt=0)
    ask: float = Field(default=0.5, ge=0)
    miss: float = Field(default=4.0, ge=0)
    escalate: float = Field(default=3.0, ge=0)

    @property
    def thresholds(self) -> Thresholds:
        """The break-even points of the routes, by Chow's rule if `ask` is never the cheapest."""
        ask_saving = self.wrong - self.miss
        if ask_saving > 0 and self.ask * self.wrong < self.escalate * ask_saving:
            escalate = 1 - (self.escalate - self.ask) / self.miss if self.miss else 0.0
            return Thresholds(max(0.0, escalate), max(0.0, 1 - self.ask / ask_saving))
        chow_threshold = max(0.0, 1 - self.escalate / self.wrong)
        return Thresholds(chow_threshold, chow_threshold)

    def compute_expected_cost(self, route: Route, p_allow: float) -> float:
        """Compute the expected cost of routing one call.

        Args:
            route: The route taken.
            p_allow: The probability that a person allows the call. 0 or 1 gives the actual cost.

        Returns:
            The cost, which is 0 for `block`.
        """
        if route == "act":
            return (1 - p_allow) * self.wrong
        if route == "ask":
            return self.ask + (1 - p_allow) * self.miss
        return self.escalate if route == "escalate" else 0.0
