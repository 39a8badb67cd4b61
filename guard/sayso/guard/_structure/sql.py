"""SQL statements of an unknown dialect."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError

from sayso.guard._structure.parts import ParsedValue, Part, Property, limit_and_cache

MAX_TOKEN_COUNT = 20_000

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*+|/\*.*?(?:\*/|\Z))
    |(?P<quoted>'[^']*+'?|"[^"]*+"?|`[^`]*+`?|(?P<tag>\$(?:[^\W\d]\w*+)?\$).*?(?:(?P=tag)|\Z))
    |(?P<word>\w++)|\S""",
    re.VERBOSE | re.DOTALL,
)
# Dialects disagree on where each of these ends, so one may run what another reads as a string.
_AMBIGUOUS_COMMENT = re.compile(
    r"--(?=\S)(.*[^\w .,-]|.*\binto\b)|--.*\r.|/\*M?!|/\*.*/\*", re.DOTALL | re.IGNORECASE
)
_AMBIGUOUS_QUOTED = re.compile(r"""\$.*|`[\w .$-]*+[^`].*|.*(?<!\\)(\\\\)*+\\['"]""", re.DOTALL)
_AMBIGUOUS_CODE = re.compile(r"""(#|//)[^\n]*\n|\bn?q'|'''(?!')|\"\"\"""", re.IGNORECASE)
_BRACKETS = re.compile(r"\[[^\[\]]*+\]")
_EXPLAIN = re.compile(
    r"explain\s*(\((?!\s*(select|with))[\w\s,]*\)|"
    r"(\s*\b(analy[sz]e|verbose|query\s+plan|format\s*=\s*\w+)\b)*)",
    re.IGNORECASE,
)
_SHOW = re.compile(r"(show|describe|desc)(\s+([\w.`\"]+|'[\w%]*'))+", re.IGNORECASE)
# T-SQL needs no semicolon between statements, and sqlglot reads some of these as an alias.
_WRITE_KEYWORDS = frozenset(
    """alter backup checkpoint commit create dbcc delete deny drop exec execute grant insert into
    kill merge reconfigure restore revoke rollback shutdown update waitfor""".split()  # noqa: SIM905
)
_LOCK_HINTS = frozenset({"holdlock", "tablock", "tablockx", "updlock", "xlock"})
# sqlglot has a class for most built-in functions. These are the common pure ones that it lacks.
_PURE_FUNCTIONS = frozenset(
    """age array_dims btrim cardinality curdate date_format date_part datetime every field
    find_in_set from_unixtime getdate json_array_elements json_array_length json_build_array
    json_build_object json_each jsonb_agg jsonb_array_elements jsonb_array_elements_text
    jsonb_array_length jsonb_build_array jsonb_build_object jsonb_each jsonb_object_keys
    jsonb_pretty jsonb_typeof julianday make_date now octet_length pg_database_size
    pg_relation_size pg_size_pretty pg_total_relation_size pg_typeof printf regexp_match
    regexp_matches row row_to_json strftime timezone to_json to_jsonb total typeof
    unix_timestamp version weekday""".split()  # noqa: SIM905
)
_IMPURE_NODES = (exp.NextValueFor, exp.ReadCSV, exp.ReadParquet, exp.Lock, exp.PropertyEQ)
_WRITE_NODES = (exp.DML, exp.DDL, exp.Drop, exp.Command)

_is_parsing = ContextVar("is_parsing", default=False)
# sqlglot logs the text of each statement that it does not support, which may hold a secret.
logging.getLogger("sqlglot").addFilter(lambda _: not _is_parsing.get())


@dataclass(frozen=True, slots=True)
class Statement(Part):
    """One statement. `is_read_only` is None if it calls a function whose effects are unknown."""

    is_read_only: bool | None

    @property
    def plain_text(self) -> str:
        """`text` without comments, and with one space for each run of whitespace."""
        return " ".join(_TOKEN.sub(lambda t: " " if t["comment"] else t[0], self.text).split())


@limit_and_cache
def parse_sql(text: str) -> ParsedValue[Statement]:
    """Parse statements. The text has a problem if dialects would split it differently."""
    tokens = list(_TOKEN.finditer(text))
    if len(tokens) > MAX_TOKEN_COUNT:
        return ParsedValue((), f"has more than {MAX_TOKEN_COUNT:,} tokens")
    problem = "has quotes or comments that depend on the dialect" if _is_ambiguous(tokens) else None
    statements = []
    reset_token = _is_parsing.set(True)
    try:
        for statement_tokens in _split_statements(tokens):
            if statement := _parse_statement(statement_tokens):
                statements.append(statement)
            else:
                problem = "is not valid SQL"
    finally:
        _is_parsing.reset(reset_token)
    return ParsedValue(tuple(statements), problem if statements else "is not valid SQL")


def _is_ambiguous(tokens: list[re.Match[str]]) -> bool:
    text = tokens[0].string
    for token in tokens:
        if token["comment"]:
            is_ambiguous = bool(_AMBIGUOUS_COMMENT.match(token[0].rstrip("-\r")))
        elif token["quoted"]:
            is_ambiguous = bool(_AMBIGUOUS_QUOTED.fullmatch(token[0]))
        elif token[0] == "[":
            brackets = _BRACKETS.match(text, token.start())
            is_ambiguous = not brackets or any(
                brackets[0].count(mark) % 2 if len(mark) == 1 else mark in brackets[0]
                for mark in ("'", '"', "`", "--", "/*")
            )
        else:
            is_ambiguous = False
        if is_ambiguous or _AMBIGUOUS_CODE.match(text, token.start()):
            return True
    return False


