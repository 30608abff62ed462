"""Listing the arrays that a function in a graph keeps alive."""

import gc
from collections import deque
from collections.abc import Iterable
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from minichain.backend.arrays import Array, get_array_module, unwrapped
from minichain.backend.memory import memory_id, memory_size
from minichain.backend.random import Tape

_ENGINES_OWN = ("inputs", "outputs", "retained_inputs", "retained_outputs", "_watched")
_PLAIN = (int, float, str, bytes, type(None))


def held_arrays(function: Any) -> list[tuple[str, Array]]:
    """List, each with a name, all the arrays that a function keeps alive."""
    return [
        *((f"input {i}", array) for i, array in function.retained_inputs.items()),
        *((f"output {i}", array) for i, array in function.retained_outputs.items()),
        *((f"attribute {name}", array) for name, array in attribute_arrays(function)),
    ]


def held_memory(functions: Iterable[Any]) -> dict[int, int]:
    """Return the bytes of each block of memory that some functions keep alive, by its id."""
    arrays = (array for function in functions for _, array in held_arrays(function))
    return {memory_id(array): memory_size(array) for array in arrays}


def attribute_arrays(function: Any) -> list[tuple[str, Array]]:
    """List the arrays that a function holds without asking, as a user's node may hold a mask."""
    attributes = [item for item in _attributes(function) if item[0] not in _ENGINES_OWN]
    return [(name, array) for name, value in attributes for array in _arrays_in(value)]


def _arrays_in(value: Any) -> list[Array]:
    arrays, seen, waiting = [], set(), deque([value])
    while waiting:  # not recursion: a linked list can be long
        value = waiting.popleft()
        array = unwrapped(value)
        if isinstance(array, get_array_module(array).ndarray):
            arrays.append(array)
        elif not isinstance(value, _PLAIN) and id(value) not in seen:
            seen.add(id(value))
            waiting += _parts(value)
    return arrays


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, tuple | list | set | frozenset | deque):
        return value
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    # The library's own closures hold programs, which all calls share.
    if isinstance(value, FunctionType) and not str(value.__module__).startswith("minichain."):
        # A cell gives its contents to the garbage collector, and nothing if it is empty.
        return *gc.get_referents(*value.__closure__ or ()), *(value.__defaults__ or ())
    if callable(value) or isinstance(value, ModuleType | Tape):
        return ()  # what a link or a module holds is not the graph's
    if hasattr(value, "retained_inputs"):
        return ()  # another function, which answers for itself
    return [item for _, item in _attributes(value)]


def _attributes(owner: Any) -> list[tuple[str, Any]]:
    slots = [
        (name, getattr(owner, name, None))
        for cls in (type(owner).__mro__ if hasattr(owner, "__slots__") else ())
        for name, member in vars(cls).items()
        if isinstance(member, MemberDescriptorType)
    ]
    return [*getattr(owner, "__dict__", {}).items(), *slots]
