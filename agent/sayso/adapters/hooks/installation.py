"""Adds sayso's hooks to a project's settings, or removes them, and keeps everything else."""

import fcntl
import json
import math
import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sayso.adapters.hooks import _client
from sayso.adapters.hooks.config import CONFIG_NAME, HookConfig, get_state_directory
from sayso.adapters.hooks.hosts import HOSTS, Host
from sayso.guard import InputError

STARTING_POLICY = Path(__file__).with_name("coding_policy.toml")

_CLIENT_MARKER = "sayso/adapters/hooks/_client.py"
# Codex runs the call unless the hook exits with 2 and a message, whatever made it fail.
_DENY_ON_FAILURE = "sh -c 'echo \"sayso: Not run, because the hook failed.\" >&2; exit 2'"
# Each timeout outlasts the one before it: the wait for a decision, the client's, the host's.
_CLIENT_TIMEOUT_MARGIN_SECONDS = 45
_HOST_TIMEOUT_MARGIN_SECONDS = 60

# The handler groups of each event, as in a settings file.
_Hooks = dict[str, list[dict[str, Any]]]


def install_hooks(config: HookConfig, settings_path: Path) -> None:
    """Save `config`, and add or update sayso's handlers.

    Args:
        config: The hook's settings.
        settings_path: The host's settings file, which need not exist.

    Raises:
        InputError: The file is invalid, or disables hooks. It is then unchanged.
    """
    host, settings = HOSTS[config.host], _read_settings(settings_path)
    if settings.get("disableAllHooks"):
        raise InputError(f"{settings_path} sets disableAllHooks, so no hook would run; remove it")
    directory = create_state_directory(config.project, host)
    _replace_file(directory / CONFIG_NAME, config.model_dump_json(indent=2))
    stop_server(directory)
    hooks: _Hooks = settings.setdefault("hooks", {})
    for event in host.events:
        groups = hooks.setdefault(event, [])
        handler = _build_handler(host, event, directory, config.wait_seconds)
        # Codex trusts a handler by its index, so the others must keep theirs.
        if locations := _find_own_handlers(groups):
            handlers, index = locations[0]
            handlers[index] = handler
        else:
            groups.append({"hooks": [handler]})
    _write_settings(settings_path, settings)


def uninstall_hooks(settings_path: Path) -> bool:
    """Remove sayso's handlers from the file `settings_path`. Return whether it had any."""
    settings = _read_settings(settings_path)
    hooks: _Hooks = settings.get("hooks", {})
    events = [event for event, groups in hooks.items() if _find_own_handlers(groups)]
    for event in events:
        for handlers, index in reversed(_find_own_handlers(hooks[event])):
            del handlers[index]
        hooks[event] = [group for group in hooks[event] if group.get("hooks") != []]
        if not hooks[event]:
            del hooks[event]
    if events:
        _write_settings(settings_path, {k: v for k, v in settings.items() if v or k != "hooks"})
    return bool(events)


def create_state_directory(project: Path, host: Host) -> Path:
    """Create and return the directory of `host` in `project`, which only this user can open."""
    directory = get_state_directory(project, host.name)
    for path in (directory.parent, directory):
        path.mkdir(0o700, parents=True, exist_ok=True)
        path.chmod(0o700)
    return directory


def stop_server(state_directory: Path) -> None:
    """Stop the resident process of `state_directory`, if it runs, and wait until it has exited."""
    if not (lock_path := state_directory / _client.LOCK_NAME).exists():
        return
    with lock_path.open("a") as lock:
        while True:
            # A server that is still starting creates its socket later.
            (state_directory / _client.SOCKET_NAME).unlink(missing_ok=True)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.05)


def _build_handler(host: Host, event: str, directory: Path, wait_seconds: float) -> dict[str, Any]:
    seconds = math.ceil(wait_seconds) if event == "PreToolUse" else 0
    client_timeout = str(seconds + _CLIENT_TIMEOUT_MARGIN_SECONDS)
    words = [sys.executable, "-I", "-S", _client.__file__, str(directory), client_timeout]
    if event != "PreToolUse":
        # Exit status 2 would discard the user's prompt, or keep the model from stopping.
        return {"type": "command", "command": f"{shlex.join(words)} || exit 1"}
    handler = {
        "type": "command",
        "command": f"{shlex.join(words)} || {_DENY_ON_FAILURE}",
        "timeout": seconds + _HOST_TIMEOUT_MARGIN_SECONDS,
        "statusMessage": "sayso: checking, or waiting for a decision in the queue",
    }
    return handler | ({"onFailure": "block"} if host.can_prompt else {})


def _find_own_handlers(groups: list[dict[str, Any]]) -> list[tuple[list[Any], int]]:
    """Return the list that holds each of sayso's handlers, with its index."""
    return [
        (group["hooks"], index)
        for group in groups
        for index, handler in enumerate(group.get("hooks", ()))
        if isinstance(handler, dict) and _CLIENT_MARKER in str(handler.get("command"))
    ]


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes().strip() or "{}") if path.exists() else {}
        # A number such as 1e400 would be written back as `Infinity`, which no host parses.
        json.dumps(settings, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}); nothing was changed") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    is_valid = isinstance(hooks, dict) and all(
        isinstance(groups, list)
        and all(isinstance(g, dict) and isinstance(g.get("hooks", []), list) for g in groups)
        for groups in hooks.values()
    )
    if not is_valid:
        raise InputError(f'{path}: expected an object whose "hooks" has a list for each event')
    return dict(settings)


def _write_settings(path: Path, settings: dict[str, Any]) -> None:
    _replace_file(path, json.dumps(settings, indent=2, ensure_ascii=False))


def _replace_file(path: Path, text: str) -> None:
    """Replace the target of `path` atomically, and keep its mode."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.touch()
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.write_text(text + "\n", "utf-8", errors="backslashreplace")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
