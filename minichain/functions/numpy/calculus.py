"""Differences, integrals, interpolation and grids."""

from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import describe
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.reshape import axes_of
from minichain.functions.constants import possibly
from minichain.functions.math.reduction import Axis
from minichain.functions.numpy.conventions import along, variable, variables, widened
from minichain.functions.numpy.order import argsort, searchsorted
from minichain.functions.numpy.table import Family
from minichain.functions.operands import constant, floats

offered = Family("Differences, integrals and grids")


@offered
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    if n < 0:
        raise ValueError(f"diff needs an order n of at least 0, got {n}")
    x = variable(a)
    (axis,) = axes_of(x, axis)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = variables(*(part for part in (prepend, a, append) if part is not None))
        x = F.concat([part if part.ndim else F.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(-1))
    return x


@offered
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Variable:
    parts = to_begin, diff(F.flatten(variable(ary))), to_end
    return F.concat(variables(*(part for part in parts if part is not None)), None)


@offered
def gradient(f: Any, *varargs: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    y, *spacings = floats(*variables(f, *(varargs or [1])))
    axes = axes_of(y, axis)
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient needs one spacing, or one for each of the {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order is 1 or 2, not {edge_order}")
    slopes = [
        F.moveaxis(_slopes(F.moveaxis(y, i, -1), spacing, edge_order), -1, i)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(y: Variable, spacing: Variable, edge_order: int) -> Variable:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    length = y.shape[-1]
    if length <= edge_order:
        raise InvalidType(f"gradient needs {edge_order + 1} points on an axis, but has {length}")
    if spacing.shape not in ((), (length,)):
        raise InvalidType(f"gradient got coordinates {spacing.shape} for an axis of {length}")
    h = diff(spacing) if spacing.ndim else F.broadcast_to(spacing, length - 1)
    chords = diff(y) / h
    bends = diff(chords) / (h[:-1] + h[1:])
    if spacing.ndim:
        inside = chords[..., :-1] + bends * h[:-1]
    else:  # the point's own value cancels
        inside = (y[..., 2:] - y[..., :-2]) / (2 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * h[0], last + bends[..., -1:] * h[-1]
    return F.concat([first, inside, last], -1)


@offered
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Variable:
    def formula(y: Variable, grid: Variable) -> Variable:
        (i,) = axes_of(y, axis)
        if x is not None and grid.ndim == 1:
            grid = F.reshape(grid, (-1,) + (1,) * (y.ndim - 1 - i))
        widths = grid if x is None else diff(grid, axis=i - y.ndim)
        heights = along(y, i, slice(1, None)) + along(y, i, slice(-1))
        return F.sum(widths * heights, i - y.ndim) / 2

    return widened(np.float32, formula, y, dx if x is None else x)


@offered
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Variable:
    x, xp, fp = floats(*variables(x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise InvalidType(f"interp needs xp and fp of one length, got {describe(xp, fp)}")
    if period is not None:
        if period == 0:
            raise ValueError("interp's period must not be 0")
        period = abs(period)
        x, xp, left, right = x % period, xp % period, None, None
        order = argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = F.concat([xp[-1:] - period, xp, xp[:1] + period], 0), np.pad(fp, 1, "wrap")
    # A point on a knot belongs to the piece on its right, and the last knot to the last piece.
    end = searchsorted(xp, x, "right").clip(min(1, len(xp) - 1), len(xp) - 1)
    is_left, is_right = x < xp[0], x > xp[-1]
    start, width = xp[end - 1], xp[end] - xp[end - 1]
    has_width = width != 0
    share = (F.where(is_left | is_right, start, x) - start) / F.where(has_width, width, 1)
    y = F.where(has_width, _between(fp[end - 1], fp[end], share), fp[end])
    y = F.where(is_left, fp[0] if left is None else left, y)
    return F.where(is_right, fp[-1] if right is None else right, y)


def _between(first: Variable, last: Variable, share: Variable) -> Variable:
    """Go a share of the way. At either end, a NaN or an infinity at the other does not count."""
    with np.errstate(invalid="ignore"):
        rise = last - first
        y = first + share * rise
        if not possibly(is_gap := ~np.isfinite(rise)):
            return y
        first, last = F.where(share == 1, 0, first), F.where(share == 0, 0, last)
        return F.where(is_gap, first * (1 - share) + last * share, y)


@offered
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = floats(*variables(start, stop))
    shares, step = np.linspace(0, 1, num, endpoint, retstep=True)
    shares = shares.reshape((num,) + (1,) * max(start.ndim, stop.ndim))
    y = start * constant(1 - shares, start) + stop * constant(shares, start)
    y = variable(F.moveaxis(y, 0, axis), dtype)
    return (y, (stop - start) * step) if retstep else y


@offered
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Variable:
    def formula(*xs: Variable) -> Variable:
        start, stop, base = np.broadcast_arrays(*xs)
        return F.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)

    return variable(widened(np.float64, formula, start, stop, base), dtype)


@offered
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Variable:
    def formula(start: Variable, stop: Variable) -> Variable:
        # Powers, not exp of a grid of logarithms, so that both ends come out exactly.
        shares = np.linspace(0, 1, num, endpoint).reshape(
            (num,) + (1,) * max(start.ndim, stop.ndim)
        )
        sign = F.sign(start)
        y = (start * sign) ** constant(1 - shares, start) * (stop * sign) ** constant(shares, start)
        return F.moveaxis(sign * y, 0, axis)

    return variable(widened(np.float64, formula, start, stop), dtype)
