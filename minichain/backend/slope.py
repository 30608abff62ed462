"""The arithmetic that leaky ReLU, PReLU and RReLU share."""

import math
import operator

import numpy as np

from minichain.backend import kernels
from minichain.backend.arrays import Array, get_array_module, is_at_hand, on_gpu
from minichain.backend.memory import in_blocks
from minichain.backend.reduce import inner, total, widened
from minichain.backend.scale import fits
from minichain.backend.select import BITS, keep

_scale_negative = kernels.formula(
    "scale_negative",
    "T x, T value, T slope, bool zero_too",
    "x < 0 || (zero_too && x == 0) ? (T)(value * slope) : value",
)
# A reduction: threads that each added their own term to gW would overwrite one another.
_slope_gradient = kernels.summation("slope_gradient", "T x, T gy", "x < 0 ? (A)x * (A)gy : (A)0")
# Enough sums to give each multiprocessor of a large GPU several blocks of threads.
_PARTIAL_SUMS = 2**15


def scale_negative(x: Array, values: Array, slope: Array | float, zero_too: bool = False) -> Array:
    """Return ``values * slope`` where x is negative, and ``values`` elsewhere."""
    is_scaled = operator.le if zero_too else operator.lt
    if isinstance(slope, float) and slope == 0:
        return keep(values, ~is_scaled(x, 0))  # as ReLU does: 0 * inf would be NaN
    if isinstance(slope, float) and not fits(slope, x.dtype):
        wide = x.astype(np.float64), values.astype(np.float64)
        return scale_negative(*wide, slope, zero_too).astype(x.dtype)
    if on_gpu(x):
        return _scale_negative(x, values, slope, zero_too)
    if x.dtype not in BITS or not is_at_hand(x):
        return np.where(is_scaled(x, 0), values * slope, values)
    y, slope = np.empty_like(x), np.asarray(slope, x.dtype)
    for out, x_block, block, slopes in in_blocks(y, x, values, slope):
        _scale_into(out, is_scaled(x_block, 0), block, slopes)
    return y


def prelu_gradients(x: Array, W: Array, gy: Array) -> tuple[Array, Array]:
    """Return gx and gW together, for a W with as many axes as x."""
    if type(x) is not np.ndarray or x.dtype not in (np.float32, np.float64):
        return scale_negative(x, gy, W), slope_gradient(x, W, gy)
    gx, gW = np.empty_like(x), np.zeros(W.shape, np.float64)
    summed = tuple(i for i, n in enumerate(W.shape) if n == 1)
    with np.errstate(invalid="ignore"):
        for out, x_block, gy_block, slopes, sums in in_blocks(gx, x, gy, W, gW):
            sums += inner(x_block.clip(-math.inf, 0, out=out), gy_block, summed)
            _scale_into(out, x_block < 0, gy_block, slopes)
    # The sums multiplied the other entries by 0, which is exact unless one is not finite.
    return gx, gW.astype(W.dtype) if np.isfinite(gW).all() else slope_gradient(x, W, gy)


def slope_gradient(x: Array, W: Array, gy: Array) -> Array:
    """Sum ``gy * x`` over the negative entries of x, down to the shape of W."""
    if on_gpu(x):
        return _slope_gradient_gpu(x, W, gy)
    summed = tuple(i for i, n in enumerate(W.shape) if n == 1)
    return total(keep(widened(gy) * x, x < 0), summed, keepdims=True).astype(W.dtype, copy=False)


def _slope_gradient_gpu(x: Array, W: Array, gy: Array) -> Array:
    # CuPy gives each sum to one block of threads, so a few long sums would leave most of
    # the GPU idle. Hence two stages: many sums down the columns of a wide matrix, and then
    # the sums of those. Both are in at least float32.
    xp = get_array_module(x)
    if x.size == 0:
        return xp.zeros(W.shape, W.dtype)
    last = max((i for i, n in enumerate(W.shape) if n != 1), default=x.ndim)
    run = math.prod(x.shape[last + 1 :])  # this many neighbours share a slope
    period = W.size * run  # and after this many elements, the slopes start again
    repeats = math.gcd(x.size // period, 1 << (_PARTIAL_SUMS // period).bit_length())
    partial = xp.empty(repeats * period, np.promote_types(x.dtype, np.float32))
    _slope_gradient(x.reshape(-1, partial.size), gy.reshape(-1, partial.size), partial, axis=0)
    return partial.reshape(repeats, W.size, run).sum((0, 2)).astype(W.dtype).reshape(W.shape)


def _scale_into(out: Array, mask: Array, values: Array, slopes: Array) -> None:
    # select(mask, slopes, 1) * values, built up in the output, with no temporaries.
    factor = out.view(BITS[out.dtype])
    one = _ONES[out.dtype]
    factor[...] = mask
    factor *= slopes.view(factor.dtype) ^ one
    factor ^= one
    out *= values


_ONES = {dtype: np.ones((), dtype).view(bits) for dtype, bits in BITS.items()}
