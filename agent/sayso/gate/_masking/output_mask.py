"""Masks the fields of a thread's records, reviews and events for output."""

import dataclasses
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, get_origin

from pydantic import BaseModel

from sayso.gate._serialization import to_json
from sayso.gate.config import AgentConfig
from sayso.gate.records import DecisionRecord, EffectRecord, MessageRecord, Step, VerdictRecord
from sayso.gate.review import Review
from sayso.guard._masking.credentials import CredentialDetector, SchemaCursor
from sayso.guard._masking.embedded import iter_damaged_json_fields
from sayso.guard._masking.mask import (
    Mask,
    format_leaf,
    iterate_leaves,
    list_escaped_spellings,
    replace_spellings,
)
from sayso.guard.verdict import Evidence, Precedent, Source

# Every other field is masked, so a new field of a record is masked by default.
_IDENTIFIER_FIELDS = frozenset(
    {"id", "call", "call_id", "review", "reviews", "thread", "message", "interrupt", "namespace"}
    | {"tool", "setup", "guard", "digest", "role", "state", "served", "signals", "argument"}
    | {"by", "reviewers", "approved_by", "cancelled_by", "grant"}
)
_ARGUMENT_FIELDS = frozenset({"args", "defaults", "proposed"})
# The only fields that can need a change while the thread itself has no secret.
_PRECEDENT_FIELDS = frozenset({"record", "verdict", "evidence", "precedents", "review"})
_MIN_INVALID_VALUE_CHARS = 4
_MIN_TRUNCATED_CHARS = 6

_Call = tuple[str, Mapping[str, Any]]


