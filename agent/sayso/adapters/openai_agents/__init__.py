"""Guards the tool calls of the OpenAI Agents SDK. It needs the `openai-agents` extra."""

from sayso.adapters.openai_agents.agent_guard import AgentGuard

__all__ = ["AgentGuard"]
