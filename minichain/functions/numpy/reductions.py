"""Sums, products and extremes over axes, their running forms, and the methods of ufuncs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import get_array_module
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.reshape import axes_of
from minichain.functions.math.arithmetic import add, mul
from minichain.functions.math.reduction import Axis
from minichain.functions.numpy.conventions import along, as_rows, one_axis, variable, variables
from minichain.functions.numpy.table import NUMPY, Family

offered = Family("Sums, products and extremes")
Operation = Callable[..., Variable]


def _total(reduce: Operation, combine: Operation, neutral: int) -> Operation:
    def total(
        a: Any,
        axis: Axis = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Variable:
        x = variable(a, dtype)
        y = reduce(x if where is True else only(where, x, neutral), axis, keepdims)
        return y if initial is None else combine(y, initial)

    return total


def _extreme(reduce: Operation) -> Operation:
    def extreme(
        a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Variable:
        x = variable(a)
        if initial is None:
            if where is not True:
                raise ValueError("with where=, give initial= too: a slice may have nothing left")
            return reduce(x, axis, keepdims)
        rows = as_rows(x if where is True else only(where, x, initial), axis, keepdims)
        first = F.broadcast_to(variables(x, initial)[1], (*rows.shape[:-1], 1))
        return reduce(F.concat([first, rows], -1), -1)

    return extreme


def only(where: Any, x: Variable, otherwise: Any) -> Variable:
    y = F.where(where, x, otherwise)
    if y.shape != x.shape:
        raise InvalidType(f"where={np.shape(where)} does not broadcast to shape {x.shape}")
    return y


def _running(scan: Operation) -> Operation:
    return lambda a, axis=None, dtype=None: scan(variable(a, dtype), axis)


def _cumulative(scan: Operation, neutral: int) -> Operation:
    def cumulative(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Variable:
        if axis is None and np.ndim(x) > 1:
            raise InvalidType(f"shape {np.shape(x)} has several axes, so name one with axis=")
        y, axis = one_axis(variable(x, dtype), axis)
        widths = [(int(include_initial and i == axis), 0) for i in range(y.ndim)]
        return F.pad(scan(y, axis), widths, constant_values=neutral)

    return cumulative


def _skipping_nans(function: Operation, neutral: float) -> Operation:
    @functools.wraps(function)
    def call(a: Any, *args: Any, **kwargs: Any) -> Variable:
        x = variable(a)
        return function(F.where(np.isnan(x), neutral, x), *args, **kwargs)

    return call


def _extreme_number(reduce: Operation, worst: float) -> Operation:
    def extreme(a: Variable, axis: Axis = None, *, keepdims: bool = False) -> Variable:
        # In a slice of only NaNs they stay, so that the result is NaN.
        is_number = ~np.isnan(a)
        has_number = is_number.any(axes_of(a, axis), keepdims=True)
        return reduce(F.where(is_number | ~has_number, a, worst), axis, keepdims)

    return extreme


for name, neutral, reduce, combine, scan in (
    ("sum", 0, F.sum, add, F.cumsum),
    ("prod", 1, F.prod, mul, F.cumprod),
):
    for key, function in {
        name: _total(reduce, combine, neutral),
        f"cum{name}": _running(scan),
    }.items():
        offered.add(key, function)
        offered.add(f"nan{key}", _skipping_nans(function, neutral))
    offered.add(f"cumulative_{name}", _cumulative(scan, neutral))
offered.add("max amax", _extreme(F.max))
offered.add("min amin", _extreme(F.min))
offered.add("nanmax", _extreme_number(F.max, -math.inf))
offered.add("nanmin", _extreme_number(F.min, math.inf))


@offered
def ptp(a: Variable, axis: Axis = None, *, keepdims: bool = False) -> Variable:
    return F.max(a, axis, keepdims) - F.min(a, axis, keepdims)


@offered
def trace(
    a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Variable:
    return F.sum(variable(F.diagonal(a, offset, axis1, axis2), dtype), -1)


# The methods of ufuncs


def _from_axis_0(function: Operation) -> Operation:
    """A ufunc's methods differ from the functions only in their default axis."""
    return functools.wraps(function)(
        lambda array, axis=0, *args, **kwargs: function(array, axis, *args, **kwargs)
    )


def _by_doubling(ufunc: np.ufunc) -> Operation:
    def accumulate(array: Variable, axis: int = 0) -> Variable:
        # Each round doubles the stretch that an element sums up, so there are log2(n) rounds.
        (axis,), span = axes_of(array, axis), 1
        while span < array.shape[axis]:
            done, rest = F.split_axis(array, [span], axis)
            array = F.concat([done, ufunc(along(array, axis, slice(-span)), rest)], axis)
            span *= 2
        return array

    return accumulate


def _outer(ufunc: np.ufunc) -> Operation:
    def outer(a: Any, b: Any) -> Any:
        xp = get_array_module(a, b)
        a, b = (x if hasattr(x, "shape") else xp.asarray(x) for x in (a, b))
        return NUMPY[ufunc](a.reshape(a.shape + (1,) * b.ndim), b)

    return outer


for name, twin in {
    "add.reduce": np.sum,
    "add.accumulate": np.cumsum,
    "multiply.reduce": np.prod,
    "multiply.accumulate": np.cumprod,
    "maximum.reduce": np.max,
    "minimum.reduce": np.min,
    "fmax.reduce": np.nanmax,
    "fmin.reduce": np.nanmin,
}.items():
    offered.add(name, _from_axis_0(NUMPY[twin]))
offered.add(
    "logaddexp.reduce", lambda array, axis=0, *, keepdims=False: F.logsumexp(array, axis, keepdims)
)
for name in "maximum minimum fmax fmin logaddexp".split():
    offered.add(f"{name}.accumulate", _by_doubling(getattr(np, name)))
for name in """add subtract multiply divide power maximum minimum hypot arctan2 logaddexp
        equal not_equal less less_equal greater greater_equal""".split():
    offered.add(f"{name}.outer", _outer(getattr(np, name)))
