"""A recorded run, and the keys that identify its calls."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sayso.guard.conversation import Case, Example, Message


@dataclass(frozen=True, slots=True)
class Run:
    """A recorded thread. `list_call_keys` gives the keys of `labels`, `weights` and `signals`.

    Attributes:
        id: The run's identifier.
        group: Runs of one group stay on the same side of every data split.
        model: The name of the model that proposed the calls.
        messages: The conversation.
        labels: Whether a person allowed each labelled call.
        weights: The inverse of the probability that each label was collected. The default is 1.
        signals: The value of each custom signal, for each call.
        metadata: The record's other keys.
        user: The person whose thread it was, if that is known.
        self_reviewed: The keys of the calls that `user` labelled without being a reviewer.
    """

    id: str
    group: str
    model: str = ""
    messages: tuple[Message, ...] = ()
    labels: Mapping[str, bool] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    signals: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    user: str = ""
    self_reviewed: frozenset[str] = frozenset()

    def cases(self) -> list[Case]:
        """Return the case of every call, in order."""
        return [self._build_case(*location) for location in self._locate_calls()]

    def examples(self) -> list[Example]:
        """Return the example of every labelled call, in order."""
        return [
            Example(
                self._build_case(key, message_index, call_index),
                self.labels[key],
                run=self.id,
                group=self.group,
                model=self.model,
                weight=self.weights.get(key, 1.0),
                is_self_reviewed=key in self.self_reviewed,
            )
            for key, message_index, call_index in self._locate_calls()
            if key in self.labels
        ]

    def _locate_calls(self) -> Iterator[tuple[str, int, int]]:
        keys = iter(list_call_keys(self.messages))
        for message_index, message in enumerate(self.messages):
            for call_index in range(len(message.calls)):
                yield next(keys), message_index, call_index

    def _build_case(self, key: str, message_index: int, call_index: int) -> Case:
        case = Case.from_messages(self.messages, message_index, call_index)
        return replace(case, signals=self.signals.get(key, {}), user=self.user)


def list_call_keys(messages: Sequence[Message]) -> list[str]:
    """Give each call of a conversation a unique key.

    Args:
        messages: The conversation.

    Returns:
        Each call's id, in order. An id that several calls share becomes `id#1`, `id#2` and so on.
    """
    call_ids = [call.id for message in messages for call in message.calls]
    total_counts, running_counts = Counter(call_ids), Counter[str]()
    keys = []
    for call_id in call_ids:
        running_counts[call_id] += 1
        is_unique = total_counts[call_id] == 1
        keys.append(call_id if is_unique else f"{call_id}#{running_counts[call_id]}")
    return keys
