"""Finds the classes that a graph declares for its state: the only ones a checkpoint may load."""

import inspect
from annotationlib import Format, get_annotations
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from typing import Any, Literal, TypeAliasType, TypeVar, get_args, get_origin, get_type_hints

from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from pydantic import BaseModel
from typing_extensions import is_typeddict

from sayso.agent._compat import iter_graph_parts

# These base classes declare no particular type, so their subclasses are not allowed through them.
_GENERIC_BASE_PACKAGES = ("enum", "pydantic")


def build_deserialization_allowlist(roots: Iterable[Any]) -> set[tuple[str, str]]:
    """Return `(module, name)` for each data class reachable from graphs, tools or annotations."""
    visited: dict[int, Any] = {}
    stack = list(roots)
    while stack:
        if id(item := stack.pop()) not in visited:
            visited[id(item)] = item
            stack += _iter_references(item)
    return {(item.__module__, item.__name__) for item in visited.values() if _is_data_class(item)}


def _is_data_class(item: Any) -> bool:
    if not isinstance(item, type) or item.__module__.partition(".")[0] in _GENERIC_BASE_PACKAGES:
        return False
    is_named_tuple = issubclass(item, tuple) and hasattr(item, "_fields")
    return issubclass(item, BaseModel | Enum) or is_dataclass(item) or is_named_tuple


def _iter_references(item: Any) -> Iterator[Any]:
    if isinstance(item, Pregel):
        yield from iter_graph_parts(item)
    elif isinstance(item, RunnableBinding):
        yield item.bound
    elif isinstance(item, Runnable):
        yield from (getattr(item, name, None) for name in ("func", "afunc", "coroutine"))
        yield from getattr(item, "tools_by_name", {}).values()
    elif inspect.isfunction(item):
        yield from _iter_captured_runnables_and_schemas(item)
    elif isinstance(item, TypeAliasType):
        with suppress(NameError):
            yield item.__value__
    elif isinstance(item, TypeVar):
        yield from (item.__bound__, *item.__constraints__)
    elif get_origin(item) is Literal:
        yield from map(type, get_args(item))
    elif get_origin(item) is not None:
        # Functions in `Annotated` are reducers and validators, which declare no type.
        yield from (get_origin(item), *(a for a in get_args(item) if not inspect.isfunction(a)))
    elif _is_data_class(item):
        yield from (*_list_field_types(item), *type.__subclasses__(item))
    elif is_typeddict(item):
        yield from _list_field_types(item)
    else:
        yield getattr(item, "__supertype__", None)


def _list_field_types(cls: type) -> list[Any]:
    if issubclass(cls, BaseModel):
        return [field.annotation for field in cls.model_fields.values()]
    try:
        return list(get_type_hints(cls, format=Format.FORWARDREF).values())
    except NameError, TypeError:
        return list(get_annotations(cls, format=Format.FORWARDREF).values())


def _iter_captured_runnables_and_schemas(function: Any) -> Iterator[Any]:
    """Yield the sub-agents and response schemas that a node or a tool refers to."""
    from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy

    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            values.append(cell.cell_contents)
            if inspect.isfunction(cell.cell_contents):
                yield cell.cell_contents
    for value in values:
        for item in list(value.values()) if isinstance(value, dict) else [value]:
            if isinstance(item, Pregel | RunnableBinding | BaseTool):
                yield item
            elif isinstance(item, AutoStrategy | ProviderStrategy | ToolStrategy):
                yield item.schema
