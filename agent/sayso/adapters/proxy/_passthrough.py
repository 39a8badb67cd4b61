"""Forwards resources, prompts and completions, which do not pass the gate."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from sayso.adapters.mcp import ServerSession, assign_unique_name
from sayso.adapters.proxy._results import drop_protocol_metadata

log = logging.getLogger("sayso")

_LIST_TIMEOUT_SECONDS = 30.0


class Passthrough:
    def __init__(self, sessions: Sequence[ServerSession[Any]]) -> None:
        self._sessions = sessions
        self._prompt_names: dict[tuple[str, str], str] = {}

    async def list_prompts(self, *_: object) -> types.ListPromptsResult:
        entries = await self._list_from_all_servers("prompts", "list_prompts")
        name_counts = Counter(prompt.name for _, prompt in entries)
        prompts = []
        for session, prompt in entries:
            name = assign_unique_name(self._prompt_names, session.name, prompt.name, name_counts)
            prompts.append(prompt.model_copy(update={"name": name}))
        return types.ListPromptsResult(prompts=prompts)

    async def get_prompt(
        self, _: object, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        session, name = await self._find_prompt(params.name)
        result: types.GetPromptResult = await session.client.get_prompt_mcp(name, params.arguments)
        return drop_protocol_metadata(result)

    async def list_resources(self, *_: object) -> types.ListResourcesResult:
        entries = await self._list_from_all_servers("resources", "list_resources")
        return types.ListResourcesResult(resources=[resource for _, resource in entries])

    async def list_resource_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        entries = await self._list_from_all_servers("resources", "list_resource_templates")
        return types.ListResourceTemplatesResult(resource_templates=[entry for _, entry in entries])

    async def read_resource(
        self, _: object, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        error = MCPError(types.INVALID_PARAMS, f"no server has the resource {params.uri}")
        for session in await self.find_resource_servers(params.uri):
            try:
                result: types.ReadResourceResult = await session.client.read_resource_mcp(
                    params.uri
                )
            except MCPError as server_error:
                error = server_error
            else:
                return drop_protocol_metadata(result)
        raise error

    async def complete(
        self, _: object, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        reference = params.ref
        if isinstance(reference, types.PromptReference):
            session, name = await self._find_prompt(reference.name)
            sessions, reference = [session], reference.model_copy(update={"name": name})
        else:
            sessions = await self.find_resource_servers(reference.uri)
        for session in sessions:
            if session.has_capability("completions"):
                result: types.CompleteResult = await session.client.complete_mcp(
                    reference,
                    params.argument.model_dump(),
                    params.context and params.context.arguments,
                )
                return drop_protocol_metadata(result)
        return types.CompleteResult(completion=types.Completion(values=[]))

    async def find_resource_servers(self, uri: str) -> list[ServerSession[Any]]:
        """Return the servers that list `uri` or a template of it, or else all with resources."""
        sessions = [session for session in self._sessions if session.has_capability("resources")]
        if len(sessions) < 2:
            return sessions
        resources = await self._list_from_all_servers("resources", "list_resources")
        if owners := [session for session, resource in resources if resource.uri == uri]:
            return owners
        templates = await self._list_from_all_servers("resources", "list_resource_templates")
        owners = [session for session, entry in templates if _matches(entry.uri_template, uri)]
        # A tool's result can link to a resource that no server lists.
        return owners or sessions

    async def _find_prompt(self, name: str) -> tuple[ServerSession[Any], str]:
        if name not in self._prompt_names.values():
            await self.list_prompts()
        for (server, remote_name), assigned_name in self._prompt_names.items():
            if assigned_name == name:
                return next(s for s in self._sessions if s.name == server), remote_name
        raise MCPError(types.INVALID_PARAMS, f'there is no prompt "{name}"')

    async def _list_from_all_servers(
        self, capability: str, method: str
    ) -> list[tuple[ServerSession[Any], Any]]:
        """A server that fails is left out, so that it does not hide the entries of the others."""

        async def list_entries(session: ServerSession[Any]) -> list[tuple[ServerSession[Any], Any]]:
            try:
                async with asyncio.timeout(_LIST_TIMEOUT_SECONDS):
                    return [(session, entry) for entry in await getattr(session.client, method)()]
            except Exception as error:
                log.warning('%s failed on the MCP server "%s": %r', method, session.name, error)
                return []

        sessions = (session for session in self._sessions if session.has_capability(capability))
        return [
            entry
            for entries in await asyncio.gather(*map(list_entries, sessions))
            for entry in entries
        ]


def _matches(template: str, uri: str) -> bool:
    with suppress(InvalidUriTemplate):
        return template == uri or UriTemplate.parse(template).match(uri) is not None
    return False
