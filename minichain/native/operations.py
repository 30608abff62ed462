"""Array operations on views, each built from primitives. None of them changes anything.

An operand is a View, or else a number. As in NumPy, a result lies in memory as its largest
operand does, so that a loop goes through both in the same order.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape
from minichain.backend.memory import copy_of
from minichain.native.formulas import FORMULAS, OF_FLOATS
from minichain.native.primitives import (
    Blank,
    Constant,
    Map,
    NotLowered,
    Reduce,
    Scatter,
    require_c_type,
)
from minichain.native.views import View

COPY = FORMULAS["astype"]
# NumPy does not call pow for these exponents either.
_POWERS = {
    2: lambda x: ufunc(np.square, x),
    1: lambda x: x,
    0.5: lambda x: ufunc(np.sqrt, x),
    -1: lambda x: ufunc(np.divide, 1, x),
}


def constant(values: Array) -> View:
    values = values if values.flags.aligned else copy_of(values)
    strides = (stride // values.itemsize for stride in values.strides)
    return View.of(Constant(values)).with_axes(zip(values.shape, strides, strict=True))


def mapped(name: str, dtype: Any, *operands: Any, like: View | None = None) -> View:
    """Apply a formula to operands of the dtypes that it takes. ``like`` sets shape and layout."""
    views = [x for x in operands if isinstance(x, View)]
    if like is None:
        shapes = {x.shape for x in views}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        like = max(views, key=lambda x: x.without_repeats().size).broadcast(shape)
    shape, order = like.shape, like.order
    if not like.size:
        return View.of(Blank(shape, dtype))
    aligned = (x.broadcast(shape).transposed(order) if isinstance(x, View) else x for x in operands)
    result = Map(tuple(shape[i] for i in order), dtype, FORMULAS[name], aligned)
    return View.of(result).untransposed(order)


def cast(x: Any, dtype: Any) -> Any:
    require_c_type(np.dtype(dtype))
    if not isinstance(x, View):
        with np.errstate(over="ignore"):
            return np.dtype(dtype).type(x)
    return x if x.dtype == dtype else mapped("astype", dtype, x)


def laid_out(x: Any, like: View) -> View:
    """Return x's values as a whole array, with the dtype, shape and layout of another."""
    if not isinstance(x, View):
        return mapped("astype", like.dtype, cast(x, like.dtype), like=like)
    x = x.broadcast(like.shape)
    if x.dtype == like.dtype and x.transposed(like.order).is_flat:
        return x
    return mapped("astype", like.dtype, x, like=like)


def blank(shape: Shape, dtype: Any, order: Sequence[int] = ()) -> View:
    order = order or range(len(shape))
    return View.of(Blank(tuple(shape[i] for i in order), dtype)).untransposed(order)


def reshaped(x: View, shape: Shape) -> View:
    if math.prod(shape) != x.size:
        raise ValueError(f"{x.shape} cannot be reshaped to {shape}")
    return x.reshaped(shape) or reshaped(laid_out(x, blank(x.shape, x.dtype)), shape)


def ufunc(function: np.ufunc, *operands: Any) -> View:
    """Apply one of NumPy's or SciPy's ufuncs, by NumPy's rules for the dtypes."""
    name = function.__name__
    given = [type(x) if type(x) in (int, float) else np.result_type(_dtype(x)) for x in operands]
    *dtypes, result = function.resolve_dtypes((*given, None))
    is_float = result.kind == "f"
    if name == "power" and is_float and operands[1] in _POWERS:
        return _POWERS[operands[1]](cast(operands[0], result))
    if name == "ldexp" and dtypes[1].itemsize > 4:
        raise NotLowered("calls ldexp with a 64-bit exponent")
    if name not in FORMULAS or (name in OF_FLOATS and not is_float):
        raise NotLowered(f"calls {name} on {dtypes[0]}, which has no formula in C")
    return mapped(name, result, *map(cast, operands, dtypes))


def _dtype(x: Any) -> Any:
    return x.dtype if isinstance(x, View) else x


def where(condition: Any, a: Any, b: Any) -> View:
    dtype = np.result_type(_dtype(a), _dtype(b))
    return mapped("where", dtype, cast(condition, bool), cast(a, dtype), cast(b, dtype))


def reduced(how: str, x: View, axes: Shape) -> View:
    """Take the "sum", "max" or "min" over some axes, and keep them."""
    if not x.size:
        return laid_out(
            0, blank(tuple(1 if i in axes else n for i, n in enumerate(x.shape)), x.dtype)
        )
    if all(x.shape[i] == 1 for i in axes):
        return x
    order = x.order
    result = Reduce(how, x.transposed(order), tuple(sorted(map(order.index, axes))))
    return View.of(result).untransposed(order)


def first_place(how: str, x: View, axis: int) -> View:
    """Do argmax or argmin, and keep the axis. A NaN wins."""
    length = x.shape[axis]
    places = constant(np.arange(length).reshape(-1, *[1] * (len(x.shape) - axis - 1)))
    is_best = ufunc(np.equal, x, reduced(how, x, (axis,)))
    wins = ufunc(np.logical_or, is_best, ufunc(np.not_equal, x, x))
    return reduced("min", where(wins, places, length), (axis,))


def written(place: View, values: Any, adds: bool = False) -> Any:
    """Return the array of ``place`` as it is after values were written or added there."""
    if not place.size:
        return place.array
    if place.is_whole:
        return laid_out(ufunc(np.add, place, values) if adds else values, place).array
    values, order = cast(values, place.dtype), place.order
    if isinstance(values, View):
        values = values.broadcast(place.shape).transposed(order)
    return Scatter(place.transposed(order), adds, values)
