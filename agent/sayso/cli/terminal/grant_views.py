"""Renders grants and offers of grants as text."""

from collections.abc import Iterator, Sequence

from sayso.cli.output import format_local_time
from sayso.cli.terminal.console import Field, SafeConsole
from sayso.cli.terminal.formatting import TextPart, build_text, format_call
from sayso.gate import Grant, GrantOffer

_TABLE_HEADER = ("grant", "by", "for", "scope", "status", "call")


def print_grant_table(console: SafeConsole, grants: Sequence[Grant]) -> None:
    rows: list[Sequence[TextPart]] = [[(title, "dim") for title in _TABLE_HEADER]]
    for grant in grants:
        scope = ", ".join(grant.wide_scope.values) if grant.wide_scope else "exact"
        call = format_call(grant.tool, grant.args, 300)
        rows.append([grant.id, grant.by, grant.remember, scope, _format_status(grant), call])
    console.print_table(rows)


def print_grant(console: SafeConsole, grant: Grant) -> None:
    fields = {
        "grant": grant.id,
        "call": format_call(grant.tool, grant.args, 1200),
        "covers": grant.covers,
        "in": grant.audience,
        "given": f"by {grant.by} in thread {grant.thread}, {format_local_time(grant.created_at)}",
        "status": _format_status(grant),
    }
    console.print_fields((label, build_text(text)) for label, text in fields.items())


def iter_offer_fields(offer: GrantOffer) -> Iterator[Field]:
    """Describe each value of `--remember`, and `--wide`."""
    if offer.barred:
        yield "no grant", build_text(offer.barred)
    for remember, audience in offer.audiences.items():
        yield f"--remember {remember}", build_text(f"Allows this exact call in {audience}.")
    if offer.wide:
        yield "--wide", build_text(offer.wide)


def _format_status(grant: Grant) -> str:
    if grant.status == "active" and grant.expires_at is not None:
        return f"until {format_local_time(grant.expires_at)}"
    return grant.status.replace("_", " ") + (f" by {grant.revoked_by}" if grant.revoked_by else "")
