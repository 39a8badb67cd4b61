"""One connection to an MCP server, and its current list of tools."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TextIO

from sayso.adapters.mcp._config import ServerConfig
from sayso.gate import start_background_coroutine
from sayso.guard import InputError, escape_control_characters

if TYPE_CHECKING:
    from mcp.shared.subscriptions import ServerEvent
    from mcp.types import CallToolResult, Tool

log = logging.getLogger("sayso")

_START_TIMEOUT_SECONDS = 120.0
_LIST_TIMEOUT_SECONDS = 10.0
_LIST_AFTER_CALL_TIMEOUT_SECONDS = 1.0
_RETRY_INTERVAL_SECONDS = 10.0

# Receives a tool's definition and the client of its server.
type ConvertTool[T] = Callable[[Tool, Any], Awaitable[T]]
type ReportProgress = Callable[[float, float | None, str | None], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class ToolListing[T]:
    """Each definition with its converted form. Their hints apply only if `is_current`."""

    tools: Sequence[tuple[Tool, T]] = ()
    is_current: bool = True


class ServerSession[T]:
    """Connects in the background, so that servers start concurrently. `stack` closes it.

    `client` and the coroutines work only on the loop of `start_background_coroutine`. `on_event`
    receives each change that the server announces.
    """

    def __init__(
        self, name: str, server: ServerConfig, stack: ExitStack, convert_tool: ConvertTool[T]
    ) -> None:
        from fastmcp import Client

        # The server's stderr would corrupt terminal output, so it is captured for error messages.
        stderr = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.name, self._stderr = name, stack.enter_context(stderr)
        self.client: Any = None
        self._convert_tool = convert_tool
        self.on_event: Callable[[ServerEvent], Awaitable[None]] | None = None
        self._definitions: list[Tool] | None = None
        self._listing = ToolListing[T]()
        self._listing_lock = asyncio.Lock()
        self._change_count = self._listed_change_count = 0
        self._retry_at = 0.0
        self._announces_changes = False
        self._listener: asyncio.Task[None] | None = None

        async def start_client() -> None:
            transport = _create_transport(server, self._stderr)
            self.client = Client(transport, message_handler=self._handle_message)
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                await self._connect()

        self._start_future = start_background_coroutine(start_client())
        stack.callback(self._close)

    def wait_until_started(self) -> None:
        try:
            self._start_future.result()
        except Exception as error:
            self._stderr.seek(0)
            cause = str(error) or type(error).__name__
            if last_line := self._stderr.read().strip().rpartition("\n")[2]:
                cause += f"; last stderr line: {last_line[:300]}"
            raise InputError(
                f'the MCP server "{self.name}" did not start: {escape_control_characters(cause)}'
            ) from None

    def get_or_refresh_listing(self) -> ToolListing[T]:
        """Fetch any announced change first. The same object is returned until the tools change."""
        if self._change_count != self._listed_change_count and time.monotonic() >= self._retry_at:
            start_background_coroutine(self._refresh_listing_or_mark_stale()).result()
        return self._listing

    async def call_tool(
        self, name: str, arguments: dict[str, Any], report_progress: ReportProgress | None = None
    ) -> CallToolResult:
        try:
            result: CallToolResult = await self.client.call_tool_mcp(
                name, arguments, report_progress
            )
        except Exception as error:
            # The tool did not report this error, so the call may have taken effect.
            raise ConnectionError(f"no result from the MCP server: {error}") from error
        if self._announces_changes:
            # The notification of a change that this call made can arrive after its result.
            with suppress(Exception):
                async with asyncio.timeout(_LIST_AFTER_CALL_TIMEOUT_SECONDS):
                    await self._fetch_listing()
        return result

    def has_capability(self, kind: str, feature: str | None = None) -> bool:
        capability = getattr(self.client.server_capabilities, kind, None)
        return capability is not None and (feature is None or bool(getattr(capability, feature)))

    async def _connect(self) -> None:
        await self.client.__aenter__()
        # The SDK checks output schemas with Python's `re`, and discards the result of a call that
        # has run if that fails. fastmcp does not expose the option.
        self.client.session._validate_tool_results = False
        self._announces_changes = self.has_capability("tools", "list_changed")
        if self._announces_changes or any(
            self.has_capability(k, "list_changed") for k in ("prompts", "resources")
        ):
            subscribed = asyncio.Event()
            self._listener = asyncio.create_task(self._listen_for_changes(subscribed))
            with suppress(TimeoutError):
                await asyncio.wait_for(subscribed.wait(), _LIST_TIMEOUT_SECONDS)
        await self._fetch_listing()

    async def _handle_message(self, message: Any) -> None:
        from mcp.shared.subscriptions import event_from_wire

        params = getattr(message, "params", None)
        if event := event_from_wire(getattr(message, "method", ""), params and dict(params)):
            await self.dispatch_event(event)

    async def dispatch_event(self, event: ServerEvent) -> None:
        from mcp.shared.subscriptions import ToolsListChanged

        self._change_count += isinstance(event, ToolsListChanged)
        if self.on_event is not None:
            await self.on_event(event)

    async def _listen_for_changes(self, subscribed: asyncio.Event) -> None:
        """From protocol revision 2026-07-28, a server notifies only its subscribers."""
        from mcp.client.subscriptions import ListenNotSupportedError

        while True:
            try:
                async with self.client.listen(
                    tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
                ) as subscription:
                    self._change_count += 1
                    subscribed.set()
                    async for event in subscription:
                        await self.dispatch_event(event)
            except ListenNotSupportedError:
                return
            except Exception as error:
                log.debug('Lost the subscription to the MCP server "%s": %s', self.name, error)
            finally:
                subscribed.set()
            # Without a subscription, the list can change with no notification.
            self._change_count += 1
            await asyncio.sleep(_RETRY_INTERVAL_SECONDS)

    async def _refresh_listing_or_mark_stale(self) -> None:
        try:
            async with asyncio.timeout(_LIST_TIMEOUT_SECONDS):
                await self._fetch_listing()
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_INTERVAL_SECONDS
            if self._listing.is_current:
                log.warning('The MCP server "%s" did not list its tools: %r', self.name, error)
                self._definitions, self._listing = None, replace(self._listing, is_current=False)

    async def _fetch_listing(self) -> None:
        async with self._listing_lock:
            change_count = self._change_count
            definitions = await self._list_definitions()
            if definitions != self._definitions:
                self._listing = ToolListing(await self._convert_valid_tools(definitions))
            self._definitions, self._listed_change_count = definitions, change_count

    async def _list_definitions(self) -> list[Tool]:
        from mcp import MCPError

        try:
            definitions: list[Tool] = await self.client.list_tools()
        except MCPError:
            # A server with only resources or prompts does not implement the method.
            if self.has_capability("tools"):
                raise
            return []
        return definitions

    async def _convert_valid_tools(self, definitions: list[Tool]) -> list[tuple[Tool, T]]:
        tools: dict[str, tuple[Tool, T]] = {}
        for definition in definitions:
            try:
                tool = await self._convert_tool(definition, self.client)
            except Exception as error:
                log.warning("Omitting the malformed MCP tool %r: %r", definition.name, error)
            else:
                tools.setdefault(definition.name, (definition, tool))
        return list(tools.values())

    def _close(self) -> None:
        self._start_future.cancel()
        if self.client is not None:
            wait([start_background_coroutine(self._disconnect())])

    async def _disconnect(self) -> None:
        if self._listener is not None:
            self._listener.cancel()
            await asyncio.wait([self._listener])
        await self.client.close()


def _create_transport(server: ServerConfig, stderr: TextIO) -> Any:
    from fastmcp.client.transports import StdioTransport
    from fastmcp.mcp_config import RemoteMCPServer

    if server.command:
        return StdioTransport(server.command, server.args, server.env, server.cwd, log_file=stderr)
    return RemoteMCPServer(
        url=server.url or "", type=server.type, headers=server.headers
    ).to_transport()
