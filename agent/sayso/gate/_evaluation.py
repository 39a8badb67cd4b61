"""The interface between the gate and the evaluator that gives verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from sayso.gate._storage.samples import NewSample
from sayso.gate.config import AgentConfig
from sayso.gate.records import VerdictRecord
from sayso.guard._masking.mask import Mask, mask_case
from sayso.guard.conversation import Call, Case, Message
from sayso.guard.policy import Policy
from sayso.guard.policy.rules import Rule
from sayso.guard.verdict import RoutingInputs, Verdict


@dataclass(frozen=True, slots=True)
class Proposal:
    """A validated call that needs a verdict, with the strictest `rule` that it matches."""

    call: str
    thread: str
    case: Case
    rule: Rule | None
    config: AgentConfig
    # The unmasked calls that follow in the same reply. Their secrets may be in `case`.
    later_calls: Sequence[Call] = ()


@dataclass(frozen=True, slots=True)
class Evaluation:
    """A verdict and its inputs. Outside forks, the gate stores `sample` with the verdict."""

    verdict: Verdict
    routing_inputs: RoutingInputs = field(default_factory=RoutingInputs)
    sample: NewSample | None = None


class CallEvaluator(Protocol):
    # Whether an evaluation may wait for a model, so that parallel calls need a thread each.
    has_judge: bool

    def get_recorded_facts(self, call_id: str) -> Mapping[str, bool] | None:
        """Return the only facts that rules may read, or None to evaluate them now."""

    def evaluate_call(self, proposal: Proposal) -> Evaluation:
        """Score and route a call. No lock is held. If this raises, the call is asked."""


def build_case(
    messages: Sequence[Message],
    position: int,
    args: dict[str, Any],
    policy: Policy,
    mask: Mask | None = None,
    user: str = "",
) -> Case:
    """Build the guard's input for call `position` of the last message, with secrets masked."""
    case = Case.from_messages(messages, len(messages) - 1, position)
    return mask_case(replace(case, call=replace(case.call, args=args), user=user), policy, mask)


def rebuild_case(
    record: VerdictRecord,
    messages_by_step: Mapping[int, Message],
    config: AgentConfig,
    mask: Mask | None = None,
    user: str = "",
) -> Case:
    """Build the case on which `record` was evaluated. `mask` defaults to the mask of `setup`."""
    # A damaged record may hold an arbitrarily large range.
    last_step = max(messages_by_step, default=0)
    spans = (range(max(first, 1), min(last, last_step) + 1) for first, last in record.context)
    messages = [messages_by_step[i] for span in spans for i in span if i in messages_by_step]
    mask = mask or config.create_mask()
    case = build_case(messages, record.position, record.args, config.policy, mask, user)
    return replace(config.add_traits(case), signals=record.verdict.evidence.signals)
