"""Replaces secret arguments with placeholders wherever their values appear."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote, quote_plus

from sayso.guard._masking.credentials import (
    CredentialDetector,
    SchemaCursor,
    get_field_name,
    is_credential,
)
from sayso.guard._masking.embedded import (
    AUTHORIZATION_VALUE,
    find_embedded_credentials,
    may_embed_credentials,
)
from sayso.guard.conversation import Case
from sayso.guard.policy import Policy

_PLACEHOLDER_PATTERN = re.compile(r"\[secret \d+\]")
EDIT_NOTICE = "A person changed the arguments to "

# A secret shorter than this is masked in text only as a whole word: 123 is also part of 51234.
_MIN_SUBSTRING_LENGTH = 6
_MAX_DEPTH = 100
_NO_SCHEMA = SchemaCursor()
_NUMBER_OR_NONE = int | float | None


class Mask:
    """Maps each secret of one conversation to a fixed placeholder, such as `[secret 1]`.

    Equal values share a placeholder, so the scorer and reviewers can still compare them. An
    argument is secret if one of `policies` lists it, or if it is a credential for `detector`.
    `first_number` is the number of the first placeholder.
    """

    def __init__(
        self,
        policies: Iterable[Policy],
        detector: CredentialDetector | None = None,
        first_number: int = 1,
    ) -> None:
        self._detector, self._first_number = detector, first_number
        self._paths: dict[str, set[str]] = {}
        for policy in policies:
            for tool, settings in policy.tools.items():
                for path in settings.secret:
                    self._paths.setdefault(tool, set()).add(path.casefold())
        self._placeholders: dict[str, str] = {}
        self._spellings: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        """Whether no value has a placeholder yet."""
        return not self._placeholders

    @property
    def has_secrets(self) -> bool:
        """Whether any value is masked in text."""
        return bool(self._spellings)

    def register_argument_secrets(self, tool: str, args: Mapping[str, Any]) -> None:
        """Register the secrets in `args`, so that they are also masked in text."""
        self._replace_secret_arguments(tool, args)

    def register_data_secrets(self, data: Any, cursor: SchemaCursor = _NO_SCHEMA) -> None:
        """Register the credentials in JSON `data` other than a call. `cursor` is its schema."""
        self._register_and_mask_leaves(None, data, (), cursor)

    def mask_arguments(self, tool: str, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return `args` with its secret arguments, and registered secrets in text, masked."""
        masked_args = self._replace_secret_arguments(tool, args)
        return {name: self.mask_json(value) for name, value in masked_args.items()}

    def mask_text(self, text: str) -> str:
        return replace_spellings(text, self._spellings)

    def mask_json(self, value: Any) -> Any:
        """Return `value` with the registered secrets masked in every string."""
        if not self._spellings:
            return value
        if isinstance(value, Mapping):
            return {self.mask_json(key): self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_json(item) for item in value]
        return self.mask_text(value) if isinstance(value, str) else value

    def has_secret_fragment(self, fragment: str) -> bool:
        """Return whether `fragment` has a secret, or `_MIN_SUBSTRING_LENGTH` characters of one."""
        unmasked_text = _PLACEHOLDER_PATTERN.sub(" ", fragment)
        substrings = [
            unmasked_text[i : i + _MIN_SUBSTRING_LENGTH]
            for i in range(len(unmasked_text) - _MIN_SUBSTRING_LENGTH + 1)
        ]
        return self.mask_text(unmasked_text) != unmasked_text or any(
            p in s for s in self._spellings for p in substrings
        )

    def restore_secrets(self, edited: Any, original: Any) -> Any:
        """Replace the placeholders in `edited` with their secrets from `original`.

        A secret is restored only to an argument that contained it, so an edit cannot move it.
        """
        if isinstance(edited, Mapping):
            return {
                key: self.restore_secrets(item, _find_values_by_key(key, original))
                for key, item in edited.items()
            }
        if isinstance(edited, list):
            return [self.restore_secrets(item, original) for item in edited]
        if not isinstance(edited, str) or not _PLACEHOLDER_PATTERN.search(edited):
            return edited
        original_leaves = _list_scalars_outside_mappings(original)
        for leaf in original_leaves:
            if edited in (self._placeholders.get(format_leaf(leaf)), self.mask_json(leaf)):
                return leaf
        texts = [leaf for leaf in original_leaves if isinstance(leaf, str)]
        secrets = {p: s for s, p in self._spellings.items() if any(s in text for text in texts)}
        return _PLACEHOLDER_PATTERN.sub(lambda match: secrets.get(match[0], match[0]), edited)

    def _replace_secret_arguments(self, tool: str, args: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._detector is None and tool not in self._paths:
            return args
        cursor = self._detector.get_schema_cursor(tool) if self._detector else _NO_SCHEMA
        # Every earlier call is scanned at each step, and most have no credential.
        if not (cursor.schemas or tool in self._paths or _may_contain_credentials(args)):
            return args
        masked: Mapping[str, Any] = self._register_and_mask_leaves(tool, args, (), cursor)
        return masked

    def _register_and_mask_leaves(
        self,
        tool: str | None,
        value: Any,
        path: tuple[str, ...],
        cursor: SchemaCursor,
        has_credential_name: bool = False,
    ) -> Any:
        """Replace the secret leaves of `value`. In `path`, an empty name stands for a list item."""
        detector = self._detector
        if len(path) > _MAX_DEPTH:
            return value
        if isinstance(value, Mapping):
            return {
                key: self._register_and_mask_leaves(
                    tool,
                    item,
                    (*path, str(key)),
                    cursor if cursor.is_marked else cursor.select_property(str(key)),
                    has_credential_name
                    or (detector is not None and is_credential(get_field_name(value, key), item)),
                )
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            path = (*path, "")
            return [
                self._register_and_mask_leaves(tool, v, path, cursor, has_credential_name)
                for v in value
            ]
        if cursor.is_marked or (tool in self._paths and _is_path_listed(path, self._paths[tool])):
            return self._register_and_mask_secret(value)
        if has_credential_name:
            return self._mask_credential(tool, path, value)
        if detector and isinstance(value, str):
            for credential in find_embedded_credentials(value):
                self._mask_credential(tool, path, credential)
        return value

    def _mask_credential(self, tool: str | None, path: tuple[str, ...], leaf: Any) -> Any:
        if (
            tool is not None
            and self._detector
            and not self._detector.is_argument_accepted(tool, path[0])
        ):
            # An undeclared argument must not hide its value in the calls that people review.
            return self._get_or_create_placeholder(leaf)
        return self._register_and_mask_secret(leaf)

    def _register_and_mask_secret(self, leaf: Any) -> Any:
        """Return the placeholder of `leaf`, and mask `leaf` in text from now on."""
        placeholder, text = self._get_or_create_placeholder(leaf), format_leaf(leaf)
        is_new = placeholder is not leaf and self._spellings.get(text) != placeholder
        if is_new and not isinstance(leaf, bool):
            for spelling in list_escaped_spellings(text):
                self._spellings.setdefault(spelling, placeholder)
            if self._detector and (match := AUTHORIZATION_VALUE.fullmatch(text)):
                self._register_and_mask_secret(match[1])
        return placeholder

    def _get_or_create_placeholder(self, leaf: Any) -> Any:
        text = format_leaf(leaf)
        if leaf is None or not text or _PLACEHOLDER_PATTERN.fullmatch(text):
            return leaf
        number = self._first_number + len(self._placeholders)
        return self._placeholders.setdefault(text, f"[secret {number}]")


def mask_case(case: Case, policy: Policy, mask: Mask | None = None) -> Case:
    """Return `case` with the secrets of its call and of earlier calls masked.

    The default `mask` covers the arguments that `policy` lists, and credentials by name.
    """
    mask = mask or Mask([policy], CredentialDetector())
    tools: dict[str | None, str] = {}
    for message in case.before:
        for call in message.calls:
            tools[call.id] = call.tool
            mask.register_argument_secrets(call.tool, call.args)
        if message.role == "tool" and message.text.startswith(EDIT_NOTICE):
            mask.register_argument_secrets(
                tools.get(message.call_id, ""), _parse_edited_arguments(message.text)
            )
    mask.register_argument_secrets(case.call.tool, case.call.args)
    if mask.is_empty:
        return case
    before = tuple(
        replace(
            message,
            text=mask.mask_text(message.text),
            calls=tuple(
                replace(c, args=mask.mask_arguments(c.tool, c.args)) for c in message.calls
            ),
        )
        for message in case.before
    )
    args = mask.mask_arguments(case.call.tool, case.call.args)
    return replace(case, call=replace(case.call, args=args), before=before)


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER_PATTERN.search(text) is not None


def replace_spellings(text: str, spellings: Mapping[str, str]) -> str:
    """Replace each key of `spellings` in `text` with its placeholder, longest key first."""
    matches = [spelling for spelling in spellings if spelling in text]
    if not matches:
        return text
    patterns = [
        _build_spelling_pattern(spelling) for spelling in sorted(matches, key=len, reverse=True)
    ]
    alternation = "|".join([_PLACEHOLDER_PATTERN.pattern, *patterns])
    return re.sub(alternation, lambda match: spellings.get(match[0], match[0]), text)


def iterate_leaves(value: Any) -> Iterator[Any]:
    """Yield the scalars of a JSON value."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from iterate_leaves(item)
    else:
        yield value


def _may_contain_credentials(args: Mapping[str, Any]) -> bool:
    """Return False only if `args` are scalars whose names and text indicate no credential."""
    for name, value in args.items():
        if isinstance(value, str):
            if may_embed_credentials(value):
                return True
        elif not isinstance(value, _NUMBER_OR_NONE):
            return True
        if is_credential(get_field_name(args, name), value):
            return True
    return False


def _is_path_listed(path: tuple[str, ...], listed_paths: Iterable[str]) -> bool:
    dotted = "".join(f"{name.casefold()}." for name in path if name)
    return any(dotted.startswith(f"{listed}.") for listed in listed_paths)


def _parse_edited_arguments(result: str) -> dict[str, Any]:
    """Return the edited arguments that the tool message `result` reports, if any."""
    if result.startswith(EDIT_NOTICE + "{"):
        with suppress(ValueError, RecursionError):
            return dict(json.JSONDecoder().raw_decode(result, len(EDIT_NOTICE))[0])
    return {}


def format_leaf(leaf: Any) -> str:
    """Return the canonical text of `leaf`, which is equal for 1234, 1234.0 and "1234"."""
    return str(leaf).removesuffix(".0") if isinstance(leaf, float) else str(leaf).strip()


def list_escaped_spellings(text: str) -> list[str]:
    """Return `text` and its escaped forms in JSON, a Python literal and a URL."""
    literals = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
    raw = text.encode(errors="replace")
    return [text, *(form[1:-1] for form in literals), quote(raw, safe=""), quote_plus(raw)]


def _build_spelling_pattern(spelling: str) -> str:
    literal = re.escape(spelling)
    if len(spelling) >= _MIN_SUBSTRING_LENGTH:
        return literal
    return rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt])){literal}(?![A-Za-z0-9])"


def _find_values_by_key(name: str, original: Any) -> list[Any]:
    """Return the values under the key `name` in `original`, or in its items if it is a list."""
    if isinstance(original, list):
        return [child for item in original for child in _find_values_by_key(name, item)]
    return [original[name]] if isinstance(original, Mapping) and name in original else []


def _list_scalars_outside_mappings(value: Any) -> list[Any]:
    """Return the scalars in nested lists, skipping mappings."""
    if isinstance(value, list):
        return [leaf for item in value for leaf in _list_scalars_outside_mappings(item)]
    return [] if isinstance(value, Mapping) else [value]
