"""Assembles the proxy, and runs it on stdio or HTTP."""

import math
import socket
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import ExitStack
from importlib.metadata import version
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self

from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.stdio import stdio_server

from sayso.adapters.mcp import ConfigSource
from sayso.adapters.proxy._catalog import ToolCatalog
from sayso.adapters.proxy._http import Authenticate, create_http_server
from sayso.adapters.proxy._notifications import NotificationForwarder
from sayso.adapters.proxy._passthrough import Passthrough
from sayso.adapters.proxy._tool_calls import ToolCallHandler
from sayso.gate import AgentConfig, Gate, load_policy, run_in_thread, start_background_coroutine
from sayso.gate.limits import validate_name
from sayso.guard import InputError, Policy

# The proxy's agent name and model name. No certificate earned with a user's request covers it.
_NAME = "mcp-proxy"


class Proxy:
    """Starts the servers of an `mcpServers` file, and serves them as one guarded MCP server.

    Args:
        servers: The file's path, or its content as a mapping.
        user: The person behind each client that has no token.
        policy: A `Policy`, or the path of its TOML file.
        name: Distinguishes proxies that share a store. The agent's name is `mcp-proxy-NAME`.
        wait_seconds: How long a request waits for the queue before it returns an error result.
        **gate_options: Other arguments of `Gate`, such as `store` and `judge`.

    Attributes:
        gate: The gate, with its `queue`.

    Raises:
        InputError: A server did not start, or the policy names an unknown server, tool or argument.
    """

    def __init__(
        self,
        servers: ConfigSource,
        *,
        user: str,
        policy: Policy | str | Path | None = None,
        name: str | None = None,
        wait_seconds: float = math.inf,
        **gate_options: Any,
    ) -> None:
        validate_name("user", user)
        if not wait_seconds >= 0:
            raise InputError(f"`wait_seconds` must be 0 or more, not {wait_seconds}")
        policy = load_policy(policy)
        with ExitStack() as resources:
            self._catalog = catalog = ToolCatalog(servers, policy)
            resources.callback(catalog.index.close)
            catalog.index.validate_trusted_servers(policy)
            catalog.refresh_tools()
            specs = catalog.gate_tools.get_snapshot().tools.specs
            AgentConfig(policy=policy, tools=specs).validate_policy_names()
            agent_name = _NAME if name is None else f"{_NAME}-{name}"
            self.gate = resources.enter_context(
                Gate(
                    catalog.gate_tools,
                    name=agent_name,
                    source="mcp",
                    model_name=_NAME,
                    **gate_options,
                )
            )
            self._server = self._create_server(
                ToolCallHandler(self.gate, catalog, user, wait_seconds)
            )
            self._resources = resources.pop_all()

    def serve_stdio(self) -> None:
        """Serve one client on standard input and output, until it closes the input."""

        async def serve() -> None:
            async with stdio_server() as (reader, writer):
                await self._server.run(reader, writer, self._server.create_initialization_options())

        start_background_coroutine(serve()).result()

    def start_http(
        self,
        listener: socket.socket,
        *,
        hosts: Collection[str] = (),
        authenticate: Authenticate | None = None,
    ) -> Future[None]:
        """Serve streamable HTTP at `/mcp` in the background, until `close`.

        Args:
            listener: A listening socket.
            hosts: The accepted values of the Host header, besides those of loopback.
            authenticate: Returns the user of a bearer token, or None to refuse it.

        Returns:
            A future that completes when the server has stopped.

        Raises:
            InputError: `listener` is not on loopback, and `authenticate` is None.
        """
        if authenticate is None and not ip_address(listener.getsockname()[0]).is_loopback:
            raise InputError("a proxy that other machines can reach needs `authenticate`")
        server = create_http_server(self._server, hosts, authenticate)
        future = start_background_coroutine(server.serve([listener]))

        def stop_server() -> None:
            server.should_exit = True
            wait([future])

        self._resources.callback(stop_server)
        return future

    def close(self) -> None:
        """Stop serving, close the gate and stop the servers' processes."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create_server(self, call_tool: ToolCallHandler) -> Server[Any]:
        sessions = self._catalog.index.sessions
        passthrough = Passthrough(sessions)
        notifications = NotificationForwarder(sessions, passthrough)
        server = _NotifyingServer(
            "sayso",
            version=version("sayso"),
            instructions="\n\n".join(filter(None, (s.client.instructions for s in sessions)))
            or None,
            on_list_tools=self._list_tools,
            on_call_tool=call_tool,
            on_list_prompts=passthrough.list_prompts,
            on_get_prompt=passthrough.get_prompt,
            on_list_resources=passthrough.list_resources,
            on_list_resource_templates=passthrough.list_resource_templates,
            on_read_resource=passthrough.read_resource,
            on_completion=passthrough.complete,
            on_subscriptions_listen=notifications.listen,
            on_subscribe_resource=notifications.subscribe,
            on_unsubscribe_resource=notifications.unsubscribe,
        )
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, notifications.forward_to_session
        )
        return server

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        tools = await run_in_thread(self._catalog.refresh_tools)
        # The proxy does not implement tasks, which `execution` would offer.
        return types.ListToolsResult(
            tools=[
                t.definition.model_copy(update={"name": t.name, "execution": None})
                for t in tools.values()
            ]
        )


class _NotifyingServer(Server[Any]):
    """Announces list changes to clients of earlier revisions. HTTP has no option for that."""

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True))