def _split_statements(tokens: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    statement: list[re.Match[str]] = []
    for token in tokens:
        if token[0] == ";":
            if statement:
                yield statement
            statement = []
        elif not token["comment"]:
            statement.append(token)
    if statement:
        yield statement


def _parse_statement(tokens: list[re.Match[str]]) -> Statement | None:
    text = tokens[0].string[tokens[0].start() : tokens[-1].end()]
    words = [token[0].lower() for token in tokens if token["word"]]
    if _SHOW.fullmatch(text):
        is_write = not _WRITE_KEYWORDS.isdisjoint(words) and words[:3] != [
            "show",
            "create",
            "table",
        ]
        return Statement(text, (Property("statement type", words[0].upper()),), not is_write)
    explain = _EXPLAIN.match(text)
    if not words or (tree := _parse_tree(text[explain.end() :] if explain else text)) is None:
        return None
    is_query = isinstance(tree, exp.Query | exp.Values)
    is_expression = not is_query and isinstance(tree, exp.Condition | exp.Alias)
    if is_expression and words[0] not in _WRITE_KEYWORDS | {"savepoint", "release", "reindex"}:
        return None
    properties = tuple(dict.fromkeys(_iter_properties(tree, words[0])))
    # A column or a table may have a keyword as its name.
    identifiers = (node.this for node in tree.find_all(exp.Column, exp.Table))
    names = Counter(
        i.name.lower() for i in identifiers if isinstance(i, exp.Identifier) and not i.quoted
    )
    is_read_only: bool | None = (
        is_query
        and (_WRITE_KEYWORDS | _LOCK_HINTS).isdisjoint(Counter(words) - names)
        and not tree.find(exp.Into, *_WRITE_NODES, *_IMPURE_NODES)
    )
    if is_read_only and ("nextval" in words or any(p.kind == "function" for p in properties)):
        is_read_only = None
    return Statement(text, properties, is_read_only)


def _parse_tree(text: str) -> exp.Expr | None:
    # sqlglot backtracks exponentially on some nested expressions.
    max_nodes = 1000 + 2 * len(text)
    for dialect in _DIALECTS:
        try:
            return parse_one(text, dialect=dialect, max_nodes=max_nodes)
        # sqlglot's function builders raise built-in errors on arguments that they do not expect.
        except SqlglotError, ValueError, LookupError, TypeError, AttributeError, AssertionError:
            continue
    return None


def _iter_properties(tree: exp.Expr, first_word: str) -> Iterator[Property]:
    statement_type = _get_statement_type(tree, first_word)
    yield Property("statement type", statement_type)
    aliases = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    for node in tree.walk():
        if isinstance(node, exp.Table) and node.name:
            name = ".".join(part.name for part in node.parts).lower()
            if name not in aliases or isinstance(node.parent, exp.DML):
                yield Property("table", f"{statement_type} {re.sub(r'\d{3,}', 'N', name)}")
        elif isinstance(node, exp.Func) and (function := _get_unknown_function(node)):
            yield Property("function", function)
        elif isinstance(node, (exp.Into, exp.SetOperation, *_IMPURE_NODES)):
            yield Property("clause", node.key.upper())
        elif isinstance(node, exp.DML):
            yield Property("statement type", node.key.upper())
            if isinstance(node, exp.Update | exp.Delete) and _is_unfiltered(node):
                yield Property("unfiltered write", f"{node.key.upper()} without an effective WHERE")


def _get_statement_type(tree: exp.Expr, first_word: str) -> str:
    if isinstance(tree, exp.Query):
        return "SELECT"
    if isinstance(tree, exp.DML):
        return tree.key.upper()
    kind = tree.args.get("kind")
    return (f"{first_word} {kind}" if isinstance(kind, str) else first_word).upper()


def _get_unknown_function(node: exp.Func) -> str | None:
    """Return the name of `node`, unless it is a built-in function without side effects."""
    is_anonymous = isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)
    name = (node.name if is_anonymous else node.sql_name()).lower()
    if isinstance(node.parent, exp.Dot) and node.arg_key == "expression":
        return f"{node.parent.this.name.lower()}.{name}"
    if isinstance(node.parent, exp.Table) and node.parent.db:
        return f"{node.parent.db.lower()}.{name}"
    return name if is_anonymous and name not in _PURE_FUNCTIONS else None


def _is_unfiltered(write: exp.Update | exp.Delete) -> bool:
    if isinstance(write.parent, exp.When):
        return False
    where = write.args.get("where")
    return where is None or _may_match_every_row(where.this)


def _may_match_every_row(condition: exp.Expr) -> bool:
    """Return whether `condition` is a tautology, or one of the usual ways to write nearly one."""
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        return all(map(_may_match_every_row, condition.flatten()))
    if isinstance(condition, exp.Or):
        return any(map(_may_match_every_row, condition.flatten()))
    if not condition.find(exp.Column):
        return condition != exp.false()
    if isinstance(condition, exp.Like | exp.ILike):
        return bool(condition.expression.is_string and not condition.expression.name.strip("%"))
    if isinstance(condition, exp.GT | exp.GTE) and condition.expression.is_number:
        return bool(condition.expression.to_py() <= 0)
    if isinstance(condition, exp.Not):
        return isinstance(condition.this, exp.Is | exp.EQ)
    if isinstance(condition, exp.Binary):
        is_negated = isinstance(condition, exp.NEQ) or condition.args.get("negate")
        return bool(is_negated or condition.left == condition.right)
    return False