class OutputMask(Mask):
    """The secrets of a thread, as `build_thread_mask` collects them.

    Args:
        configs: The configurations whose policies and tool schemas mark arguments as secret.
        histories: The steps of the thread, and then those of each related thread.
        quotable_threads: If set, precedents from any other thread are dropped.
    """

    def __init__(
        self,
        configs: Sequence[AgentConfig],
        histories: Iterable[Iterable[Step]],
        quotable_threads: Collection[str] | None = None,
    ) -> None:
        self._policies = [config.policy for config in configs]
        super().__init__(self._policies, CredentialDetector([c.input_schemas for c in configs]))
        self._quotable_threads = quotable_threads
        self._tools_by_call: dict[str, str] = {}
        self._invalid_calls: list[_Call] = []
        self._masked_errors: dict[str, str] = {}
        self._valid_calls: list[_Call] = []
        self._validation_errors: list[tuple[_Call, str]] = []
        for steps in histories:
            self._register_secrets_from_steps(steps)
        if self._validation_errors or not self.is_empty:
            self._register_invalid_call_secrets()

    def apply[T](self, value: T) -> T:
        """Return a masked copy of text, JSON data, a step, a record, a review or an event."""
        masked: T = self._mask_value(value, "")
        return masked

    def mask_arguments(self, tool: str, args: Mapping[str, Any]) -> dict[str, Any]:
        """Mask a call's arguments. Every value of an invalid call is masked."""
        if (tool, args) in self._invalid_calls:
            return {
                self.mask_text(name): self._mask_all_leaves(value) for name, value in args.items()
            }
        return super().mask_arguments(tool, args)

    def mask_text(self, text: str) -> str:
        """Mask the secrets, and the values in validation errors, that `text` quotes."""
        for error, masked in self._masked_errors.items():
            text = text.replace(error, masked)
        return super().mask_text(text)

    def mask_error(self, message: str) -> str:
        """Mask an error `message`, which may be truncated in the middle of a secret."""
        return _mask_whole_and_truncated_secrets(message, self._spellings)

    def ends_with_secret_prefix(self, text: str) -> bool:
        """Return whether more text after `text` could complete a secret."""
        return _find_trailing_secret_prefix(text, self._spellings, 1) is not None

    def _register_secrets_from_steps(self, steps: Iterable[Step]) -> None:
        replies: dict[int, MessageRecord] = {}
        schemas: dict[str, list[dict[str, Any]]] = {}
        for step in steps:
            match record := step.record:
                case MessageRecord():
                    replies[step.id] = record
                    for call in record.calls:
                        discarded = record.notes.get("discarded", {}).get(call.id, "")
                        for args in (call.args, *iter_damaged_json_fields(discarded)):
                            self.register_argument_secrets(call.tool, args)
                case VerdictRecord():
                    self._tools_by_call[record.call] = record.tool
                    self.register_argument_secrets(record.tool, record.args)
                    reply = replies.get(record.context[-1][1]) if record.context else None
                    proposed = [c.args for c in reply.calls][record.position :][:1] if reply else []
                    if record.turned_back and not record.args:
                        why = record.verdict.why
                        self._validation_errors += [((record.tool, a), why) for a in proposed]
                    else:
                        self._valid_calls += [(record.tool, a) for a in (record.args, *proposed)]
                case EffectRecord(suspension=suspension) if suspension:
                    schemas[record.call] = list(filter(None, [suspension.response_schema]))
                    self.register_data_secrets(suspension.question)
                case DecisionRecord():
                    cursor = SchemaCursor.from_roots(schemas.get(record.call, ()))
                    self.register_data_secrets(record.answer, cursor)
                    if record.args is not None:
                        tool = self._tools_by_call.get(record.call, "")
                        self.register_argument_secrets(tool, record.args)
                        self._valid_calls.append((tool, record.args))

    def _register_invalid_call_secrets(self) -> None:
        """Any value of an invalid call can be a credential under a wrong name.

        It is masked in the call and its error. It is masked in other text too, unless a valid call
        shows it: otherwise a model could hide an argument from a reviewer with an invalid call.
        """
        for (tool, args), error in self._validation_errors:
            if (tool, args) not in self._valid_calls:
                self._invalid_calls.append((tool, args))
                spellings = {
                    spelling: placeholder
                    for leaf in iterate_leaves(args)
                    if (placeholder := self._get_or_create_placeholder(leaf)) is not leaf
                    and not isinstance(leaf, bool)
                    for spelling in list_escaped_spellings(format_leaf(leaf))
                }
                self._masked_errors[error] = _mask_whole_and_truncated_secrets(error, spellings)
        candidates = [
            text
            for text in self._placeholders
            if text not in self._spellings and len(text) >= _MIN_INVALID_VALUE_CHARS
        ]
        if candidates:
            visible_args = [self._replace_secret_arguments(*call) for call in self._valid_calls]
            leaves = iterate_leaves(visible_args)
            visible_text = "\0".join(map(format_leaf, leaves))
            for text in candidates:
                if text not in visible_text and text not in ("True", "False"):
                    self._register_and_mask_secret(text)

    def _mask_value(self, value: Any, tool: str) -> Any:
        match value:
            case str():
                return self.mask_text(value)
            case Review():
                args_json = to_json(self.mask_arguments(value.tool, json.loads(value.args_json)))
                return value._replace(args_json=args_json, why=self.mask_text(value.why))
            case Source():
                return self._mask_source(value)
            case Precedent():
                # A separate mask, because these secrets belong to another thread.
                args = Mask(self._policies, self._detector).mask_arguments(value.tool, value.args)
                return value.model_copy(update={"args": self.mask_json(args)})
            case BaseModel():
                return self._mask_model(value, tool)
            case tuple():
                return tuple(self._mask_value(item, tool) for item in value)
            case list() | dict():
                return self._mask_data(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            return dataclasses.replace(value, **self._mask_fields(value, names, tool))
        return value

    def _mask_model(self, model: BaseModel, tool: str) -> BaseModel:
        fields = type(model).model_fields
        names = [n for n, field in fields.items() if get_origin(field.annotation) is not Literal]
        changes = self._mask_fields(model, names, tool)
        changes |= {n: self._mask_data(changes[n]) for n in changes if fields[n].annotation is Any}
        match model:
            case MessageRecord():
                notes = changes["notes"] = dict(changes.get("notes", model.notes))
                notes.pop("discarded", None)
                if changes.get("calls", model.calls) != model.calls:
                    # With these, a short secret could be guessed from the call's id, a digest.
                    changes["id"] = None
                    notes.pop("place", None)
            case DecisionRecord() if self.has_secrets:
                # A short secret could be guessed from the digest of the arguments that held it.
                changes["digest"] = ""
            case Evidence() if (threads := self._quotable_threads) is not None:
                changes["precedents"] = tuple(p for p in changes["precedents"] if p.run in threads)
                if len(changes["precedents"]) < len(model.precedents):
                    changes["judge"] = model.copy_without_judge_reason().judge
        return model.model_copy(update=changes)

    def _mask_fields(self, owner: Any, names: Iterable[str], tool: str) -> dict[str, Any]:
        review = getattr(owner, "review", None)
        tool = getattr(review if isinstance(review, Review) else owner, "tool", None) or tool
        tool = tool or self._tools_by_call.get(getattr(owner, "call", ""), "")
        changes = {}
        for name in names:
            value = getattr(owner, name)
            if name in _ARGUMENT_FIELDS and isinstance(value, dict):
                changes[name] = self.mask_arguments(tool, value)
            elif (name in _IDENTIFIER_FIELDS and not isinstance(value, Review)) or (
                self.is_empty and name not in _PRECEDENT_FIELDS
            ):
                continue
            elif name == "grounds":
                changes[name] = {key: self.mask_json(item) for key, item in value.items()}
            elif name == "notes":
                changes[name] = {
                    key: note if key in ("call", "state", "place") else self._mask_data(note)
                    for key, note in value.items()
                }
            else:
                changes[name] = self._mask_value(value, tool)
        return changes

    def _mask_data(self, data: Any) -> Any:
        # Free-form data, such as a provider's copy of a call, can hold a secret as a number.
        if isinstance(data, dict):
            if any(data == args for _, args in self._invalid_calls):
                return self._mask_all_leaves(data)
            return {self.mask_json(key): self._mask_data(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._mask_data(item) for item in data]
        if isinstance(data, int | float) and (masked := self.mask_text(str(data))) != str(data):
            return masked
        return self._mask_value(data, "")

    def _mask_all_leaves(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.mask_json(key): self._mask_all_leaves(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_all_leaves(item) for item in value]
        return self._get_or_create_placeholder(value)

    def _mask_source(self, source: Source) -> Source:
        # A truncated quotation can hold a part of a secret, which `mask_text` would miss.
        value = self.mask_text(source.value)
        changes = {"value": "[secret]" if self.has_secret_fragment(value) else value}
        if self.has_secret_fragment(source.lead + source.match + source.trail):
            changes |= {"lead": "", "match": changes["value"], "trail": ""}
        return source.model_copy(update=changes)


def _mask_whole_and_truncated_secrets(text: str, spellings: Mapping[str, str]) -> str:
    text = replace_spellings(text, spellings)
    if (match := _find_trailing_secret_prefix(text, spellings, _MIN_TRUNCATED_CHARS)) is None:
        return text
    start, spelling = match
    return text[:start] + spellings[spelling]


def _find_trailing_secret_prefix(
    text: str, spellings: Iterable[str], min_chars: int
) -> tuple[int, str] | None:
    # The result is the first index at which `text[index:]` starts a spelling, and that spelling.
    matches = []
    for spelling in spellings:
        start = max(0, len(text) - len(spelling))
        while (start := text.find(spelling[:min_chars], start)) >= 0:
            if spelling.startswith(text[start:]):
                matches.append((start, spelling))
                break
            start += 1
    return min(matches, default=None)
