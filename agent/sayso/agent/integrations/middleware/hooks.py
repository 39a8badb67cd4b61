"""The middleware's hooks. Each async hook runs the sync one off the event loop."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, NotRequired, Unpack, override

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langgraph.config import get_config
from langgraph.runtime import Runtime

from sayso.agent._compat import get_private_state_marker
from sayso.agent._tools.registry import ToolLike
from sayso.agent.integrations.adapter import Adapter, AdapterOptions
from sayso.agent.integrations.middleware._model_call import ModelHandler, run_model_call
from sayso.agent.integrations.middleware._skipped_calls import return_to_skipped_calls
from sayso.agent.integrations.middleware._system_prompts import SystemPromptCache
from sayso.agent.integrations.middleware._tool_call import (
    ToolHandler,
    check_and_run_tool_call,
    make_sync,
)
from sayso.gate._async_bridge import run_in_thread


class _MiddlewareState(AgentState[Any]):
    sayso_retried: NotRequired[Annotated[list[str], get_private_state_marker()]]


class GuardMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Guards every tool of a `create_agent` graph, in place of `HumanInTheLoopMiddleware`.

    Put it last in the list, where it checks each call as other middleware has left it.

    Args:
        tools: The agent's tools, against which the policy is validated now. A tool that is not
            among them is guarded too, but no rule can name it.
        model_name: The name under which certificates cover the model, if not its own.
        **options: As `Agent` takes them.

    Raises:
        InputError: A tool is invalid, or the policy names a tool or argument that does not exist.
    """

    state_schema = _MiddlewareState

    def __init__(
        self,
        tools: Iterable[ToolLike | dict[str, Any]] = (),
        *,
        model_name: str | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        # A dict is a provider's built-in tool, which runs on its server and not through middleware.
        super().__init__([t for t in tools if not isinstance(t, dict)], model_name, options)
        self._model_name = model_name
        self._system_prompts = SystemPromptCache(self.gate.store)

    @override
    @hook_config(can_jump_to=["tools"])
    def before_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return return_to_skipped_calls(self.gate, state, get_config())

    @override
    def wrap_model_call(
        self, request: ModelRequest[Any], handler: ModelHandler
    ) -> ModelResponse[Any]:
        return run_model_call(self.gate, self.catalog, self._model_name, request, handler)

    @override
    def wrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> Any:
        try:
            return check_and_run_tool_call(
                self.gate, self.catalog, self._system_prompts, request, handler
            )
        finally:
            self.gate.schedule_background_tasks()

    @override
    @hook_config(can_jump_to=["tools"])
    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await run_in_thread(self.before_model, state, runtime)

    @override
    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await run_in_thread(self.wrap_model_call, request, make_sync(handler))

    @override
    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await run_in_thread(self.wrap_tool_call, request, make_sync(handler))
