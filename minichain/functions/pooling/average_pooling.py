"""Average pooling and its transpose: each is the other's backward."""

from minichain.backend.arrays import get_array_module
from minichain.backend.memory import contiguous
from minichain.backend.reduce import average, widened
from minichain.backend.windows import Pair, Window, add_patches, batch_first, batch_last
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.operands import Operand, floats


class AveragePooling2D(FunctionNode, kind="linear"):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        patches = self.window.patches(self.window.padded(inputs[0]))
        return (batch_first(average(patches, (1, 2))),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return AveragePooling2DGrad(self.window).apply(grad_outputs)


class AveragePooling2DGrad(FunctionNode, kind="linear"):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        (gy,), xp, window = inputs, get_array_module(*inputs), self.window
        gx = window.zeros(gy, gy.shape[1])
        patches = window.patches(gx)
        share = contiguous(batch_last(widened(gy))) / window.area
        add_patches(patches, xp.broadcast_to(share[:, None, None], patches.shape))
        return (window.inside(gx).astype(gy.dtype, copy=False),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return AveragePooling2D(self.window).apply(grad_outputs)


def average_pooling_2d(
    x: Operand, ksize: int | Pair, stride: int | Pair | None = None, pad: int | Pair = 0
) -> Variable:
    """Take the mean of each window. Padding counts as zeros; ``stride`` defaults to ``ksize``.

    >>> F.average_pooling_2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    variable([[[[2.5, 4.5]]]])
    """
    (x,) = floats(x)
    window = Window.over(x.shape, ksize, ksize if stride is None else stride, pad)
    return AveragePooling2D(window).apply((x,))[0]
