"""Rounding, whose derivative is 0, and remainders, whose derivative is 1."""

from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array, get_array_module
from minichain.backend.elementwise import ufunc
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.broadcast import unbroadcast
from minichain.functions.constants import on_arrays
from minichain.functions.math.arithmetic import apply_binary
from minichain.functions.numpy.conventions import along, variable
from minichain.functions.numpy.table import Family
from minichain.functions.operands import Operand

offered = Family("Rounding and remainders")


class Rounding(FunctionNode, kind="elementwise"):
    """A function of the array module that is made of flat pieces."""

    def __init__(self, function: str, *settings: Any) -> None:
        self.function, self.settings = function, settings

    @property
    def label(self) -> str:
        return self.function.title().replace("_", "")

    def forward(self, inputs: Arrays) -> Arrays:
        return (ufunc(self.function, *inputs, *self.settings),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        xp, xs = grad_outputs[0].xp, self.inputs
        return [as_variable(xp.zeros(xs[i].shape, xs[i].dtype)) for i in indexes]


class Remainder(FunctionNode, kind="elementwise"):
    """a - n * b for a whole number n, which is a constant to backward."""

    ufunc = "remainder"

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        self.retain_outputs((0,))
        return (ufunc(self.ufunc, *inputs),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, b), (y,), (gy,) = self.get_retained_inputs(), self.get_retained_outputs(), grad_outputs
        return [
            unbroadcast(gy * on_arrays(_minus_n, a, b, y) if i else gy, self.inputs[i])
            for i in indexes
        ]


class Fmod(Remainder, kind="elementwise"):
    ufunc = "fmod"


def _minus_n(a: Array, b: Array, remainder: Array) -> Array:
    # Not floor(a / b): 1 / 0.1 rounds to 10, yet 1 % 0.1 takes away only nine.
    return get_array_module(a).rint(remainder / b - a / b)


def _rounded(function: str, x: Operand, *settings: Any) -> Variable:
    return Rounding(function, *settings).apply((variable(x),))[0]


offered.add("floor", lambda x: _rounded("floor", x))
offered.add("ceil", lambda x: _rounded("ceil", x))
offered.add("rint", lambda x: _rounded("rint", x))
offered.add("trunc fix", lambda x: _rounded("trunc", x))
offered.add("round around", lambda a, decimals=0: _rounded("around", a, decimals))
offered.add("floor_divide", lambda a, b: apply_binary(Rounding("floor_divide"), a, b))
offered.add("remainder mod", lambda a, b: apply_binary(Remainder(), a, b))
offered.add("fmod", lambda a, b: apply_binary(Fmod(), a, b))
offered.add("divmod", lambda a, b: (a // b, a % b))


@offered
def modf(x: Variable) -> tuple[Any, Any]:
    finite = F.where(np.isinf(x), 0, x)
    return finite - np.trunc(finite), np.trunc(x)


@offered
def unwrap(
    p: Variable, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi
) -> Variable:
    steps: Any = np.diff(p, axis=axis, prepend=along(p, axis, slice(1)))
    # A step of an odd number of half periods is left with its sign, so the half rounds to 0.
    turns = F.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    return p - period * F.cumsum(F.where(abs(steps) < (discont or 0), 0, turns), axis)
