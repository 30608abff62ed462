"""logsumexp, its gradient softmax, and log_softmax. All subtract the largest entry first.

When one probability p is nearly 1, the derivatives hold the factor 1 - p, which has lost its
digits. The other probabilities still have them, since they add up to 1 - p. So each backward
here takes its step twice. With exact numbers the second would change nothing, but it computes
from the small entries what rounding took from the large one.
"""

import math

import numpy as np

from minichain.backend.arrays import Array, get_array_module, is_at_hand
from minichain.backend.reduce import inner, maximum, total
from minichain.backend.select import keep
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of
from minichain.functions.array.where import where
from minichain.functions.constants import on_arrays, possibly
from minichain.functions.math.reduction import Axis, Reduction, sum
from minichain.functions.operands import Operand, floats


def shifted(x: Array, axes: tuple[int, ...]) -> Array:
    """Subtract the largest entry, after which exp cannot overflow."""
    if not x.size:
        return x
    peak = maximum(x, axes)
    if is_at_hand(x):
        try:
            with np.errstate(over="ignore", invalid="raise"):
                return x - peak
        except FloatingPointError:
            pass  # the peak is infinite
    is_bounded = x != math.inf  # the others are the peak, but inf - inf is NaN
    with np.errstate(over="ignore"):  # to -inf, whose exp is the 0 that it should be
        return keep(keep(x, is_bounded) - peak, is_bounded)


def _log_total_exp(z: Array, axes: tuple[int, ...]) -> Array:
    """For z whose peak is 0. The peak's 1 stays out of the sum, where it would swamp the rest."""
    xp, is_peak = get_array_module(z), z == 0
    ties = (is_peak.sum(axes, keepdims=True) - 1).astype(z.dtype)
    return xp.log1p(total(xp.exp(z) - is_peak, axes, True) + ties)


class LogSumExp(Reduction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        axes = axes_of(inputs[0], self.axis)
        self.retain_inputs((0,))
        (x,), xp = inputs, get_array_module(*inputs)
        peak = x.max(axes, keepdims=True) if x.size else total(x, axes, True)
        peak = keep(peak, xp.isfinite(peak))  # or inf - inf would be NaN
        with np.errstate(divide="ignore", over="ignore"):
            y = peak + _log_total_exp(x - peak, axes)
        return (y if self.keepdims else y.squeeze(axes),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        # Not exp(x - y): when x is large, y has lost the digits that matter.
        (x,) = self.get_retained_inputs()
        peak = on_arrays(_peak, x, self.axes)
        if possibly(infinite := np.isinf(peak)):
            # The softmax would be NaN there. As in max, the largest entries share.
            x = where(infinite, on_arrays(_zero_at_peak, x, peak), x)
        return (self.with_kept_axes(grad_outputs[0]) * softmax(x, self.axes),)


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    return x.max(axes, keepdims=True) if x.size else x


def _zero_at_peak(x: Array, peak: Array) -> Array:
    return get_array_module(x).where(x == peak, 0.0, -np.inf)


class Softmax(Reduction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        axes = axes_of(inputs[0], self.axis)
        (x,) = inputs
        self.retain_outputs((0,))
        y = get_array_module(x).exp(shifted(x, axes))
        y /= total(y, axes, True)
        return (y,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (y,) = self.get_retained_outputs()
        return SoftmaxGrad(self.axes).apply((y, *grad_outputs))


class SoftmaxGrad(FunctionNode, kind="other"):
    """y * (gy - sum(y * gy)), for probabilities y. The softmax's Jacobian is symmetric."""

    _axis_settings = ("axes",)

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def forward(self, inputs: Arrays) -> Arrays:
        y, gy = inputs
        self.retain_inputs((0, 1))
        gx = gy - inner(y, gy, self.axes)
        gx -= inner(y, gx, self.axes)
        gx *= y
        return (gx,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (y, gy), (ggx,) = self.get_retained_inputs(), grad_outputs

        def centred(g: Variable) -> Variable:
            for _ in range(2):
                g = g - sum(y * g, self.axes, keepdims=True)
            return g

        # y's gradient leaves out a term that is equal for all entries: their sum cannot change.
        return [
            centred(ggx) * centred(gy) if i == 0 else SoftmaxGrad(self.axes).apply((y, ggx))[0]
            for i in indexes
        ]


class LogSoftmax(Reduction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        axes = axes_of(inputs[0], self.axis)
        self.retain_inputs((0,))
        z = shifted(inputs[0], axes)
        return (z - _log_total_exp(z, axes) if z.size else z,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        p, (g,) = softmax(self.get_retained_inputs()[0], self.axes), grad_outputs
        for _ in range(2):
            g = g - p * sum(g, self.axes, keepdims=True)
        return (g,)


def _in_float32(node: Reduction, x: Operand) -> Variable:
    """The probabilities of many classes are too small for float16, and backward needs them."""
    (x,) = floats(x)
    return cast(node.apply((widen(x),))[0], x.dtype)


def logsumexp(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    r"""Return :math:`\ln \sum_i e^{x_i}` without overflow. The gradient is the softmax.

    If the largest entries are infinite, even :math:`-\infty`, they share the gradient.

    >>> F.logsumexp(np.array([1000.0, -np.inf]))
    variable(1000.)
    """
    return _in_float32(LogSumExp(axis, keepdims), x)


def softmax(x: Operand, axis: Axis = 1) -> Variable:
    r"""Return :math:`y_i = e^{x_i} / \sum_j e^{x_j}`.

    The derivative is :math:`\partial y_i / \partial x_j = y_i (\delta_{ij} - y_j)`.

    >>> F.softmax(np.log([[1.0, 3.0]]))
    variable([[0.25, 0.75]])
    """
    return _in_float32(Softmax(axis), x)


def log_softmax(x: Operand, axis: Axis = 1) -> Variable:
    r"""Return :math:`y_i = x_i - \ln \sum_j e^{x_j}`, even where the softmax underflows.

    The derivative is :math:`\partial y_i / \partial x_j = \delta_{ij} - e^{y_j}`.

    >>> F.log_softmax(np.array([[0.0, 1000.0]]))
    variable([[-1000.,     0.]])
    """
    return _in_float32(LogSoftmax(axis), x)
