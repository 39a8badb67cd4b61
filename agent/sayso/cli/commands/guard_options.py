"""The options that `sayso guard` and `sayso validate` share, and their loaders."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.target import open_target
from sayso.guard import InputError, format_suggestion

if TYPE_CHECKING:
    from sayso.gate import GuardManager
    from sayso.guard import Policy, Run

RunsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="RUNS...", help="Run files, or transcripts of coding agents."),
]
GuardDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="A directory that `fit` wrote.")
]
DefaultModelOption = Annotated[
    str, typer.Option(help="The agent model of runs that do not name one.")
]
AgentOption = Annotated[
    str | None,
    typer.Option("--agent", help="Which agent, if several share the store.  [default: the latest]"),
]


def load_policy(path: Path | None) -> Policy:
    from sayso.guard import Policy

    return Policy.load(path) if path else Policy()


def load_runs(paths: list[Path], default_model: str = "") -> list[Run]:
    from sayso.adapters.hooks.transcripts import find_transcripts, read_transcript_runs
    from sayso.guard import read_runs

    runs: list[Run] = []
    for path in paths:
        transcripts = find_transcripts(path)
        runs += chain(*map(read_transcript_runs, transcripts)) if transcripts else read_runs(path)
    return [replace(run, model=run.model or default_model) for run in runs]


@contextmanager
def open_guard_manager(
    app: str | None, store: str | None, agent: str | None, *, create: bool = False
) -> Iterator[GuardManager]:
    """Open the target's `GuardManager`. Unless `create` is true, `agent` must already exist."""
    from sayso.gate import GuardManager

    target = open_target(app, store, create=create)
    with target.store:
        manager = GuardManager(
            target.store, agent or (target.agent.config.agent if target.agent else None)
        )
        if agent and not create and agent not in (names := manager.repository.list_agents()):
            raise InputError(
                f'--agent: no agent "{agent}" has used this store{format_suggestion(agent, names)}'
            )
        yield manager
