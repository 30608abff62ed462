"""Convolution: three nodes that are closed under differentiation.

sum(gy * convolve(x, W)) is linear in each of x, W and gy. Each node is its gradient
with respect to one of the three, as a function of the other two. So each node's
backward is made of the other two nodes, at every order.
"""

from minichain.backend import convolution
from minichain.backend.arrays import describe
from minichain.backend.windows import Pair, Window, pair
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.reshape import reshape
from minichain.functions.math.reduction import sum
from minichain.functions.operands import Operand, floats


class Convolution(FunctionNode):
    def __init__(self, window: Window, groups: int) -> None:
        self.window, self.groups = window, groups

    def y(self, x: Variable, W: Variable) -> Variable:
        return Convolution2DFunction(self.window, self.groups).apply((x, W))[0]

    def gx(self, gy: Variable, W: Variable) -> Variable:
        return Deconvolution2DFunction(self.window, self.groups).apply((gy, W))[0]

    def gW(self, x: Variable, gy: Variable) -> Variable:
        return Convolution2DGradW(self.window, self.groups).apply((x, gy))[0]


class Convolution2DFunction(Convolution, kind="multilinear"):
    _n_factors = 2  # a third input is the bias, which is added

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        y = convolution.convolve(inputs[0], inputs[1], self.window, self.groups)
        if len(inputs) == 3:
            y += inputs[2][:, None, None]
        return (y,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x, W), (gy,) = self.get_retained_inputs(), grad_outputs
        return (
            self.gx(gy, W) if 0 in indexes else None,
            self.gW(x, gy) if 1 in indexes else None,
            sum(gy, (0, 2, 3)) if 2 in indexes else None,
        )[: len(self.inputs)]


class Deconvolution2DFunction(Convolution, kind="multilinear"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (convolution.input_gradient(inputs[0], inputs[1], self.window, self.groups),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (gy, W), (ggx,) = self.get_retained_inputs(), grad_outputs
        return self.y(ggx, W) if 0 in indexes else None, self.gW(ggx, gy) if 1 in indexes else None


class Convolution2DGradW(Convolution, kind="multilinear"):
    _makes_new_array = True

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (convolution.weight_gradient(inputs[0], inputs[1], self.window, self.groups),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x, gy), (ggW,) = self.get_retained_inputs(), grad_outputs
        return self.gx(gy, ggW) if 0 in indexes else None, self.y(x, ggW) if 1 in indexes else None


def convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: int | Pair = 1,
    pad: int | Pair = 0,
    cover_all: bool = False,
    *,
    dilate: int | Pair = 1,
    groups: int = 1,
) -> Variable:
    """Correlate images with filters.

    Args:
        x: Images, (batch, in channels, height, width).
        W: Filters, (out channels, in channels / groups, height, width).
        b: A bias for each out channel.
        stride: The step between windows.
        pad: Zeros added on each side.
        cover_all: Add a last, overhanging window if pixels would be left out.
        dilate: The step between a window's taps.
        groups: Split the channels into this many independent convolutions.

    >>> F.convolution_2d(np.ones((1, 1, 3, 4)), np.ones((1, 1, 3, 3)))
    variable([[[[9., 9.]]]])
    """
    x, W, *bias = inputs = floats(x, W) if b is None else floats(x, W, b)
    if not (
        x.ndim == W.ndim == 4
        and groups > 0
        and x.shape[1] == W.shape[1] * groups
        and len(W) % groups == 0
        and (not bias or bias[0].shape == W.shape[:1])
    ):
        raise InvalidType(
            "convolution_2d needs x (N, C, H, W), W (K, C / groups, h, w) and b (K,), with "
            f"K a multiple of groups={groups}; got {describe(*inputs)}"
        )
    window = Window.over(x.shape, W.shape[2:], stride, pad, dilate, cover_all)
    return Convolution2DFunction(window, groups).apply(inputs)[0]


def deconvolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: int | Pair = 1,
    pad: int | Pair = 0,
    outsize: Pair | None = None,
    *,
    dilate: int | Pair = 1,
    groups: int = 1,
) -> Variable:
    """Apply the transpose of :func:`convolution_2d`, which is its gradient in x.

    W is (in channels, out channels / groups, height, width). With a stride, several
    image sizes convolve to the size of x: ``outsize`` chooses, or the smallest is taken.

    >>> F.deconvolution_2d(np.ones((1, 1, 1, 2)), np.ones((1, 1, 1, 2)))
    variable([[[[1., 2., 1.]]]])
    """
    x, W, *bias = inputs = floats(x, W) if b is None else floats(x, W, b)
    if not (
        x.ndim == W.ndim == 4
        and groups > 0
        and x.shape[1] == len(W)
        and len(W) % groups == 0
        and (not bias or bias[0].shape == (W.shape[1] * groups,))
    ):
        raise InvalidType(
            "deconvolution_2d needs x (N, C, H, W), W (C, K / groups, h, w) and b (K,), with "
            f"C a multiple of groups={groups}; got {describe(*inputs)}"
        )
    if outsize is None or None in outsize:
        steps = pair(stride, "stride"), pair(pad, "pad", least=0), pair(dilate, "dilate")
        sizes = zip(outsize or (None, None), x.shape[2:], W.shape[2:], *steps, strict=True)
        outsize = [given or s * (n - 1) + d * (k - 1) + 1 - 2 * p for given, n, k, s, p, d in sizes]  # type: ignore[assignment]
    shape = (len(x), W.shape[1] * groups, *pair(outsize, "the output's size"))
    window = Window.over(shape, W.shape[2:], stride, pad, dilate, cover_all=True)
    if window.out_size != x.shape[2:]:
        window = Window.over(shape, W.shape[2:], stride, pad, dilate)
    if window.out_size != x.shape[2:]:
        raise InvalidType(f"outsize {outsize} convolves to {window.out_size}, but x is {x.shape}")
    (y,) = Deconvolution2DFunction(window, groups).apply((x, W))
    return y + reshape(bias[0], (-1, 1, 1)) if bias else y
