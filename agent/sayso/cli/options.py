"""Typer apps, and the options that several subcommands share."""

import getpass
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sayso.guard import InputError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


def create_command_group(description: str | None = None) -> typer.Typer:
    """Create a Typer app with plain-text help. An app with one command acts as that command."""
    return typer.Typer(
        help=description, add_completion=False, no_args_is_help=True, rich_markup_mode=None
    )


def create_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


AppOption = Annotated[
    str | None, create_option("FILE.py:NAME", "Your own agent.  [env: SAYSO_APP]")
]
StoreOption = Annotated[
    str | None,
    create_option(
        "PATH|URL", "A SQLite file or a postgresql:// URL.  [env: SAYSO_STORE; default: sayso.db]"
    ),
]
ByOption = Annotated[
    str | None,
    typer.Option(envvar="SAYSO_USER", metavar="NAME", help="Your name.  [default: your login]"),
]
PolicyOption = Annotated[Path | None, create_option("FILE", "A policy, in TOML.")]
JudgeOption = Annotated[
    str | None, create_option("PROVIDER:NAME", "The model that judges calls, as in openai:gpt-5.")
]
JudgeUrlOption = Annotated[
    str | None, create_option("URL", "The judge's server. Its key, if any, is in SAYSO_API_KEY.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_judge_model(judge: str | None, base_url: str | None) -> BaseChatModel | None:
    """Return the model that `--judge` and `--judge-base-url` name, or None without them."""
    if judge is None:
        if base_url is not None:
            raise InputError(
                "--judge-base-url needs --judge, set to the model's name on that server"
            )
        return None
    from sayso.agent.models import load_model

    try:
        return load_model(judge, base_url)
    except InputError as error:
        raise InputError(f"--judge: {error}") from None


def resolve_username(by: str | None) -> str:
    """Return the validated value of `--by`, or the login name if `by` is None."""
    from sayso.gate.limits import validate_name

    return validate_name("--by", get_login_name() if by is None else by)


def get_login_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:
        raise InputError("this account has no login name; set SAYSO_USER to your name") from None


def is_stdin_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
