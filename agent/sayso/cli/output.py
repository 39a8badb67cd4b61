"""Plain text, JSON and progress output. Importing this module does not import Rich."""

import json
import time
from typing import Self

from sayso.guard import escape_control_characters


def print_lines(*lines: str) -> None:
    """Print each of `lines` with its control characters escaped."""
    for line in lines:
        print(escape_control_characters(line))


def print_json(value: object) -> None:
    """Print `value`, which may contain Pydantic models and dataclasses, as one line of JSON."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value)), flush=True)


def format_local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


class ProgressBar:
    """A context manager that draws a transient bar on standard error, if that is a terminal."""

    def __init__(self, description: str, total: int | None = None) -> None:
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        console = Console(stderr=True)
        self._progress = Progress(
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self._task = self._progress.add_task(description, total=total)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def advance(self, amount: int = 1) -> None:
        self._progress.advance(self._task, amount)

    def set_completed(self, completed: int, total: int) -> None:
        self._progress.update(self._task, completed=completed, total=total)

    def set_description(self, description: str) -> None:
        self._progress.update(self._task, description=description)

    def start_phase(self, description: str) -> None:
        """Replace the bar with one whose total is unknown."""
        self._progress.remove_task(self._task)
        self._task = self._progress.add_task(description, total=None)
