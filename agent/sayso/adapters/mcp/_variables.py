"""Expands `${...}` in an `mcpServers` file, as VS Code, Cursor and Claude Code write it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sayso.guard.errors import InputError

_EDITOR_DIRECTORIES = (".vscode", ".cursor", ".claude", ".gemini", ".roo")

# A default may hold one more level of variables, as in `${A:-${B}}`.
_VARIABLE = re.compile(r"\$\{((?:[^${}]|\$?\{[^{}]*+\}|\$)++)\}")


class VariableExpander:
    """Expands the variables of a file in `directory`. `inputs` is the file's `inputs` list."""

    def __init__(self, directory: Path, inputs: object) -> None:
        workspace = directory.parent if directory.name in _EDITOR_DIRECTORIES else directory
        self._predefined = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),  # noqa: PTH111 (Path.home raises with no HOME)
            "cwd": str(Path.cwd()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        self._input_defaults = {
            str(entry.get("id")): str(entry["default"])
            for entry in (inputs if isinstance(inputs, list) else ())
            if isinstance(entry, Mapping) and entry.get("default") is not None
        }

    def expand_variables(self, value: Any) -> Any:
        """Expand each string in `value`. Raises `InputError` for a variable with no value."""
        if isinstance(value, dict):
            return {key: self.expand_variables(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand_variables(item) for item in value]
        return _VARIABLE.sub(self._resolve_match, value) if isinstance(value, str) else value

    def _resolve_match(self, match: re.Match[str]) -> str:
        reference, has_default, default = match[1].partition(":-")
        scope, _, name = reference.rpartition(":")
        fallback, error_suffix = None, ""
        if scope == "input":
            fallback, error_suffix = self._input_defaults.get(name), f"; it supplies {match[0]}"
            name = re.sub(r"\W", "_", name).upper()
        elif scope not in ("", "env"):
            raise InputError(f"only an editor can resolve {match[0]}; use ${{env:NAME}}")
        elif reference in self._predefined:
            return self._predefined[reference]
        value = os.environ.get(name, fallback)
        if has_default and not value:
            return str(self.expand_variables(default))
        if value is None:
            raise InputError(f"the environment variable {name} is not set{error_suffix}")
        return value
