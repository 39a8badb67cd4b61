"""A call split into atoms, with the facts of its conversation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from sayso.guard._features.call_context import CallContext
from sayso.guard._structure import infer_format
from sayso.guard._verification.atoms import (
    Atom,
    Leaf,
    iter_plain_atoms,
    iter_syntax_atoms,
    list_leaves,
)
from sayso.guard._verification.edits import FileEdit, find_file_edit
from sayso.guard._verification.facts import ConversationFacts
from sayso.guard.conversation import Case, ValueFormat

MAX_ATOM_COUNT = 200
_TOKENIZED_FORMATS = ("shell", "sql", "path", "url")


@dataclass(frozen=True, slots=True)
class ParsedCall:
    """`atoms` holds one more than `MAX_ATOM_COUNT` items if the call has too many to check."""

    case: Case
    facts: ConversationFacts
    formats: Mapping[str, ValueFormat]
    leaves: list[Leaf]
    edits: list[FileEdit]
    atoms: list[Atom]

    @classmethod
    def from_case(
        cls, case: Case, formats: Mapping[str, ValueFormat], context: CallContext | None = None
    ) -> Self:
        """Split `case.call`. `formats` are the inferred ones, which `case.traits` overrides."""
        formats, facts = {**formats, **case.traits.formats}, ConversationFacts(case, context)
        leaves = list_leaves(case.call.args, MAX_ATOM_COUNT + 1)
        paths = {leaf.text for leaf in leaves if formats.get(leaf.argument) == "path"}
        edits = {
            leaf: edit
            for leaf in leaves
            if paths
            and formats.get(leaf.argument, "text") == "text"
            and (" " in leaf.text or "\n" in leaf.text)
            and (edit := _find_edit_or_creation(leaf, paths, facts))
        }
        atoms = (
            atom
            for leaf in leaves
            for atom in _iter_atoms(leaf, formats.get(leaf.argument), edits.get(leaf), facts)
        )
        first_atoms = list(islice(atoms, MAX_ATOM_COUNT + 1))
        return cls(case, facts, formats, leaves, list(edits.values()), first_atoms)

    @property
    def file_arguments(self) -> frozenset[str]:
        """The dotted paths of the arguments that hold the content of a file."""
        return frozenset(edit.leaf.argument for edit in self.edits)

    @property
    def parsed_arguments(self) -> frozenset[str]:
        """The dotted paths of the commands, queries, paths and file edits."""
        names = [name for name, f in self.formats.items() if f in ("shell", "sql", "path")]
        return self.file_arguments.union(names)


def infer_formats(cases: Sequence[Case]) -> dict[str, dict[str, ValueFormat]]:
    """Infer the format of each tool's arguments from their values."""
    values = defaultdict[tuple[str, str], list[str]](list)
    for case in cases:
        for leaf in list_leaves(case.call.args, MAX_ATOM_COUNT):
            values[case.call.tool, leaf.argument].append(leaf.text)
    formats = defaultdict[str, dict[str, ValueFormat]](dict)
    for (tool, argument), texts in sorted(values.items()):
        # A nested name can be users' data, so it is stored only if it is needed.
        if (value_format := infer_format(argument, texts)) != "text" or "." not in argument:
            formats[tool][argument] = value_format
    return dict(formats)


def _find_edit_or_creation(
    leaf: Leaf, paths: set[str], facts: ConversationFacts
) -> FileEdit | None:
    """Treat several lines for a file that the thread has not read as wholly new."""
    edit = find_file_edit(leaf, paths, facts.conversation)
    if edit is None and "\n" in leaf.text:
        return FileEdit(leaf, min(paths), ((0, len(leaf.text)),), ())
    return edit


def _iter_atoms(
    leaf: Leaf, value_format: ValueFormat | None, edit: FileEdit | None, facts: ConversationFacts
) -> Iterator[Atom]:
    if edit is not None:
        for span in edit.changed_spans:
            yield from iter_syntax_atoms(leaf, *span)
        return
    atoms = iter_plain_atoms(leaf)
    whole = next(atoms)
    is_copied_link = whole.kind == "link" and facts.trace_value(whole.value).origin != "nowhere"
    if value_format in _TOKENIZED_FORMATS and not is_copied_link:
        yield from iter_syntax_atoms(leaf)
    else:
        yield whole
        yield from atoms
