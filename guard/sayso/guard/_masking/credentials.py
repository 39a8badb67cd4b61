"""Detection of credential arguments, by name or by a mark in the tool's JSON Schema."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

Schema = Mapping[str, Any]

# The patterns match a name's words, in lower case and joined by spaces. Only the last words count,
# so `db_password` is a credential and `password_length` is not.
_CREDENTIAL_NAME = re.compile(
    r"(pass ?words?|passwd|pass ?phrase|pass ?code|secrets?|credentials?|authorization"
    r"|(api|secret|private|access|signing|encryption|licen[cs]e|ssh|master|auth|account"
    r"|subscription|session|client|app|consumer) ?keys?"
    r"|(access|refresh|auth|api|bearer|session|id) ?token|(access|refresh|auth|api) tokens"
    r"|\b(auth|bearer|creds|cookies?|jwt|t?otp|cvv|cvc|pw|mnemonic|(seed|recovery) phrase)"
    r"|\b(t?otp|mfa|2 fa|security|recovery|verification) code"
    r"|(^|\b(db|smtp|user|admin|ftp|ssh|proxy) )pass)$"
)
_CURSOR_NAME = re.compile(
    r"\b(page|next|continuation|pagination|cursor|sync|idempotency|max|min|per|start|stop|end"
    r"|bos|eos|pad|from|to) token$"
)
_CONNECTION_NAME = re.compile(r"(?i)(dsn|conn(ection)?_?str(ing)?|(database|db)_?ur[il])$")
_NAME_SUFFIX = re.compile(r"( (\d+|value|hash|pem|base|b|confirm|confirmation|header))+$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ANY_VALUE = re.compile("")
# These names are credentials only if the value matches too. A currency symbol, a hardware pin
# number and a working directory do not match.
_AMBIGUOUS_NAMES = (
    (re.compile(r"\btoken$"), re.compile(r"(?![A-Z]{2,6}$)")),
    (re.compile(r"\bpin( code| number)?$"), re.compile(r"\d{4,}$|(?=.*\d)[\w -]{6,}$")),
    (re.compile(r"\bpwd$"), re.compile(r"(?![/~.]|[A-Za-z]:\\)")),
)


def is_credential(name: str, value: Any) -> bool:
    """Return whether `name` is a common name for a credential, and `value` could be one."""
    pattern = _get_credential_value_pattern(name[-100:])
    if pattern is None or isinstance(value, bool):
        return False
    return pattern is _ANY_VALUE or pattern.match(str(value)) is not None


def declares_credential(schema: Any) -> bool:
    """Return whether a JSON Schema has a property, at any depth, that is meant for a credential."""
    if isinstance(schema, list):
        return any(map(declares_credential, schema))
    if not isinstance(schema, Mapping):
        return False
    properties = schema.get("properties")
    has_credential_name = isinstance(properties, Mapping) and any(
        (_get_credential_value_pattern(name[-100:]) or _CONNECTION_NAME.search(name))
        and not (isinstance(subschema, Mapping) and subschema.get("type") == "boolean")
        for name, subschema in properties.items()
    )
    return (
        has_credential_name or _is_marked_secret(schema) or declares_credential([*schema.values()])
    )


def get_field_name(mapping: Mapping[Any, Any], key: Any) -> str:
    """Return `key`, or for a name-value pair such as an HTTP header, the pair's name."""
    return str(mapping.get("name", mapping.get("key", key)) if key == "value" else key)


@lru_cache(maxsize=4096)
def _get_credential_value_pattern(name: str) -> re.Pattern[str] | None:
    words = _NAME_SUFFIX.sub("", " ".join(_WORD.findall(name)).lower())
    if _CREDENTIAL_NAME.search(words):
        return _ANY_VALUE
    if _CURSOR_NAME.search(words):
        return None
    return next((value for pattern, value in _AMBIGUOUS_NAMES if pattern.search(words)), None)


@dataclass(frozen=True, slots=True)
class SchemaCursor:
    """The subschemas that apply to one value, each paired with its root schema for `$ref`."""

    schemas: tuple[tuple[Schema, Schema], ...] = ()

    @classmethod
    def from_roots(cls, roots: Iterable[Schema]) -> Self:
        return cls._expand((root, root) for root in roots if _has_marked_subschema(root))

    @property
    def is_marked(self) -> bool:
        return bool(self.schemas) and any(_is_marked_secret(schema) for schema, _ in self.schemas)

    def select_property(self, name: str) -> Self:
        if not self.schemas:
            return self
        return self._expand(
            (child, root)
            for schema, root in self.schemas
            for child in _get_property_schemas(schema, name)
        )

    @classmethod
    def _expand(cls, schemas: Iterable[tuple[Any, Schema]]) -> Self:
        """Add references, alternatives and array items, which all describe the same path."""
        stack, expanded = list(schemas), dict[int, tuple[Schema, Schema]]()
        while stack:
            schema, root = stack.pop()
            if isinstance(schema, list):
                stack += [(item, root) for item in schema]
            elif isinstance(schema, Mapping) and id(schema) not in expanded:
                expanded[id(schema)] = schema, root
                keywords = ("anyOf", "oneOf", "allOf", "then", "else", "items", "prefixItems")
                stack += [(schema[keyword], root) for keyword in keywords if keyword in schema]
                stack.append((resolve_reference(root, schema.get("$ref")), root))
        return cls(tuple(expanded.values()))


class CredentialDetector:
    """Looks up tools in `catalogs`, each of which maps tool names to their input schemas."""

    def __init__(self, catalogs: Sequence[Mapping[str, Schema]] = ()) -> None:
        self._catalogs = catalogs
        self._cursors: dict[str, SchemaCursor] = {}

    def get_schema_cursor(self, tool: str) -> SchemaCursor:
        if tool not in self._cursors:
            self._cursors[tool] = SchemaCursor.from_roots(self._get_schemas(tool))
        return self._cursors[tool]

    def is_argument_accepted(self, tool: str, name: str) -> bool:
        """Return whether a valid call of `tool` can have an argument `name`."""
        return not self._catalogs or any(
            schema.get("additionalProperties") is not False or name in schema.get("properties", ())
            for schema in self._get_schemas(tool)
        )

    def _get_schemas(self, tool: str) -> Iterator[Schema]:
        return (catalog[tool] for catalog in self._catalogs if tool in catalog)


def _is_marked_secret(schema: Schema) -> bool:
    return schema.get("format") == "password" or schema.get("writeOnly") is True


def _has_marked_subschema(schema: Any) -> bool:
    if isinstance(schema, Mapping):
        return _is_marked_secret(schema) or any(map(_has_marked_subschema, schema.values()))
    return isinstance(schema, list) and any(map(_has_marked_subschema, schema))


def _get_property_schemas(schema: Schema, name: str) -> list[Any]:
    properties, patterns = schema.get("properties"), schema.get("patternProperties")
    if isinstance(properties, Mapping) and name in properties:
        return [properties[name]]
    # No pattern is evaluated: a mark under any of them applies to every undeclared name.
    pattern_schemas = list(patterns.values()) if isinstance(patterns, Mapping) else []
    return [schema.get("additionalProperties"), *pattern_schemas]


def resolve_reference(root: Schema, reference: Any) -> Any:
    """Return the subschema of `root` that the local `$ref` value `reference` names, or None."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    target: Any = root
    for part in reference.split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, Mapping) else None
    return target
