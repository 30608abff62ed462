"""Functions made of straight pieces. Which piece applies is a constant to backward."""

import math

import numpy as np

from minichain.backend import kernels
from minichain.backend.arrays import get_array_module, on_gpu, peek
from minichain.backend.elementwise import ufunc
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.broadcast import unbroadcast
from minichain.functions.array.where import mask
from minichain.functions.constants import on_arrays
from minichain.functions.math.exponential import Elementwise
from minichain.functions.operands import Operand, floats, operands
from minichain.tracing.stand_ins import is_variable

_heaviside = kernels.formula("heaviside", "T x", "x > 0 ? (T)1 : (T)0")


class StepFunction(FunctionNode):
    """A function made of flat pieces."""

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (gy,) = grad_outputs
        return (as_variable(gy.xp.zeros_like(peek(gy))),)


class Heaviside(StepFunction, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return self.forward_gpu(inputs) if on_gpu(x) else ((x > 0).astype(x.dtype),)

    def forward_gpu(self, inputs: Arrays) -> Arrays:
        return (_heaviside(*inputs),)


class Sign(StepFunction, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        return (ufunc("sign", inputs[0]),)


class Absolute(Elementwise, kind="elementwise"):
    ufunc = "absolute"

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,) = self.get_retained_inputs()
        return (grad_outputs[0] * Sign().apply((x,))[0],)


class Clip(FunctionNode, kind="elementwise"):
    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        return (inputs[0].clip(self.low, self.high),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,) = self.get_retained_inputs()
        return (mask(grad_outputs[0], (x >= self.low) & (x <= self.high)),)


class Extremum(FunctionNode):
    ufunc: str

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (getattr(get_array_module(*inputs), self.ufunc)(*inputs),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        a, b = self.get_retained_inputs()
        y, tie = on_arrays(getattr(np, self.ufunc), a, b), on_arrays(np.equal, a, b)
        share = grad_outputs[0] / (1 + tie.astype(y.dtype))
        won = [(x == y) | (x != x) for x in (a, b)]  # a NaN wins too
        return [unbroadcast(mask(share, won[i]), self.inputs[i]) for i in indexes]


class Maximum(Extremum, kind="elementwise"):
    ufunc = "maximum"


class Minimum(Extremum, kind="elementwise"):
    ufunc = "minimum"


def heaviside(x: Operand) -> Variable:
    """Return 1 where ``x > 0`` and 0 elsewhere. The derivative is 0, at the step too.

    >>> F.heaviside(np.array([-1.0, 0.0, 2.0]))
    variable([0., 0., 1.])
    """
    return Heaviside().apply(operands(x))[0]


def sign(x: Operand) -> Variable:
    """Return -1, 0 or 1. The derivative is 0, at the step too.

    >>> F.sign(np.array([-3.0, 0.0, 2.0]))
    variable([-1.,  0.,  1.])
    """
    return Sign().apply(operands(x))[0]


def absolute(x: Operand) -> Variable:
    """Return :math:`|x|`. The derivative is the sign of x, so 0 at 0.

    >>> F.absolute(np.array([-3.0, 2.0]))
    variable([3., 2.])
    """
    return Absolute().apply(operands(x))[0]


def clip(x: Operand, x_min: float | None, x_max: float | None) -> Variable:
    """Limit to an interval; None leaves a side open.

    The derivative is 1 inside the interval and at its ends, and 0 outside.

    >>> F.clip(np.array([-3.0, 0.5, 2.0]), 0, 1)
    variable([0. , 0.5, 1. ])
    """
    if any(getattr(bound, "ndim", 0) or is_variable(bound) for bound in (x_min, x_max)):
        raise TypeError("clip takes numbers as bounds; for arrays use F.maximum and F.minimum")
    low = -math.inf if x_min is None else float(x_min)
    high = math.inf if x_max is None else float(x_max)
    if not low <= high:
        raise ValueError(f"clip needs x_min <= x_max, got {x_min} and {x_max}")
    return Clip(low, high).apply(floats(x))[0]


def maximum(x1: Operand, x2: Operand) -> Variable:
    """Return the larger of each pair. It gets the gradient, and ties share it.

    >>> F.maximum(np.array([1.0, 4.0]), 2)
    variable([2., 4.])
    """
    return Maximum().apply(operands(x1, x2))[0]


def minimum(x1: Operand, x2: Operand) -> Variable:
    """Return the smaller of each pair. It gets the gradient, and ties share it.

    >>> F.minimum(np.array([1.0, 4.0]), 2)
    variable([1., 2.])
    """
    return Minimum().apply(operands(x1, x2))[0]
