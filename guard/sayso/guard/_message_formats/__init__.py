"""Conversion between the guard's messages and the formats of providers and frameworks."""

from sayso.guard._message_formats.content_blocks import extract_text
from sayso.guard._message_formats.conversion import convert_from_langchain, convert_to_openai
from sayso.guard._message_formats.log_entries import parse_log_entry
from sayso.guard._message_formats.tool_blocks import UNPARSED_KEY

__all__ = [
    "UNPARSED_KEY",
    "convert_from_langchain",
    "convert_to_openai",
    "extract_text",
    "parse_log_entry",
]
