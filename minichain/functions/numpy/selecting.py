"""Picking elements by their places or by conditions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array, describe
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import as_shape
from minichain.functions.array.reshape import axes_of
from minichain.functions.array.sliding import Windows
from minichain.functions.array.where import mask
from minichain.functions.linalg.matrices import triangle
from minichain.functions.numpy.conventions import along, on_host, one_axis, variable, variables
from minichain.functions.numpy.table import Family
from minichain.functions.operands import check_range, constant

offered = Family("Picking elements")
offered.take("diagonal", F)


def _indices(value: Any, like: Variable) -> Array:
    indices = constant(value, like)
    if indices.dtype.kind == "f" and indices.size:
        raise InvalidType(f"indices must be integers, got {describe(indices)}: use .astype(int)")
    return indices if indices.dtype.kind in "iu" else indices.astype(np.intp)


@offered
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise TypeError("where takes a condition, and either both x and y or neither")
    x, y = variables(*choices)
    is_boolean = hasattr(condition, "dtype") and condition.dtype == bool
    return F.where(condition if is_boolean else constant(condition, x) != 0, x, y)


@offered
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Variable:
    if len(condlist) != len(choicelist):
        raise InvalidType(f"select got {len(condlist)} conditions and {len(choicelist)} choices")
    y, *choices = variables(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        y = F.where(condition, choice, y)
    return y


@offered
def piecewise(
    x: Variable, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any
) -> Variable:
    conditions = np.array(
        [on_host(c) for c in condlist] if type(condlist) is list else on_host(condlist)
    )
    if conditions.ndim == 0 or (x.ndim and conditions.ndim == 1):  # one condition, not a list
        conditions = np.atleast_2d(conditions)
    if len(funclist) - len(conditions) not in (0, 1):
        raise InvalidType(f"piecewise got {len(conditions)} conditions and {len(funclist)} pieces")
    # The last condition that holds wins. Each piece sees only its own elements, as in NumPy.
    owners = np.full(x.shape, len(conditions))
    for i, condition in enumerate(conditions.astype(bool)):
        owners[condition] = i
    flat = F.flatten(x)
    y = mask(flat, x.xp.zeros((), bool))
    for i, piece in enumerate(funclist):
        if (places := np.flatnonzero(owners == i)).size:
            value = piece(flat[places], *args, **kwargs) if callable(piece) else piece
            y = F.scatter_add(y, places, value)
    return F.reshape(y, x.shape)


@offered
def choose(a: Any, choices: Sequence[Any]) -> Variable:
    xs = variables(*choices)
    indices = _indices(a, xs[0])
    check_range(indices, len(xs), "choose's indices")
    return select([indices == i for i in range(len(xs))], xs)


@offered
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Variable:
    x, axis = one_axis(variable(a), axis)
    places, length = _indices(indices, x), x.shape[axis]
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take's mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        places = places % length if mode == "wrap" else places.clip(0, length - 1)
    return along(x, axis, places)


@offered
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    x, axis = one_axis(variable(arr), axis)
    places = _indices(indices, x)
    if places.ndim != x.ndim:
        raise InvalidType(f"take_along_axis needs equally many axes, got {describe(x, places)}")
    grid = np.indices(x.shape, sparse=True)
    return x[*grid[:axis], places, *grid[axis + 1 :]]


@offered
def compress(condition: Any, a: Any, axis: int | None = None) -> Variable:
    return take(a, np.flatnonzero(on_host(condition)), axis)


offered.add("extract", lambda condition, arr: compress(condition, arr))


@offered
def delete(arr: Any, obj: Any, axis: int | None = None) -> Variable:
    x, axis = one_axis(variable(arr), axis)
    return along(x, axis, np.delete(np.arange(x.shape[axis]), on_host(obj)))


@offered
def unique(
    ar: Variable,
    return_index: bool = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: int | None = None,
) -> Any:
    _, first, *rest = np.unique(on_host(ar), True, return_inverse, return_counts, axis)
    others = [ar.xp.asarray(array) for array in [first] * return_index + rest]
    return (take(ar, first, axis), *others) if others else take(ar, first, axis)


@offered
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(on_host(x), minlength=minlength)
    if weights is None:
        return x.xp.asarray(counts)
    w = variable(weights)
    if w.shape != np.shape(x):
        raise InvalidType(f"bincount needs one weight for each index: {w.shape}, {np.shape(x)}")
    return F.scatter_add(w.xp.zeros(len(counts), w.dtype), _indices(x, w), w)


def _triangle(m: Variable, lower: bool, k: int) -> Variable:
    if not m.ndim:
        raise InvalidType("a triangle needs a matrix or a vector, but the shape is ()")
    return triangle(m if m.ndim > 1 else F.broadcast_to(m, (m.size, m.size)), lower, k)


offered.add("tril", lambda m, k=0: _triangle(m, True, k))
offered.add("triu", lambda m, k=0: _triangle(m, False, k))


@offered
def diag(v: Variable, k: int = 0) -> Variable:
    if v.ndim not in (1, 2):
        raise InvalidType(f"diag needs a vector or a matrix, got shape {v.shape}")
    return diagflat(v, k) if v.ndim == 1 else F.diagonal(v, k)


@offered
def diagflat(v: Variable, k: int = 0) -> Variable:
    steps, zeros = np.arange(v.size), v.xp.zeros((v.size + abs(k),) * 2, v.dtype)
    return F.scatter_add(zeros, (steps + max(-k, 0), steps + max(k, 0)), F.flatten(v))


def sliding_window_view(x: Variable, window_shape: Any, axis: Any = None) -> Variable:
    sizes, axes = as_shape(window_shape), range(x.ndim) if axis is None else as_shape(axis)
    if len(sizes) != len(axes):
        raise InvalidType(f"the window {sizes} needs one length for each of axes {tuple(axes)}")
    for size, i in zip(sizes, [axes_of(x, i)[0] for i in axes], strict=True):
        if not 0 <= size <= x.shape[i]:
            raise InvalidType(f"a window of {size} does not fit axis {i} of shape {x.shape}")
        x = F.moveaxis(Windows(size).apply((F.moveaxis(x, i, -1),))[0], -2, i)
    return x


offered.add("lib.stride_tricks.sliding_window_view", sliding_window_view)
