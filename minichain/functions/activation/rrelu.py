"""RReLU: a leaky ReLU whose slopes are random."""

from typing import Any

import numpy as np

from minichain.backend import kernels, philox, random
from minichain.backend.arrays import Array, Shape, on_gpu, peek
from minichain.backend.slope import scale_negative
from minichain.core.access import private
from minichain.core.config import config
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.observer import fetch
from minichain.core.variable import detached
from minichain.functions.activation.leaky_relu import leaky_relu
from minichain.functions.constants import on_arrays
from minichain.functions.operands import Operand, constant, fixed, floats

# Every element draws, before the branch, so no slope depends on the sign of any x.
_draw_and_forward = kernels.elementwise(
    "rrelu",
    "T x, uint64 key, float64 low, float64 width",
    "T y, T r",
    """
    typedef decltype(T() + 0.0f) A;
    Bits bits = draw(key, i);
    T slope = (T)(unit<A>(bits.a, bits.b) * (A)width + (A)low);
    r = slope;
    y = x < 0 ? (T)(x * slope) : x
    """,
    philox.SOURCE,
)


class RReLU(FunctionNode, kind="elementwise"):
    """Takes x and its slopes. They are drawn beforehand, so every backward sees the same ones."""

    def __init__(self, shrinks: bool = False) -> None:
        #: Whether every slope is known to be above 0 and at most 1.
        self.shrinks = shrinks

    def forward(self, inputs: Arrays) -> Arrays:
        x, slopes = inputs
        self.retain_inputs((0, 1))
        if not self.shrinks or not x.ndim:
            return (scale_negative(x, x, slopes),)
        # Such a slope moves x towards 0, so the right branch is the larger one.
        y = x * slopes
        return (np.maximum(x, y, out=y),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        x, slopes = self.get_retained_inputs()
        return RReLUGrad().apply((detached(x), slopes, *grad_outputs))


class FusedRReLU(FunctionNode, kind="other"):
    """On a GPU, one kernel draws the slopes and applies them. It takes x and a random key."""

    def __init__(self, l: float, u: float) -> None:
        self.l, self.u = l, u

    def forward(self, inputs: Arrays) -> Arrays:
        x, key = inputs
        self.retain_inputs((0,))
        self.retain_outputs((1,))
        return tuple(_draw_and_forward(x, int(key), self.l, self.u - self.l))

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), (slopes,) = self.get_retained_inputs(), self.get_retained_outputs()
        return RReLUGrad().apply((detached(x), detached(slopes), grad_outputs[0]))


class RReLUGrad(FunctionNode, kind="elementwise"):
    """From the constants x and slopes, and gy. It only scales gy, so it is its own backward."""

    def forward(self, inputs: Arrays) -> Arrays:
        x, slopes, gy = inputs
        self.retain_inputs((0, 1))
        return (scale_negative(x, gy, slopes),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return RReLUGrad().apply((*self.get_retained_inputs(), *grad_outputs))


def _random_slopes(key: Array, shape: Shape, dtype: Any, l: float, u: float) -> Array:
    slopes = random.uniform(np, shape, dtype, key)
    slopes *= u - l
    slopes += l
    return slopes.astype(dtype, copy=False)


def rrelu(
    x: Operand, l: float = 1 / 8, u: float = 1 / 3, r: Array = None, return_r: bool = False
) -> Any:
    """Return ``r * x`` where ``x < 0``, and ``x`` elsewhere.

    In training, each element draws its slope r uniformly between ``l`` and ``u``, and
    the derivative at 0 is 1. In evaluation, this is :func:`leaky_relu` with the mean
    slope, and draws nothing.

    Args:
        x: The input.
        l: The least slope.
        u: The greatest slope.
        r: Slopes to use in training in place of new ones, shaped like x.
        return_r: Return the pair (y, r).

    >>> with minichain.using_config("train", False):
    ...     F.rrelu(np.array([-1.0, 2.0]), l=0.25, u=0.75)
    variable([-0.5,  2. ])
    """
    (x,), l, u = floats(x), float(l), float(u)
    if not 0 <= l <= u <= 1:
        raise ValueError(f"rrelu needs 0 <= l <= u <= 1, got l={l} and u={u}")
    if not config.train:
        y = leaky_relu(x, (l + u) / 2)
        return (y, x.xp.full(x.shape, (l + u) / 2, x.dtype)) if return_r else y
    if r is None and on_gpu(peek(x)):
        y, slopes = FusedRReLU(l, u).apply((x, fetch(random.draw, "uniform", x.xp, x.shape)))
    elif r is None:
        key = fetch(random.draw, "uniform", np, x.shape)
        slopes = on_arrays(_random_slopes, key, x.shape, x.dtype, l, u)
        (y,) = RReLU(shrinks=bool(x.dtype.type(l) > 0)).apply((x, private(slopes)))
    else:
        slopes = fixed(r, x, x.shape, "rrelu's r")
        (y,) = RReLU().apply((x, slopes))
    return (y, constant(slopes, like=x)) if return_r else y
