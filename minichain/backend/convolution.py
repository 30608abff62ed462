"""Convolution and its two adjoints, each as im2col and a matrix product."""

import math
from collections.abc import Iterator

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.memory import contiguous
from minichain.backend.reduce import SHORT_PRODUCT, accumulator, product, widened
from minichain.backend.windows import Window, add_patches, batch_first, batch_last

# im2col makes an image many times larger, so it is done a few rows at a time: as
# many as stay in a CPU's cache, or as many as keep a GPU busy.
_CPU_BLOCK_BYTES = 2**19
_GPU_BLOCK_BYTES = 2**29
# Cutting the weight gradient's sums any shorter would slow it by a third.
_PIXELS_AT_ONCE = 8 * SHORT_PRODUCT


def convolve(x: Array, W: Array, window: Window, groups: int) -> Array:
    """Return y, of shape (batch, out channels, *window.out_size)."""
    xp = get_array_module(x)
    patches, filters = window.patches(window.padded(x)), _by_group(W, groups)
    y = xp.empty_like(x, order="C", shape=(len(W), *window.out_size, len(x)))
    y_columns = _by_group(y, groups)
    for rows, columns in _blocks(patches, W.size):
        block = _by_group(patches[:, :, :, rows], groups, 3)
        if filters.shape[2] <= SHORT_PRODUCT:
            xp.matmul(filters, block, out=y_columns[..., columns])  # which spares a copy
        else:
            y_columns[..., columns] = product(filters, block)
        del block  # so that the next one gets the same memory, which is in the cache
    return batch_first(y)


def input_gradient(gy: Array, W: Array, window: Window, groups: int) -> Array:
    """Return the gradient of sum(gy * convolve(x, W)) with respect to x."""
    gx = window.zeros(gy, W.shape[1] * groups)
    patches, filters = window.patches(gx), _by_group(widened(W), groups).swapaxes(1, 2)
    gy_columns = _by_group(contiguous(batch_last(widened(gy))), groups)
    for rows, columns in _blocks(patches, W.size):
        block = patches[:, :, :, rows]
        add_patches(block, product(filters, gy_columns[..., columns]).reshape(block.shape))
    return window.inside(gx).astype(gy.dtype, copy=False)


def weight_gradient(x: Array, gy: Array, window: Window, groups: int) -> Array:
    """Return the gradient of sum(gy * convolve(x, W)) with respect to W."""
    patches = window.patches(window.padded(widened(x)))
    gy_columns = _by_group(contiguous(batch_last(widened(gy))), groups)
    shape = (gy.shape[1], x.shape[1] // groups, *window.ksize)
    gW: Array = None
    for rows, columns in _blocks(patches, math.prod(shape)):
        block = _by_group(patches[:, :, :, rows], groups, 3)
        term = product(gy_columns[..., columns], block.swapaxes(1, 2), _PIXELS_AT_ONCE)
        if gW is None:
            gW = term.astype(accumulator(x.dtype, window.out_size[0]), copy=False)
        else:
            gW += term
        del block, term
    return gW.reshape(shape).astype(x.dtype, copy=False)


def _by_group(array: Array, groups: int, row_axes: int = 1) -> Array:
    """Reshape to one matrix for each group, whose rows are the first ``row_axes`` axes."""
    rows, columns = math.prod(array.shape[:row_axes]), math.prod(array.shape[row_axes:])
    return array.reshape(groups, rows // groups, columns)


def _blocks(patches: Array, n_weights: int) -> Iterator[tuple[slice, slice]]:
    """Yield slices of output rows, each with its columns in the matrix product."""
    height, width, batch = patches.shape[3:]
    budget = _CPU_BLOCK_BYTES if type(patches) is np.ndarray else _GPU_BLOCK_BYTES
    # Each block also goes through all the weights, which must stay a small part of its cost.
    budget = max(budget, 4 * n_weights * patches.dtype.itemsize)
    step = max(1, budget * height // max(1, patches.size * patches.dtype.itemsize))
    for row in range(0, height, step):
        yield slice(row, row + step), slice(row * width * batch, (row + step) * width * batch)
