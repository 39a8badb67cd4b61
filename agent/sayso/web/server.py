"""Runs the web app under uvicorn and prints the sign-in instructions."""

import logging
import os
import signal
import socket
import threading
import webbrowser
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address

import uvicorn

from sayso.agent import GuardedGraph
from sayso.gate import Gate, NotFound, Store
from sayso.guard import escape_control_characters
from sayso.web._context import AppContext
from sayso.web._listener import create_listener
from sayso.web.app import create_app

log = logging.getLogger("sayso")

_ADMIN_NAME = "admin"
_SHUTDOWN_TIMEOUT_SECONDS = 30


class _Server(uvicorn.Server):
    """At a signal, it ends the model calls and waits a limited time for the running tools."""

    def __init__(self, config: uvicorn.Config, context: AppContext) -> None:
        super().__init__(config)
        self._context = context

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if threading.current_thread() is threading.main_thread():
            # A second signal ends the process at once.
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, signal.SIG_DFL)
        if self._context.chat_runner:
            self._context.chat_runner.begin_shutdown()
        timer = threading.Timer(_SHUTDOWN_TIMEOUT_SECONDS, _exit_with_running_tools)
        timer.start()
        try:
            await super().shutdown(sockets)
        finally:
            timer.cancel()


def _exit_with_running_tools() -> None:
    log.error(
        "Exiting after %s seconds. A tool that is still running gets an unknown outcome.",
        _SHUTDOWN_TIMEOUT_SECONDS,
    )
    # The store is crash-safe, and a normal exit would wait for the tool's thread.
    os._exit(1)


def serve(
    target: GuardedGraph | Store,
    *,
    gate: Gate | None = None,
    host: str = "127.0.0.1",
    port: int = 8765,
    allow_hosts: Collection[str] = (),
    open_browser: bool = False,
    reset_admin_token: bool = False,
) -> None:
    """Serve the web app until Ctrl-C or SIGTERM.

    If no person has a token, this creates one named `admin` and prints its sign-in link.

    Args:
        target: The agent to serve, or only a store.
        gate: Checks the calls that services submit. It must use the store of `target`.
        host: The address to listen on.
        port: The port to listen on; 0 selects a free one.
        allow_hosts: Additional host names to accept, such as that of a reverse proxy.
        open_browser: Whether to open the sign-in link. Use it only for demos: the link appears on
            a command line, which the machine's other users can read.
        reset_admin_token: Whether to replace the `admin` token.

    Raises:
        InputError: If the address cannot be bound.
    """
    with create_listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        hostname = "127.0.0.1" if ip_address(address).is_unspecified else host
        hostname = f"[{hostname}]" if ":" in hostname else hostname
        app = create_app(target, gate=gate, hosts=[hostname, *allow_hosts])
        if not isinstance(target, Store):
            target.learner.warm_up()
        context: AppContext = app.state.context
        url = f"http://{hostname}:{port}"
        _print_line(f"sayso is serving {context.store.name} at {url} (Ctrl-C stops it).")
        if gate is not None:
            _print_line(
                f"Services submit calls at {url}/api/calls, each with a token from: "
                "sayso token create NAME --role service"
            )
        elif context.agent is None:
            _print_line(
                "With only a store there is no chat. Decisions are recorded at once, and a thread\n"
                "goes on when its agent resumes it or `sayso worker --app FILE.py:agent` does."
            )
        sign_in_url = _ensure_token_and_print_sign_in(context, url, reset_admin_token)
        if not ip_address(address).is_loopback:
            _print_line(
                "Other machines can reach this server, and it speaks plain HTTP: put it behind a\n"
                "proxy that adds TLS, and name the proxy's host with --allow-host."
            )
        if open_browser:
            # `webbrowser.open` blocks for some browsers, which would wait for this server to start.
            threading.Thread(target=webbrowser.open, args=(sign_in_url,), daemon=True).start()
        config = uvicorn.Config(
            app,
            log_level="warning",
            server_header=False,
            ws="none",
            proxy_headers=bool(allow_hosts),
            timeout_graceful_shutdown=3,
        )
        with suppress(KeyboardInterrupt):
            _Server(config, context).run([listener])


def _ensure_token_and_print_sign_in(context: AppContext, url: str, reset_admin_token: bool) -> str:
    """Create the admin token if needed, print how to sign in, and return the URL to open."""
    if reset_admin_token:
        with suppress(NotFound):
            context.tokens.revoke(_ADMIN_NAME)
    elif any(token.role != "service" for token in context.tokens.list_active()):
        _print_line("Sign in with your token. For a new one: sayso token create NAME --role ROLE")
        return url
    link = f"{url}/signin#token={context.tokens.create(_ADMIN_NAME, 'admin')}"
    _print_line(
        f"Sign in as {_ADMIN_NAME} with this link. It is shown only once, so keep it:\n\n  {link}\n"
    )
    return link


def _print_line(text: str) -> None:
    print(escape_control_characters(text), flush=True)
