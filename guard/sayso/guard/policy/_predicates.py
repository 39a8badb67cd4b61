"""Python functions as rule conditions."""

import copy
import hashlib
import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from sayso.guard._daemon import start_daemon_thread
from sayso.guard.conversation import Call
from sayso.guard.policy.context import RuleContext, compute_fact_key

PredicateFunction = Callable[[Call, str], bool]

log = logging.getLogger("sayso")


@dataclass(frozen=True, slots=True)
class Predicate:
    """`name` is `module:function#digest`. `function` is None if the policy came from a store."""

    name: str
    function: PredicateFunction | None = field(default=None, compare=False, repr=False)

    def evaluate_call(
        self, tool: str, args: Mapping[str, Any], context: RuleContext
    ) -> bool | None:
        """Return the recorded or new result, or None if the function is absent or fails."""
        key = compute_fact_key(self.name, tool, dict(args))
        is_evaluated = key in context.facts or key in context.failed_fact_keys
        if not is_evaluated and self.function and context.runs_predicates:
            call, seconds = Call("", tool, copy.deepcopy(args)), context.predicate_timeout_seconds
            future = start_daemon_thread(partial(self.function, call, context.user))
            if not wait([future], seconds).done:
                log.error("The predicate %s timed out after %g s on %s", self, seconds, tool)
            elif error := future.exception():
                log.error("The predicate %s failed on a call of %s", self, tool, exc_info=error)
            elif isinstance(result := future.result(), bool):
                context.facts[key] = result
            else:
                log.error("The predicate %s returned %s, not bool", self, type(result).__name__)
            if key not in context.facts:
                context.failed_fact_keys.add(key)
        return context.facts.get(key)

    def __str__(self) -> str:
        return self.name.rpartition("#")[0]


def parse_predicate(value: object, info: ValidationInfo) -> Predicate | None:
    """Convert a function, a stored name or, in a policy file, an import path.

    `info.context` is that file's directory. A stored policy has none, so it never imports code.
    """
    if value is None or isinstance(value, Predicate):
        return value
    if isinstance(value, str) and isinstance(info.context, Path):
        try:
            value = _import_function(value, info.context)
        except Exception as error:
            raise ValueError(f'cannot import "{value}" as "module:function": {error}') from None
    elif isinstance(value, str) and "#" in value:
        return Predicate(value)
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise ValueError("expected a blocking function of (call, user) that returns a bool")
    try:
        inspect.signature(value).bind("call", "user")
    except TypeError:
        raise ValueError("the function must take two arguments, (call, user)") from None
    return Predicate(_compute_name(value), value)


def _import_function(name: str, policy_directory: Path) -> object:
    """`policy_directory` is searched last, so that its files shadow no installed module."""
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError:
        if str(policy_directory) in sys.path:
            raise
        sys.path.append(str(policy_directory))
        return pkgutil.resolve_name(name)


def _compute_name(function: Callable[..., object]) -> str:
    """Include a digest of the source and the bound constants, so that an edit makes a new rule."""
    values = list(_iter_bound_values(function))
    while isinstance(function, partial):
        function = function.func
    definition: Any = function if hasattr(function, "__qualname__") else type(function)
    try:
        source = inspect.getsource(definition)
    except OSError, TypeError:
        source = ""
    constants = "".join(f"\n{value!r}" for value in values if _is_constant(value))
    digest = hashlib.sha256((source + constants).encode()).hexdigest()[:8]
    return f"{definition.__module__}:{definition.__qualname__}#{digest}"


def _iter_bound_values(function: object) -> Iterator[object]:
    """Yield the values that tell apart two callables with the same source."""
    if isinstance(function, partial):
        yield from (*function.args, *function.keywords.items(), *_iter_bound_values(function.func))
    elif inspect.isfunction(function):
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items())
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not assigned yet.
                yield cell.cell_contents
    else:
        yield from getattr(getattr(function, "__self__", function), "__dict__", {}).items()


def _is_constant(value: object) -> bool:
    """Return whether `value` is immutable, and has the same `repr` in every process."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | int | float | Decimal | None)
