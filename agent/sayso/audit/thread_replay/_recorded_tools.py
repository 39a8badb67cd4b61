"""A tool registry that repeats the recorded validation, because the tools' types are not stored."""

from collections.abc import Iterable
from typing import Any

from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.gate._digests import compute_call_digest
from sayso.gate._validation.arguments import (
    Arguments,
    InvalidArguments,
    ToolInput,
    check_argument_values,
    get_argument_defaults,
)
from sayso.gate._validation.tool_registry import ToolDefinition, ToolRegistry
from sayso.gate.config import AgentConfig, ToolSpec
from sayso.gate.records import INVALID_CALL_PREFIX


class RecordedTools(ToolRegistry):
    """The tools of `config`, with no functions.

    Recorded arguments validate as they did originally. Other arguments are validated by
    `live_tools` if that has an identical tool, and otherwise by the stored JSON Schema.
    """

    def __init__(self, config: AgentConfig, live_tools: ToolRegistry | None = None) -> None:
        super().__init__(ToolDefinition(name, spec) for name, spec in config.tools.items())
        self._live_tools = live_tools
        self._outcomes_by_digest: dict[str, Arguments | InvalidArguments] = {}
        # Equal inputs can validate to different values, which are returned in recorded order.
        self._queues_by_digest: dict[str, list[Arguments]] = {}

    def load_recorded_validations(self, log: ThreadLog, calls: Iterable[CallHistory]) -> None:
        """Remember how the arguments and edits of `calls` were validated."""
        self._queues_by_digest.clear()
        for call in calls:
            record, raw_args = call.record, log.get_proposed_call(call).args
            digest = compute_call_digest(record.tool, raw_args)
            # Only this prefix distinguishes an invalid call from a repeat of a rejected one.
            if record.turned_back and record.verdict.why.startswith(INVALID_CALL_PREFIX):
                message = record.verdict.why.removeprefix(INVALID_CALL_PREFIX)
                self._outcomes_by_digest[digest] = InvalidArguments(message)
                continue
            defaults = (
                get_argument_defaults(self.specs[record.tool]) if record.tool in self.specs else {}
            )
            for args in (record.args, *(d.args for d in call.decisions if d.args is not None)):
                arguments = Arguments(args, args, defaults | args)
                self._outcomes_by_digest[compute_call_digest(record.tool, args)] = arguments
            arguments = Arguments(raw_args, record.args, record.args | record.defaults)
            self._outcomes_by_digest[digest] = arguments
            self._queues_by_digest.setdefault(digest, []).append(arguments)

    def validate_arguments(
        self, tool: str, raw_args: Any, previous: Arguments | None = None
    ) -> Arguments:
        if tool in self.specs:
            check_argument_values(raw_args)
            digest = compute_call_digest(tool, raw_args)
            queue = self._queues_by_digest.get(digest) if previous is None else None
            outcome = queue.pop(0) if queue else self._outcomes_by_digest.get(digest)
            if isinstance(outcome, InvalidArguments):
                raise InvalidArguments(*outcome.args)
            if outcome is not None:
                return outcome
            if self._live_tools and self._live_tools.specs.get(tool) == self.specs[tool]:
                return self._live_tools.validate_arguments(tool, raw_args, previous)
        return super().validate_arguments(tool, raw_args, previous)

    def restore_input(self, tool: str, stored: Arguments, spec: ToolSpec | None) -> ToolInput:
        return ToolInput(stored.raw_args, stored.args, stored.full_args, stored.args)
