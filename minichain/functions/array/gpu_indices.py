"""NumPy's rules for indices, on a GPU. CuPy cuts 1.5 to 1, and wraps what is out of range."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minichain.backend import kernels
from minichain.backend.arrays import Array, Shape, get_array_module, on_gpu, peek
from minichain.core.config import config
from minichain.core.variable import Variable
from minichain.functions.constants import checks_values, on_arrays

_outside = kernels.elementwise(
    "outside",
    "T index, int64 length",
    "bool wrong",
    "wrong = (double)index < -length || (double)index >= length",
)


def check_index(slices: Any, x: Variable) -> None:
    """Raise NumPy's IndexError, as far as that needs no value from the GPU."""
    if not on_gpu(peek(x)):
        return
    parts = [*map(_as_part, slices if isinstance(slices, tuple) else (slices,))]
    for part, axis in _numbers(parts, x.ndim):
        on_arrays(_check_bounds, part, axis, x.shape[axis])


def nan_if_outside(y: Array, shape: Shape, index: tuple[Any, ...]) -> Array:
    """Turn a GPU's result into NaN if an index array was out of range. An error would stall."""
    if not on_gpu(y):
        return y
    for part, axis in _numbers(index, len(shape)):
        if y.dtype.kind != "f":  # which has no NaN
            _require_inside(part, axis, shape[axis])
        elif get_array_module(part) is not np:
            is_wrong = _outside(part, shape[axis]).any()
            y = get_array_module(y).where(is_wrong, y.dtype.type(math.nan), y)
    return y


def _as_part(part: Any) -> Any:
    if isinstance(part, slice):
        part.indices(0)  # which refuses floats
    elif not (part is None or part is ... or hasattr(part, "dtype")):
        if isinstance(part, list | tuple | range):
            array = np.asarray(part)
            return array if array.size else array.astype(np.intp)
        return np.asarray(part.__index__() if _is_integer(part) else part)
    return part


def _is_integer(part: Any) -> bool:
    return hasattr(part, "__index__") and not isinstance(part, bool)


def _numbers(parts: Any, ndim: int) -> Iterator[tuple[Any, int]]:
    """Yield each integer, or array of integers, with the axis that it indexes."""
    kinds = [part.dtype.kind if hasattr(part, "dtype") else None for part in parts]
    widths = [
        part.ndim if kind == "b" else int(not (part is None or part is ... or type(part) is bool))
        for part, kind in zip(parts, kinds, strict=True)
    ]
    if sum(widths) > ndim:
        raise IndexError(f"too many indices: {sum(widths)} for an array of {ndim} axes")
    axis = 0
    for part, kind, width in zip(parts, kinds, widths, strict=True):
        if kind not in (None, "b", "i", "u"):
            raise IndexError(f"indices must be integers, slices or booleans, not {part.dtype}")
        if kind in ("i", "u") and axis < ndim:
            yield part, axis
        axis += ndim - sum(widths) if part is ... else width


@checks_values
def _check_bounds(indices: Array, axis: int, length: int) -> None:
    if not on_gpu(indices) or config.debug:
        _require_inside(indices, axis, length)


def _require_inside(indices: Array, axis: int, length: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
