"""Resume values in the format of LangChain's human-in-the-loop decisions."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sayso.gate.records import Remember
from sayso.gate.review import ACTIONS, Decision, Review
from sayso.guard.errors import InputError, format_validation_error


class NotADecision(InputError):
    """A resume value does not have the format of a decision."""


class _EditedAction(BaseModel):
    name: str
    args: dict[str, Any]


class ResumeDecision(BaseModel):
    """LangChain's decision, with an optional author (`by`), review id and `remember`."""

    type: Literal["approve", "edit", "reject", "respond", "done", "rerun"]
    edited_action: _EditedAction | None = None
    message: str | None = None
    by: str | None = None
    review: str | None = None
    remember: Remember | None = None

    def to_decision(self, review: Review, user: str | None) -> Decision:
        """Convert to a decision on `review`. An authenticated `user` overrides `by`."""
        edit = self.edited_action
        if self.review not in (None, review.id):
            raise InputError(f"the resume value is for another review; expected {review.id}")
        if (self.type == "edit") != (edit is not None):
            raise InputError('"edited_action" must be set if and only if "type" is "edit"')
        if edit is not None and edit.name != review.tool:
            raise InputError(f"an edit cannot change the tool, which is {review.tool}")
        by = user or self.by or review.owner or "user"
        args = edit.args if edit else None
        return Decision(self.type, by, self.message or "", args, remember=self.remember)


def parse_resume_decision(value: Any) -> ResumeDecision:
    """Parse one decision, or a batch of one. Raises `NotADecision`."""
    match value:
        case {"decisions": [decision]}:
            value = decision
    if isinstance(value, dict) and "args" in value:
        raise NotADecision(
            'new arguments go in an edit: "edited_action": {"name": ..., "args": ...}'
        )
    try:
        return ResumeDecision.model_validate(value)
    except ValidationError as error:
        raise NotADecision(f"not a decision: {format_validation_error(error)}") from None


def build_response_schema(review: Review, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of the decisions on `review`, in LangChain's layout."""
    definitions = {
        "EditedAction": _make_object_schema(
            name=_make_constant_schema(review.tool), args=parameters
        )
    }
    mapping = {}
    for action in ACTIONS[review.kind]:
        required: dict[str, Any] = {"type": _make_constant_schema(action)}
        if action == "edit":
            required["edited_action"] = {"$ref": "#/$defs/EditedAction"}
        elif action == "respond":
            required["message"] = {"type": "string"}
        schema = _make_object_schema(**required)
        if action in ("reject", "done"):
            schema["properties"]["message"] = {"type": "string"}
        definitions[name := f"{action.title()}Decision"] = schema
        mapping[action] = f"#/$defs/{name}"
    return {
        "$defs": parameters.get("$defs", {}) | definitions,
        "discriminator": {"propertyName": "type", "mapping": mapping},
        "oneOf": [{"$ref": reference} for reference in mapping.values()],
    }


def _make_object_schema(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _make_constant_schema(text: str) -> dict[str, Any]:
    return {"type": "string", "const": text}
