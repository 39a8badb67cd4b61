"""Starts MCP servers, each with one session that stays open until it is closed."""

from typing import Self

from langchain_core.tools import BaseTool

from sayso.adapters.mcp import ConfigSource
from sayso.agent.integrations.mcp._tool_source import McpToolSource
from sayso.guard.policy import Policy


class McpServers(McpToolSource):
    """The running servers that `connect` returns. As a context manager, it closes them on exit."""

    @property
    def tools(self) -> list[BaseTool]:
        """The servers' current tools, which work from any thread or event loop."""
        return list(self.list_tools().values())

    def trusted_in(self, policy: Policy) -> Policy:
        """Add the tool hints of `policy.trusted_servers` to a policy.

        Args:
            policy: The policy. Its rules still apply.

        Returns:
            A copy that allows read-only tools, and retries idempotent tools after a crash.

        Raises:
            InputError: `policy.trusted_servers` names an unknown server.
        """
        self._index.validate_trusted_servers(policy)
        return self.apply_hints(policy, self.tools)

    def close(self) -> None:
        """Close the sessions and stop the servers' processes."""
        self._index.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(source: ConfigSource) -> McpServers:
    """Start MCP servers. A tool keeps its name, or is `SERVER_NAME` if two servers share it.

    Args:
        source: The path of an `mcpServers` file, or its content as a mapping.

    Returns:
        The running servers.

    Raises:
        InputError: `source` is invalid, a server did not start, or the `mcp` extra is missing.
    """
    return McpServers(source)
