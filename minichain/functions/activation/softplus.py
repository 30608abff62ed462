"""A smooth ReLU."""

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.activation.tanh import tanh
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.where import mask, where
from minichain.functions.constants import checks_values, on_arrays, possibly
from minichain.functions.operands import Operand, floats
from minichain.tracing.stand_ins import is_variable


class Softplus(FunctionNode, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,), xp = inputs, get_array_module(*inputs)
        self.retain_inputs((0,))
        return (xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x))),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        # Forward's formula cannot overflow, but its two kinks at 0 cancel only in sum.
        # Differentiated piece by piece, it would be wrong there.
        return (grad_outputs[0] * SoftplusSlope().apply(self.get_retained_inputs())[0],)


class SoftplusSlope(FunctionNode, kind="elementwise"):
    """The sigmoid, with a backward that works from x. In y * (1 - y), y may have rounded to 1."""

    def forward(self, inputs: Arrays) -> Arrays:
        (x,), xp = inputs, get_array_module(*inputs)
        self.retain_inputs((0,))
        return (xp.exp(xp.minimum(x, 0)) / (1 + xp.exp(-abs(x))),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (grad_outputs[0] * SoftplusCurvature().apply(self.get_retained_inputs())[0],)


class SoftplusCurvature(FunctionNode, kind="elementwise"):
    """sigmoid(x) * sigmoid(-x), which is the same in both tails."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        tail = get_array_module(*inputs).exp(-abs(inputs[0]))
        return (tail / (1 + tail) ** 2,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), (y,) = self.get_retained_inputs(), self.get_retained_outputs()
        return (grad_outputs[0] * (y * tanh(x * -0.5)),)


def softplus(x: Operand, beta: float = 1.0) -> Variable:
    r"""Return :math:`\ln(1 + e^{\beta x}) / \beta`. The derivative is ``sigmoid(beta * x)``.

    >>> F.softplus(np.array([0.0, 900.0]))
    variable([6.93147181e-01, 9.00000000e+02])
    """
    (x,) = floats(x)
    on_arrays(_check_beta, beta)
    if np.isscalar(beta) and beta == 1:  # not a Variable, which needs its gradient at 1 too
        return Softplus().apply((x,))[0]
    wide, factor = widen(x), widen(floats(x, beta)[1]) if is_variable(beta) else beta
    is_straight = on_arrays(_is_straight, wide, factor)
    if not possibly(is_straight):
        return cast(Softplus().apply((wide * factor,))[0] / factor, x.dtype)
    (curved,) = Softplus().apply((mask(wide, ~is_straight) * factor,))
    return cast(where(is_straight, wide, curved / factor), x.dtype)


def _is_straight(x: Array, beta: Array) -> Array:
    """Where the result is x to the last digit, even though beta * x may overflow."""
    with np.errstate(over="ignore"):
        return x * beta > 1000


@checks_values
def _check_beta(beta: Array) -> None:
    if get_array_module(beta).asarray(beta == 0).any():
        raise ValueError("softplus divides by beta, which must not be 0")
