"""Running sums and products, and prod.

The textbook gradient of a product, y / x, fails when some x is 0. Nothing here
divides: the derivatives of cumprod are all linear recurrences, and so are theirs.
"""

import math
from collections.abc import Callable

import numpy as np

from minichain.backend.arrays import get_array_module
from minichain.backend.reduce import running_total
from minichain.backend.scale import running_product
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast
from minichain.functions.array.indexing import get_item
from minichain.functions.array.rearrange import flip, pad
from minichain.functions.array.reshape import axes_of, flatten, moveaxis, reshape
from minichain.functions.math.exact_zero import ZeroWins, times
from minichain.functions.math.reduction import Axis, Reduction
from minichain.functions.operands import Operand, operands


class Cumsum(FunctionNode, kind="linear"):
    """Along the last axis, like all the scans here."""

    _axis_settings = ()

    def forward(self, inputs: Arrays) -> Arrays:
        return (running_total(inputs[0]),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (flip(cumsum(flip(grad_outputs[0], -1), -1), -1),)


class Cumprod(FunctionNode, kind="other"):
    _axis_settings = ()

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return (running_product(inputs[0]),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), (y,) = self.get_retained_inputs(), self.get_retained_outputs()
        # cumprod is the recurrence y[i] = x[i] * y[i - 1], started from 1.
        return ZeroWins().apply((_recur_backwards(x, grad_outputs[0]), _delayed(y, first=1)))


class Recurrence(FunctionNode, kind="other"):
    """y[i] = a[i] * y[i - 1] + b[i], started from 0."""

    _axis_settings = ()

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        a, y = (x.copy() for x in inputs)
        # Each round doubles the stretch that a[i] and y[i] sum up, so log2(n) rounds
        # of whole-array work replace a Python loop of n steps.
        span = 1
        with np.errstate(over="ignore", invalid="ignore"):
            while span < y.shape[-1]:
                y[..., span:] += times(a[..., span:], y[..., :-span])
                a[..., span:] = times(a[..., span:], a[..., :-span])
                span *= 2
        return (y,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a,), (y,) = self.get_retained_inputs(), self.get_retained_outputs()
        gb = _recur_backwards(a, grad_outputs[0])
        return ZeroWins().apply((gb, _delayed(y, first=0)))[0] if 0 in indexes else None, gb


class Prod(Reduction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        (x,), axes = inputs, axes_of(inputs[0], self.axis)
        if x.size:
            kept = [1 if i in axes else n for i, n in enumerate(x.shape)]
            rows = get_array_module(x).moveaxis(x, axes, tuple(range(-len(axes), 0)))
            y = running_product(rows.reshape(math.prod(kept), -1))[:, -1].copy().reshape(kept)
        else:
            y = x.prod(axes, keepdims=True)
        return (y if self.keepdims else y.squeeze(axes),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), last = self.get_retained_inputs(), range(-len(self.axes), 0)
        moved = moveaxis(x, self.axes, last)
        rows = reshape(moved, (*moved.shape[: x.ndim - len(last)], self.count))
        # Each factor's slope is the product of those before it and those after it.
        before = _delayed(cumprod(rows, -1), first=1)
        after = flip(_delayed(cumprod(flip(rows, -1), -1), first=1), -1)
        (others,) = ZeroWins().apply((before, after))
        others = moveaxis(reshape(others, moved.shape), last, self.axes)
        return (self.with_kept_axes(grad_outputs[0]) * others,)


def _delayed(x: Variable, first: float) -> Variable:
    """Shift one place along the last axis: [first, x[0], ..., x[-2]]."""
    widths = [(0, 0)] * (x.ndim - 1) + [(1, 0)]
    return get_item(pad(x, widths, constant_values=first), (..., slice(-1)))


def _recur_backwards(a: Variable, gy: Variable) -> Variable:
    """Solve g[i] = a[i + 1] * g[i + 1] + gy[i], the adjoint of the recurrence."""
    return flip(Recurrence().apply((_delayed(flip(a, -1), first=0), flip(gy, -1)))[0], -1)


def _scan(node: FunctionNode, x: Operand, axis: int | None) -> Variable:
    (x,) = operands(x)
    if axis is None or axes_of(x, axis) == (x.ndim - 1,):
        return node.apply((flatten(x) if axis is None else x,))[0]
    return moveaxis(node.apply((moveaxis(x, axis, -1),))[0], -1, axis)


def _in_float64(multiply: Callable[[Variable], Variable], x: Operand) -> Variable:
    """Some of the factors may multiply to far more, or far less, than all of them."""
    (x,) = operands(x)
    if x.dtype.kind != "f":
        return multiply(x)
    with np.errstate(over="ignore"):
        return cast(multiply(cast(x, np.float64)), x.dtype)


def cumsum(x: Operand, axis: int | None = None) -> Variable:
    """Return running sums, along ``axis`` or after flattening.

    The gradient is the running sum from the other end.

    >>> F.cumsum(np.array([1.0, 2.0, 3.0]))
    variable([1., 3., 6.])
    """
    return _scan(Cumsum(), x, axis)


def cumprod(x: Operand, axis: int | None = None) -> Variable:
    """Return running products, along ``axis`` or after flattening.

    Derivatives of every order are exact with any number of zeros, in linear memory.

    >>> x = minichain.Variable(np.array([2.0, 0.0, 3.0]))
    >>> minichain.grad([F.cumprod(x)], [x])
    [variable([1., 8., 0.])]
    """
    return _in_float64(lambda x: _scan(Cumprod(), x, axis), x)


def prod(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    """Multiply over the given axes, or over all. An empty product is 1.

    Each factor's derivative is the product of the others. Derivatives of every order
    are exact with any number of zeros, in linear memory.

    >>> x = minichain.Variable(np.array([3.0, 0.0, 5.0]))
    >>> minichain.grad([F.prod(x)], [x])
    [variable([ 0., 15.,  0.])]
    """
    return _in_float64(lambda x: Prod(axis, keepdims).apply((x,))[0], x)
