"""The collector of one check's derivations."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple


class DerivationType(IntEnum):
    """Determines how much evidence a derivation needs. `counts.py` has the constants."""

    RULE = 0
    """A relation to the conversation. It starts from its record on all arguments of one kind."""
    EVIDENT_RULE = 1
    """A rule that leaves no choice, such as the only date in the request. It starts reliable."""
    CUED_RULE = 2
    """A rule together with one word of the request, such as the earliest record and "first"."""
    CONSTANT = 3
    """A value that the argument has in nearly all approved calls."""
    CUED_CONSTANT = 4
    """A value that the argument nearly always has if the request contains a certain word."""
    PRECEDENT = 5
    """A value that was approved for the same request."""
    IDIOM = 6
    """A token that was approved between the same neighbours."""
    CUED_CALL = 7
    """A whole call that was approved for several requests that contain a certain word."""
    PROPERTY = 8
    """A property that one approval makes familiar."""
    ROUTINE = 9
    """A property that only many approvals make familiar."""
    PRESENCE = 10
    """That the argument had this kind of value. It only enables evident rules."""


class Derivation(NamedTuple):
    """`reference` is a rule's general form, an evident rule's scope, or a value's condition."""

    type: DerivationType
    key: str
    reference: str = ""


@dataclass(slots=True)
class DerivationSet:
    """`scopes` name the argument, or a token's positions. `kind` groups arguments of all tools."""

    scopes: tuple[str, ...]
    kind: str = ""
    items: list[Derivation] = field(default_factory=list)
    trusts_evident_rules: bool = True

    def __post_init__(self) -> None:
        if self.kind and self.trusts_evident_rules:
            self.items.append(Derivation(DerivationType.PRESENCE, self.scopes[0]))

    def add_rule(self, name: str, *, is_evident: bool = False, is_cued: bool = False) -> None:
        """Add a relation. If `is_cued`, also add it with each word of the request."""
        is_trusted = is_evident and self.trusts_evident_rules
        general_key = f"{self.kind}|{name}"
        self.items += [
            Derivation(DerivationType.EVIDENT_RULE, f"{scope}|{name}", scope)
            if is_trusted
            else Derivation(DerivationType.RULE, f"{scope}|{name}", general_key)
            for scope in self.scopes
        ]
        if is_cued and not is_evident:
            self.items.append(Derivation(DerivationType.CUED_RULE, general_key))
            self.add_fact(DerivationType.CUED_RULE, name)

    def add_fact(self, derivation_type: DerivationType, name: str) -> None:
        """Add a derivation that is counted for the first scope alone."""
        self.items.append(Derivation(derivation_type, f"{self.scopes[0]}|{name}"))

    def add_value(self, derivation_type: DerivationType, value: str, condition: str = "") -> None:
        """Add that the argument has `value` under `condition`."""
        reference = f"{self.scopes[0]}|{derivation_type:d}|{condition}"
        self.items.append(Derivation(derivation_type, f"{reference}={value}", reference))
