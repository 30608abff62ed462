"""Arrays with no values, on which a node's forward runs once to be lowered.

NumPy hands each call that it cannot do itself to ``__array_ufunc__`` or ``__array_function__``.
A placeholder answers with primitives. So a node's forward is its only formula, for eager mode and
for generated code.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from minichain.backend.arrays import Shape
from minichain.backend.memory import copy_of
from minichain.native import operations as ops
from minichain.native import products
from minichain.native.indexing import Selection, select
from minichain.native.primitives import Check, NotLowered
from minichain.native.views import View


class Trace:
    """One run of a forward."""

    def __init__(self) -> None:
        self.checks: list[Check] = []

    def expect_none(self, wrong: View) -> None:
        if wrong.size:
            self.checks.append(Check(wrong.transposed(wrong.order)))

    def new(self, view: View, is_writable: bool = True) -> "Placeholder":
        if "raise" in np.geterr().values():
            raise NotLowered("has NumPy raise an error for an overflow or the like")
        return Placeholder(self, _Memory(view.array, is_writable), view)

    def operand(self, x: Any) -> Any:
        """Return a View for any array, and a number as it is."""
        if isinstance(x, Placeholder):
            return x.view_now
        if isinstance(x, int | float | np.generic):
            return x
        if type(x) not in (np.ndarray, list, tuple):
            raise NotLowered(f"computes with a {type(x).__name__}")
        x = np.asarray(x)
        return ops.constant(copy_of(x)) if x.ndim else x[()]


class _Memory:
    """What an array shares with its views. A write puts another primitive here."""

    def __init__(self, array: Any, is_writable: bool) -> None:
        self.array, self.is_writable = array, is_writable
        #: Whether NumPy is sure to lay it out as we do. That decides if a reshape is a view.
        self.is_laid_out_alike = False
        #: Those that NumPy may have made one with it. After a write to one, the others are unknown.
        self.relatives = [self]
        #: For the result of any() or all(): its usual value, and the elements that would change it.
        self.usually: tuple[bool, View] | None = None


class Placeholder(NDArrayOperatorsMixin):
    """Offers the part of NumPy's arrays that can be lowered."""

    # An assignment such as `x.shape = ...` must fail, and not be ignored.
    __slots__ = "_trace", "_memory", "_view", "_is_number"
    shape: Any = property(lambda self: self._view.shape)
    dtype: Any = property(lambda self: self._view.dtype)
    size: Any = property(lambda self: self._view.size)
    ndim: Any = property(lambda self: len(self.shape))
    itemsize: Any = property(lambda self: self.dtype.itemsize)
    nbytes: Any = property(lambda self: self.size * self.itemsize)
    strides: Any = property(lambda self: tuple(n * self.itemsize for n in self._view.strides))

    def __init__(self, trace: Trace, memory: _Memory, view: View) -> None:
        self._trace, self._memory, self._view = trace, memory, view
        # Whether NumPy would have given a scalar, which never changes and has no views.
        self._is_number = False

    @property
    def view_now(self) -> View:
        if self._memory.array is None:
            raise NotLowered("writes into an array that may or may not be a view of another")
        return self._view._replace(array=self._memory.array)

    def _viewed(self, view: View) -> "Placeholder":
        if self._is_number:
            return self._trace.new(view)
        return Placeholder(self._trace, self._memory, view)

    def _perhaps_viewed(self, view: View) -> "Placeholder":
        """Return what NumPy may give as a view or as a copy. Only a write could tell them apart."""
        y = self._trace.new(view, view.is_whole)
        y._memory.relatives = self._memory.relatives
        y._memory.relatives.append(y._memory)
        return y

    def _result(self, view: View) -> "Placeholder":
        y = self._trace.new(view if view.is_whole else ops.laid_out(view, view))
        y._is_number = not view.shape
        return y

    def _store(self, array: Any) -> None:
        if not self._memory.is_writable:
            raise NotLowered("writes into an input, or into what may be a view")
        for memory in self._memory.relatives:
            memory.array = memory.usually = None
        self._memory.array = array

    # Values

    def __bool__(self) -> bool:
        """``if wrong.any()`` guards a rare case. Assume that it is not met, and check that."""
        if (usually := self._memory.usually) is None:
            raise NotLowered("branches on a value")
        self._trace.expect_none(usually[1])
        return usually[0]

    def _read(self, *args: Any, **options: Any) -> NoReturn:
        raise NotLowered("needs the values of an array")

    __array__ = __int__ = __float__ = __index__ = item = tolist = _read

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise NotLowered(f"uses an array's `{name}`")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Placeholder"]:
        return (self[i] for i in range(len(self)))

    # NumPy's functions

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        name, (out,) = ufunc.__name__, options.pop("out", [None])
        owners = np, sys.modules.get("scipy.special")
        if not any(getattr(owner, name, None) is ufunc for owner in owners) or options:
            raise NotLowered(f"calls {name} in a way that has no formula in C")
        if (name, method) == ("add", "at") and args[0] is self:
            return self._write(args[1], args[2], adds=True)
        if method != "__call__" or not (out is None or isinstance(out, Placeholder)):
            raise NotLowered(f"calls {name} in a way that has no formula in C")
        operands = [*map(self._trace.operand, args)]
        if name == "frexp":
            dtypes = self.dtype, np.int32
            views = map(ops.mapped, ("mantissa", "exponent"), dtypes, operands * 2)
            return tuple(map(self._result, views))
        if name == "invert":
            ufunc, operands = np.bitwise_xor, [*operands, ~self.dtype.type(0)]
        y = products.matmul(*operands) if name == "matmul" else ops.ufunc(ufunc, *operands)
        if out is None or out._is_number:
            return self._result(y)
        out._store(ops.written(out.view_now, y))
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if getattr(np, name, None) is function:
            if name in FUNCTIONS:
                return FUNCTIONS[name](self._trace, *args, **options)
            if name in _METHODS:
                return getattr(_as_placeholder(self._trace, args[0]), name)(*args[1:], **options)
        raise NotLowered(f"calls {name}, which is not made of primitives")

    # Element by element

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> "Placeholder":
        x, may_stay = self.view_now, self.dtype == dtype and not copy
        is_dense = x.runs() in ([], [(self.size, 1)])
        if may_stay and (order == "K" or (is_dense and self._memory.is_laid_out_alike)):
            return self
        view = ops.laid_out(x, ops.blank(self.shape, dtype, {"K": x.order, "C": ()}[order]))
        if may_stay:
            return self._perhaps_viewed(x if is_dense else view)
        y = self._trace.new(view)
        y._is_number, y._memory.is_laid_out_alike = self._is_number, order == "C"
        return y

    def copy(self, order: str = "C") -> "Placeholder":
        return self.astype(self.dtype, order)

    def __copy__(self, memo: Any = None) -> "Placeholder":
        return self.copy("K")

    __deepcopy__ = __copy__

    def clip(self, min: Any = None, max: Any = None) -> Any:
        y = self.copy("K") if min is None else np.maximum(self, min)
        is_open = max is None or (max is math.inf and self.dtype.kind == "f")
        return y if is_open else np.minimum(y, max)

    # Views

    def reshape(self, *shape: Any) -> "Placeholder":
        shape = tuple(map(int, np.ravel(shape)))
        if -1 in shape:
            shape = tuple(self.size // -math.prod(shape) if n == -1 else n for n in shape)
        y = ops.reshaped(self.view_now, shape)
        keeps_axes = [n for n in shape if n != 1] == [n for n in self.shape if n != 1]
        is_sure = keeps_axes or self._memory.is_laid_out_alike
        if is_sure and y.array is self._memory.array:
            return self._viewed(y)
        return self._perhaps_viewed(y)

    def ravel(self) -> "Placeholder":
        return self.astype(self.dtype, "C", copy=False).reshape(-1 if self.size else 0)

    def transpose(self, *axes: Any) -> "Placeholder":
        given = [] if not axes or axes[0] is None else np.ravel(axes).astype(int).tolist()
        order = normalize_axis_tuple(given or range(self.ndim)[::-1], self.ndim)
        return self._viewed(self.view_now.transposed(order))

    @property
    def T(self) -> "Placeholder":
        return self.transpose()

    def swapaxes(self, first: int, second: int) -> "Placeholder":
        order = [*range(self.ndim)]
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def squeeze(self, axis: Any = None) -> "Placeholder":
        return self.reshape(np.broadcast_to(0, self.shape).squeeze(axis).shape)

    def as_strided(self, shape: Shape, strides: Shape) -> "Placeholder":
        axes = [(n, stride // self.itemsize) for n, stride in zip(shape, strides, strict=True)]
        return self._viewed(self.view_now.with_axes(axes))

    # Indexing

    def _select(self, index: Any) -> Selection:
        parts = index if isinstance(index, tuple) else (index,)
        is_array = [isinstance(part, Placeholder | np.ndarray | list | tuple) for part in parts]
        views = (
            _as_placeholder(self._trace, x).view_now if is_one else x
            for x, is_one in zip(parts, is_array, strict=True)
        )
        selection = select(self.view_now, tuple(views))
        for wrong in selection.wrong:
            self._trace.expect_none(wrong)
        return selection

    def __getitem__(self, index: Any) -> "Placeholder":
        selection, parts = self._select(index), index if isinstance(index, tuple) else (index,)
        y = selection.read()
        if not y.shape and not any(part is ... for part in parts):
            return self._result(y)
        if selection.shifts is None:
            return self._viewed(y)
        # An index that was computed counts as an integer if it is a scalar, and gives a view.
        is_scalar = selection.shifts.without_repeats().size == 1
        return self._perhaps_viewed(y) if is_scalar else self._result(y)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._write(index, values, adds=False)

    def _write(self, index: Any, values: Any, adds: bool) -> None:
        selection, values = self._select(index), self._trace.operand(values)
        if selection.shifts is not None:
            self._store(selection.write(values, adds))
        elif adds and (product := products.added_directly(selection.place, values)):
            self._store(product)
        elif adds or not isinstance(values, View) or values != selection.place:  # as after +=
            self._store(ops.written(selection.place, values, adds))

    def take(self, indices: Any, axis: int | None = None) -> "Placeholder":
        x = self.ravel() if axis is None else self
        before = (slice(None),) * normalize_axis_index(axis or 0, x.ndim)
        return x[*before, _as_placeholder(self._trace, indices)]

    # Reductions and products

    def _reduced(self, how: str, x: View, axis: Any, keepdims: bool) -> "Placeholder":
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        y = ops.reduced(how, x, axes)
        kept = (i for i in range(self.ndim) if keepdims or i not in axes)
        return self._result(y.transposed(kept))

    def sum(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> "Placeholder":
        dtype = np.zeros(0, self.dtype).sum(dtype=dtype).dtype
        return self._reduced("sum", ops.cast(self.view_now, dtype), axis, keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        total = self.sum(axis, np.result_type(self.dtype, 1.0), keepdims=keepdims)
        return total / (self.size // max(total.size, 1))

    def max(self, axis: Any = None, *, keepdims: bool = False) -> "Placeholder":
        return self._reduced("max", self.view_now, axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> "Placeholder":
        return self._reduced("min", self.view_now, axis, keepdims)

    def any(self, axis: Any = None, *, keepdims: bool = False) -> "Placeholder":
        is_true = ops.cast(self.view_now, bool)
        y = self._reduced("max", is_true, axis, keepdims)
        y._memory.usually = False, is_true
        return y

    def all(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        is_false: Any = np.logical_not(self)
        y = ~is_false.any(axis, keepdims=keepdims)
        y._memory.usually = True, is_false.view_now
        return y

    def _place(self, how: str, axis: int | None) -> "Placeholder":
        x = self.ravel() if axis is None else self
        axis = normalize_axis_index(axis or 0, x.ndim)
        return self._result(ops.first_place(how, x.view_now, axis)).squeeze(axis)

    def argmax(self, axis: int | None = None) -> "Placeholder":
        return self._place("max", axis)

    def argmin(self, axis: int | None = None) -> "Placeholder":
        return self._place("min", axis)

    def dot(self, other: Any) -> Any:
        if not {self.ndim, other.ndim} <= {1, 2}:
            raise NotLowered("calls dot on more than two axes")
        return self @ other


def _as_placeholder(trace: Trace, x: Any) -> Placeholder:
    return x if isinstance(x, Placeholder) else trace.new(ops.constant(np.array(x)), False)


_METHODS = """all any argmax argmin clip dot max mean min ravel reshape squeeze sum swapaxes take
    transpose""".split()
#: NumPy's functions that are not methods. Each takes the trace, and then NumPy's arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _offered(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__.strip("_")] = function
    return function


@_offered
def _array(trace: Trace, x: Any) -> Placeholder:
    """NumPy asks for this only if it is given ``like=``."""
    return _as_placeholder(trace, x).copy("K")


@_offered
def _where(trace: Trace, condition: Any, a: Any, b: Any) -> Placeholder:
    return trace.new(ops.where(*map(trace.operand, (condition, a, b))))


@_offered
def _empty_like(
    trace: Trace, x: Placeholder, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Placeholder:
    layout = {"K": x.view_now.order if shape is None else (), "C": ()}[order]
    shape = x.shape if shape is None else np.broadcast_shapes(shape)
    y = trace.new(ops.blank(shape, x.dtype if dtype is None else dtype, layout))
    y._memory.is_laid_out_alike = order == "C" or y.ndim < 2
    return y


@_offered
def _full_like(trace: Trace, x: Placeholder, value: Any, *args: Any, **options: Any) -> Placeholder:
    y = _empty_like(trace, x, *args, **options)
    y[...] = value
    return y


@_offered
def _zeros_like(trace: Trace, x: Placeholder, *args: Any, **options: Any) -> Placeholder:
    return _full_like(trace, x, 0, *args, **options)


@_offered
def _ones_like(trace: Trace, x: Placeholder, *args: Any, **options: Any) -> Placeholder:
    return _full_like(trace, x, 1, *args, **options)


@_offered
def _broadcast_to(trace: Trace, x: Placeholder, shape: Any) -> Placeholder:
    return x._viewed(x.view_now.broadcast(np.broadcast_shapes(shape)))


@_offered
def _expand_dims(trace: Trace, x: Placeholder, axis: Any) -> Placeholder:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axis).shape)


@_offered
def _concatenate(trace: Trace, arrays: Sequence[Any], axis: int = 0) -> Placeholder:
    parts = [_as_placeholder(trace, x) for x in arrays]
    axis, shape = normalize_axis_index(axis, parts[0].ndim), [*parts[0].shape]
    shape[axis], start = sum(x.shape[axis] for x in parts), 0
    dtype = np.result_type(*(x.dtype for x in parts))
    y = trace.new(ops.blank(tuple(shape), dtype, parts[0].view_now.order))
    for x in parts:
        y[*[slice(None)] * axis, start : (start := start + x.shape[axis])] = x
    return y


@_offered
def _stack(trace: Trace, arrays: Sequence[Any], axis: int = 0) -> Placeholder:
    return _concatenate(trace, [np.expand_dims(x, axis) for x in arrays], axis)


@_offered
def _pad(trace: Trace, x: Placeholder, widths: Any) -> Placeholder:
    axes = [*zip(x.shape, np.broadcast_to(widths, (x.ndim, 2)).tolist(), strict=True)]
    y = _zeros_like(trace, x, shape=[n + sum(ends) for n, ends in axes])
    y[*(slice(before, before + n) for n, (before, _) in axes), ...] = x
    return y


@_offered
def _einsum(trace: Trace, subscripts: str, *operands: Any, optimize: Any = False) -> Placeholder:
    arrays = [_as_placeholder(trace, x) for x in operands]
    y = products.einsum(subscripts, *(x.view_now for x in arrays))
    return arrays[0]._perhaps_viewed(y) if len(arrays) == 1 and y.shape else arrays[0]._result(y)


@_offered
def _count_nonzero(trace: Trace, x: Placeholder) -> Placeholder:
    return x.astype(bool, copy=False).sum()
