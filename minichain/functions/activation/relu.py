"""ReLU, and the nodes that its derivatives are made of."""

import math
from collections.abc import Iterable

from minichain.backend import kernels
from minichain.backend.arrays import Array, on_gpu
from minichain.backend.select import keep
from minichain.core.function_node import Arrays, Gradients, Indexes, Variables
from minichain.core.variable import Variable, detached
from minichain.functions.activation.on_gpu import Activation, ActivationGrad
from minichain.functions.array.where import mask
from minichain.functions.math.piecewise import heaviside
from minichain.functions.operands import Operand, floats

_forward = kernels.formula("relu", "T x", "x < 0 ? (T)0 : x")
_backward = kernels.formula("relu_grad", "T y, T gy", "y > 0 ? gy : (T)0")


class ReLU(Activation, kind="elementwise"):
    mode, kernel = "relu", _forward

    def forward(self, inputs: Arrays) -> Arrays:
        # y > 0 exactly where x > 0, and the next layer usually retains y anyway.
        self.retain_outputs((0,))
        if on_gpu(inputs[0]):
            return self.forward_gpu(inputs)
        return (inputs[0].clip(0, math.inf),)  # max(x, 0), which NumPy does slowly

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (y,) = self.get_retained_outputs()
        if self.by_cudnn:
            return self.gradient(ReLUGrad3, detached(y), *grad_outputs)
        return ReLUGrad2().apply((detached(y), *grad_outputs))


class ReLUGrad2(ActivationGrad, kind="elementwise"):
    """gy where y > 0, and 0 elsewhere: ReLU's gradient, from those 2 arrays.

    y comes in as a constant. Only its sign is used, and a small change in y does not
    change its sign, so no derivative is lost.
    """

    of, kernel = ReLU, _backward
    y: Array = None

    def __init__(self, y: Array = None) -> None:
        if y is not None:
            self.y = y

    @property
    def label(self) -> str:
        return type(self).__name__

    def apply(self, inputs: Iterable[Variable | Array]) -> Variables:
        # In Chainer's spelling, ReLUGrad2(y).apply((gy,)), y moves from the node to an edge.
        return super().apply(inputs if self.y is None else (vars(self).pop("y"), *inputs))

    def forward(self, inputs: Arrays) -> Arrays:
        y, gy = inputs[:2]
        self.retain_inputs((0,))
        return self.forward_gpu(inputs) if on_gpu(y) else (keep(gy, y > 0),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (y,), (ggx,) = self.get_retained_inputs(), grad_outputs
        return [mask(ggx, heaviside(y)) if i == 1 else None for i in indexes]


class ReLUGrad3(ReLUGrad2, kind="elementwise"):
    """The same gradient from cuDNN, which asks for 3 arrays: y, gy and x."""


def relu(x: Operand) -> Variable:
    r"""Return :math:`\max(0, x)`. The derivative is 1 where ``x > 0``, and 0 elsewhere.

    >>> F.relu(np.array([-1.0, 0.0, 2.0]))
    variable([0., 0., 2.])
    """
    return ReLU().apply(floats(x))[0]
