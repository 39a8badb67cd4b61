"""The exported classes and functions can be inspected, and document their parameters."""

import inspect
import re
from importlib import import_module

import pytest

PACKAGES = [
    "lm",
    "guard",
    "guard.metrics",
    "gate",
    "audit",
    "agent",
    "agent.audit",
    "scenarios",
    "web",
]


def list_public_functions(package):
    """Return each exported function and method of sayso's own, with its effective docstring."""
    module, functions = import_module(f"sayso.{package}"), []
    for export in (getattr(module, name) for name in module.__all__):
        if inspect.isfunction(export):
            functions.append((export, inspect.getdoc(export)))
        elif inspect.isclass(export):
            for name, member in inspect.getmembers(export):
                is_public = name in ("__init__", "__call__") or not name.startswith("_")
                if is_public and (inspect.isfunction(member) or inspect.ismethod(member)):
                    functions.append(
                        (member, inspect.getdoc(export if name == "__init__" else member))
                    )
    return [(f, docstring) for f, docstring in functions if f.__module__.startswith("sayso.")]


@pytest.mark.parametrize("package", PACKAGES)
def test_public_function_documents_every_parameter(package):
    functions = list_public_functions(package)
    assert functions
    undocumented = [
        f"{function.__module__}.{function.__qualname__}({name})"
        for function, docstring in functions
        # A dataclass's generated constructor takes its fields.
        if function.__code__.co_filename != "<string>"
        # This evaluates annotations, so one that names a type-checking import raises NameError.
        for name in inspect.signature(function).parameters
        if name != "self" and not re.search(rf"\b{name}\b", docstring or "")
    ]
    assert undocumented == []
