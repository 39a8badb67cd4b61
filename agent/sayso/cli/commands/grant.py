"""`sayso grant`: list, show and revoke remembered approvals."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import (
    AppOption,
    ByOption,
    JsonOption,
    StoreOption,
    create_command_group,
    create_option,
    resolve_username,
)
from sayso.cli.output import format_local_time, print_json, print_lines
from sayso.cli.target import open_target
from sayso.guard import format_count

if TYPE_CHECKING:
    from sayso.gate import Grants

app = create_command_group("List, show and revoke remembered approvals.")

IdArgument = Annotated[str, typer.Argument(metavar="GRANT", help="A grant's id.")]


@app.command("list")
def list_grants(
    app: AppOption = None,
    store: StoreOption = None,
    given_by: Annotated[str | None, create_option("NAME", "Only this person's grants.")] = None,
    tool: Annotated[str | None, create_option("NAME", "Only grants for this tool.")] = None,
    thread: Annotated[str | None, create_option("NAME", "Only those given in this thread.")] = None,
    include_ended: Annotated[bool, typer.Option("--all", help="Include ended grants.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="The page size.")] = 50,
    after: Annotated[str | None, create_option("GRANT", "Start after this grant.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the active grants, newest first."""
    from sayso.cli.terminal.console import SafeConsole
    from sayso.cli.terminal.grant_views import print_grant_table

    page = _open_grants(app, store).list_grants(
        by=given_by, tool=tool, thread=thread, include_ended=include_ended, limit=limit, after=after
    )
    if as_json:
        print_json(page)
    elif not page.grants:
        print("No grant matches. Give one with: sayso review approve --remember", file=sys.stderr)
    else:
        print_grant_table(SafeConsole(), page.grants)
        if page.next:
            print(f"For the next page, add --after {page.next}", file=sys.stderr)


@app.command("show")
def show_grant(
    grant_id: IdArgument,
    app: AppOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a grant covers, and the calls that it cleared."""
    from sayso.cli.terminal.console import SafeConsole
    from sayso.cli.terminal.grant_views import print_grant

    grants = _open_grants(app, store)
    grant, calls = grants.get_grant(grant_id), grants.list_calls(grant_id)
    if as_json:
        print_json(grant.model_dump() | {"calls": [call._asdict() for call in calls]})
        return
    print_grant(console := SafeConsole(), grant)
    console.print_line(f"\nIt cleared {format_count(len(calls), 'call')}.")
    console.print_table([(format_local_time(c.at), c.state, f"{c.thread}:{c.step}") for c in calls])


@app.command("revoke")
def revoke_grant(
    grant_id: IdArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: Annotated[str, create_option("TEXT", "The reason, which is recorded.")] = "",
    as_json: JsonOption = False,
) -> None:
    """End a grant on every host. A call that it cleared, and that has not started, is asked."""
    grant = _open_grants(app, store).revoke(grant_id, by=resolve_username(by), reason=reason)
    if as_json:
        print_json(grant)
    else:
        print_lines(f"Revoked grant {grant.id} for {grant.tool}.")


def _open_grants(app: str | None, store: str | None) -> Grants:
    from sayso.gate import Grants

    target = open_target(app, store)
    return target.agent.grants if target.agent else Grants(target.store)
