"""The error function and the normal distribution function."""

import math

from minichain.backend.elementwise import special
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.math.exponential import exp
from minichain.functions.math.piecewise import clip
from minichain.functions.operands import Operand, floats


class Erf(FunctionNode, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        return (special("erf", inputs[0]),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,) = self.get_retained_inputs()
        return (grad_outputs[0] * (exp(-_square(x)) * (2 / math.sqrt(math.pi))),)


class NormalCDF(FunctionNode, kind="elementwise"):
    """(1 + erf(x / sqrt(2))) / 2, without that formula's cancellation in the left tail."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        return (special("ndtr", inputs[0]),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,) = self.get_retained_inputs()
        return (grad_outputs[0] * (exp(-0.5 * _square(x)) / math.sqrt(2 * math.pi)),)


def _square(x: Variable) -> Variable:
    # Beyond 40 the bell curve is 0 even in float64, and x * x could overflow.
    return clip(x, -40, 40) ** 2


def erf(x: Operand) -> Variable:
    r"""Return the error function, whose derivative is :math:`2 e^{-x^2} / \sqrt{\pi}`.

    >>> F.erf(np.array([1.0]))
    variable([0.84270079])
    """
    return Erf().apply(floats(x))[0]
