"""Renders templates. Every printed value is escaped, with its hidden characters shown."""

from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sayso.gate.review import describe_review_status
from sayso.guard import escape_control_characters, format_count
from sayso.web._auth.dependencies import RequestContext
from sayso.web._views import markup


def render_page(template: str, context: RequestContext | None, /, **variables: Any) -> HTMLResponse:
    defaults = {"principal": context and context.principal, "app": context and context.app}
    return HTMLResponse(_get_environment().get_template(template).render(defaults | variables))


def build_url(path: str, /, **query: Any) -> str:
    """Return `path` with a query string, omitting values that are None or empty."""
    parameters = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(parameters)}" if parameters else path


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sayso.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_escape_hidden_characters,
    )
    environment.globals.update(
        build_url=build_url, format_time=_format_time, describe_review_status=describe_review_status
    )
    environment.filters.update(
        escape_text=markup.escape_text,
        format_code_spans=markup.format_code_spans,
        format_count=format_count,
        format_integer=lambda number: f"{number:,.0f}",
        format_probability=_format_probability,
        format_sentence=_format_sentence,
        format_value=markup.format_value,
        has_hidden_content=markup.has_hidden_content,
        highlight_text=markup.highlight_text,
        highlight_value=markup.highlight_value,
        summarize_arguments=markup.summarize_arguments,
    )
    return environment


def _escape_hidden_characters(value: Any) -> Any:
    needs_escaping = type(value) is str and markup.find_hidden_characters(value)
    return escape_control_characters(value) if needs_escaping else value


@lru_cache(maxsize=4096)
def _format_time(timestamp: float, style: str = "ago") -> Markup:
    """Return a `<time>` in UTC, which times.js reformats in the given `style`."""
    time = datetime.fromtimestamp(timestamp, UTC)
    template = Markup('<time datetime="{}" data-style="{}">{} UTC</time>')
    return template.format(time.isoformat(timespec="seconds"), style, f"{time:%Y-%m-%d %H:%M}")


def _format_probability(p: float | None) -> str:
    """Format `p` without rounding it to 0 or 1."""
    if p is None:
        return "–"
    return f"{min(max(p, 0.001), 0.999):.3f}" if abs(p - 0.5) > 0.45 else f"{p:.2f}"


def _format_sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")
