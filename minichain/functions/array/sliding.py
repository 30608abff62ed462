"""Sliding windows and convolutions along the last axis, in memory that grows with the input."""

import numpy as np

from minichain.backend.arrays import get_array_module, on_gpu
from minichain.backend.memory import strided
from minichain.backend.reduce import SHORT_PRODUCT, accumulator, total
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables


class Windows(FunctionNode, kind="linear"):
    """y[..., i, j] = x[..., i + j], as a view."""

    _axis_settings = ()

    def __init__(self, size: int) -> None:
        self.size = size

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        shape = (*x.shape[:-1], x.shape[-1] - self.size + 1, self.size)
        xp = get_array_module(x)
        y = strided(x, shape, (*x.strides, x.strides[-1]))
        return (xp.broadcast_to(y, shape),)  # which makes it read-only: its entries share memory

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return OverlapAdd().apply(grad_outputs)


class OverlapAdd(FunctionNode, kind="linear"):
    """Adds each x[..., i, j] to y[..., i + j]."""

    _axis_settings = ()

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        x = x if x.shape[-2] <= x.shape[-1] else x.swapaxes(-1, -2)  # the shorter loop
        *stack, count, size = x.shape
        dtype, shape = accumulator(x.dtype, count), (*stack, count + size - 1)
        y = get_array_module(x).zeros_like(x, dtype, order="C", shape=shape)
        for i in range(count):
            y[..., i : i + size] += x[..., i, :]
        return (y.astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return Windows(self.inputs[0].shape[-1]).apply(grad_outputs)


class Convolve(FunctionNode, kind="multilinear"):
    """``np.convolve`` for two stacks of one shape. In mode "valid", the longer comes first."""

    _axis_settings = ()

    def __init__(self, mode: str) -> None:
        self.mode = mode

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        dtype, xp = inputs[0].dtype, get_array_module(*inputs)
        a, v = sorted(inputs, key=lambda x: -x.shape[-1])
        n, m = a.shape[-1], v.shape[-1]
        a, v = (x.astype(accumulator(dtype, m, SHORT_PRODUCT), copy=False) for x in (a, v))
        length = n + m - 1 if self.mode == "full" else n - m + 1
        y = xp.zeros((*a.shape[:-1], length), a.dtype)
        # Take the shortest loop. CuPy's convolve may use an FFT, which buries small entries.
        if not on_gpu(a) and y.size // length <= min(m, length):
            for row in np.ndindex(a.shape[:-1]):
                y[row] = np.convolve(a[row], v[row], self.mode)  # type: ignore[call-overload]
        elif length < m:
            for i in range(length):
                y[..., i] = total(a[..., i : i + m] * v[..., ::-1], (a.ndim - 1,))
        elif self.mode == "full":
            for j in range(m):
                y[..., j : j + n] += a * v[..., j, None]
        else:
            for j in range(m):
                y += a[..., j : j + length] * v[..., -1 - j, None]
        return (y.astype(dtype, copy=False),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, v), (gy,) = self.get_retained_inputs(), grad_outputs
        ga = gv = None
        if 0 in indexes:
            (ga,) = Convolve("valid" if self.mode == "full" else "full").apply((gy, v[..., ::-1]))
        if 1 in indexes:
            pair = gy, a[..., ::-1]
            (gv,) = Convolve("valid").apply(pair if self.mode == "full" else pair[::-1])
        return ga, gv
