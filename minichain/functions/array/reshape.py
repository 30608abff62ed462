"""Changing the shape or the order of axes. Results are views wherever NumPy's are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minichain.backend.arrays import Shape
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import as_shape
from minichain.functions.operands import Operand, operands


class Reshape(FunctionNode, kind="linear"):
    _gives_views = True

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].reshape(self.shape),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (reshape(grad_outputs[0], self.inputs[0].shape),)


class Transpose(FunctionNode, kind="linear"):
    _gives_views = True

    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(axes)

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].transpose(self.axes),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (transpose(grad_outputs[0], [self.axes.index(i) for i in range(len(self.axes))]),)


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    """Read an ``axis`` argument as distinct, non-negative axes. None means all of them."""
    ndim = len(x.shape)
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    try:
        return normalize_axis_tuple(axis, ndim)
    except ValueError as error:
        raise InvalidType(f"axis {axis} does not fit shape {x.shape}: {error}") from None


def reshape(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Give the same elements a new shape. One length may be -1.

    >>> F.reshape(np.zeros(6), (2, -1)).shape
    (2, 3)
    """
    (x,), shape = operands(x), as_shape(shape)
    return x if x.shape == shape else Reshape(shape).apply((x,))[0]


def flatten(x: Operand) -> Variable:
    """Reshape to one axis.

    >>> F.flatten(np.zeros((2, 3))).shape
    (6,)
    """
    return reshape(x, (-1,))


def expand_dims(x: Operand, axis: int | Sequence[int]) -> Variable:
    """Insert an axis of length 1.

    >>> F.expand_dims(np.zeros(3), 0).shape
    (1, 3)
    """
    (x,) = operands(x)
    try:
        return reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), axis).shape)
    except ValueError as error:
        raise InvalidType(f"a new axis {axis} does not fit shape {x.shape}: {error}") from None


def squeeze(x: Operand, axis: int | Sequence[int] | None = None) -> Variable:
    """Remove the given axes of length 1, or all of them.

    >>> F.squeeze(np.zeros((1, 3, 1))).shape
    (3,)
    """
    (x,) = operands(x)
    axes = [i for i in axes_of(x, axis) if axis is not None or x.shape[i] == 1]
    if any(x.shape[i] != 1 for i in axes):
        raise InvalidType(f"squeeze needs length 1 at axis {axis}, but the shape is {x.shape}")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Variable:
    """Permute the axes; by default, reverse them. The gradient is permuted back.

    >>> F.transpose(np.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    (x,) = operands(x)
    return Transpose(range(x.ndim)[::-1] if axes is None else axes_of(x, axes)).apply((x,))[0]


def swapaxes(x: Operand, axis1: int, axis2: int) -> Variable:
    """Exchange two axes.

    >>> F.swapaxes(np.zeros((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    (x,) = operands(x)
    (i,), (j,), order = axes_of(x, axis1), axes_of(x, axis2), list(range(x.ndim))
    order[i], order[j] = j, i
    return transpose(x, order)


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Variable:
    """Move some axes to new places, and keep the others in order.

    >>> F.moveaxis(np.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    (x,) = operands(x)
    sources, places = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(places):
        raise InvalidType(
            f"moveaxis needs one destination for each source: {source}, {destination}"
        )
    moved = dict(zip(places, sources, strict=True))
    others = (i for i in range(x.ndim) if i not in sources)
    return transpose(x, [moved[i] if i in moved else next(others) for i in range(x.ndim)])
