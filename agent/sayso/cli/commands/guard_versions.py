"""The `sayso guard` commands that show and change the active guard of a store."""

from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.commands.guard_options import AgentOption, GuardDirectoryArgument, open_guard_manager
from sayso.cli.options import (
    AppOption,
    ByOption,
    JsonOption,
    StoreOption,
    create_command_group,
    resolve_username,
)
from sayso.cli.output import ProgressBar, format_local_time, print_json, print_lines

if TYPE_CHECKING:
    from sayso.gate import GuardManager

app = create_command_group()


@app.command("status")
def show_status(
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which calls run unattended, the certified bound, and what is missing."""
    with open_guard_manager(app, store, agent) as manager:
        _print_status(manager, as_json=as_json)


@app.command("learn")
def run_learning_round(
    app: AppOption = None, store: StoreOption = None, agent: AgentOption = None
) -> None:
    """Run a learning round now. A running agent or worker does this automatically."""
    with open_guard_manager(app, store, agent) as manager:
        learn_and_print_status(manager)


@app.command("versions")
def show_guard_versions(
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    as_json: JsonOption = False,
) -> None:
    """List every guard version with its history."""
    from sayso.cli.terminal.console import SafeConsole
    from sayso.gate import list_guard_versions

    with open_guard_manager(app, store, agent) as manager:
        versions = list_guard_versions(manager.store, manager.agent)
    if as_json:
        print_json(versions)
        return
    console = SafeConsole()
    for version in versions:
        states = {
            "in use": version.in_use,
            "on trial": version.on_trial,
            "certified": version.certificate is not None,
            "withdrawn": version.withdrawn is not None,
            "damaged": version.damaged,
        }
        console.print_line(f"{version.version}  {', '.join(filter(states.get, states))}".rstrip())
        rows = [
            (format_local_time(e.at), e.kind, f"{e.says} ({e.by})" if e.by else e.says)
            for e in version.history
        ]
        console.print_table(rows, margin="  ", truncate=False)
    if not versions:
        console.print_line("No guard is fitted yet.")


@app.command("install")
def install_guard(
    guard_directory: GuardDirectoryArgument,
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    by: ByOption = None,
) -> None:
    """Activate a fitted guard in a store."""
    from sayso.guard import Guard

    guard = Guard.open(guard_directory)
    with open_guard_manager(app, store, agent, create=True) as manager:
        manager.install(guard, by=resolve_username(by))
        _print_status(manager)


@app.command("rollback")
def roll_back_guard(
    version: Annotated[str | None, typer.Argument(help="[default: the previous one]")] = None,
    pin: Annotated[bool, typer.Option("--pin", help="Also pin it.")] = False,
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    by: ByOption = None,
) -> None:
    """Activate an earlier guard. A withdrawn certificate stays withdrawn."""
    with open_guard_manager(app, store, agent) as manager:
        manager.rollback(version, by=resolve_username(by))
        if pin:
            manager.pin(by=resolve_username(by))
        _print_status(manager)


@app.command("pin")
def pin_guard(
    app: AppOption = None, store: StoreOption = None, agent: AgentOption = None, by: ByOption = None
) -> None:
    """Prevent the active guard from being replaced. It can still lose its certificate."""
    with open_guard_manager(app, store, agent) as manager:
        manager.pin(by=resolve_username(by))
        _print_status(manager)


@app.command("unpin")
def unpin_guard(
    app: AppOption = None, store: StoreOption = None, agent: AgentOption = None, by: ByOption = None
) -> None:
    """Let a certified successor replace the guard again."""
    with open_guard_manager(app, store, agent) as manager:
        manager.pin(False, by=resolve_username(by))
        _print_status(manager)


def learn_and_print_status(manager: GuardManager) -> None:
    with ProgressBar("Learning"):
        events = manager.learn()
    print_lines(*(f"Guard {event.guard}: {event.says}" for event in events))
    _print_status(manager)


def _print_status(manager: GuardManager, *, as_json: bool = False) -> None:
    from sayso.gate import status

    guard_status = status(manager.store, manager.agent)
    if as_json:
        print(guard_status.model_dump_json())
    else:
        print_lines(str(guard_status))
