"""Reading and adding at indices: each is the other's backward."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, describe, on_gpu
from minichain.backend.reduce import SHORT_SUM, added_at, fresh_copy
from minichain.core.access import private
from minichain.core.config import config
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.observer import refuse_recording
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import sum_to
from minichain.functions.array.concat import concat
from minichain.functions.array.gpu_indices import check_index, nan_if_outside
from minichain.functions.array.reshape import reshape
from minichain.functions.operands import Operand, constant, in_range, operands, require_one_device
from minichain.tracing.stand_ins import is_traced

Index = tuple[Any, ...]


class ARRAY:
    """Marks the places in an index where its arrays go. Those are inputs of the node."""


class Indexing(FunctionNode):
    def __init__(self, index: Index, in_range: bool = False) -> None:
        self.index = index
        self._checks_values = not in_range and any(part is ARRAY for part in index)

    def filled(self, arrays: Arrays) -> Index:
        """Return the index with its arrays in their places."""
        if not arrays:
            return self.index
        remaining = iter(arrays)
        return tuple([next(remaining) if part is ARRAY else part for part in self.index])

    def flagged(self, y: Array, x: Array, index: Index) -> Array:
        return nan_if_outside(y, x.shape, index) if self._checks_values else y


class GetItem(Indexing, kind="linear"):
    _gives_views = _reads_a_part = True

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(1, len(inputs)))
        x, index = inputs[0], self.filled(inputs[1:])
        return (self.flagged(x[index], x, index),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        x, (gy,) = self.inputs[0], grad_outputs
        zeros = gy.xp.broadcast_to(gy.xp.zeros((), x.dtype), x.shape)
        return ScatterAdd(self.index, in_range=True).apply((zeros, gy, *self.get_retained_inputs()))

    def backward_of_many(self, parts: Sequence[tuple["GetItem", Variable]]) -> Variable:
        """Add up the gradients of several parts of one array, with one scatter."""
        x, xp = self.inputs[0], parts[0][1].xp
        size = math.prod(x.shape)
        numbers = private(xp.arange(size).reshape(x.shape))
        places = [_read(numbers, f.index, f.get_retained_inputs()) for f, _ in parts]
        gy, index = (
            concat([reshape(part, (part.size,)) for part in each], 0)
            for each in ([gy for _, gy in parts], places)
        )
        zeros = xp.broadcast_to(xp.zeros((), x.dtype), (size,))
        return reshape(ScatterAdd((ARRAY,), in_range=True).apply((zeros, gy, index))[0], x.shape)


class ScatterAdd(Indexing, kind="linear"):
    _makes_new_array = True

    def forward(self, inputs: Arrays) -> Arrays:
        a, b, index = inputs[0], inputs[1], self.filled(inputs[2:])
        self.retain_inputs(range(2, len(inputs)))
        if not any(part.ndim for part in inputs[2:]):
            y = fresh_copy(a, a.dtype)
            y[index] += b
        else:
            y = added_at(a, index, b, _most_repeats(inputs[2:]))
        return (self.flagged(y, a, index),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (gy,), arrays = grad_outputs, self.get_retained_inputs()
        return [
            sum_to(_read(gy, self.index, arrays), self.inputs[1].shape) if i else gy
            for i in indexes
        ]


def _most_repeats(arrays: Arrays) -> int:
    """Return about how often, at most, these index arrays name one place."""
    numbers = [array for array in arrays if array.dtype != bool]
    places = math.prod(np.broadcast_shapes(*(array.shape for array in numbers)))
    if places <= SHORT_SUM or on_gpu(numbers[0]):
        return places
    return min(np.unique_counts(a).counts.max() * (places // a.size) for a in numbers)


def _read(x: Variable, index: Index, arrays: Sequence[Array]) -> Variable:
    if config.observers and any(a.dtype == bool and is_traced(a) for a in arrays):
        refuse_recording("indexes with a boolean mask, so a shape depends on the data")
    return GetItem(index).apply((x, *arrays))[0]


def get_item(x: Operand, slices: Any) -> Variable:
    """Return ``x[slices]``, for any index that NumPy takes.

    The gradient is added back at the same places, once for each time that one was read.

    >>> F.get_item(np.array([1.0, 2.0, 3.0]), [0, 2, 0])
    variable([1., 3., 1.])
    """
    (x,) = operands(x)
    return _read(x, *_own_index(slices, x))


def scatter_add(a: Operand, slices: Any, b: Operand) -> Variable:
    """Return a copy of ``a`` with ``b`` added at ``slices``. Repeated places add up.

    >>> F.scatter_add(np.zeros(3), [0, 2, 0], np.array([1.0, 2.0, 4.0]))
    variable([5., 0., 2.])
    """
    a, b = operands(a, b)
    require_one_device("scatter_add's arguments", a, b)
    index, arrays = _own_index(slices, a)
    return ScatterAdd(index).apply((a, b, *arrays))[0]


def select_item(x: Operand, t: Operand) -> Variable:
    """Pick one entry from each row: ``y[i] = x[i, t[i]]``.

    >>> F.select_item(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 0]))
    variable([2., 3.])
    """
    (x,) = operands(x)
    columns = constant(t, like=x)
    if x.ndim != 2 or columns.shape != x.shape[:1]:
        raise InvalidType(f"select_item needs shapes (N, K) and (N,), got {describe(x, columns)}")
    columns = in_range(columns, x.shape[1], "select_item's indices")
    return _read(x, (ARRAY, ARRAY), (x.xp.arange(len(x)), columns))


def _own_index(slices: Any, x: Variable) -> tuple[Index, list[Array]]:
    """Take the arrays out of an index, as copies: the caller may change them before backward."""
    check_index(slices, x)
    index, arrays = [], []
    for part in slices if isinstance(slices, tuple) else (slices,):
        if isinstance(part, (list, tuple, range)):
            array = x.xp.array(part)
            arrays.append(array if array.size else array.astype(np.intp))
        elif hasattr(part, "shape") and not isinstance(part, np.generic):
            arrays.append(constant(part, like=x))
        else:
            index.append(part)
            continue
        index.append(ARRAY)
    return tuple(index), arrays
