"""A gate's tools, and the validation of their arguments."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from sayso.gate._validation.arguments import (
    Arguments,
    InvalidArguments,
    ToolInput,
    validate_against_schema,
)
from sayso.gate._validation.pydantic_validator import PydanticValidator
from sayso.gate.config import ToolSpec
from sayso.guard.errors import InputError, format_suggestion
from sayso.guard.policy import Policy


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool, validated by `validator` if it has one and otherwise by `spec.parameters`.

    `injected_names` are parameters that a framework supplies, which no call may set.
    """

    name: str
    spec: ToolSpec
    validator: PydanticValidator | None = None
    injected_names: frozenset[str] = frozenset()
    function: Callable[..., Any] | None = None


class ToolRegistry:
    """An immutable set of tools, by name."""

    def __init__(self, definitions: Iterable[ToolDefinition]) -> None:
        self.definitions: dict[str, ToolDefinition] = {}
        for definition in definitions:
            if self.definitions.setdefault(definition.name, definition) is not definition:
                raise InputError(f'two tools are named "{definition.name}"; rename one')
        self.specs = {name: definition.spec for name, definition in self.definitions.items()}

    def validate_arguments(
        self, tool: str, raw_args: Any, previous: Arguments | None = None
    ) -> Arguments:
        """Validate `raw_args`, which may be an edit of `previous`. Raises `InvalidArguments`."""
        if (definition := self.definitions.get(tool)) is None:
            suggestion = format_suggestion(tool[:80], self.specs)
            raise InvalidArguments(f'there is no tool "{tool[:80]}"{suggestion}')
        if isinstance(raw_args, dict) and (injected := definition.injected_names & raw_args.keys()):
            raise InvalidArguments(f'{tool} has no argument "{min(injected)}"')
        if definition.validator:
            return definition.validator.validate_arguments(raw_args, previous)
        return validate_against_schema(definition.spec, raw_args)

    def restore_input(self, tool: str, stored: Arguments, spec: ToolSpec | None) -> ToolInput:
        """Return the input of a call that was validated under `spec`. Raises `InvalidArguments`."""
        if (definition := self.definitions.get(tool)) and definition.validator:
            is_changed = spec is None or spec.parameters != definition.spec.parameters
            return definition.validator.restore_input(stored, is_schema_changed=is_changed)
        full_args = self.validate_arguments(tool, stored.args).full_args
        return ToolInput(stored.args, stored.args, full_args, deepcopy(stored.args))

    def resolve_and_validate_function(
        self, tool: str, function: Callable[..., Any] | None
    ) -> Callable[..., Any]:
        """Return `function`, or else the one that defined `tool`. Refuse another tool's."""
        defining_function = self.definitions[tool].function if tool in self.definitions else None
        if (function := function or defining_function) is None:
            raise InputError(f'tool "{tool}" was defined by a schema, so pass its `function`')
        for definition in self.definitions.values():
            if definition.function == function and definition.name != tool:
                raise InputError(
                    f'`function` is that of "{definition.name}", but the call is of "{tool}"'
                )
        return function


@runtime_checkable
class ToolProvider(Protocol):
    """Supplies tools and a policy that can change at run time."""

    def get_snapshot(self) -> ToolSnapshot:
        """Return the same object until either changes. This must not use the store."""


@dataclass(frozen=True, slots=True)
class ToolSnapshot:
    """Tools and their policy at one time. As a `ToolProvider`, it never changes."""

    tools: ToolRegistry
    policy: Policy

    def get_snapshot(self) -> ToolSnapshot:
        return self
