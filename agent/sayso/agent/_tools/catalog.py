"""The tools that are available now, and the policy for them. Both can change at run time."""

import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.tools import BaseTool

from sayso.agent._tools.registry import LangChainTools, ToolLike
from sayso.agent._tools.signatures import has_same_validation, restore_omitted_parameters
from sayso.gate._validation.discovered_tools import add_missing_argument_rules
from sayso.gate._validation.tool_registry import ToolSnapshot
from sayso.guard.policy import Policy

log = logging.getLogger("sayso")


class ToolSource(Protocol):
    """A provider of tools whose list, schemas and hints can change, such as MCP servers."""

    def list_tools(self) -> Mapping[str, BaseTool]:
        """Return the current tools by name. The same object is returned until they change."""

    def owns_tool(self, tool: BaseTool) -> bool:
        """Whether `list_tools` ever returned `tool`. A caller's modified copy is not owned."""

    def apply_hints(self, policy: Policy, tools: Iterable[BaseTool]) -> Policy:
        """Return `policy` with the hints of those `tools` whose server it trusts."""

    def remove_hints(self, policy: Policy) -> Policy:
        """Undo `apply_hints`."""


class SourcedTool(BaseTool):
    """A tool that a catalog keeps up to date with `source`, a `ToolSource`."""

    source: Any


@dataclass(frozen=True, slots=True)
class LangChainSnapshot(ToolSnapshot):
    tools: LangChainTools


@dataclass(slots=True)
class _Subscription:
    """`names` are the tools that the caller passed. If they are a subset, none is added later."""

    names: set[str] = field(default_factory=set)
    includes_additions: bool = False
    listing: Mapping[str, BaseTool] | None = None


class ToolCatalog:
    """Combines fixed `tools`, those of each source, and those that middleware adds later.

    It never uses the store, so it is safe to call inside a transaction.
    """

    def __init__(
        self, tools: Iterable[ToolLike], policy: Policy, sources: Iterable[ToolSource] = ()
    ) -> None:
        self._lock = threading.RLock()
        self._policy = policy
        self._snapshot = LangChainSnapshot(LangChainTools(tools), policy)
        self._fixed_tools = {
            name: tool
            for name, tool in self._snapshot.tools.tools.items()
            if _get_source(tool) is None
        }
        self._subscriptions = {source: _Subscription(includes_additions=True) for source in sources}
        self._subscribe_to_tool_sources(self._snapshot.tools.tools.values())

    def get_snapshot(self) -> LangChainSnapshot:
        """Return the current tools and policy. The same object is returned until they change."""
        with self._lock:
            is_outdated = False
            for source, subscription in self._subscriptions.items():
                if (listing := source.list_tools()) is not subscription.listing:
                    subscription.listing, is_outdated = listing, True
            if is_outdated:
                self._rebuild_snapshot()
            return self._snapshot

    def register_and_resolve_tool(self, name: str, tool: BaseTool | None) -> BaseTool | None:
        """Return the tool that runs a call of `name`. `tool` is the graph's tool of that name."""
        with self._lock:
            if tool is None:
                subscriptions = self._subscriptions.items()
                additions = (
                    t for pair in subscriptions for t in self._list_tools_added_by_source(*pair)
                )
                return next((addition for addition in additions if addition.name == name), None)
            if _get_source(tool) is None:
                self._add_fixed_tool(tool)
                return tool
            self._subscribe_to_tool_sources([tool])
            return self.get_snapshot().tools.tools.get(tool.name)

    def sync_tools_with_sources[T](self, tools: Sequence[BaseTool | T]) -> list[BaseTool | T]:
        """Return a graph's `tools` with their sources' additions, changes and removals applied."""
        with self._lock:
            self._subscribe_to_tool_sources(tool for tool in tools if isinstance(tool, BaseTool))
            current_tools = self.get_snapshot().tools.tools
            updated_tools: list[BaseTool | T] = []
            for tool in tools:
                if not isinstance(tool, BaseTool):
                    updated_tools.append(tool)
                elif _get_source(tool) is None:
                    updated_tools.append(restore_omitted_parameters(tool))
                elif tool.name in current_tools:
                    updated_tools.append(current_tools[tool.name])
            names = {tool.name for tool in tools if isinstance(tool, BaseTool)}
            for source, subscription in self._subscriptions.items():
                if subscription.names <= names:
                    additions = self._list_tools_added_by_source(source, subscription)
                    updated_tools += [tool for tool in additions if tool.name not in names]
            return updated_tools

    def _list_tools_added_by_source(
        self, source: ToolSource, subscription: _Subscription
    ) -> list[BaseTool]:
        return [
            tool
            for name, tool in self.get_snapshot().tools.tools.items()
            if _get_source(tool) is source and name not in subscription.names
        ]

    def _subscribe_to_tool_sources(self, tools: Iterable[BaseTool]) -> None:
        for tool in tools:
            if (source := _get_source(tool)) is None:
                continue
            subscription = self._subscriptions.setdefault(source, _Subscription())
            if tool.name not in subscription.names:
                subscription.names.add(tool.name)
                subscription.includes_additions |= source.list_tools().keys() <= subscription.names
                subscription.listing = None

    def _add_fixed_tool(self, tool: BaseTool) -> None:
        if self._fixed_tools.get(tool.name) is not tool:
            spec = LangChainTools([tool]).specs[tool.name]
            self._fixed_tools[tool.name] = tool
            registry = self._snapshot.tools
            is_changed = spec != registry.specs.get(tool.name)
            if is_changed or not has_same_validation(tool, registry.tools[tool.name]):
                self._rebuild_snapshot()

    def _rebuild_snapshot(self) -> None:
        tools, policy = dict(self._fixed_tools), self._policy
        for source, subscription in self._subscriptions.items():
            included_tools = []
            for name, tool in (subscription.listing or {}).items():
                if name in tools:
                    log.warning('A server\'s tool "%s" is omitted: the name is in use', name)
                elif subscription.includes_additions or name in subscription.names:
                    included_tools.append(tools.setdefault(name, tool))
            policy = source.apply_hints(source.remove_hints(policy), included_tools)
        registry = LangChainTools(tools.values())
        policy = add_missing_argument_rules(policy, registry.specs)
        self._snapshot = LangChainSnapshot(registry, policy)


def _get_source(tool: BaseTool) -> ToolSource | None:
    source: ToolSource | None = tool.source if isinstance(tool, SourcedTool) else None
    return source if source is not None and source.owns_tool(tool) else None
