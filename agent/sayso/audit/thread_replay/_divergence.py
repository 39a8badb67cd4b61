"""Compares a replayed call with its record. Wording, ids and times are ignored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from sayso.audit._descriptions import describe_record
from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.gate._digests import compute_call_id
from sayso.gate._serialization import to_json
from sayso.gate.records import DecisionRecord, EffectRecord, ReviewRecord, Step, VerdictRecord
from sayso.guard.base_model import FrozenModel

# Floating-point sums differ between machines in their last bits.
P_ALLOW_TOLERANCE = 1e-6


class Divergence(FrozenModel):
    """A difference in `what` at `step`. With no `replayed` value, `recorded` is the cause."""

    step: int
    what: str
    recorded: str
    replayed: str | None = None

    def __str__(self) -> str:
        prefix = f"step {self.step}, on {self.what}: "
        if self.replayed is None:
            return f"{prefix}{self.recorded}."
        return f"{prefix}the record has {self.recorded}, but the replay has {self.replayed}."


@dataclass(frozen=True, slots=True)
class CallComparator:
    """Guard versions and argument values are optional: an override or a mask changes them."""

    compares_guard: bool
    compares_values: bool

    def find_divergences(
        self, recorded: CallHistory, replayed: CallHistory, *, has_tool_message: bool
    ) -> Iterator[Divergence]:
        """Without a tool message, `recorded` may end early, as it does after a crash."""
        expected, actual = (self._get_verdict_fields(c.record) for c in (recorded, replayed))
        if _is_same_score(recorded.record.verdict.p_allow, replayed.record.verdict.p_allow):
            del expected["p_allow"]
        for what, value in expected.items():
            if value != actual[what]:
                before, after = to_json(value), to_json(actual[what])
                yield Divergence(step=recorded.step, what=what, recorded=before, replayed=after)
        step = recorded.step
        for old, new in zip_longest(recorded.events, replayed.events):
            step = old.id if old else step
            if (old or has_tool_message) and self._get_event_key(old) != self._get_event_key(new):
                before, after = (_describe_event(e, recorded.record.tool) for e in (old, new))
                after += ", on other arguments" if before == after else ""
                what = f"the {(old or new).kind}"
                yield Divergence(step=step, what=what, recorded=before, replayed=after)
                return

    def _get_verdict_fields(self, record: VerdictRecord) -> dict[str, object]:
        """Return the compared values, by their name in a `Divergence`."""
        verdict = record.verdict
        sources = [
            f"{source.argument} {source.value} from {source.origin}"
            if self.compares_values
            else f"{source.argument} from {source.origin}"
            for source in verdict.evidence.sources
        ]
        return {
            "p_allow": verdict.p_allow,
            "the route": verdict.route,
            "the tool": record.tool,
            "the arguments": record.args,
            "whether a rule decided": verdict.ruled,
            "the grant": verdict.grant,
            "the number of approvers": verdict.approvers,
            "the guard": verdict.guard if self.compares_guard else None,
            "the evidence": sources,
        }

    def _get_event_key(self, step: Step | None) -> tuple[object, ...]:
        match step and step.record:
            case ReviewRecord() as review:
                return review.event, review.route, review.by
            case DecisionRecord() as decision:
                digest = decision.digest if self.compares_values else None
                return decision.action, decision.by, decision.args, decision.final, digest
            case EffectRecord() as effect:
                return effect.state, effect.attempt
        return ()


def find_argument_divergences(log: ThreadLog) -> Iterator[Divergence]:
    """Find verdicts whose arguments differ from the model's, other than by type coercion.

    The tools' types are not stored, but a call's id is a digest of what the model wrote.
    """
    for call in log.calls.values():
        record, raw_args = call.record, log.get_proposed_call(call).args
        reply, position = log.messages[call.reply_step], record.position
        if record.turned_back or raw_args == record.args or reply.id is None:
            continue
        # Middleware may have recorded a copy of the reply, with arguments that it rewrote.
        copies = (m for m in log.messages.values() if m.id == reply.id and len(m.calls) > position)
        expected_ids = (
            compute_call_id(
                *(log.thread.id, message.notes.get("place") or reply.id, position),
                *(message.calls[position].tool, message.calls[position].args),
            )
            for message in chain([reply], copies)
        )
        if record.call not in expected_ids:
            before, after = to_json(record.args), to_json(raw_args)
            yield Divergence(step=call.step, what="the arguments", recorded=before, replayed=after)


def _is_same_score(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, abs_tol=P_ALLOW_TOLERANCE)


def _describe_event(step: Step | None, tool: str) -> str:
    if step is None or step.record is None:
        return "no further event"
    title, _, details = describe_record(step.record, tool)
    return f"“{'; '.join([title, *details]) if step.kind == 'decision' else title}”"
