"""Reading arguments as NumPy does, under minichain's dtype rule."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import get_array_module
from minichain.backend.device import to_cpu
from minichain.backend.tree import flatten
from minichain.core.function_node import Variables
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.reshape import axes_of
from minichain.functions.operands import floats, operands, require_one_device


def variables(*values: Any) -> Variables:
    """Return Variables of one dtype. As for NumPy, a list of Variables means their stack."""
    xs = operands(*map(_stacked, values))
    require_one_device("the arguments", *xs)
    return xs


def variable(value: Any, dtype: Any = None) -> Variable:
    """Return one Variable, converted as a ``dtype`` keyword asks."""
    (x,) = variables(value)
    if dtype is None:
        return x
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iub":
        raise TypeError(
            f"dtype={np.dtype(dtype)} would cut {x.dtype} values to whole numbers, which have "
            "no derivative. If you mean that, convert first with x.astype."
        )
    return F.cast(x, dtype)


def as_they_are(*values: Any) -> list[Variable]:
    """Return Variables that keep their own dtypes: rounding could change a comparison."""
    xp = get_array_module(*values)
    return [x if isinstance(x, Variable) else as_variable(xp.asarray(x)) for x in values]


def _stacked(value: Any) -> Any:
    if not isinstance(value, list | tuple | range):
        return value
    if any(isinstance(leaf, Variable) for leaf in flatten(value)[0]):
        return F.stack(variables(*value))
    return list(value)


def widened(dtype: Any, formula: Callable[..., Variable], *values: Any) -> Variable:
    """Compute in at least ``dtype``, so that the steps have room, and round once at the end."""
    xs = floats(*variables(*values))
    y = formula(*(F.cast(x, np.promote_types(x.dtype, dtype)) for x in xs))
    with np.errstate(over="ignore"):
        return F.cast(y, xs[0].dtype)


def in_float64(formula: Callable[..., Variable]) -> Callable[..., Variable]:
    """Decorate a formula whose arguments are all data, so that it is :func:`widened`."""
    return functools.wraps(formula)(lambda *values: widened(np.float64, formula, *values))


def on_host(x: Any) -> Any:
    """Read what decides the result's shape. jit cannot record that, and runs eagerly."""
    return to_cpu(x.array if isinstance(x, Variable) else x) if hasattr(x, "shape") else x


def one_axis(x: Variable, axis: int | None) -> tuple[Variable, int]:
    """Read an ``axis`` argument for which None means the flattened array."""
    return (F.flatten(x), 0) if axis is None else (x, axes_of(x, operator.index(axis))[0])


def along(x: Variable, axis: int, index: Any) -> Variable:
    """Index one axis."""
    return x[(slice(None),) * axes_of(x, axis)[0] + (index,)]


def as_rows(x: Variable, axis: Any, keepdims: bool = False) -> Variable:
    """Merge the axes that a reduction removes into one last axis."""
    axes = axes_of(x, axis)
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    moved = F.moveaxis(x, axes, range(-len(axes), 0))
    return F.reshape(moved, (*kept, math.prod(x.shape[i] for i in axes)))
