"""Sums of products: matmul, einsum and convolution all become the primitive Product.

Each is the sum of ``a * b`` over some axes, once a and b are broadcast to one shape. For a matrix
product that shape is (rows, columns, terms). A Product may have several axes of each sort, so a
convolution reads its windows where they lie, and needs no im2col.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Shape
from minichain.backend.reduce import SHORT_PRODUCT, block_of_terms
from minichain.native.operations import COPY, cast, reduced, reshaped, ufunc
from minichain.native.primitives import Map, NotLowered, Product
from minichain.native.views import View, regrouped

#: With more multiplications than this, a product is left to BLAS, which can use several cores.
MOST_MULTIPLICATIONS = 2**29
# To read windows in place pays only if this many neighbours fill the processor's vectors.
_SHORTEST_RUN = 8
# NumPy's convolution copies its windows in blocks of this many bytes, and so needs less memory.
_LARGEST_COPY = 2**19


def matmul(a: View, b: View) -> View:
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if columns:
        last = len(b.shape) - 1
        a = reshaped(a, (*a.shape[:-1], 1, a.shape[-1]))
        b = b.transposed([*range(last - 1), last, last - 1])
        b = reshaped(b, (*b.shape[:-2], *[1] * len(rows), *b.shape[-2:]))
    shape = (*stack, *rows, *columns)
    return reshaped(contracted(a, b, (*shape, a.shape[-1]), len(shape)), shape)


def einsum(subscripts: str, *operands: View) -> View:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(operands) > 2:
        raise NotLowered("is an einsum of more than two arrays")
    if not arrow or "." in subscripts:
        raise NotLowered("calls einsum with `...`, or without `->`")
    terms, lengths = inputs.split(","), dict.fromkeys(output, 1)
    for term, x in zip(terms, operands, strict=True):
        lengths |= {c: n if n != 1 else lengths.get(c, 1) for c, n in zip(term, x.shape)}  # noqa: B905
    views = [
        # A repeated letter walks down a diagonal.
        x.with_axes(
            (n, sum(stride for own, stride in zip(term, x.strides, strict=True) if own == letter))
            for letter, n in lengths.items()
        )
        for term, x in zip(terms, operands, strict=True)
    ]
    shape, kept = views[0].shape, len(output)
    if len(views) == 1:
        return reshaped(reduced("sum", views[0], tuple(range(kept, len(shape)))), shape[:kept])
    return reshaped(contracted(views[0], views[1], shape, kept), shape[:kept])


def contracted(a: View, b: View, shape: Shape, kept: int) -> View:
    """Sum ``a * b`` over all but the first axes of ``shape``. Some may come back split."""
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = cast(a, dtype).broadcast(shape), cast(b, dtype).broadcast(shape)
    # A tile needs neighbouring results that share a factor, as those in a row of a matrix do.
    last = max((i for i in range(kept) if shape[i] > 1), default=None)
    shares = last is not None and not (a.strides[last] and b.strides[last])
    if dtype.kind != "f" or math.prod(shape[kept:]) < 2 or not a.size or not shares:
        return reduced("sum", ufunc(np.multiply, a, b), tuple(range(kept, len(shape))))
    if a.size > MOST_MULTIPLICATIONS:
        raise NotLowered("is a large matrix product, for which BLAS can use several cores")
    for _ in "ab":
        b, a, kept = _in_place_of_copy(a, b, kept)
    return _in_blocks(a, b, kept)


def _in_place_of_copy(a: View, b: View, kept: int) -> tuple[View, View, int]:
    """If a is a copy that repeats values, as im2col does, read the original in its place."""
    copy = a.array
    if not (isinstance(copy, Map) and copy.formula is COPY and copy.views):
        return a, b, kept
    (source,) = copy.views
    if copy.size <= source.array.size or source.dtype != copy.dtype:
        return a, b, kept
    if axes := _redirected(a, source):
        direct = source.with_axes(run for runs in axes for run in runs)
        if source.runs()[-1][0] >= _SHORTEST_RUN:
            return direct, reshaped(b, direct.shape), sum(map(len, axes[:kept]))
    if copy.nbytes > _LARGEST_COPY:
        raise NotLowered("has windows with short rows, which NumPy copies a block at a time")
    return a, b, kept


def _redirected(x: View, other: View) -> list[list[tuple[int, int]]] | None:
    """x reads an array that matches ``other`` element by element. Give each axis its runs there."""
    own = x.without_repeats()
    order = own.order
    found = regrouped(other.runs(), own.transposed(order).shape) if own.is_whole else None
    return found and [found[order.index(i)] or [(n, 0)] for i, n in enumerate(x.shape)]


def _in_blocks(a: View, b: View, kept: int) -> View:
    """Cut a long sum into blocks, and add those up accurately: see backend/reduce.py."""
    shape, summed = a.shape, tuple(range(kept, len(a.shape)))
    if math.prod(shape[kept:]) <= SHORT_PRODUCT:
        return View.of(Product(a, b, summed))
    axis, room = len(shape) - 1, block_of_terms(math.prod(shape[:kept]))
    while shape[axis] <= room:
        axis, room = axis - 1, room // shape[axis]
    size = next((n for n in range(room, room // 2, -1) if shape[axis] % n == 0), room)
    blocks, spare = divmod(shape[axis], size)
    split = (*shape[:axis], blocks, size, *shape[axis + 1 :])
    first, second = (reshaped(x.sliced(axis, slice(spare, None)), split) for x in (a, b))
    # The blocks go first, so that each is finished while its operands are in the cache.
    outer = range(kept, axis + 1)
    order = [*outer, *range(kept), *range(axis + 1, len(split))]
    inner = tuple(range(axis + 1, len(split)))
    parts = View.of(Product(first.transposed(order), second.transposed(order), inner))
    total = reshaped(reduced("sum", parts, tuple(range(len(outer)))), shape[:kept])
    if not spare:
        return total
    rest = _in_blocks(a.sliced(axis, slice(spare)), b.sliced(axis, slice(spare)), kept)
    return ufunc(np.add, total, reshaped(rest, total.shape))


def added_directly(place: View, values: Any) -> Product | None:
    """Return a Product that adds itself to ``place``, as col2im needs, if ``values`` are one."""
    product = values.array if isinstance(values, View) else None
    if not isinstance(product, Product) or product.base or product.dtype != place.dtype:
        return None
    if values.shape != place.shape or not values.is_flat:
        return None
    found = _redirected(product.target._replace(array=product), place)
    length, stride = (place.runs() or [(1, 0)])[-1]
    if not found or length < _SHORTEST_RUN or stride != 1:
        if product.nbytes > max(_LARGEST_COPY, place.array.nbytes):
            raise NotLowered("has windows with short rows, which NumPy adds a block at a time")
        return None
    target = place.with_axes(run for runs in found for run in runs)
    a, b = (reshaped(x, target.shape) for x in product.views)
    owners: Sequence[int] = [i for i, runs in enumerate(found) for _ in runs]
    return Product(a, b, tuple(i for i, old in enumerate(owners) if old in product.axes), target)
