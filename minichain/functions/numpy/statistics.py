"""Means, variances and correlations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array, describe
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.reshape import axes_of
from minichain.functions.constants import as_constant, on_arrays
from minichain.functions.denominators import listener
from minichain.functions.linalg.norm import vector_norm
from minichain.functions.math.reduction import Axis
from minichain.functions.numpy.conventions import variable, variables, widened
from minichain.functions.numpy.reductions import only
from minichain.functions.numpy.table import Family
from minichain.functions.operands import constant

offered = Family("Statistics")


def _counted(x: Variable, where: Any, skips_nans: bool) -> Any:
    """Return which elements count: a mask, or True for all."""
    if where is True:
        return x == x if skips_nans else True
    return constant(where, x) & (x == x) if skips_nans else constant(where, x)


def _count(x: Variable, axis: Axis, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(x.shape[i] for i in axes_of(x, axis))
    return F.sum(F.broadcast_to(F.cast(as_constant(where), x.dtype), x.shape), axis, keepdims)


def _average(x: Variable, axis: Axis, keepdims: bool, where: Any) -> Variable:
    if where is True:
        return F.mean(x, axis, keepdims=keepdims)

    def formula(x: Variable) -> Variable:
        total, count = F.sum(only(where, x, 0), axis, keepdims), _count(x, axis, keepdims, where)
        if (means := listener(x)) is None or len(axes_of(x, axis)) != x.ndim:
            return total / count
        return means.note(total / (count + (count == 0)), count)

    return widened(np.float64, formula, x)


def _centred(x: Variable, axis: Axis, where: Any = True) -> Variable:
    # The second round removes the first mean's rounding, so equal numbers give exactly 0.
    for _ in range(2):
        x = x - _average(x, axis, True, where)
    return x if where is True else only(where, x, 0)


def _mean(skips_nans: bool) -> Callable[..., Variable]:
    def mean(
        a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
    ) -> Variable:
        x = variable(a, dtype)
        return _average(x, axis, keepdims, _counted(x, where, skips_nans))

    return mean


def _spread(skips_nans: bool, takes_root: bool) -> Callable[..., Variable]:
    def spread(
        a: Any,
        axis: Axis = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        correction: float | None = None,
    ) -> Variable:
        def formula(x: Variable) -> Variable:
            counted = _counted(x, where, skips_nans)
            free = _count(x, axis, True, counted) - (ddof if correction is None else correction)
            free = max(free, 0) if counted is True else F.relu(free)
            if skips_nans:  # with too few numbers, NumPy's nanvar is NaN where its var is inf
                free = F.where(free > 0, free, math.nan)
            x, axes = _centred(x, axis, counted), axes_of(x, axis)
            if takes_root:  # which may fit although the squares do not
                y = vector_norm(x, 2, axes) / free**0.5
            else:
                y = F.sum(x**2, axes, True) / free
            return y if keepdims else F.squeeze(y, axes)

        return widened(np.float64, formula, variable(a, dtype))

    return spread


for prefix in "", "nan":
    offered.add(f"{prefix}mean", _mean(bool(prefix)))
    offered.add(f"{prefix}var", _spread(bool(prefix), takes_root=False))
    offered.add(f"{prefix}std", _spread(bool(prefix), takes_root=True))


@offered
def average(
    a: Any,
    axis: Axis = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        y = F.mean(x := variable(a), axis, keepdims=keepdims)
        return (y, np.full_like(y, _count(x, axis, keepdims, True))) if returned else y
    x, w = variables(a, weights)
    axes = axes_of(x, axis)
    if w.shape != x.shape:
        if axis is None or w.shape != tuple(x.shape[i] for i in axes):
            raise InvalidType(f"weights {w.shape} do not fit axis {axis} of shape {x.shape}")
        w = F.moveaxis(F.expand_dims(w, tuple(range(w.ndim, x.ndim))), range(w.ndim), axes)
    w = F.broadcast_to(w, x.shape)
    y = F.mean(x, axis, w, keepdims)
    return (y, F.sum(w, axis, keepdims)) if returned else y


def _observations(m: Any, y: Any, rowvar: bool, dtype: Any) -> Variable:
    """Return a matrix with one row for each quantity."""
    xs = variables(m) if y is None else variables(m, y)
    if any(x.ndim > 2 for x in xs):
        raise InvalidType(f"a covariance needs vectors or matrices, got {describe(*xs)}")
    return variable(np.vstack([x if rowvar else x.T for x in xs]), dtype)


@offered
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Variable:
    lost = int(not bias) if ddof is None else ddof

    def unweighted(x: Variable) -> Variable:
        x = _centred(x, 1)
        return F.matmul(x, x, transb=True) / max(x.shape[1] - lost, 0)

    def weighted(x: Variable, frequencies: Variable, importances: Variable) -> Variable:
        w = frequencies * importances
        x = x - F.mean(x, 1, w, keepdims=True)
        return F.matmul(x * w, x, transb=True) / (F.sum(w) - lost * F.mean(importances, 0, w))

    x = _observations(m, y, rowvar, dtype)
    if fweights is None and aweights is None:
        return F.squeeze(widened(np.float64, unweighted, x))
    weights = [x.xp.ones(x.shape[1]) if w is None else w for w in (fweights, aweights)]
    return F.squeeze(widened(np.float64, weighted, x, *weights))


@offered
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Variable:
    def formula(x: Variable) -> Variable:
        x = _centred(x, 1)
        x = x / vector_norm(x, 2, (1,))
        r = F.matmul(x, x, transb=True)
        # Rounding can pass 1. Clipping would also cut the second derivative there, so subtract.
        return r - on_arrays(_beyond_one, r)

    return F.squeeze(widened(np.float64, formula, _observations(x, y, rowvar, dtype)))


def _beyond_one(r: Array) -> Array:
    return r - r.clip(-1, 1)
