"""The body that the nodes of smooth elementwise functions share."""

from collections.abc import Callable
from typing import Any

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.elementwise import ufunc
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import unbroadcast


class Smooth(FunctionNode):
    """The array module's function ``ufunc``. A subclass gives its slope in each input."""

    ufunc: str
    #: Whether ``slope`` gets the output too, after the inputs.
    needs_output = False
    #: ``slope(index, *inputs)`` is the derivative with respect to that input.
    slope: Callable[..., Variable]

    def value(self, *xs: Array, **_: Any) -> Array:
        return ufunc(self.ufunc, *xs)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        if self.needs_output:
            self.retain_outputs((0,))
        return (self.value(*inputs),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        values, (gy,) = self.get_retained_inputs(), grad_outputs
        if self.needs_output:
            values += self.get_retained_outputs()
        return [unbroadcast(gy * self.slope(i, *values), self.inputs[i]) for i in indexes]

    def of(self, *xs: Variable) -> Variable:
        return self.apply(xs)[0]


class Quotient(Smooth):
    """The n-th derivative of q(x) = (f(x) - f(0)) / x, which is smooth at 0 too.

    Differentiating x q = f - f(0) gives x q_n + n q_(n-1) = f_n. Solved for q_n, that damps
    errors where |x| > n. Solved for q_(n-1), it does so elsewhere, from any start far above n.
    """

    def __init__(self, n: int = 0) -> None:
        self.n = n

    def numerators(self, x: Array) -> list[Array]:
        """Return f(x) - f(0), and then one period of the derivatives of f."""
        raise NotImplementedError

    def value(self, x: Array) -> Array:
        xp, n = get_array_module(x), self.n
        is_near = abs(x) <= n
        far, near = xp.where(is_near, n + 1, x), xp.where(is_near, x, 0)
        first, *f = self.numerators(far)
        up = first / far
        for k in range(1, n + 1):
            up = (f[(k - 1) % len(f)] - k * up) / far
        down, (_, *f) = 0, self.numerators(near)
        for k in range(3 * n + 25 if n else 1, n, -1):
            down = (f[(k - 1) % len(f)] - near * down) / k
        return xp.where(is_near, down, up)

    def slope(self, index: int, x: Variable) -> Variable:
        return type(self)(self.n + 1).of(x)
