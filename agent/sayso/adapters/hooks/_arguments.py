"""Converts between a host's tool input and the arguments that the gate checks.

Paths inside the project become relative to its root, so that one policy fits every checkout.
"""

import posixpath
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

_PATH_ARGUMENTS = {
    **dict.fromkeys(("Read", "Write", "Edit", "MultiEdit"), "file_path"),
    **dict.fromkeys(("Glob", "Grep", "view_image"), "path"),
    "NotebookEdit": "notebook_path",
    "Bash": "cwd",
}
# The model varies these between equal commands, which would defeat grants and repeat detection.
_UNCHECKED_BASH_KEYS = ("description", "timeout")
_BASH_FLAGS = ("run_in_background", "dangerouslyDisableSandbox")
_PATCH_HEADER = re.compile(r"\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)")


def convert_tool_input(tool: str, tool_input: Any, cwd: str, root: str) -> dict[str, Any]:
    """Return the arguments of a call in `cwd`. `Bash` gains `cwd`, and `apply_patch` `paths`."""
    args = dict(tool_input) if isinstance(tool_input, Mapping) else {"input": tool_input}
    if tool == "Bash":
        for key in (*_UNCHECKED_BASH_KEYS, *(key for key in _BASH_FLAGS if args.get(key) is False)):
            args.pop(key, None)
        args["cwd"] = "."
    elif tool in ("Glob", "Grep"):
        args["path"] = args.get("path") or "."
    elif tool == "apply_patch":
        paths = _PATCH_HEADER.findall(str(args.get("command")))
        args["paths"] = [_make_relative(path.strip(), cwd, root) for path in paths]
    if (name := _PATH_ARGUMENTS.get(tool)) and isinstance(args.get(name), str):
        args[name] = _make_relative(args[name], cwd, root)
    return args


def restore_tool_input(
    tool: str, args: Mapping[str, Any], original_input: Any, cwd: str, root: str
) -> dict[str, Any] | None:
    """Invert `convert_tool_input`, with the unchecked keys of `original_input`.

    Return None if no input in `cwd` gives `args`.
    """
    tool_input, expected_args = dict(args), args
    if tool == "Bash":
        tool_input.pop("cwd", None)
        # An edit may add a key that the conversion removes.
        expected_args = convert_tool_input(tool, args, cwd, root) | {"cwd": args.get("cwd")}
        if isinstance(original_input, Mapping):
            for key in original_input.keys() & _UNCHECKED_BASH_KEYS:
                tool_input.setdefault(key, original_input[key])
    elif (name := _PATH_ARGUMENTS.get(tool)) and isinstance(args.get(name), str):
        tool_input[name] = posixpath.join(root, args[name])
    return tool_input if convert_tool_input(tool, tool_input, cwd, root) == expected_args else None


def _make_relative(text: str, cwd: str, root: str) -> str:
    """Keep each `..`, whose target depends on symbolic links, and a leading `~` or space."""
    if text.startswith("~") or text != text.strip():
        return text
    path = PurePosixPath(cwd, text)
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
