"""Prompts for the scope, the audience and the lifetime of a grant."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import build_text
from sayso.cli.terminal.input import InputReader
from sayso.gate import Decision, GrantOffer
from sayso.gate.grant_views import describe_scope


class _PromptCancelled(Exception):
    """The user went back, or another process changed the review."""


def prompt_for_grant(
    approval: Decision,
    offer: GrantOffer,
    console: SafeConsole,
    reader: InputReader,
    is_obsolete: Callable[[], bool],
) -> Decision | None:
    """Return `approval` with the chosen grant, or None if the user goes back."""

    def read_option[T: str](question: str, descriptions: Mapping[T, str]) -> T:
        console.print_line((question, "bold"))
        fields = ((name, build_text(text)) for name, text in descriptions.items() if text)
        if any(descriptions.values()):
            console.print_fields(fields, margin="  ")
        selection = reader.read_choice([*descriptions, "back"], is_obsolete)
        for name in descriptions:
            if selection and selection.choice == name:
                return name
        raise _PromptCancelled

    try:
        scopes = {"exact": describe_scope(None), "wide": offer.wide or ""}
        if offer.wide and read_option("Which calls?", scopes) == "wide":
            approval = replace(approval, scope="wide")
        remember = read_option("In which threads?", offer.audiences)
        lifetime = read_option("For how long?", dict.fromkeys(offer.lifetimes, ""))
    except _PromptCancelled:
        return None
    return replace(approval, remember=remember, remember_seconds=offer.lifetimes[lifetime])
