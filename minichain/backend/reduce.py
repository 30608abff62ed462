"""Sums that stay accurate however long they are.

A running sum rounds at every term, and once it is large, small terms lose most of their
digits: in float32, four million times 0.7 comes out 4% too large. There are two cures. Add
up short blocks, and then the blocks' sums. Or, where the order is not ours to choose, add up
in a wider dtype.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape, get_array_module, is_at_hand, on_gpu
from minichain.backend.select import keep

#: This many terms may be added one after another.
SHORT_SUM = 64
#: A matrix product keeps several running sums for each entry, so it may have more.
SHORT_PRODUCT = 1024
_BLOCK = 16
_MANY_MULTIPLICATIONS, _LARGE_MATRIX, _FEW_ROWS = 2**20, 2**18, 64
_ONES = {np.dtype(char): np.ones(2 * SHORT_SUM, char) for char in "fd"}


def widened(x: Array) -> Array:
    """Convert float16, which cannot count past 2048, to float32."""
    return x.astype(np.float32) if x.dtype.char == "e" else x


def accumulator(dtype: Any, terms: int, short: int = SHORT_SUM) -> Any:
    """Return the dtype in which to add this many terms one after another."""
    if dtype.kind != "f":
        return dtype
    return np.promote_types(dtype, np.float32 if terms <= short else np.float64)


def total(x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """Sum over ``axes``."""
    if x.dtype.char == "e":
        return total(widened(x), axes, keepdims).astype(x.dtype)
    if type(x) is not np.ndarray:
        return x.sum(axes, keepdims=keepdims)  # a GPU, or generated code, adds in its own way
    shape, terms = x.shape, 1
    for axis in axes:
        terms *= shape[axis]
    if terms <= SHORT_SUM or terms <= _BLOCK * _neighbours(x, axes):
        return np.add.reduce(x, axes, keepdims=keepdims)  # type: ignore[call-overload]
    # The outermost axis in memory goes first, so that whole rows are added at a time.
    for axis in sorted(axes, key=lambda i: -abs(x.strides[i])):
        x = _in_blocks(x.swapaxes(0, axis)).swapaxes(0, axis)
    return x if keepdims else x.squeeze(axes)


def _neighbours(x: Array, axes: tuple[int, ...]) -> int:
    """Count the terms of a sum that are side by side in memory. NumPy adds those in blocks."""
    count = 1
    for _, axis in sorted((abs(s), i) for i, s in enumerate(x.strides) if x.shape[i] > 1):
        if axis not in axes or x.strides[axis] != count * x.itemsize:
            break
        count *= x.shape[axis]
    return count


def _in_blocks(x: Array) -> Array:
    """Sum over axis 0, and keep it."""
    if len(x) <= 2 * _BLOCK * _neighbours(x, (0,)):
        return x.sum(0, keepdims=True)
    blocks, spare = divmod(len(x), _BLOCK)
    sums = x[spare:].reshape(_BLOCK, blocks, *x.shape[1:]).sum(0)
    if spare:
        sums[0] += x[:spare].sum(0)
    return _in_blocks(sums)


def quick_total(x: Array, axes: tuple[int, ...]) -> Array:
    """Do :func:`total` and keep the axes. Equal rows may round differently, as in any product."""
    if type(x) is np.ndarray and x.ndim == 2 and len(axes) == 1 and x.flags.c_contiguous:
        ones, terms = _ONES.get(x.dtype), x.shape[axes[0]]
        if ones is not None and terms <= len(ones):
            # On a small matrix, a product with ones takes a quarter of the time of a sum.
            return x.dot(ones[:terms])[:, None] if axes[0] else ones[:terms].dot(x)[None]
    return total(x, axes, True)


def maximum(x: Array, axes: tuple[int, ...]) -> Array:
    """Return the largest entry over ``axes``, and keep them."""
    if type(x) is np.ndarray and x.ndim == 2 and axes == (1,) and x.shape[1] <= _BLOCK:
        return np.maximum.reduce(x.T.copy())[:, None]  # NumPy is slow to start on each short row
    return x.max(axes, keepdims=True)


def running_total(x: Array) -> Array:
    """Return the running sums along the last axis."""
    if x.dtype.kind != "f":
        return x.cumsum(-1)
    y = x.cumsum(-1, accumulator(x.dtype, x.shape[-1]))
    if x.dtype == np.float64 and x.shape[-1] > SHORT_SUM:
        # Nothing is wider, so add up what each step has lost.
        with np.errstate(invalid="ignore"):
            lost = x[..., 1:] - (y[..., 1:] - y[..., :-1])
        y[..., 1:] += keep(lost, get_array_module(x).isfinite(lost)).cumsum(-1)
    return y.astype(x.dtype, copy=False)


def fresh_copy(a: Array, dtype: Any) -> Array:
    """Copy in C order. New zeros take no memory until they are written to, but copied ones do."""
    if type(a) is np.ndarray and a.size and not any(a.strides) and not any(a.flat[:1].tobytes()):
        return np.zeros(a.shape, dtype)
    return a.astype(dtype, order="C")


def added_at(a: Array, index: Any, b: Array, repeats: int) -> Array:
    """Return a copy of ``a`` with ``b`` added at ``index``, up to ``repeats`` times a place."""
    y = fresh_copy(a, accumulator(a.dtype, repeats))
    # add.at must not broadcast b itself: NumPy's can read past the end of it.
    addends = y[index]
    addends[...] = b
    if repeats <= SHORT_SUM or a.dtype != np.float64 or on_gpu(a) or not addends.size:
        get_array_module(y).add.at(y, index, addends)  # += would add only once at each place
        return y.astype(a.dtype, copy=False)
    # Nothing is wider, so sort the terms by place. NumPy then adds each run of them in blocks.
    places = np.arange(y.size).reshape(y.shape)[index].ravel()
    order = places.argsort(kind="stable")
    places, starts = np.unique(places[order], return_index=True)
    y.ravel()[places] += np.add.reduceat(addends.ravel()[order], starts)
    return y


def average(x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """Take the mean over ``axes``, even if the sum is too large for the dtype."""
    xp, wide, count = get_array_module(x), widened(x), math.prod(x.shape[i] for i in axes)
    if not count:
        return x.mean(axes, keepdims=keepdims)  # NaN, and NumPy says why
    with np.errstate(over="ignore", invalid="ignore"):
        y = total(wide, axes, keepdims) / count
    if not is_at_hand(x) or not np.isfinite(y).all():
        # Dividing first cannot overflow. It can underflow, so it is only the second choice.
        y = xp.where(xp.isfinite(y), y, total(wide / count, axes, keepdims))
    return y.astype(x.dtype, copy=False)


def inner(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    """Sum ``a * b`` over ``axes``, and keep them."""
    if type(a) is not np.ndarray or (rows := _dot_rows(a.shape, a.strides, axes)) is None:
        return total(a * b, axes, True)
    order, shape, back, others = rows
    dots = np.vecdot(a.transpose(order).reshape(shape), b.transpose(order).reshape(shape))
    return total(dots.transpose(back), others, True) if others else dots.transpose(back)


@lru_cache(maxsize=256)
def _dot_rows(shape: Shape, strides: Shape, axes: tuple[int, ...]) -> Any:
    """Plan short dot products along the innermost axes in memory, which spare the array a * b."""
    order = sorted(range(len(shape)), key=lambda i: -abs(strides[i]))
    rest, length = list(shape), 1
    for axis in reversed(order):
        if axis not in axes or length * shape[axis] > 2 * SHORT_PRODUCT:
            break
        rest[axis], length = 1, length * shape[axis]
    if length < 2:
        return None
    back, others = np.argsort(order).tolist(), tuple(i for i in axes if rest[i] != 1)
    return order, [*(rest[i] for i in order), length], back, others


def product(a: Array, b: Array, short: int = SHORT_PRODUCT, out: Array = None) -> Array:
    """Return ``a @ b``, for matrices or stacks of them. Up to ``short`` terms stay whole.

    ``out`` is spare memory, which the result may use.
    """
    terms = a.shape[-1]
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return a @ b  # a GPU, or generated code, adds in its own way
    if terms == 1 and a.ndim > 2:
        return np.einsum("...i,...j->...ij", a[..., 0], b[..., 0, :])  # @ is slow at these
    if terms <= short and a.itemsize > 2:
        if len(a) * b.size >= _MANY_MULTIPLICATIONS and a.ndim == b.ndim == 2:
            return _large_product(a, b, out)
        # dot starts sooner than @. But it takes a 1 by 1 matrix for a number, and 0 * NaN for 0.
        return a.dot(b) if terms > 1 and a.ndim == b.ndim == 2 else a @ b
    if a.dtype.kind != "f":
        return a @ b
    if a.dtype == np.float16:
        return product(widened(a), widened(b)).astype(a.dtype)
    rows, columns = a.shape[-2], b.shape[-1]
    size = block_of_terms(rows * columns)
    if min(rows, columns) > size:  # the blocks' products would take more memory than a and b
        half = terms // 2
        return product(a[..., :half], b[..., :half, :]) + product(a[..., half:], b[..., half:, :])
    blocks, spare = divmod(terms, size)
    left = a[..., spare:].reshape(*a.shape[:-1], blocks, size).swapaxes(-2, -3)
    products = left @ b[..., spare:, :].reshape(*b.shape[:-2], blocks, size, columns)
    return total(products, (products.ndim - 3,)) + a[..., :spare] @ b[..., :spare, :]


def block_of_terms(results: int) -> int:
    """Return how many terms of a long product to add up at a time."""
    # Shorter blocks are more accurate, but each makes a matrix that has to be stored and added.
    return min(max(4 * results, 64), SHORT_PRODUCT)


def _large_product(a: Array, b: Array, out: Array) -> Array:
    """Not ``dot``, which first fills its result with zeros."""
    if len(a) <= _FEW_ROWS and b.size >= _LARGE_MATRIX and b.flags.f_contiguous:
        # This is x @ W.T for a small batch. BLAS spends much of it on rearranging W, and is
        # quicker at that when W is the left factor.
        return (b.T @ a.T).T.copy()
    return np.matmul(a, b, out=out)
