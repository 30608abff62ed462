"""Max pooling. Once the winners are known it is linear: a gather, whose backward scatters."""

import math
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, on_gpu, peek
from minichain.backend.windows import Pair, Window, batch_first, batch_last
from minichain.backend.winners import find_winners, gather_winners, scatter_to_winners
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import detached
from minichain.functions.constants import on_arrays
from minichain.functions.operands import Operand, floats


class MaxPooling2D(FunctionNode, kind="other"):
    """Outputs the maxima, and which entry of each window won, counted row by row."""

    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        window = self.window
        self.retain_outputs((1,))
        if on_gpu(inputs[0]):
            return find_winners(inputs[0], window)
        patches = window.patches(window.padded(inputs[0], fill=-math.inf))
        y = patches[:, 0, 0].copy()
        offsets = np.zeros_like(y, np.min_scalar_type(window.area))
        if any(window.pad):  # the padding must not win, even against a pixel of -inf
            offsets[...] = _first_pixels(window)[..., None]
        for offset in range(1, window.area):
            rival = patches[:, *divmod(offset, window.ksize[1])]
            # Offsets only rise, so a maximum records the latest strict winner.
            np.maximum(offsets, (rival > y) * offsets.dtype.type(offset), out=offsets)
            np.maximum(y, rival, out=y)
        if (y != y).any():  # no comparison finds a NaN, but it is the result, so it wins
            for offset in reversed(range(window.area)):
                rival = patches[:, *divmod(offset, window.ksize[1])]
                offsets = np.where(rival != rival, offsets.dtype.type(offset), offsets)
        return batch_first(y), batch_first(offsets)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (offsets,) = self.get_retained_outputs()
        if on_gpu(peek(offsets)):
            return MaxPooling2DGrad(self.window).apply((grad_outputs[0], detached(offsets)))
        places = on_arrays(_winning_places, offsets, self.window)
        return MaxPooling2DGrad(self.window).apply((grad_outputs[0], places))


def _first_pixels(window: Window) -> Array:
    """Return the offset of each window's first entry that is not padding."""
    rows, columns = (
        np.maximum(pad - stride * np.arange(n), 0)
        for pad, stride, n in zip(window.pad, window.stride, window.out_size, strict=True)
    )
    return rows[:, None] * window.ksize[1] + columns


def _winning_places(offsets: Array, window: Window) -> Array:
    """Return the winners' flat indices in the padded images. Both have the batch last."""
    offsets = batch_last(offsets)
    (height, width), channels, batch = window.padded_size, len(offsets), offsets.shape[3]

    def grid(size: Pair, step: Pair) -> Array:
        rows, columns = np.arange(size[0])[:, None] * step[0], np.arange(size[1]) * step[1]
        return (rows * width + columns) * batch

    places = np.array(grid(window.ksize, (1, 1)), like=offsets).take(offsets)
    places += grid(window.out_size, window.stride)[:, :, None] + np.arange(batch)
    places += np.arange(channels).reshape(-1, 1, 1, 1) * (height * width * batch)
    return places


class MaxPooling2DGrad(FunctionNode, kind="linear"):
    """Add each window's gradient at its winner's place. A GPU takes offsets in place of places."""

    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        gy, places = inputs
        self.retain_inputs((1,))
        if on_gpu(gy):
            return (scatter_to_winners(gy, places, self.window),)
        gx = self.window.zeros(gy, gy.shape[1])
        if self.window.overlaps:  # then a pixel may win twice, and = would keep only one
            terms = batch_last(gy).ravel().astype(gx.dtype, copy=False)
            np.add.at(gx.ravel(), places.ravel(), terms)
        else:
            gx.ravel()[places] = batch_last(gy)
        return (self.window.inside(gx).astype(gy.dtype, copy=False),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return GatherWinners(self.window).apply((*grad_outputs, *self.get_retained_inputs()))


class GatherWinners(FunctionNode, kind="linear"):
    """Read each window at the place of an earlier pooling's winner."""

    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        x, places = inputs
        self.retain_inputs((1,))
        if on_gpu(x):
            return (gather_winners(x, places, self.window),)
        return (batch_first(self.window.padded(x).ravel().take(places)),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return MaxPooling2DGrad(self.window).apply((*grad_outputs, *self.get_retained_inputs()))


def max_pooling_2d(
    x: Operand,
    ksize: int | Pair,
    stride: int | Pair | None = None,
    pad: int | Pair = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """Take the largest value in each window. The first of equals, or a NaN, gets the gradient.

    Args:
        x: Images, (batch, channels, height, width).
        ksize: The window's size.
        stride: The step between windows; ``ksize`` by default.
        pad: A border of -inf on each side.
        cover_all: Add a last, overhanging window if pixels would be left out.
        return_indices: Also return each winner's place within its window, row by row.

    >>> F.max_pooling_2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    variable([[[[5., 7.]]]])
    """
    (x,) = floats(x)
    stride = ksize if stride is None else stride
    window = Window.over(x.shape, ksize, stride, pad, cover_all=cover_all)
    if any(p >= k or (m - 1) * s >= n + p for n, m, k, s, p, _ in zip(*window, strict=True)):
        raise InvalidType(
            f"max_pooling_2d of {x.shape} with ksize {ksize}, stride {stride} and pad {pad} has a "
            "window that holds no pixel. Use less padding, or cover_all=False."
        )
    y, offsets = MaxPooling2D(window).apply((x,))
    return (y, on_arrays(_as_indices, offsets)) if return_indices else y


def _as_indices(offsets: Array) -> Array:
    return offsets.astype(np.intp)
