"""The state machine of a call, and the status that callers see."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from sayso.gate.records import EffectRecord
from sayso.guard.policy.costs import Route

CallState = Literal["waiting", "cleared", "started", "unknown", "done", "failed", "refused"]
CallStage = Literal["act", "ask", "escalate", "answered"]

# A call is stored as `waiting` or `cleared`. Storage refuses any change that is not listed here.
TRANSITIONS: dict[CallState, tuple[CallState, ...]] = {
    # To `waiting`: its first review opens. To `unknown`: the store was restored from a backup.
    "waiting": ("waiting", "cleared", "unknown", "refused"),
    # To `done` or `failed`: a timed-out attempt ends after a rerun was approved.
    "cleared": ("waiting", "started", "unknown", "done", "failed", "refused"),
    # To `started`: an idempotent tool is retried. To `cleared`: the tool paused.
    "started": ("started", "cleared", "unknown", "done", "failed", "refused"),
    "unknown": ("cleared", "done", "failed", "refused"),
    "done": (),
    "failed": (),
    "refused": (),
}
UNCLAIMED_STATES: tuple[CallState, ...] = ("waiting", "cleared")
FINAL_STATES = tuple(state for state, successors in TRANSITIONS.items() if not successors)


@dataclass(frozen=True, slots=True)
class CallStatus:
    """A checked call, as it was when this value was read.

    Attributes:
        route: The route of the verdict. It never changes.
        stage: What happens next: `act` if the call may run or is running, `ask` or `escalate` while
            it waits for `review_id`, and `answered` once it has a `result`.
        review_id: The pending review that the call waits for.
        last_review_id: The call's latest review, pending or not.
        attempt: The number of times that the call was claimed.
        result: How the call ended, with the content for the model.
    """

    id: str
    thread: str
    tool: str
    args_json: str
    route: Route
    p_allow: float | None
    state: CallState
    stage: CallStage
    review_id: str | None
    last_review_id: str | None
    attempt: int
    result: EffectRecord | None
    is_edited: bool

    @property
    def args(self) -> dict[str, Any]:
        """The validated arguments, after any edit."""
        args: dict[str, Any] = json.loads(self.args_json)
        return args

    @property
    def is_auto_refused(self) -> bool:
        """Whether the call was refused without a review."""
        return self.state == "refused" and self.last_review_id is None
