"""``x[index]``. Integers and slices give a view, and arrays of integers a Gather or a Scatter."""

import operator
from typing import Any, NamedTuple

import numpy as np

from minichain.native.operations import cast, ufunc, where
from minichain.native.primitives import Blank, Gather, NotLowered, Scatter
from minichain.native.views import View


class Selection(NamedTuple):
    """The elements that an index picks."""

    #: Where they are, if each array in the index is all zeros.
    place: View
    #: How much further on they are, or None if the index has no arrays.
    shifts: View | None = None
    #: For each of those arrays, which entries are out of range. They count as 0 in the shifts,
    #: so no index ever leads outside its array.
    wrong: tuple[View, ...] = ()

    def read(self) -> View:
        if self.shifts is None:
            return self.place
        if not self.place.size:
            return View.of(Blank(self.place.shape, self.place.dtype))
        return View.of(Gather(self.place, self.shifts))

    def write(self, values: Any, adds: bool) -> Any:
        """Return the whole array, as it is after a write through an index with arrays."""
        place, shifts, _ = self
        assert shifts is not None
        values = cast(values, place.dtype)
        values = values.broadcast(place.shape) if isinstance(values, View) else values
        return Scatter(place, adds, values, shifts) if place.size else place.array


def select(x: View, index: tuple[Any, ...]) -> Selection:
    if any(_is_mask(part) for part in index):
        raise NotLowered("indexes with a boolean mask")
    parts = index if any(part is ... for part in index) else (*index, ...)
    skipped = len(x.shape) - sum(part is not None and part is not ... for part in parts)
    old = iter(zip(x.shape, x.strides, strict=True))
    axes, offset, arrays, pickers, first = [], 0, [], list[int](), 0
    for position, part in enumerate(parts):
        if part is None or part is ...:
            axes += [(1, 0)] if part is None else [next(old) for _ in range(skipped)]
            continue
        length, stride = next(old)
        if isinstance(part, slice):
            picked = range(length)[part]
            axes.append((len(picked), picked.step * stride))
            offset += picked.start * stride if picked else 0
            continue
        first = first if pickers else len(axes)
        pickers.append(position)
        if isinstance(part, View):
            arrays.append((part, length, stride))
        else:
            offset += range(length)[operator.index(part)] * stride
    if not arrays:
        return Selection(x.with_axes(axes, offset))

    # NumPy puts the arrays' axes in their place if they are neighbours, and otherwise first.
    first = first if pickers[-1] - pickers[0] < len(pickers) else 0
    shifts, wrong = _shifts(arrays)
    after = [(1, 0)] * (len(axes) - first)
    axes[first:first] = [(n, 0) for n in shifts.shape]
    place = x.with_axes(axes, offset)
    shifts = shifts.with_axes([*zip(shifts.shape, shifts.strides, strict=True), *after])
    return Selection(place, shifts.broadcast(place.shape), wrong)


def _is_mask(part: Any) -> bool:
    return isinstance(part, bool | np.bool_) or (isinstance(part, View) and part.dtype == bool)


def _shifts(arrays: list[tuple[View, int, int]]) -> tuple[View, tuple[View, ...]]:
    total, wrong = None, []
    for given, length, stride in arrays:
        if not length or given.dtype.kind == "f":
            raise NotLowered("indexes an empty axis, or with floats")
        i = cast(given, np.int64)
        i = where(ufunc(np.less, i, 0), ufunc(np.add, i, length), i)
        wrong.append(ufunc(np.logical_or, ufunc(np.less, i, 0), ufunc(np.greater_equal, i, length)))
        shift = where(wrong[-1], 0, i)
        shift = shift if stride == 1 else ufunc(np.multiply, shift, stride)
        total = shift if total is None else ufunc(np.add, total, shift)
    assert total is not None
    return total, tuple(wrong)
