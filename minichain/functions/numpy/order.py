"""Sorting and searching. The order is a constant, so the gradient follows each element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array, get_array_module
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import as_shape
from minichain.functions.array.reshape import axes_of
from minichain.functions.constants import checks_values, on_arrays, plain
from minichain.functions.math.reduction import Axis
from minichain.functions.numpy.conventions import as_rows, as_they_are, one_axis, widened
from minichain.functions.numpy.selecting import take_along_axis
from minichain.functions.numpy.table import Family

offered = Family("Sorting and searching")


def _order(x: Array, axes: tuple[int]) -> Array:
    return x.argsort(*axes, kind="stable")  # so that ties go the same way on every machine


@offered
def argsort(a: Variable, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    np.empty(0).sort(kind=kind, stable=stable)  # NumPy checks these; a stable sort suits them all
    x, axis = one_axis(a, axis)
    return plain(_order, x, (axis,))


@offered
def sort(a: Variable, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Variable:
    return take_along_axis(a, argsort(a, axis, kind, stable=stable), axis)


@offered
def argpartition(a: Variable, kth: Any, axis: int | None = -1) -> Array:
    x, axis = one_axis(a, axis)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in np.ravel(kth)):
        raise InvalidType(f"kth={kth} does not fit axis {axis} of shape {x.shape}")
    return argsort(x, axis)  # a sorted array is partitioned at every place


@offered
def partition(a: Variable, kth: Any, axis: int | None = -1) -> Variable:
    return take_along_axis(a, argpartition(a, kth, axis), axis)


def _place(find: Callable[..., Variable], nan_as: float | None = None) -> Callable[..., Variable]:
    def place(a: Variable, axis: int | None = None, *, keepdims: bool = False) -> Variable:
        if nan_as is not None:
            on_arrays(_require_numbers, a, axes_of(a, axis))
            a = F.where(np.isnan(a), nan_as, a)
        return F.expand_dims(find(a, axis), axes_of(a, axis)) if keepdims else find(a, axis)

    return place


@checks_values
def _require_numbers(x: Array, axes: tuple[int, ...]) -> None:
    if (x != x).all(axes).any():
        raise ValueError("a slice holds only NaNs, so it has no largest or smallest element")


offered.add("argmax", _place(F.argmax))
offered.add("argmin", _place(F.argmin))
offered.add("nanargmax", _place(F.argmax, -np.inf))
offered.add("nanargmin", _place(F.argmin, np.inf))


def _unravelled(place: Array, lengths: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(get_array_module(place).unravel_index(place, lengths))


offered.add("unravel_index", lambda indices, shape: plain(_unravelled, indices, as_shape(shape)))


def _search(rising: Array, values: Array, side: str) -> Array:
    xp = get_array_module(rising)
    if rising.ndim == 1:
        return xp.searchsorted(rising, values, side)
    # vmap has put a batch axis before both, and axes of length 1 before the sorted one.
    rows = rising.reshape(-1, rising.shape[-1])
    queries = values.reshape(len(rows), -1)
    found = [xp.searchsorted(a, v, side) for a, v in zip(rows, queries, strict=True)]
    return xp.stack(found).reshape(values.shape)


@offered
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    a, v = as_they_are(a, v)
    if a.ndim != 1:
        raise InvalidType(f"searchsorted needs a sorted vector, got shape {a.shape}")
    found = plain(_search, a if sorter is None else a[sorter], F.flatten(v), side)
    return found.reshape(v.shape)


def _bin(x: Array, bins: Array, right: bool) -> Array:
    side = "left" if right else "right"
    falling = bins.shape[-1] - _search(bins[..., ::-1], x, side)
    return get_array_module(x).where(
        bins[..., :1] > bins[..., -1:], falling, _search(bins, x, side)
    )


@offered
def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    x, bins = as_they_are(x, bins)
    if bins.ndim != 1 or not bins.size:
        raise InvalidType(f"digitize needs a vector of edges, got shape {bins.shape}")
    on_arrays(_require_monotonic, bins)
    return plain(_bin, F.flatten(x), bins, right).reshape(x.shape)


@checks_values
def _require_monotonic(bins: Array) -> None:
    before, after = bins[..., :-1], bins[..., 1:]
    if ((before < after).any(-1) & (before > after).any(-1)).any():
        raise ValueError("digitize needs edges that only rise or only fall")


# Quantiles

#: How each method moves a place that lies between two of the sorted elements.
METHODS: dict[str, Callable[[Any, Array], Array]] = {
    "linear": lambda xp, place: place,
    "lower": lambda xp, place: xp.floor(place),
    "higher": lambda xp, place: xp.ceil(place),
    "nearest": lambda xp, place: xp.rint(place),
    "midpoint": lambda xp, place: (xp.floor(place) + xp.ceil(place)) / 2,
}


def _neighbours(rows: Array, q: tuple[float, ...], method: str, skips_nans: bool) -> Array:
    """Return the places below and above each quantile in sorted rows, and the upper's share."""
    xp, length = get_array_module(rows), rows.shape[-1]
    count = (rows == rows).sum(-1, keepdims=True)
    place = METHODS[method](xp, xp.maximum(count - 1, 0) * xp.asarray(q))
    if not skips_nans:
        place = xp.where(count < length, length - 1, place)  # NaNs are sorted last, and win
    below = xp.floor(place)
    return below.astype(np.intp), xp.ceil(place).astype(np.intp), place - below


def _quantile(whole: int, skips_nans: bool) -> Callable[..., Variable]:
    def quantile(
        a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
    ) -> Variable:
        shares = np.asarray(q, np.float64) / whole
        if not np.all((shares >= 0) & (shares <= 1)):
            raise ValueError(f"q must be from 0 to {whole}, got {q}")
        if method not in METHODS:
            raise InvalidType(
                f"the methods for a Variable are {', '.join(METHODS)}, not {method!r}"
            )

        def between(x: Variable) -> Variable:
            rows = sort(as_rows(x, axis, keepdims))
            if not rows.shape[-1]:
                raise InvalidType(f"axis {axis} of shape {x.shape} is empty, and has no quantile")
            settings = tuple(shares.ravel().tolist()), method, skips_nans
            below, above, share = on_arrays(_neighbours, rows, *settings)
            upper = F.where(share > 0, take_along_axis(rows, above), 0)  # not 0 * inf
            y = take_along_axis(rows, below) * (1 - share) + upper * share
            return F.reshape(F.moveaxis(y, -1, 0), shares.shape + y.shape[:-1])

        return widened(np.float64, between, a)

    return quantile


def _median(skips_nans: bool) -> Callable[..., Variable]:
    quantile = _quantile(1, skips_nans)
    return lambda a, axis=None, *, keepdims=False: quantile(a, 0.5, axis, keepdims=keepdims)


for prefix in "", "nan":
    offered.add(f"{prefix}quantile", _quantile(1, bool(prefix)))
    offered.add(f"{prefix}percentile", _quantile(100, bool(prefix)))
    offered.add(f"{prefix}median", _median(bool(prefix)))
