"""Determines how many of its parent's steps a fork copies, and which messages it rewrites."""

from collections.abc import Collection, Iterable
from typing import Any

from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.gate import limits
from sayso.gate._serialization import replace_surrogates
from sayso.gate._validation.arguments import check_argument_values
from sayso.gate.calls import FINAL_STATES
from sayso.gate.errors import NotFound
from sayso.gate.records import EffectRecord, MessageRecord, ReviewRecord, VerdictRecord
from sayso.guard._masking.mask import Mask
from sayso.guard.errors import InputError


class ForkPoint:
    """A fork of `parent` at `step`. It copies `copied_count` steps, which the changes adjust."""

    def __init__(self, parent: ThreadLog, step: int) -> None:
        if isinstance(step, bool) or not isinstance(step, int):
            raise InputError(f"`at` must be an integer step id; got {step!r}")
        if not 1 <= step <= (step_count := len(parent.steps)):
            thread = parent.thread.id
            raise NotFound(f'thread "{thread}" has no step {step}; it has {step_count:,} steps')
        self.parent, self.step = parent, (step := _skip_back_over_revocations(parent, step))
        self.rewritten_messages: dict[int, MessageRecord] = {}
        self.copied_count = self._find_consistent_end_step(step)

    def get_call(self, change_description: str) -> CallHistory:
        """Return the call that `step` belongs to. `change_description` is for the error."""
        if (call := self.parent.find_call_at(self.step)) is None:
            steps = ", ".join(str(c.step) for c in self.parent.calls_by_reply.get(self.step, ()))
            hint = f"the verdict of one (step {steps})" if steps else "a step of a call"
            raise InputError(
                f"step {self.step} is not part of a single call; "
                f"to change {change_description}, fork at {hint}"
            )
        return call

    def replace_message_text(self, text: str) -> None:
        if self.step not in self.parent.messages:
            kind = self.parent.steps[self.step - 1].kind
            raise InputError(f"step {self.step} is not a message; its kind is {kind}")
        text = replace_surrogates(
            limits.validate_text("the message", text, limits.MAX_MESSAGE_CHARS)
        )
        self._rewrite_message(self.step, text=text, blocks=None)

    def replace_arguments_and_rewind(self, args: Any, mask: Mask) -> None:
        """Rewrite the call's reply as if the model had proposed `args`, and rewind to it."""
        check_argument_values(args)
        call = self.get_call("the arguments")
        reply, position = self.parent.messages[call.reply_step], call.record.position
        calls, original = list(reply.calls), reply.calls[position]
        args = mask.restore_secrets(args, original.args)
        calls[position] = original.model_copy(update={"args": args})
        invalid = {k: v for k, v in reply.notes.get("invalid", {}).items() if k != original.id}
        notes = {"invalid": invalid} if invalid else {}
        notes |= {key: note for key, note in reply.notes.items() if key == "completion"}
        self._rewrite_message(call.reply_step, calls=tuple(calls), blocks=None, notes=notes)
        self.copied_count = self._find_consistent_end_step(call.reply_step)

    def rewind_to_pending_review(self) -> CallHistory:
        """End the copy while the call's review is pending, and return the call."""
        call = self.get_call("a decision")
        opening_steps = [s.id for s in call.events if getattr(s.record, "event", None) == "opened"]
        if not opening_steps:
            raise InputError(
                f"the call at step {self.step} had no review "
                f"({call.record.verdict.route}); fork with a policy that requires one"
            )
        kind = self.parent.steps[self.step - 1].kind
        if kind == "decision":
            self.copied_count = self.step - 1
        elif kind != "review":
            earlier_steps = (step for step in opening_steps if step <= self.step)
            self.copied_count = self._find_consistent_end_step(
                max(earlier_steps, default=opening_steps[0])
            )
        return call

    def rewind_before_execution(self, *, has_new_decision: bool) -> CallHistory:
        """End the copy before the call first started, and return the call."""
        call = self.get_call("a result")
        start_steps = [s.id for s in call.events if getattr(s.record, "state", None) == "started"]
        if start_steps:
            self.copied_count = min(self.copied_count, start_steps[0] - 1)
        elif call.result is not None and not has_new_decision:
            raise InputError(
                f"the call at step {self.step} never ran; approve it in the fork as well"
            )
        return call

    def rewind_before_verdict(self) -> None:
        """At a verdict, a review or a block, end the copy at the reply, to check the call again."""
        record = self.parent.steps[self.step - 1].record
        if (call := self.parent.find_call_at(self.step)) is None:
            return
        is_block = isinstance(record, EffectRecord) and call.record.verdict.route == "block"
        if is_block or isinstance(record, VerdictRecord | ReviewRecord):
            self.copied_count = min(self.copied_count, call.reply_step)

    def rewind_before_open_live_calls(self, live_tools: Collection[str]) -> bool:
        """Drop the verdicts and approvals of open calls of `live_tools`. Return True if any."""
        copied_calls = self.parent.get_prefix(self.copied_count).calls.values()
        live_calls = [call for call in copied_calls if call.record.tool in live_tools]
        reply_steps = [call.reply_step for call in live_calls if call.result is None]
        if not reply_steps:
            return False
        self.copied_count = min(reply_steps)
        for call in live_calls:
            if call.step > self.copied_count and call.attempt:
                raise InputError(
                    f"{call.record.tool} had already started by step {self.step}; to run it live "
                    f"once more, fork at the reply that proposed it, step {self.copied_count}"
                )
        return True

    def list_conversation_steps(self) -> list[int]:
        """Return the steps of the messages that form the model's input at the end of the copy."""
        parent, last_step = self.parent, _skip_back_over_revocations(self.parent, self.copied_count)
        if last_step not in parent.messages and (call := parent.find_call_at(last_step)):
            return parent.list_context_steps(call.record.context)
        for call in parent.calls.values():
            steps = parent.list_context_steps(call.record.context)
            if (
                last_step in steps
                and max(prefix := steps[: steps.index(last_step) + 1]) == last_step
            ):
                return prefix
        # No verdict's context includes the last message, so extend the latest context.
        enclosing_call = parent.enclosing_calls[last_step]
        message_steps = {
            step
            for step, call_id in parent.enclosing_calls.items()
            if step <= last_step and call_id == enclosing_call
        }
        calls = [
            call
            for call in parent.calls.values()
            if call.step <= last_step and call.reply_step in message_steps
        ]
        steps = parent.list_context_steps(calls[-1].record.context) if calls else []
        later_steps = (step for step in message_steps if not calls or step > calls[-1].step)
        return _extend_conversation(parent, steps, sorted(later_steps))

    def _rewrite_message(self, step: int, **changes: object) -> None:
        message = self.rewritten_messages.get(step, self.parent.messages[step])
        self.rewritten_messages[step] = message.model_copy(update=changes)

    def _find_consistent_end_step(self, step: int) -> int:
        """Return the first step, from `step` on, after which a log can consistently end."""
        while step < len(self.parent.steps) and self._requires_next_step(step):
            step += 1
        return step

    def _requires_next_step(self, step: int) -> bool:
        record, next_record = (s.record for s in self.parent.steps[step - 1 : step + 1])
        if isinstance(record, MessageRecord):
            next_role = getattr(next_record, "role", None)
            if record.role == "system":
                return next_role in ("system", "user", "tool")
            return record.role == next_role == "tool"
        if isinstance(next_record, EffectRecord):
            is_same_call = next_record.call == getattr(record, "call", None)
            return is_same_call and next_record.state in FINAL_STATES and not next_record.attempt
        if isinstance(next_record, VerdictRecord):
            return next_record.position > 0
        return isinstance(next_record, ReviewRecord) and next_record.event == "opened"


def _skip_back_over_revocations(log: ThreadLog, step: int) -> int:
    """A revocation can be written at any time, so it marks no position in the conversation."""
    while log.steps[step - 1].kind == "revocation":
        step -= 1
    return step


def _extend_conversation(log: ThreadLog, steps: list[int], later_steps: Iterable[int]) -> list[int]:
    """Append to `steps`. A new system prompt, or a regenerated reply, replaces the earlier one."""
    for step in later_steps:
        role = log.messages[step].role
        if role == "system":
            has_prompt = bool(steps) and log.messages[steps[0]].role == "system"
            steps[: 1 if has_prompt else 0] = [step]
        elif role == "assistant" and steps and log.messages[steps[-1]].role == "assistant":
            steps[-1] = step
        else:
            steps.append(step)
    return steps
