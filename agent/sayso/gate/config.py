"""The versioned, storable configuration that an agent's verdicts depend on."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from pydantic import Field, ValidationInfo, computed_field, field_validator, model_validator

from sayso.gate._serialization import compute_digest
from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.mask import Mask
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Case, ValueFormat
from sayso.guard.policy import Policy
from sayso.guard.policy._v1 import PolicyV1


class ToolSpec(FrozenModel):
    """A tool's definition, as sent to the model.

    Attributes:
        description: The tool's description.
        parameters: The JSON Schema of its arguments.
    """

    description: str
    parameters: dict[str, Any]

    @cached_property
    def digest(self) -> str:
        """A hash of this definition. A certificate does not cover a tool whose digest changed."""
        return compute_digest(self.description, self.parameters)[:12]


class AgentConfig(FrozenModel):
    """An agent's configuration. Each verdict records the `version` that produced it.

    Attributes:
        agent: The agent's name. Agents that share a store learn separately.
        model: The name of the chat model.
        policy: The costs, rules and limits.
        tools: The tool definitions, by name.
        max_model_calls: The maximum number of model calls in one turn.
        max_retries: The maximum number of consecutive retries of invalid or refused calls.
        overdue_seconds: `Webhook.overdue_seconds`, or None if the agent has no webhook.
    """

    agent: str = "default"
    model: str = ""
    policy: Policy = Policy()
    tools: dict[str, ToolSpec] = Field(default_factory=dict)
    max_model_calls: int = Field(default=50, ge=1)
    max_retries: int = Field(default=3, ge=0)
    overdue_seconds: float | None = None

    @computed_field(exclude_if=lambda version: version == 1)  # type: ignore[prop-decorator]
    @property
    def rule_version(self) -> int:
        """The rule semantics of `policy`. It is part of `version`, so replay uses the same."""
        return 1 if isinstance(self.policy, PolicyV1) else 2

    @model_validator(mode="before")
    @classmethod
    def _apply_stored_rule_version(cls, data: Any, info: ValidationInfo) -> Any:
        """Parse `policy` as `PolicyV1` if stored JSON has no `rule_version`."""
        if not isinstance(data, dict):
            return data
        fields = dict(data)
        if fields.pop("rule_version", None) is None and info.mode == "json":
            fields["policy"] = PolicyV1.model_validate(fields.get("policy", {}))
        return fields

    @field_validator("policy")
    @classmethod
    def _expand_tool_costs(cls, policy: Policy) -> Policy:
        return policy.expand_tool_costs()

    @cached_property
    def version(self) -> str:
        """A hash of all fields, which identifies this configuration in a store."""
        return compute_digest(self.model_dump(mode="json"))[:16]

    @cached_property
    def input_schemas(self) -> dict[str, dict[str, Any]]:
        """The JSON Schema of each tool's arguments, by tool name."""
        return {name: tool.parameters for name, tool in self.tools.items()}

    def get_tool_digest(self, tool: str) -> str | None:
        """Look up the `ToolSpec.digest` of a tool.

        Args:
            tool: The tool's name.

        Returns:
            The digest, or None if `tool` is not in `tools`.
        """
        return self.tools[tool].digest if tool in self.tools else None

    def get_formats(self, tool: str) -> Mapping[str, ValueFormat]:
        """Return the argument formats that the policy or the schema of `tool` declares."""
        return self.policy.get_traits(tool, self.input_schemas.get(tool)).formats

    def add_traits(self, case: Case) -> Case:
        """Return `case` with what the policy and the schema declare about its tool."""
        return self.policy.add_traits(case, self.input_schemas.get(case.call.tool))

    def copy_with(self, **changes: object) -> AgentConfig:
        """Create a modified copy. Unlike `model_copy`, this recomputes `version`.

        Args:
            **changes: New field values, by field name.

        Returns:
            The validated copy.
        """
        fields = {name: getattr(self, name) for name in AgentConfig.model_fields}
        return AgentConfig.model_validate(fields | changes)

    def create_mask(self) -> Mask:
        """Create a mask for one case. Under `rule_version` 1 it detects no credentials."""
        detector = CredentialDetector([self.input_schemas]) if self.rule_version > 1 else None
        return Mask([self.policy], detector)

    def validate_policy_names(self, other_tool_names: Iterable[str] = ()) -> None:
        """Raise `InputError` if `policy` names what is not in `tools` or `other_tool_names`."""
        self.policy.validate_names(
            dict.fromkeys(other_tool_names)
            | {
                name: set(_iter_argument_paths(tool.parameters))
                for name, tool in self.tools.items()
            }
        )


def _iter_argument_paths(schema: Any, prefix: str = "") -> Iterator[str]:
    """Yield each dotted path that a rule may name. A final `*` matches any nested path."""
    if not isinstance(schema, dict):
        return
    branches = [branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, ())]
    branches += [schema["items"]] if "items" in schema else []
    for branch in branches:
        yield from _iter_argument_paths(branch, prefix)
    for name, property_schema in schema.get("properties", {}).items():
        yield prefix + name
        yield from _iter_argument_paths(property_schema, f"{prefix}{name}.")
    has_no_structure = not branches and "properties" not in schema
    if schema.get("additionalProperties") or (
        has_no_structure and schema.get("type", "object") == "object"
    ):
        yield prefix + "*"
