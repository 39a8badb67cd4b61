"""The entry point. A subcommand's module is imported only when that subcommand runs."""

import gc
import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

# Each key is a module of `sayso.cli.commands` that defines a Typer `app`.
COMMAND_DESCRIPTIONS = {
    "demo": "Run an offline demonstration.",
    "chat": "Chat with a guarded agent in the terminal.",
    "review": "List, show and decide pending reviews.",
    "grant": "List, show and revoke remembered approvals.",
    "serve": "Start the web app.",
    "hook": "Guard the tool calls of Claude Code or Codex.",
    "proxy": "Guard the tool calls of MCP servers, as one MCP server.",
    "worker": "Resume decided threads, expire reviews and refit.",
    "policy": "Test a policy, and get rules suggested.",
    "guard": "Fit, score, simulate and inspect guards.",
    "validate": "Check that probabilities are calibrated and thresholds hold.",
    "audit": "Show, replay, fork and verify recorded threads.",
    "lm": "Build and query an infinigram index.",
    "token": "Create, list and revoke tokens for the web app.",
    "store": "Back up, restore, migrate or copy a store.",
}


class LazyGroup(TyperGroup):
    """Lists subcommands from `COMMAND_DESCRIPTIONS`, and imports only the one that is invoked."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMAND_DESCRIPTIONS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        description = COMMAND_DESCRIPTIONS.get(cmd_name)
        return TyperCommand(cmd_name, help=description) if description else None

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            from sayso.gate import redact_passwords

            # A usage error quotes the unexpected argument, which may be a database URL.
            error.message = redact_passwords(error.message)
            raise

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, remaining_args = super().resolve_command(ctx, args)
        if name is None:
            return None, None, remaining_args
        module = importlib.import_module(f"sayso.cli.commands.{name}")
        return name, typer.main.get_command(module.app), remaining_args


app = typer.Typer(cls=LazyGroup, add_completion=False, no_args_is_help=True, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"sayso {version('sayso')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An agent that asks people only when it should."""


def _describe_expected_error(error: Exception) -> str | None:
    from sayso.guard import SaysoError
    from sayso.lm import InfinigramError

    if isinstance(error, SaysoError | InfinigramError | OSError):
        return str(error)
    from langchain_core.exceptions import ModelError

    from sayso.agent.models import describe_model_error

    # The provider's message can quote a secret, and no thread is known here to mask it by.
    is_model_error = isinstance(error, ModelError)
    return describe_model_error(error, include_message=False) if is_model_error else None


def main() -> None:
    """Run the command. An expected error prints one line on standard error and exits with 2."""
    # Imports allocate many long-lived objects, so a higher threshold shortens startup.
    gc.set_threshold(50_000)
    try:
        typer.main.get_command(app)()
    except Exception as error:
        from sayso.gate import redact_passwords
        from sayso.guard import escape_control_characters

        if (message := _describe_expected_error(error)) is None:
            raise
        print(f"sayso: {escape_control_characters(redact_passwords(message))}", file=sys.stderr)
        sys.exit(2)
