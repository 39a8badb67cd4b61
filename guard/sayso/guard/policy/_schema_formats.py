"""The value formats that a JSON Schema declares."""

from collections.abc import Iterator, Mapping

from sayso.guard.conversation import ValueFormat

_FORMATS: dict[str, ValueFormat] = {
    **dict.fromkeys(("uri", "iri", "url"), "url"),
    **dict.fromkeys(("email", "idn-email", "name-email"), "addresses"),
    **dict.fromkeys(("path", "file-path", "directory-path"), "path"),
    **dict.fromkeys(("shell", "application/x-sh", "application/x-shellscript"), "shell"),
    **dict.fromkeys(("text/x-sh", "text/x-shellscript"), "shell"),
    **dict.fromkeys(("sql", "application/sql", "text/x-sql"), "sql"),
}


def select_format_keywords(schema: Mapping[str, object]) -> dict[str, str]:
    """Return the keywords of `schema` that name a format with a parser."""
    names = {keyword: str(schema.get(keyword)) for keyword in ("format", "contentMediaType")}
    return {keyword: name for keyword, name in names.items() if name in _FORMATS}


def iter_schema_formats(schema: object, path: str = "") -> Iterator[tuple[str, ValueFormat]]:
    """Yield each dotted path in `schema` whose `format` or `contentMediaType` has a parser."""
    if not isinstance(schema, dict):
        return
    if path:
        yield from ((path, _FORMATS[name]) for name in select_format_keywords(schema).values())
    branches = [branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, ())]
    for branch in (*branches, schema.get("items")):
        yield from iter_schema_formats(branch, path)
    for name, property_schema in schema.get("properties", {}).items():
        yield from iter_schema_formats(property_schema, f"{path}.{name}" if path else name)
