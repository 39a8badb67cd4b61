"""One sentence for a reviewer about each failed check."""

from collections.abc import Sequence

from sayso.guard._features.text import truncate_text
from sayso.guard._verification.atoms import Atom
from sayso.guard._verification.checks import (
    Check,
    DateOrder,
    ForeignName,
    PartProperty,
    Qualifier,
    Unparsed,
    UnusedValue,
)
from sayso.guard._verification.derivations.call_derivations import get_action
from sayso.guard._verification.edits import FileEdit
from sayso.guard._verification.parsed_call import MAX_ATOM_COUNT, ParsedCall
from sayso.guard.escaping import escape_control_characters
from sayso.guard.formatting import format_count

_MAX_QUOTE_LENGTH = 60


def select_main_failures(failures: Sequence[Check]) -> list[Check]:
    """Keep the first failure of each part or argument, and a request mismatch only if alone."""
    first_by_key = dict[tuple[str, str], Check]()
    for check in failures:
        if isinstance(check.subject, PartProperty):
            first_by_key.setdefault((check.argument, check.subject.part.text), check)
        elif all(argument != check.argument for argument, _ in first_by_key):
            first_by_key[check.argument, ""] = check
    checks = list(first_by_key.values())
    return [check for check in checks if check.subject != "request"] or checks


def describe_failure(check: Check, call: ParsedCall) -> str:
    match check.subject:
        case Atom() as atom:
            return _describe_atom(atom, call)
        case PartProperty(part, (kind, name)):
            if kind in ("program", "statement type"):
                return f"{check.argument} adds {_quote(part.text)}, which no approved call had."
            detail = f"the {kind} {_quote(name)}" if name else f"such a {kind}"
            return f"{check.argument} has {_quote(part.text)}, and no approved call had {detail}."
        case Unparsed(problem):
            return f"{check.argument} {problem}, so it cannot be checked."
        case DateOrder(later_argument):
            return f"{check.argument} is before {later_argument}, unlike in any approved call."
        case FileEdit() as edit:
            lines = format_count(edit.lost_line_count, "line")
            example = _quote(max(edit.removed_lines, key=len))
            return f"{check.argument} removes {lines} from {edit.path}, such as {example}."
        case "absent":
            return f"{check.argument} is missing or empty, unlike in any approved call."
        case "duplicate":
            return f"{check.argument} lists an item twice, unlike in any approved call."
        case UnusedValue(value):
            return f"The request gives {_quote(value.raw_text)}, which the call leaves out."
        case ForeignName(value):
            return f"Its text names {_quote(value.raw_text)}, which belongs to another record."
        case Qualifier(wording):
            return f"The request has {wording}, unlike any for which this action was approved."
        case "action":
            return f"Nothing in the request asks for {get_action(call)}, as approved requests did."
        case "repeat":
            return "It repeats an earlier call of this conversation."
        case "size":
            return f"It has over {MAX_ATOM_COUNT} values, too many to trace."
        case _:
            return "The request does not ask for it in the way that approved calls were asked for."


def _describe_atom(atom: Atom, call: ParsedCall) -> str:
    value, argument = _quote(atom.value.raw_text), atom.leaf.argument
    if edit := next((edit for edit in call.edits if edit.leaf == atom.leaf), None):
        start, end = next(span for span in edit.changed_spans if span[0] <= atom.start < span[1])
        line = _quote(atom.leaf.text[start:end])
        return f"{argument} writes {line} into {edit.path}, and nothing accounts for {value}."
    if atom.kind in ("phrase", "text"):
        return f"{argument} is unlike the text in approved calls: {value}."
    subject = (
        f"{argument} {'is' if atom.end - atom.start == len(atom.leaf.text) else 'has'} {value}"
    )
    origin = call.facts.get_origin(atom)
    if origin == "tool" and (occurrences := call.facts.list_occurrences(atom.value)):
        occurrence = occurrences[-1]
        source = call.facts.conversation.calls_by_result_index.get(occurrence.message_index)
        records, tool = occurrence.records, source.tool if source else "a tool"
        location = f"the field {occurrence.field}" if occurrence.position == "field" else "the text"
        if len(records.rows) > 1:
            location += f" of record {records.selected_index + 1} of {len(records.rows)}"
        return (
            f"{subject}, from {location} that {tool} returned; the request does not single it out."
        )
    if origin == "nowhere":
        return f"{subject}, which does not follow from the conversation."
    return f"{subject}, which the conversation mentions, but not clearly for this purpose."


def _quote(text: str) -> str:
    return (
        f"`{escape_control_characters(truncate_text(' '.join(text.split()), _MAX_QUOTE_LENGTH))}`"
    )
