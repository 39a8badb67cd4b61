"""The settings of one installed hook, which live in its state directory."""

import hashlib
import os
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from sayso.adapters.hooks.hosts import HostName
from sayso.guard import FrozenModel, InputError
from sayso.guard.errors import format_validation_error

CONFIG_NAME = "config.json"


class HookConfig(FrozenModel):
    """How a host's calls in one project are guarded.

    Attributes:
        host: The coding agent.
        project: The project's root.
        policy: The policy file.
        store: The path or URL of the store.
        name: The agent name, under which the guard learns.
        user: The person at the host's prompt.
        wait_seconds: How long a call waits for a decision in the queue before it is denied.
        judge: The value of `--judge`.
        judge_base_url: The value of `--judge-base-url`.
    """

    host: HostName
    project: Path
    policy: Path
    store: str
    name: str
    user: str
    wait_seconds: float = Field(ge=0)
    judge: str | None = None
    judge_base_url: str | None = None

    @classmethod
    def load(cls, state_directory: Path) -> Self:
        """Read the settings in `state_directory`. Raises `InputError` if they are invalid."""
        path = state_directory / CONFIG_NAME
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            cause = format_validation_error(error)
            raise InputError(f"{path}: {cause}; run `sayso hook install` again") from None


def get_state_directory(project: Path, host: HostName) -> Path:
    """Return the directory for `host`. It is outside `project`, which the model can edit."""
    base = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state").absolute()
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:8]
    return base / "sayso" / f"{project.name}-{digest}" / host
