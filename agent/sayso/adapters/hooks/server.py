"""The resident process, which keeps a gate loaded and answers hook processes on a Unix socket."""

import json
import logging
import os
import select
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sayso.adapters.hooks._client import SOCKET_NAME, enter_state_directory
from sayso.adapters.hooks._events import HookEvent, serialize_output
from sayso.adapters.hooks._handler import HookHandler
from sayso.adapters.hooks.config import HookConfig
from sayso.gate import DiscoveredTools, Gate, Store, load_policy, redact_passwords
from sayso.guard import InputError, SaysoError, escape_control_characters
from sayso.guard.errors import format_validation_error

log = logging.getLogger("sayso")

IDLE_TIMEOUT_SECONDS = 3600.0
_POLL_INTERVAL_SECONDS = 0.25
# A host does not send its tools' schemas, and validates the arguments itself.
_ANY_OBJECT = {"type": "object"}


@contextmanager
def open_gate(config: HookConfig, tools: DiscoveredTools, judge: Any = None) -> Iterator[Gate]:
    """Open the gate of `config` with `judge`, and add the tools it has seen before to `tools`."""
    with Store(config.store) as store:
        tools.add_tools(dict.fromkeys(store.get_latest_config(config.name).tools, _ANY_OBJECT))
        with Gate(tools, store=store, name=config.name, source=config.host, judge=judge) as gate:
            yield gate


def serve_hook(state_directory: Path, judge: Any = None) -> None:
    """Serve the hook of `state_directory` with `judge`, until it is stopped or idle."""
    config = HookConfig.load(state_directory)
    tools = DiscoveredTools(load_policy(config.policy))
    with open_gate(config, tools, judge) as gate:
        enter_state_directory(str(state_directory))
        server = _HookServer(state_directory / SOCKET_NAME, config, gate, tools)
        # The policy's relative paths are resolved from here.
        os.chdir(config.project)
        server.serve_until_idle()


class _HookServer(socketserver.ThreadingUnixStreamServer):
    """Listens on `socket_path`, which must be in the working directory."""

    request_queue_size = 128
    timeout = _POLL_INTERVAL_SECONDS

    def __init__(
        self, socket_path: Path, config: HookConfig, gate: Gate, tools: DiscoveredTools
    ) -> None:
        self._socket_path, self._config, self._gate, self._tools = socket_path, config, gate, tools
        self._handler = HookHandler(gate, config)
        self._policy_lock = threading.Lock()
        self._policy_text: bytes | None = None
        self._last_active_at, self._is_stopping = time.monotonic(), False
        socket_path.unlink(missing_ok=True)
        super().__init__(socket_path.name, socketserver.BaseRequestHandler)

    def serve_until_idle(self) -> None:
        """Serve until the socket is deleted, or no event arrives for `IDLE_TIMEOUT_SECONDS`."""
        poller = threading.Thread(target=self._poll_until_stopping)
        poller.start()
        try:
            while self._socket_path.exists() and not self._is_idle():
                self.handle_request()
        finally:
            self._socket_path.unlink(missing_ok=True)
            self._is_stopping = True
            while select.select([self], [], [], 0)[0]:
                self.handle_request()
            self.server_close()
            poller.join()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Answer the connection `request` with one line: JSON, or else an error message."""

        def is_connected() -> bool:
            self._last_active_at = time.monotonic()
            # The client sends nothing more, so a readable socket was closed.
            return not self._is_stopping and not select.select([request], [], [], 0)[0]

        self._last_active_at = time.monotonic()
        try:
            with request.makefile("rb") as stream:
                reply = self._answer_event(stream.read(int(stream.readline())), is_connected)
        except Exception as error:
            if not isinstance(error, SaysoError | OSError):
                log.exception("A hook event failed")
            cause = escape_control_characters(redact_passwords(str(error)), exempt="")
            reply = f"the check failed: {cause}"
        with suppress(ConnectionError):
            request.sendall(f"{reply}\n".encode(errors="replace"))

    def _answer_event(self, payload: bytes, is_connected: Callable[[], bool]) -> str:
        try:
            event = HookEvent.model_validate(json.loads(payload))
        except ValidationError as error:
            raise InputError(f"invalid hook event: {format_validation_error(error)}") from None
        except ValueError, RecursionError:
            raise InputError("the hook event is not valid JSON") from None
        if event.hook_event_name == "PreToolUse":
            self._update_policy_and_tools(event.tool_name)
        return serialize_output(self._handler.handle_event(event, is_connected))

    def _update_policy_and_tools(self, tool: str) -> None:
        with self._policy_lock:
            specs, text = self._gate.tools.specs, self._config.policy.read_bytes()
            if text != self._policy_text or tool not in specs:
                tools = dict.fromkeys([*specs, tool], _ANY_OBJECT)
                self._tools.replace_tools(tools, load_policy(self._config.policy))
                self._policy_text = text

    def _is_idle(self) -> bool:
        return time.monotonic() - self._last_active_at > IDLE_TIMEOUT_SECONDS

    def _poll_until_stopping(self) -> None:
        while not self._is_stopping:
            time.sleep(_POLL_INTERVAL_SECONDS)
            try:
                self._handler.record_open_calls()
                self._gate.queue.expire()
            except SaysoError as error:
                log.warning("Outcomes could not be recorded: %s", error)
