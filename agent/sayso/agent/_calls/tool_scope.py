"""Gives each running call its own LangGraph namespace, interrupts and resume values.

LangGraph numbers the subgraphs and the interrupts of a task in order of execution. Calls that share
a task, of which only some restart, would receive each other's checkpoints and values.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Interrupt

from sayso.agent._calls.interrupts import compute_interrupt_id
from sayso.agent._compat import enter_subtask
from sayso.gate._serialization import to_jsonable
from sayso.gate._storage.reviews import list_thread_reviews
from sayso.gate._storage.store import Store
from sayso.gate.errors import ToolError
from sayso.gate.records import Suspension
from sayso.gate.running_call import ToolAborted, ToolSuspended, get_running_call


@contextmanager
def enter_tool_scope(store: Store, config: RunnableConfig) -> Iterator[None]:
    """Change `config` in place for the running call, and translate LangGraph's control flow.

    Raises:
        ToolSuspended: The tool, or a graph that it runs, called `interrupt()`.
        ToolAborted: Any other `GraphBubbleUp` left the tool.
    """
    call = get_running_call()
    task_namespace: str = config["configurable"]["checkpoint_ns"]
    namespace = f"{task_namespace.rpartition(':')[0]}:{call.id}"
    if call.suspensions:
        last = call.suspensions[-1].suspension
        namespace = last.namespace if last else task_namespace
    resume_values = [
        past.answer
        for past in call.suspensions
        if past.suspension and past.suspension.interrupt is None and past.answer is not None
    ]
    # A nested graph has stored every resume value but the one for its latest interrupt.
    keyed_resume_values = {
        past.suspension.interrupt: past.answer
        for past in call.suspensions[-1:]
        if past.suspension and past.suspension.interrupt and past.answer is not None
    }
    try:
        with enter_subtask(
            config,
            namespace,
            is_resuming=call.attempt > 1,
            resume_values=resume_values,
            keyed_resume_values=keyed_resume_values,
        ) as interrupt_counter:
            yield
    except GraphInterrupt as error:
        is_from_tool = next(interrupt_counter) > len(resume_values)
        suspension = _to_suspension(store, call.thread, error.args[0], is_from_tool=is_from_tool)
        raise ToolSuspended(suspension.model_copy(update={"namespace": namespace})) from None
    except ToolException as error:
        raise ToolError(str(error)) from error
    except GraphBubbleUp as error:
        if isinstance(error, ParentCommand) and error.args[0].graph == namespace:
            error.args = (replace(error.args[0], graph=task_namespace),)
        raise ToolAborted from error


def _to_suspension(
    store: Store, thread: str, interrupts: Sequence[Interrupt[Any]], *, is_from_tool: bool
) -> Suspension:
    """Return the first interrupt that is not a review of `thread` as a question, or the reviews."""
    with store.read() as db:
        review_ids = [review.id for review in list_thread_reviews(db, thread)]
        review_by_interrupt = {compute_interrupt_id(review): review for review in review_ids}
    for interrupt in interrupts:
        if interrupt.id not in review_by_interrupt:
            return Suspension(
                question=to_jsonable(interrupt.value),
                response_schema=to_jsonable(interrupt.response_schema),
                interrupt=None if is_from_tool else interrupt.id,
            )
    if not interrupts:
        return Suspension(question="A nested graph stopped at a breakpoint.", interrupt="")
    return Suspension(reviews=tuple(review_by_interrupt[item.id] for item in interrupts))
