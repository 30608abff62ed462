"""Sums, means and extremes over axes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from minichain.backend.arrays import Array, get_array_module, on_gpu
from minichain.backend.reduce import average, total
from minichain.backend.scale import largest, unit_for
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import broadcast_to
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of, reshape
from minichain.functions.array.where import mask
from minichain.functions.constants import as_constant, on_arrays
from minichain.functions.denominators import listener
from minichain.functions.operands import Operand, floats, operands

Axis: TypeAlias = int | Sequence[int] | None


class Reduction(FunctionNode):
    """The axis handling that all reductions share."""

    _axis_settings = ("axis",)

    def __init__(self, axis: Axis = None, keepdims: bool = False) -> None:
        self.axis, self.keepdims = tuple(axis) if isinstance(axis, list) else axis, keepdims

    @property
    def axes(self) -> tuple[int, ...]:
        """In backward, the axes that were reduced."""
        return axes_of(self.inputs[0], self.axis)

    @property
    def count(self) -> int:
        """How many elements of the input make one of the output."""
        return math.prod(self.inputs[0].shape[i] for i in self.axes)

    def with_kept_axes(self, y: Variable) -> Variable:
        """Reshape something shaped like the output, so that it broadcasts with the input."""
        if self.keepdims or not y.ndim:
            return y
        axes = self.axes
        return reshape(y, [1 if i in axes else n for i, n in enumerate(self.inputs[0].shape)])


class Sum(Reduction, kind="linear"):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (total(x, axes_of(x, self.axis), self.keepdims),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (broadcast_to(self.with_kept_axes(grad_outputs[0]), self.inputs[0].shape),)


class Mean(Reduction, kind="linear"):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (average(x, axes_of(x, self.axis), self.keepdims),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (gy,) = grad_outputs
        share = cast(widen(self.with_kept_axes(gy)) / (self.count or 1), gy.dtype)
        return (broadcast_to(share, self.inputs[0].shape),)


class Extreme(Reduction):
    method: str

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return (getattr(x, self.method)(axes_of(x, self.axis), keepdims=self.keepdims),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), (y,), (gy,) = self.get_retained_inputs(), self.get_retained_outputs(), grad_outputs
        won: Array = (x == self.with_kept_axes(y)) | (x != x)  # a NaN wins too
        share = widen(self.with_kept_axes(gy)) / won.sum(self.axes, keepdims=True)
        return (mask(cast(share, gy.dtype), won),)


class Max(Extreme, kind="other"):
    method = "max"


class Min(Extreme, kind="other"):
    method = "min"


def sum(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    """Add up over the given axes, or over all. Each term gets the sum's gradient.

    >>> F.sum(np.ones((2, 3)), axis=1)
    variable([3., 3.])
    """
    return Sum(axis, keepdims).apply(operands(x))[0]


def mean(
    x: Operand, axis: Axis = None, weights: Operand | None = None, keepdims: bool = False
) -> Variable:
    """Average over the given axes, or over all.

    ``weights`` has the shape of ``x``, or is a vector along a single ``axis``.

    >>> F.mean(np.array([1.0, 5.0]), weights=np.array([3.0, 1.0]))
    variable(2.)
    """
    if weights is None:
        (x,) = floats(x)
        if (means := listener(x)) is None or len(axes_of(x, axis)) != x.ndim:
            return Mean(axis, keepdims).apply((x,))[0]
        y = (Mean if x.size else Sum)(axis, keepdims).apply((x,))[0]
        return means.note(y, x.size)
    x, weights = floats(x, weights)
    axes = axes_of(x, axis)
    if weights.shape != x.shape:
        if len(axes) != 1 or weights.shape != (x.shape[axes[0]],):
            raise InvalidType(f"weights {weights.shape} do not fit axis {axis} of shape {x.shape}")
        weights = reshape(weights, [n if i in axes else 1 for i, n in enumerate(x.shape)])
    # The weights become shares first, so that neither a product nor a sum can overflow.
    weights = widen(weights)
    scaled = weights / on_arrays(unit_for, on_arrays(largest, weights, axes))
    total = sum(scaled, axes, True)
    means = listener(x, weights) if 0 in axes and total.size == 1 else None
    shares = scaled / (total if means is None else total + (total == 0))
    y = cast(sum(widen(x) * shares, axes, keepdims), x.dtype)
    return y if means is None else means.note(y, sum(weights))


def max(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    """Return the largest element. It gets the gradient, and ties share it.

    >>> F.max(np.array([1.0, 3.0, 2.0]))
    variable(3.)
    """
    return Max(axis, keepdims).apply(operands(x))[0]


def min(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    """Return the smallest element. It gets the gradient, and ties share it.

    >>> F.min(np.array([1.0, 3.0, 2.0]))
    variable(1.)
    """
    return Min(axis, keepdims).apply(operands(x))[0]


def argmax(x: Operand, axis: int | None = None) -> Variable:
    """Return the place of the first largest element, as an int32 constant.

    >>> F.argmax(np.array([1.0, 3.0, 2.0]))
    variable(1)
    """
    return _place("argmax", x, axis)


def argmin(x: Operand, axis: int | None = None) -> Variable:
    """Return the place of the first smallest element, as an int32 constant.

    >>> F.argmin(np.array([1.0, 3.0, 2.0]))
    variable(0)
    """
    return _place("argmin", x, axis)


def _place(method: str, x: Operand, axis: int | None) -> Variable:
    (x,) = operands(x)
    if not all(x.shape[i] for i in axes_of(x, axis)):
        raise InvalidType(f"{method} has nothing to choose from in axis {axis} of {x.shape}")
    return as_constant(on_arrays(_first_place, x, method, axis))


def _first_place(x: Array, method: str, axis: int | None) -> Array:
    place = getattr(x, method)(axis)
    if on_gpu(x) and x.dtype.kind == "f":  # of several NaNs, CuPy may pick any
        place = get_array_module(x).where((x != x).any(axis), (x != x).argmax(axis), place)
    return place.astype(np.int32)
