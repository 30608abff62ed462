"""Joining and splitting: each is the other's backward."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minichain.backend.arrays import describe, get_array_module
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.reshape import axes_of, expand_dims, flatten, squeeze
from minichain.functions.operands import Operand, operands


class Concat(FunctionNode, kind="linear"):
    _axis_settings = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, inputs: Arrays) -> Arrays:
        return (get_array_module(*inputs).concatenate(tuple(inputs), self.axis),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        ends = accumulate(x.shape[self.axis] for x in self.inputs)
        return SplitAxis([0, *ends], self.axis).apply(grad_outputs)


class SplitAxis(FunctionNode, kind="linear"):
    _axis_settings = ("axis",)
    _gives_views = True

    def __init__(self, bounds: Sequence[int], axis: int) -> None:
        self.bounds, self.axis = bounds, axis

    def forward(self, inputs: Arrays) -> Arrays:
        before = (slice(None),) * self.axis
        return tuple(inputs[0][*before, start:end] for start, end in pairwise(self.bounds))

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), xp = self.inputs, get_array_module(*grad_outputs)
        pieces = []
        for gy, (start, end) in zip(grad_outputs, pairwise(self.bounds), strict=True):
            shape = (*x.shape[: self.axis], end - start, *x.shape[self.axis + 1 :])
            pieces.append(xp.zeros(shape, x.dtype) if gy is None else gy)
        return Concat(self.axis).apply(pieces)


def concat(xs: Sequence[Operand], axis: int | None = 1) -> Variable:
    """Join along an existing axis, or for None after flattening. The gradient is split.

    >>> F.concat([np.zeros(1), np.ones(2)], axis=0)
    variable([0., 1., 1.])
    """
    variables = _at_least_one(xs)
    if axis is None:
        return concat([flatten(x) for x in variables], 0)
    return Concat(*axes_of(variables[0], axis)).apply(variables)[0]


def stack(xs: Sequence[Operand], axis: int = 0) -> Variable:
    """Join arrays of one shape along a new axis.

    >>> F.stack([np.zeros(3), np.ones(3)], axis=1).shape
    (3, 2)
    """
    variables = _at_least_one(xs)
    if len({x.shape for x in variables}) > 1:
        raise InvalidType(f"stack needs equal shapes, got {describe(*variables)}")
    return concat([expand_dims(x, axis) for x in variables], axis)


def split_axis(
    x: Operand, indices_or_sections: int | Sequence[int], axis: int, force_tuple: bool = True
) -> Any:
    """Split into a tuple of equal sections, or at the given indices.

    With ``force_tuple=False``, a single piece comes alone. The gradients are joined.

    >>> F.split_axis(np.arange(3.0), [1], axis=0)
    (variable([0.]), variable([1., 2.]))
    """
    (x,) = operands(x)
    (axis,) = axes_of(x, axis)
    length, cuts = x.shape[axis], np.asarray(indices_or_sections)
    if cuts.ndim == 0:
        if cuts < 1 or length % cuts:
            raise InvalidType(f"axis {axis} of shape {x.shape} has no {cuts} equal sections")
        cuts = np.arange(1, cuts.item()) * (length // cuts)
    bounds = [0, *(slice(cut).indices(length)[1] for cut in cuts), length]
    if bounds != sorted(bounds):
        raise InvalidType(f"split_axis needs rising indices, got {cuts} for shape {x.shape}")
    pieces = SplitAxis(bounds, axis).apply((x,))
    return pieces if force_tuple or len(pieces) > 1 else pieces[0]


def separate(x: Operand, axis: int = 0) -> Variables:
    """Undo :func:`stack`: return one Variable for each position along ``axis``.

    >>> F.separate(np.eye(2))
    (variable([1., 0.]), variable([0., 1.]))
    """
    (x,) = operands(x)
    (axis,) = axes_of(x, axis)
    return tuple(squeeze(y, axis) for y in SplitAxis(range(x.shape[axis] + 1), axis).apply((x,)))


def _at_least_one(xs: Sequence[Operand]) -> Variables:
    variables = operands(*xs)
    if not variables:
        raise InvalidType("there is nothing to join: the list of inputs is empty")
    return variables
