"""The guard as a middleware for LangChain's `create_agent`."""

from sayso.agent.integrations.middleware.hooks import GuardMiddleware

__all__ = ["GuardMiddleware"]
