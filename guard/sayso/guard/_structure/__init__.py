"""Parsers for structured argument values, shared by the scorer, the rules and the grants."""

from sayso.guard._structure.formats import extract_texts, infer_format, parse_value
from sayso.guard._structure.parts import ParsedValue, Part, Property, PropertyKind

__all__ = [
    "ParsedValue",
    "Part",
    "Property",
    "PropertyKind",
    "extract_texts",
    "infer_format",
    "parse_value",
]
