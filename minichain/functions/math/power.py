"""Powers and roots."""

import math

import numpy as np

from minichain.backend.arrays import Array, get_array_module, peek
from minichain.backend.reduce import widened
from minichain.backend.select import keep
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import unbroadcast
from minichain.functions.array.cast import cast, widen
from minichain.functions.math.arithmetic import NUMBERS, WithConstant
from minichain.functions.math.exact_zero import times
from minichain.functions.operands import Operand, floats, operands

# A few products are many times as fast as pow. NumPy knows that only for -1, 0, 1 and 2.
_SMALL_POWERS = {*range(-8, -1), *range(3, 9)}


def _by_squaring(x: Array, n: int) -> Array:
    if n == 1:
        return x
    half = _by_squaring(x, n // 2)
    y = half * half
    if n % 2:
        y *= x
    return y


class PowConstant(WithConstant, kind="elementwise"):
    def __init__(self, value: Operand) -> None:
        super().__init__(value)
        self._last_power = self.value

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        (x,), n = inputs, self.value
        if n in _SMALL_POWERS and x.dtype.kind == "f":
            y = _by_squaring(widened(x) if n > 0 else 1 / widened(x), abs(int(n)))
            return (y.astype(x.dtype, copy=False),)
        return (x**n,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), n = self.get_retained_inputs(), self.value
        # The slope of x**0 is 0 everywhere, but 0 * x**-1 would be NaN at 0.
        return (grad_outputs[0] * (n * (x if n == 2 else x ** (n - 1 if n else 0))),)


class Pow(FunctionNode, kind="elementwise"):
    """a**b, differentiated ``lowered`` times with respect to a and ``logs`` times to b.

    As one node it can take the limit at a = 0, where its factors give 0 * inf. And the
    derivatives of order k are k + 1 nodes, in whatever order they are taken.
    """

    def __init__(self, logs: int = 0, lowered: int = 0) -> None:
        self.logs, self.lowered = logs, lowered

    def forward(self, inputs: Arrays) -> Arrays:
        (a, b), xp = inputs, get_array_module(*inputs)
        self.retain_inputs((0, 1))
        if not (self.logs or self.lowered):
            return (a**b,)
        # The product rule, for b (b - 1) ... times a**(b - lowered).
        factor, *others = _falling_product(b, self.lowered, self.logs)
        log = xp.log(a) if self.logs else None
        for m, derivative in enumerate(others, 1):
            factor = times(factor, log, True, False) + math.comb(self.logs, m) * derivative
        y = factor * xp.where(factor == 0, 1, a) ** (b - self.lowered)  # as for x**0
        return (keep(y, (a != 0) | ~(b > self.lowered)),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        xs, (gy,) = self.get_retained_inputs(), grad_outputs
        ga = gb = None
        if 0 in indexes:
            (slope,) = Pow(self.logs, self.lowered + 1).apply(xs)
            ga = unbroadcast(gy * slope, self.inputs[0])
        if 1 in indexes:
            (slope,) = Pow(self.logs + 1, self.lowered).apply(xs)
            gb = unbroadcast(gy * slope, self.inputs[1])
        return ga, gb


def _falling_product(b: Array, n: int, order: int) -> list[Array]:
    """Return b (b - 1) ... (b - n + 1) and its derivatives up to ``order``."""
    xp = get_array_module(b)
    derivatives = [xp.ones_like(b)] + [xp.zeros_like(b)] * order
    for i in range(n):
        for m in range(min(order, i + 1), 0, -1):
            derivatives[m] = times(derivatives[m], b - i, True, False) + m * derivatives[m - 1]
        derivatives[0] = derivatives[0] * (b - i)
    return derivatives


class Sqrt(FunctionNode, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0,))
        return (get_array_module(*inputs).sqrt(inputs[0]),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (y,) = self.get_retained_outputs()
        return (grad_outputs[0] * (0.5 * y**-1),)


def power(a: Operand, b: Operand) -> Variable:
    if type(b) in NUMBERS:
        (a,) = operands(a)
        if peek(a).dtype.char == "e" and b != 2:
            # float16 would round the exponent, and a slope's x**(n - 1) soon leaves its range.
            return cast(PowConstant(b).of(widen(a)), a.dtype)
        return PowConstant(b).of(a)
    base, exponent = operands(1 if type(a) in NUMBERS else a, b)
    if exponent.dtype.kind != "f":
        return Pow().apply(operands(a, b))[0]
    # A slope is a product of powers and logarithms, which leave the range long before it does.
    wide = operands(a if type(a) in NUMBERS else cast(base, np.float64), cast(exponent, np.float64))
    return cast(Pow().apply(wide)[0], exponent.dtype)


def square(x: Operand) -> Variable:
    """Return :math:`x^2`, whose derivative is :math:`2x`.

    >>> F.square(np.array([3.0]))
    variable([9.])
    """
    return power(x, 2)


def sqrt(x: Operand) -> Variable:
    r"""Return :math:`y = \sqrt{x}`, whose derivative :math:`1 / 2y` is infinite at 0.

    Before or behind a mask, such as a closed ReLU, every derivative is 0. Where that infinity meets
    another zero, as in ``sqrt(x**4)`` at 0, the result is NaN rather than a guess.

    >>> F.sqrt(np.array([9.0]))
    variable([3.])
    """
    return Sqrt().apply(floats(x))[0]


def rsqrt(x: Operand) -> Variable:
    """Return :math:`x^{-1/2}`, whose derivative is :math:`-x^{-3/2} / 2`.

    >>> F.rsqrt(np.array([4.0]))
    variable([0.5])
    """
    return power(floats(x)[0], -0.5)
