"""What the rest of the package may do with a Variable's private parts.

A user's ``x.array`` may copy the array, and makes jit give up. Library code knows what it will do
with an array, so it has these functions, and ``backend.arrays.peek``.
"""

import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.memory import memory_id
from minichain.core.function_node import check_usable
from minichain.core.variable import (
    Variable,
    VariableNode,
    as_variable,
    detached,
    gone,
    new_variable,
    variable_at,
)

# Looking

#: Return the array to code that will look at its values, but neither keep it nor write into it.
values_of: Callable[[Variable], Array] = Variable._values
#: Whether it was made from an array, and not by an operation.
is_given: Callable[[Variable], bool] = attrgetter("_is_given")
#: Whether the user may hold its array, and could write into it: see writes.py.
is_exposed: Callable[[Variable], bool] = attrgetter("_exposed")
#: Return its node, or None if it has never been in a graph. ``x.node`` would make one.
node_if_any: Callable[[Variable], VariableNode | None] = attrgetter("_node")
#: Return its array, its node if it has one, and its name, in one quick call.
parts_of: Callable[[Variable], tuple[Any, ...]] = attrgetter("_array", "_node", "_name")
#: Return its ``grad_var``, and do not make jit give up.
stored_gradient: Callable[[Variable], Variable | None] = attrgetter("_grad_var")


def unwrap_inputs(inputs: Iterable[Any], used: Container[int]) -> tuple[list[Array], list[Array]]:
    """Do for a program what ``apply`` does for a node: check the ``used`` inputs, and unwrap all.

    Also return those of the arrays that the user could write into.
    """
    arrays, exposed = [], []
    for position, x in enumerate(inputs):
        if isinstance(x, Variable):
            if (x._exposed or x._on_use) and position in used:
                check_usable(x)
            x, may_change = x._array, x._exposed
        else:
            may_change = True
        arrays.append(x)
        if may_change:
            exposed.append(x)
    return arrays, exposed


# Making


def private(value: Array | Variable) -> Variable:
    """Wrap as a constant an array that no user can write into, so that no graph copies it."""
    constant = detached(value) if isinstance(value, Variable) else as_variable(value)
    constant._exposed = False
    return constant


def new_result(array: Array) -> Variable:
    """Wrap an array that was computed without the engine, as if an operation had made it."""
    return new_variable(array, True, False, None)


def unshared(arrays: Iterable[Array], taken: set[int]) -> list[Array]:
    """Copy each array that is read-only, or shares memory with another or with ``taken``."""
    results = []
    for array in arrays:
        memory = memory_id(array)
        if memory in taken or (type(array) is np.ndarray and not array.flags.writeable):
            array = array.copy(order="K")
        taken.add(memory)
        results.append(array)
    return results


def unshared_variable(x: Variable, taken: set[int]) -> Variable:
    """Return x, or at its place in the graph a copy, if :func:`unshared` needs one."""
    (array,) = unshared([x._array], taken)
    return x if array is x._array else variable_at(x.node, array)


# Changing


def put_at(results: Iterable[Variable], nodes: Iterable[VariableNode]) -> None:
    """Give new results their places in a graph."""
    for y, node in zip(results, nodes):  # noqa: B905
        y._node = node
        if node.variable is gone:
            node.variable = weakref.ref(y)


def become(x: Variable, other: Variable) -> None:
    """Let x take over another Variable's array and its place in the graph."""
    x._array, x._node, other.node.variable = other._array, other.node, weakref.ref(x)


def give_array(x: Variable, array: Array) -> None:
    """Do ``x.array = array``, for a new array of the same shape and dtype that no user holds."""
    x._array, x._exposed, x._before, x._on_use, x._views_leaf = array, False, None, None, False


def store_gradient(x: Variable, gradient: Variable | None) -> None:
    """Put back what :func:`stored_gradient` gave."""
    x._grad_var = gradient


def leaf_attributes(array: Array) -> dict[str, Any]:
    """Return the attributes that would make a Variable a new leaf with this array."""
    return {"_array": array, "_node": None, "_exposed": False, "_before": None}


@contextmanager
def holding(
    variables: Sequence[Variable],
    arrays: Sequence[Array],
    nodes: Sequence[VariableNode | None] = (),
) -> Iterator[None]:
    """Lend the Variables other arrays, and leave their graphs and gradients as they were.

    They take the places of ``nodes`` in new graphs, or else become new leaves.
    """
    own = [dict(vars(x)) for x in variables]

    def give_back() -> None:
        for x, state in zip(variables, own, strict=True):
            vars(x).update(state)
            for name in vars(x).keys() - state.keys():
                del vars(x)[name]

    with undoing(give_back):
        for x, array, node in zip(variables, arrays, nodes or [None] * len(own), strict=True):
            vars(x).update(leaf_attributes(array), _node=node)
        yield


@contextmanager
def undoing(undo: Callable[[], None]) -> Iterator[None]:
    """Call ``undo`` after a ``with`` block, and once more if Ctrl-C cuts that call short."""
    try:
        yield
        undo()
    except BaseException:
        undo()
        raise
