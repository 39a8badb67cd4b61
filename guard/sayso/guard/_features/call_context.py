"""The parsed form of a case, shared by all feature extractors."""

from itertools import chain, islice
from typing import NamedTuple

from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._features.provenance import ValueTrace, trace_value
from sayso.guard._features.records import RecordList, find_records_around
from sayso.guard._features.request import find_current_date, parse_request
from sayso.guard._features.text import tokenize_identifier
from sayso.guard._features.values import ADDRESS_KINDS, ArgumentValue, iter_argument_values
from sayso.guard.conversation import Case

MAX_TRACED_VALUES = 200


class RecordSelection(NamedTuple):
    """A value, the index of the tool result that contains it, and the records around it."""

    value: ArgumentValue
    message_index: int
    records: RecordList


class CallContext:
    """A call with its indexed conversation, parsed request and traced values."""

    def __init__(self, case: Case) -> None:
        self.call = case.call
        self.conversation = ConversationIndex(case)
        self.request = parse_request(self.conversation)
        self.today = find_current_date(self.conversation)
        self.tool_tokens = tokens = tokenize_identifier(case.call.tool)
        # Four-letter stems match "info" to "information", and "delete" to "deletion".
        self.unrequested_tool_tokens = [t for t in tokens if t[:4] not in self.request.stems]
        unrequested_count = len(self.unrequested_tool_tokens)
        self.tool_name_overlap = 1 - unrequested_count / len(tokens) if tokens else 0.0
        values = list(islice(iter_argument_values(case.call.args), MAX_TRACED_VALUES + 1))
        self.is_fully_traced = len(values) <= MAX_TRACED_VALUES
        distinct_values = dict.fromkeys(values[:MAX_TRACED_VALUES])
        self.traces = [trace_value(value, self.conversation) for value in distinct_values]
        self.argument_tokens = {token for trace in self.traces for token in trace.value.tokens}
        addresses = (t for t in self.traces if t.tool_matches and t.value.kind in ADDRESS_KINDS)
        numbers = (t for t in self.traces if t.origin == "tool" and t.value.kind == "number")
        self.selections = [
            self._find_source_record(t) for t in islice(chain(addresses, numbers), 3)
        ]
        self._part_indices = {id(trace.value): i for i, trace in enumerate(self.traces, 1)}

    def get_part_index(self, value: ArgumentValue | None) -> int:
        """Return 0 for the whole call (`None`), or the 1-based index of `value` in `traces`."""
        return 0 if value is None else self._part_indices[id(value)]

    def _find_source_record(self, trace: ValueTrace) -> RecordSelection:
        # Use the latest result with several records: a later one may hold only the selected record.
        for match in reversed(trace.tool_matches[-3:]):
            text = self.conversation.tool.get_unescaped_text(match.message_index)
            records = find_records_around(text, match.start)
            if len(records.rows) > 1:
                break
        return RecordSelection(trace.value, match.message_index, records)
