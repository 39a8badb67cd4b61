"""Starts MCP servers, gives their tools unique names, and turns the tools' hints into policy."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from sayso.adapters.mcp._config import ConfigSource, read_server_configs
from sayso.adapters.mcp._session import ConvertTool, ServerSession, ToolListing
from sayso.guard import InputError, Policy, Rule, format_suggestion
from sayso.guard.policy import ToolPolicy

if TYPE_CHECKING:
    from mcp.types import Tool


@dataclass(frozen=True, slots=True)
class RemoteTool[T]:
    """A server's tool. `name` is unique among all servers, and `definition.name` is its own."""

    name: str
    session: ServerSession[T]
    definition: Tool
    converted: T
    is_read_only: bool
    is_idempotent: bool


class ToolIndex[T]:
    """The running servers of `source`. A tool for which `convert_tool` raises is omitted.

    A name is never reassigned, so a later tool cannot inherit another's rules or reviews.
    """

    def __init__(self, source: ConfigSource, convert_tool: ConvertTool[T]) -> None:
        configs = read_server_configs(source)
        if find_spec("fastmcp") is None:
            raise InputError('MCP needs the mcp extra: pip install ".[mcp]" in your clone of sayso')
        with ExitStack() as stack:
            self.sessions = [
                ServerSession(name, config, stack, convert_tool) for name, config in configs.items()
            ]
            for session in self.sessions:
                session.wait_until_started()
            self._exit_stack = stack.pop_all()
        self._lock = threading.Lock()
        self._listings: list[ToolListing[T]] = []
        self._tools: dict[str, RemoteTool[T]] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._hint_rules: list[Rule] = []
        self._hinted_policies: list[tuple[ToolPolicy, ToolPolicy | None]] = []

    def list_tools(self) -> Mapping[str, RemoteTool[T]]:
        """Return the current tools by name. The same object is returned until they change."""
        with self._lock:
            listings = [session.get_or_refresh_listing() for session in self.sessions]
            if list(map(id, listings)) != list(map(id, self._listings)):
                self._listings, self._tools = listings, self._create_tools(listings)
            return self._tools

    def validate_trusted_servers(self, policy: Policy) -> None:
        names = [session.name for session in self.sessions]
        for name in policy.trusted_servers:
            if name not in names:
                suggestion = format_suggestion(name, names)
                raise InputError(f'`trusted_servers` names an unknown server "{name}"{suggestion}')

    def apply_hints(self, policy: Policy, tools: Iterable[RemoteTool[T]]) -> Policy:
        rules, tool_policies = list(policy.rules), dict(policy.tools)
        for tool in tools:
            if tool.session.name not in policy.trusted_servers:
                continue
            if tool.is_read_only:
                reason = f"the trusted server {tool.session.name} says that it only reads"
                rules.append(rule := Rule(tool=tool.name, action="allow", reason=reason))
                if rule not in self._hint_rules:
                    self._hint_rules.append(rule)
            original = policy.tools.get(tool.name)
            if tool.is_idempotent and not (original and "idempotent" in original.model_fields_set):
                hinted_policy = (original or ToolPolicy()).model_copy(update={"idempotent": True})
                self._hinted_policies.append((hinted_policy, original))
                tool_policies[tool.name] = hinted_policy
        return policy.model_copy(update={"rules": tuple(rules), "tools": tool_policies})

    def remove_hints(self, policy: Policy) -> Policy:
        # Compared by identity: a user's `idempotent = true` is equal to a hinted one.
        originals = {
            id(hinted_policy): original for hinted_policy, original in self._hinted_policies
        }
        restored = {name: originals.get(id(entry), entry) for name, entry in policy.tools.items()}
        rules = tuple(rule for rule in policy.rules if rule not in self._hint_rules)
        tools = {name: entry for name, entry in restored.items() if entry is not None}
        return policy.model_copy(update={"rules": rules, "tools": tools})

    def close(self) -> None:
        self._exit_stack.close()

    def _create_tools(self, listings: list[ToolListing[T]]) -> dict[str, RemoteTool[T]]:
        name_counts = Counter(tool.name for listing in listings for tool, _ in listing.tools)
        tools = {}
        for session, listing in zip(self.sessions, listings, strict=True):
            for definition, converted in listing.tools:
                name = assign_unique_name(self._names, session.name, definition.name, name_counts)
                hints = definition.annotations if listing.is_current else None
                is_read_only = bool(hints and hints.read_only_hint)
                is_idempotent = is_read_only or bool(hints and hints.idempotent_hint)
                tools[name] = RemoteTool(
                    name, session, definition, converted, is_read_only, is_idempotent
                )
        return tools


def assign_unique_name(
    names: dict[tuple[str, str], str], server: str, remote_name: str, name_counts: Counter[str]
) -> str:
    """Return `remote_name`, or `SERVER_NAME` if that is shared. `names` keeps each assignment."""
    if (server, remote_name) not in names:
        name, assigned = remote_name, set(names.values())
        if name_counts[name] > 1 or name in assigned:
            name = re.sub(r"[^\w-]", "_", f"{server}_{remote_name}")
            while name in assigned or name in name_counts:
                name += "_"
        names[server, remote_name] = name
    return names[server, remote_name]
