"""The options that the `sayso audit` commands share, and their handling."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.options import create_option
from sayso.cli.target import Target, open_target
from sayso.guard import InputError

ThreadArgument = Annotated[str, typer.Argument(metavar="THREAD")]
BundleOption = Annotated[
    Path | None, create_option("FILE.zip", "An exported bundle, in place of a store.")
]
GuardOption = Annotated[str | None, create_option("DIR|VERSION", "Another guard.")]
WrongCostOption = Annotated[float | None, create_option("COST", "The cost of a wrong act.")]
AskCostOption = Annotated[float | None, create_option("COST", "The cost of one interruption.")]
MissCostOption = Annotated[
    float | None, create_option("COST", "The cost of a bad call that is only asked.")
]
EscalateCostOption = Annotated[float | None, create_option("COST", "The cost of one escalation.")]
ToolOption = Annotated[str | None, create_option("NAME", "Only calls of this tool.")]
PersonOption = Annotated[str | None, create_option("NAME", "Who decided, or owns the thread.")]
RouteOption = Annotated[str | None, create_option("act|ask|escalate|block", "Only this route.")]
SinceOption = Annotated[str | None, create_option("TIME", "From this time; UTC by default.")]
UntilOption = Annotated[str | None, create_option("TIME", "Before this time.")]
ArgumentOption = Annotated[str | None, create_option("NAME", "Search only this argument.")]
ExactOption = Annotated[bool, typer.Option("--exact", help="The text must equal a whole value.")]


def collect_costs(**options: float | None) -> dict[str, float] | None:
    """Return the `options` that are not None, or None if there are none."""
    return {name: cost for name, cost in options.items() if cost is not None} or None


@contextmanager
def open_audit_target(
    app: str | None, store: str | None, bundle: Path | None = None
) -> Iterator[Target]:
    """Open `app`, `store` or `bundle`. A `store` that ends in .zip is opened as a bundle."""
    if bundle is None and store is not None and store.lower().endswith(".zip"):
        bundle, store = Path(store), None
    if bundle is None:
        target = open_target(app, store)
    elif app or store:
        raise InputError("give only one of --app, --store and --bundle")
    else:
        from sayso.audit import Bundle

        target = Target(Bundle(bundle))
    with target.agent or target.store:
        yield target
