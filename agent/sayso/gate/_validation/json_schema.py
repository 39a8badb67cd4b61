"""Validates a value against a JSON Schema, with ECMA-262 patterns and no remote references."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sayso.gate._validation.patterns import PatternError, PatternMatcher

if TYPE_CHECKING:
    from jsonschema import ValidationError

JsonSchema = Mapping[str, Any]

_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA_KEYWORDS = ("const", "enum", "default", "examples")


def find_schema_error(schema: JsonSchema, value: Any) -> ValidationError | None:
    """Return the most relevant error of `value`. A schema that cannot be applied is an error."""
    from jsonschema import ValidationError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import extend, validator_for
    from referencing import Registry

    matcher = PatternMatcher()

    def check_pattern(_: Any, pattern: str, text: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(text, str) and not matcher.search(pattern, text):
            yield ValidationError(f"{text!r} does not match {pattern!r}")

    try:
        validator = extend(validator_for(schema), {"pattern": check_pattern})  # type: ignore[no-untyped-call]
        resolved = _PatternPropertyResolver(matcher, value).expand_pattern_properties(schema)
        error: ValidationError | None = best_match(
            validator(resolved, registry=Registry()).iter_errors(value)
        )
    except PatternError as failure:
        return ValidationError(str(failure))
    except Exception as failure:
        # A malformed schema raises whatever its keyword's implementation happens to raise.
        return ValidationError(f"the tool's schema is malformed: {type(failure).__name__}")
    return error


class _KeyPattern(str):
    """A Python pattern for a fixed set of keys. Error messages show the `source` pattern."""

    source: str

    def __repr__(self) -> str:
        return repr(self.source)


class _PatternPropertyResolver:
    """Replaces each `patternProperties` key with the keys of `value` that it matches.

    jsonschema passes those keys to `re` in three keywords, which cannot all be overridden.
    """

    def __init__(self, matcher: PatternMatcher, value: Any) -> None:
        self._matcher, self._value = matcher, value

    def expand_pattern_properties(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return [self.expand_pattern_properties(item) for item in schema]
        if not isinstance(schema, Mapping):
            return schema
        resolved = {}
        for keyword, content in schema.items():
            if keyword in _SCHEMA_MAPS and isinstance(content, Mapping):
                resolved[keyword] = {
                    k: self.expand_pattern_properties(v) for k, v in content.items()
                }
            elif keyword in _DATA_KEYWORDS:
                resolved[keyword] = content
            # On reaching "$schema", jsonschema would revert to its own "pattern" keyword.
            elif keyword != "$schema":
                resolved[keyword] = self.expand_pattern_properties(content)
        if patterns := resolved.get("patternProperties"):
            resolved["patternProperties"] = {
                self._build_matching_keys_pattern(pattern, index): subschema
                for index, (pattern, subschema) in enumerate(patterns.items())
            }
        return resolved

    def _build_matching_keys_pattern(self, pattern: str, index: int) -> _KeyPattern:
        keys = [re.escape(key) for key in self._keys if self._matcher.search(pattern, key)]
        # `index` keeps two patterns distinct when they match the same keys.
        resolved = _KeyPattern(rf"(?#{index})\A(?:{'|'.join(keys) if keys else '(?!)'})\Z")
        resolved.source = pattern
        return resolved

    @cached_property
    def _keys(self) -> set[str]:
        keys: set[str] = set()
        stack = [self._value]
        while stack:
            if isinstance(item := stack.pop(), Mapping):
                keys.update(item)
                stack += item.values()
            elif isinstance(item, list):
                stack += item
        return keys
