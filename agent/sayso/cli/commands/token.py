"""`sayso token`: manage access tokens for the web app."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import AppOption, JsonOption, StoreOption, create_command_group
from sayso.cli.output import format_local_time, print_json, print_lines
from sayso.cli.target import open_target, resolve_target_options
from sayso.guard import escape_control_characters
from sayso.web.roles import Role

if TYPE_CHECKING:
    from sayso.web import Tokens

app = create_command_group("Create, list and revoke tokens for the web app.")

NameArgument = Annotated[str, typer.Argument(help="The user. Decisions are recorded under it.")]


@app.command("create")
def create_token(
    name: NameArgument,
    role: Annotated[Role, typer.Option(help="The user's permissions.")] = "reviewer",
    app: AppOption = None,
    store: StoreOption = None,
) -> None:
    """Create a token, and print it on standard output."""
    with _open_tokens(app, store, create=not any(resolve_target_options(app, store))) as tokens:
        print(tokens.create(name, role))
    usage = "Send it as a bearer token." if role == "service" else "Paste it to sign in."
    note = f"This {role} token for {tokens.store.name} is not shown again. {usage}"
    print(escape_control_characters(note), file=sys.stderr)


@app.command("list")
def list_tokens(
    as_json: JsonOption = False, app: AppOption = None, store: StoreOption = None
) -> None:
    """List the active tokens."""
    from sayso.cli.terminal.console import SafeConsole

    with _open_tokens(app, store) as tokens:
        active_tokens = tokens.list_active()
    if as_json:
        print_json(active_tokens)
    elif active_tokens:
        rows = [(format_local_time(t.created_at), t.role, t.name) for t in active_tokens]
        SafeConsole().print_table(rows, truncate=False)
    else:
        print("There are no tokens. Make one with: sayso token create NAME", file=sys.stderr)


@app.command("revoke")
def revoke_token(name: NameArgument, app: AppOption = None, store: StoreOption = None) -> None:
    """Revoke a token, and end every browser session that used it."""
    with _open_tokens(app, store) as tokens:
        tokens.revoke(name)
    print_lines(f"Revoked the token of {name}.")


@contextmanager
def _open_tokens(app: str | None, store: str | None, *, create: bool = False) -> Iterator[Tokens]:
    from sayso.web import Tokens

    target = open_target(app, store, create=create)
    with target.store:
        yield Tokens(target.store)
