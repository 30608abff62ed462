"""The write detector: whatever a user writes into, the arrays that a graph holds stay as they were.

Only an array that the user's code has held can be written into. Such an array is *exposed*. The
graph and the user never share one: whichever of them comes second gets a copy. Results that
nobody looks at, and weights that an optimizer has just made, are never copied.
"""

from sys import getrefcount
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from minichain.backend.arrays import Array, describe, on_gpu
from minichain.backend.memory import copy_of, full_copy, memory_id, same_bytes
from minichain.checks.frames import users_line
from minichain.checks.held import attribute_arrays

# Below this many bytes, a new copy is quicker than a search for an earlier one.
_SMALL = 2**13
# So that a weight that is used at every step of a long sequence is copied once.
_copies: WeakValueDictionary[Any, Array] = WeakValueDictionary()


def frozen(array: Array) -> Array:
    """Return a copy that nobody will write into. :func:`same_bytes` tells if it still holds."""
    if array.nbytes <= _SMALL or on_gpu(array):  # to compare there would stall it
        return copy_of(array)
    key = memory_id(array), array.shape, array.strides, array.dtype
    copy = _copies.get(key)
    if copy is None or not same_bytes(copy, array):
        copy = _copies[key] = copy_of(array)
    return copy


def to_keep(x: Any) -> Array:
    """Return a Variable's present value, in an array that no later write can reach."""
    return frozen(x._array) if x._exposed else x._array


def hand_out(x: Any) -> Array:
    """Return a Variable's array for the user, who may write into it."""
    if x._exposed:
        return x._array
    if x._views_leaf and type(x._array) is np.ndarray:
        # A write into a copy of `W[0]` would be lost, where the user means to change W.
        view = x._array.view()
        view.flags.writeable = False
        return view
    if not (0 in x._array.strides and _is_read_only(x._array)):
        # A result's graph describes the values that were computed, so those are kept to compare.
        is_result = x._requires_grad and x._node is not None and x._node.creator is not None
        if is_result or not is_only_holder(x):
            if is_result or x._on_use is not None:
                x._before = x._array, users_line()
            x._array = full_copy(x._array)
        x._exposed = True
    return x._array


def take_back(x: Any, needs_graph: bool) -> None:
    """Before an exposed Variable is used, see what the user has done with its array."""
    if x._before is not None and x._node is not None and x._node.creator is not None:
        if needs_graph and not same_bytes(x._before[0], x._array):
            raise RuntimeError(
                f"The array of {x.name or 'a result'}, {describe(x)}, was taken at {x._before[1]} "
                "and written into, but its graph describes the old values. Compute a new Variable "
                "(y = y * 2, or x.grad_var = x.grad_var * 2), or write into a copy of the array."
            )
        if needs_graph and is_only_holder(x):
            x._array, x._before, x._exposed = x._before[0], None, False
    elif is_only_holder(x):
        x._exposed = False


def note_exposure(function: Any, inputs: Any, outputs: Any) -> None:
    """A view is as exposed as its input. Whatever else a user's node returns, it may have kept."""
    for y in outputs:
        array, y._exposed = y._array, function._is_users
        for x in inputs:
            if array is x._array or (
                array.base is not None and memory_id(array) == memory_id(x._array)
            ):
                y._exposed = x._exposed
                break


def is_only_holder(x: Any) -> bool:
    """Whether nothing but x refers to its array's memory. A view refers to its base."""
    if getrefcount(x._array) != _ONE:
        return False
    if x._array.base is None:
        return True
    is_owned = type(x._array.base) is type(x._array) and x._array.base.base is None
    return is_owned and getrefcount(x._array.base) == _ONE


# Measured, since Python's versions differ in what they count.
_holder = SimpleNamespace(value=[])
_ONE = getrefcount(_holder.value)


def _is_read_only(array: Array) -> bool:
    return type(array) is np.ndarray and not array.flags.writeable


# A user's own node is user's code too.


def users_forward(function: Any, arrays: tuple[Array, ...]) -> Any:
    """Run a user's forward on views that it cannot write into."""
    views = tuple(array.view() if type(array) is np.ndarray else array for array in arrays)
    for view in views:
        if type(view) is np.ndarray:
            view.flags.writeable = False
    results = function.forward(views)
    given = {id(view): array for view, array in zip(views, arrays, strict=True)}
    return tuple(given.get(id(y), y) for y in results) if isinstance(results, tuple) else results


def watch_attributes(function: Any) -> None:
    """Arrays that a node keeps without asking cannot be swapped for copies, only compared."""
    if held := attribute_arrays(function):
        line = users_line()
        function._watched = [(name, array, frozen(array), line) for name, array in held]


def require_unwritten(function: Any) -> None:
    """Before a backward pass, raise if one of those arrays has changed."""
    for name, array, then, line in function._watched:
        if not same_bytes(array, then):
            raise RuntimeError(
                f"{function.label}, applied at {line}, holds {describe(array)} as its attribute "
                f"`{name}`, and that array has been written into since. Give the node a copy, or "
                "pass the array as an input and call retain_inputs."
            )
