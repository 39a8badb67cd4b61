"""Shell command lines, parsed as bash.

tree-sitter's grammar is more lenient than bash, and splits some words differently. So each word is
decoded again by `decode_word`, and the text between tokens must be blank for bash too.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, pairwise
from typing import TYPE_CHECKING

from sayso.guard._structure.parts import ParsedValue, Part, Property, limit_and_cache
from sayso.guard._structure.paths import get_path_properties
from sayso.guard._structure.shell_properties import iter_command_properties
from sayso.guard._structure.shell_words import Word, decode_word, join_words
from sayso.guard._structure.shell_wrappers import find_wrapped_commands

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_COMMAND_COUNT = 1_000
MAX_NESTING_DEPTH = 16
_CHUNK_SIZE = 256
_MAX_CHUNK_READ_COUNT = 50_000

_SEQUENCES = frozenset({"program", "list", "pipeline", "negated_command"})
_GROUPS = frozenset(
    {"subshell", "compound_statement", "if_statement", "elif_clause", "else_clause", "do_group"}
)
_COMMANDS = frozenset({"command", "declaration_command", "unset_command"})
_ASSIGNMENTS = frozenset({"variable_assignment", "variable_assignments"})
_CONSTRUCTS = {
    "for_statement": "for",
    "c_style_for_statement": "for",
    "while_statement": "while",
    "case_statement": "case",
    "function_definition": "function",
    "test_command": "test",
}
_STATEMENTS = {*_SEQUENCES, *_GROUPS, *_COMMANDS, *_CONSTRUCTS, "redirected_statement"}
_SUBSTITUTIONS = {"command_substitution": "$(...)", "process_substitution": "<(...)"}
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
_HARMLESS_REDIRECTION = re.compile(r"[12]?>&[12]|([12&]?>>?|<)[ \t]*/dev/null")
# `{NAME}>file` assigns NAME. In a POSIX shell, `a &>file b` runs `a` and then `b`.
_AMBIGUOUS_REDIRECTION = re.compile(r"\{\w++\}[<>]|&>>?[ \t]*+/dev/null(?![ \t]*+\Z)")
_ASSIGNED_NAME = re.compile(r"([^\s=+]+)\+?=")
# A backslash-newline joins two words, unless a blank is next to it.
_WORD_SEPARATOR = re.compile(rb"(\\\n)*+[ \t]([ \t]|\\\n)*+")
_BLANK = re.compile(rb"((\\\n)*+[ \t\n]([ \t\n]|\\\n)*+)?")


@dataclass(frozen=True, slots=True)
class Command(Part):
    """One simple command, or a construct that has no `words`.

    Attributes:
        words: The program and its arguments.
        wrapper_words: The words of the wrappers before `words`, such as `sudo -u app`.
        has_side_channel: Whether a redirection or an assignment adds to what `words` do.
        is_opaque: Whether it may run a command that is not among the parts.
    """

    words: tuple[Word, ...] = ()
    wrapper_words: tuple[Word, ...] = ()
    has_side_channel: bool = False
    is_opaque: bool = False


class _LimitError(Exception):
    """The command line is past one of the limits of this module."""


@limit_and_cache
def parse_shell(text: str) -> ParsedValue[Command]:
    """Parse a command line into each command that it may run."""
    collector = _CommandCollector()
    try:
        collector.add_script(text, 0)
    except _LimitError as error:
        collector.problem = str(error)
    problem = collector.problem or (None if collector.commands else "has no command")
    return ParsedValue(tuple(collector.commands), problem)


@cache
def _load_language() -> Language:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _parse_tree(source: bytes) -> Node:
    """The lexer is quadratic on some texts. Counting its reads bounds it alike on every machine."""
    from tree_sitter import Parser

    read_counter = count(1)

    def read_chunk(offset: int, _: object) -> bytes:
        is_within_limit = next(read_counter) <= _MAX_CHUNK_READ_COUNT
        return source[offset : offset + _CHUNK_SIZE] if is_within_limit else b""

    root = Parser(_load_language()).parse(read_chunk).root_node
    if next(read_counter) > _MAX_CHUNK_READ_COUNT:
        raise _LimitError("is too complex to parse")
    return root


class _CommandCollector:
    """Walks syntax trees and collects their commands."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.problem: str | None = None
        self._source = b""

    def add_script(self, text: str, depth: int) -> None:
        outer_source, self._source = self._source, text.encode()
        root = _parse_tree(self._source)
        if root.has_error:
            self.problem = "is not valid shell syntax"
        self._check_gap(0, root.start_byte, _BLANK)
        self._check_gap(root.end_byte, len(self._source), _BLANK)
        self._add_statement(root, (), depth)
        self._source = outer_source

    def _add_statement(self, root: Node, root_redirects: Sequence[Node], depth: int) -> None:
        _check_depth(depth)
        # A long list is a deep tree, so sequences are flattened without recursion.
        stack = [(root, list(root_redirects))]
        while stack:
            node, redirects = stack.pop()
            if node.type == "redirected_statement":
                self._check_gaps(node, _BLANK)
                redirects = [c for c in node.children if c.type in _REDIRECTS] + redirects
                if body := node.child_by_field_name("body"):
                    stack.append((body, redirects))
                else:
                    self._add_simple_command(node, [], redirects, depth)
            elif node.type in _SEQUENCES:
                self._check_gaps(node, _BLANK)
                # The grammar attaches the redirections of the last command to the whole sequence.
                for child in reversed(node.named_children):
                    stack.append((child, redirects))
                    redirects = []
            elif node.type in _COMMANDS or node.type in _ASSIGNMENTS:
                children = [node] if node.type == "variable_assignment" else node.children
                self._add_simple_command(node, children, redirects, depth)
            elif node.type == "comment":
                self._check_comment(node)
            else:
                self._add_compound_command(node, redirects, depth)

    def _add_compound_command(self, node: Node, redirects: Sequence[Node], depth: int) -> None:
        is_group = node.type in _GROUPS and not self._get_text(node).startswith("((")
        properties = self._get_redirection_properties(redirects)
        if not is_group:
            properties.append(Property("shell construct", _CONSTRUCTS.get(node.type, "expression")))
        if properties:
            text = self._get_text(node, *redirects)
            self._append(Command(text, tuple(properties), is_opaque=self._has_hidden_code(node)))
        if is_group:
            self._check_gaps(node, _BLANK)
            for child in node.named_children:
                self._add_statement(child, (), depth + 1)
        self._add_nested_commands([*([] if is_group else node.children), *redirects], depth)

    def _add_simple_command(
        self, node: Node, children: Sequence[Node], outer_redirects: Sequence[Node], depth: int
    ) -> None:
        redirects = [child for child in children if child.type in _REDIRECTS] + [*outer_redirects]
        word_nodes = [child for child in children if child.type not in _REDIRECTS]
        # The grammar reads the arguments after a redirection as further destinations.
        for redirect in redirects:
            word_nodes += redirect.children_by_field_name("destination")[1:]
            word_nodes += redirect.children_by_field_name("argument")
        tokens = sorted([*children, *outer_redirects], key=lambda token: token.start_byte)
        for previous, token in pairwise(tokens):
            if not (token.type in _REDIRECTS and previous.end_byte == token.start_byte):
                self._check_gap(previous.end_byte, token.start_byte, _WORD_SEPARATOR)
        if _AMBIGUOUS_REDIRECTION.search(self._get_text(node, *outer_redirects)):
            self.problem = "has a redirection that shells read differently"
        properties = self._get_redirection_properties(redirects)
        has_side_channel = bool(properties)
        words, is_opaque = [], False
        for word_node in word_nodes:
            source = self._get_text(word_node)
            if (word := decode_word(source)) is None:
                word = Word(source, is_literal=False)
                is_opaque |= self._has_hidden_code(word_node)
                kinds = [_SUBSTITUTIONS[n.type] for n in _find_nodes([word_node], _SUBSTITUTIONS)]
                properties += [Property("substitution", kind) for kind in kinds or ["${...}"]]
            words.append(word)
        is_opaque |= any(map(self._has_hidden_code, redirects))
        text = self._get_text(node, *outer_redirects)
        command = Command(text, tuple(properties), tuple(words), (), has_side_channel, is_opaque)
        self._add_command(command, depth)
        self._add_nested_commands([*children, *outer_redirects], depth)

    def _add_command(self, command: Command, depth: int) -> None:
        """Add `command` with the properties of its words, and then the commands that it wraps."""
        _check_depth(depth)
        words, properties = list(command.words), list(command.properties)
        while words and (assignment := _ASSIGNED_NAME.match(words[0].text)):
            properties.append(Property("environment prefix", assignment[1]))
            del words[0]
        has_side_channel = command.has_side_channel or len(words) < len(command.words)
        is_variable = bool(words) and not words[0].is_literal
        located = list(find_wrapped_commands(words)) if words and not is_variable else []
        wrapped = [
            inner
            for inner in located
            if inner and inner.start < inner.stop
            if not inner.is_script or all(w.is_literal for w in inner.extract_words(words))
        ]
        is_opaque = command.is_opaque or is_variable or len(wrapped) < len(located)
        if words:
            properties += iter_command_properties(words[: wrapped[0].start] if wrapped else words)
        if is_opaque:
            properties.append(Property("shell construct", "command that is not literal"))
        self._append(
            Command(
                command.text,
                tuple(dict.fromkeys(properties)),
                tuple(words),
                command.wrapper_words,
                has_side_channel,
                is_opaque,
            )
        )
        for inner in wrapped:
            inner_words = inner.extract_words(words)
            text, script = join_words(inner_words), " ".join(word.text for word in inner_words)
            if inner.is_script and script != text:
                self.add_script(script, depth + 1)
            else:
                wrapper_words = (*command.wrapper_words, *words[: inner.start])
                self._add_command(Command(text, (), inner_words, wrapper_words), depth + 1)

    def _add_nested_commands(self, nodes: Iterable[Node], depth: int) -> None:
        for node in _find_nodes(nodes, {*_STATEMENTS, *_SUBSTITUTIONS}):
            if node.type not in _SUBSTITUTIONS:
                self._add_statement(node, (), depth + 1)
                continue
            self._check_gaps(node, _BLANK)
            for child in node.named_children:
                self._add_statement(child, (), depth + 1)

    def _has_hidden_code(self, node: Node) -> bool:
        """Return whether expanding `node` may run code outside its parsed substitutions."""
        if node.type == "heredoc_redirect":
            text = self._get_text(node)
            return not re.match(r"<<-?\s*['\"\\]", text) and bool(re.search(r"`|\$[({\[]", text))
        if node.type in _REDIRECTS or node.type in _STATEMENTS:
            children = (child for child in node.named_children if child.type not in _STATEMENTS)
            is_arithmetic = re.match(r"(for\s*)?\(\(", self._get_text(node)) is not None
            return is_arithmetic or any(map(self._has_hidden_code, children))
        segments, offset = [], node.start_byte
        for substitution in _find_nodes([node], _SUBSTITUTIONS):
            text = self._get_text(substitution)
            # Inside backticks, bash finds the end and removes backslashes before it parses.
            if text.startswith("$((") or (text[0] == "`" and re.search(r"[\\`#]", text[1:-1])):
                return True
            padding = len(text) - len(text.lstrip())
            segments += [self._source[offset : substitution.start_byte + padding], b"${_}"]
            offset = substitution.end_byte
        text = b"".join([*segments, self._source[offset : node.end_byte]]).decode(errors="replace")
        is_expression = node.type.endswith(("_expression", "case_item"))
        if is_expression and node.type != "brace_expression":
            return any(map(self._has_hidden_code, node.named_children))
        return node.type != "comment" and decode_word(text) is None

    def _get_redirection_properties(self, redirects: Sequence[Node]) -> list[Property]:
        properties = []
        for redirect in redirects:
            if redirect.type != "file_redirect":
                properties.append(Property("redirection", "<<"))
                nested = redirect.children_by_field_name("redirect")
                properties += self._get_redirection_properties(nested)
                continue
            targets = redirect.children_by_field_name("destination")
            for previous, target in pairwise(targets):
                self._check_gap(previous.end_byte, target.start_byte, _WORD_SEPARATOR)
            end = (targets[0] if targets else redirect).end_byte
            text = self._source[redirect.start_byte : end].decode(errors="replace")
            if not _HARMLESS_REDIRECTION.fullmatch(text):
                path = self._get_text(targets[0]) if targets else "-"
                directory, *hidden = get_path_properties((decode_word(path) or Word(path)).text)
                operator = ">" if ">" in text.removesuffix(path) else "<"
                properties += [Property("redirection", f"{operator} {directory.value}"), *hidden]
        return properties

    def _append(self, command: Command) -> None:
        if len(self.commands) == MAX_COMMAND_COUNT:
            raise _LimitError(f"has more than {MAX_COMMAND_COUNT:,} commands")
        self.commands.append(command)

    def _check_comment(self, node: Node) -> None:
        preceding = self._source[: node.start_byte]
        if preceding[-1:] not in b" \t\n;&|" or preceding.endswith(b"\\\n"):
            self.problem = "has a `#` that may not start a comment"

    def _check_gaps(self, node: Node, pattern: re.Pattern[bytes]) -> None:
        offset = node.start_byte
        for child in node.children:
            self._check_gap(offset, child.start_byte, pattern)
            offset = child.end_byte
        self._check_gap(offset, node.end_byte, pattern)

    def _check_gap(self, start: int, end: int, pattern: re.Pattern[bytes]) -> None:
        if not pattern.fullmatch(self._source, start, end):
            self.problem = self.problem or "has words that bash may split differently"

    def _get_text(self, *nodes: Node) -> str:
        end = max(node.end_byte for node in nodes)
        return self._source[nodes[0].start_byte : end].decode(errors="replace")


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise _LimitError(f"is nested more than {MAX_NESTING_DEPTH} levels deep")


def _find_nodes(roots: Iterable[Node], types: Iterable[str]) -> Iterator[Node]:
    """Yield the outermost nodes of `types` in `roots`, in source order."""
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node.type in types:
            yield node
        else:
            stack += reversed(node.named_children)
