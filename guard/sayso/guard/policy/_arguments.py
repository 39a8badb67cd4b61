"""Finds the values that a rule's dotted path names."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from sayso.guard._structure.formats import join_argv

MISSING = object()


def find_values(value: object, path: str, argv_name: str | None = None) -> Iterator[object]:
    """Yield each value at the dotted `path`: None if it is `[]`, `MISSING` if there is none.

    With `argv_name`, the argument's full path, an argv list is yielded as one command line.
    """
    if not path and argv_name and (command_line := join_argv(argv_name, value)) is not None:
        yield command_line
    elif isinstance(value, list | tuple | set | frozenset):
        if not value:
            yield MISSING if path else None
        for item in value:
            yield from find_values(item, path, argv_name)
    elif not path:
        yield value
    else:
        # A key may itself contain dots, so several keys can lead to `path`.
        prefixes = accumulate(path.split("."), "{}.{}".format)
        fields = value if isinstance(value, Mapping) else {}
        if not (keys := [prefix for prefix in prefixes if prefix in fields]):
            yield MISSING
        for key in keys:
            yield from find_values(fields[key], path[len(key) + 1 :], argv_name)
