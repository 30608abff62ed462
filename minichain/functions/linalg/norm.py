"""Norms of vectors and matrices."""

import math
from functools import reduce
from operator import add
from typing import Any

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.reduce import total
from minichain.backend.scale import largest, unit_for
from minichain.core.function_node import Arrays, Gradients, Indexes, InvalidType, Variables
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import broadcast_to
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of, moveaxis, reshape
from minichain.functions.array.where import where
from minichain.functions.constants import as_constant, on_arrays, possibly
from minichain.functions.linalg.svd import svd
from minichain.functions.math.exact_zero import ZeroWins
from minichain.functions.math.piecewise import absolute
from minichain.functions.math.reduction import Axis, Reduction, max, min, sum
from minichain.functions.operands import Operand, floats


class Length(Reduction, kind="other"):
    """The Euclidean norm. Its gradient is x / length, or 0 at the zero vector."""

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return (get_array_module(x).sqrt(total(x * x, axes_of(x, self.axis), self.keepdims)),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (x,), (y,) = self.get_retained_inputs(), self.get_retained_outputs()
        gy, inverse = (
            broadcast_to(self.with_kept_axes(z), x.shape) for z in (*grad_outputs, y**-1)
        )
        # A vector that stays 0, as a point's distance from itself does, sends the next pass a 0,
        # which must win. A mask would also make the Hessian of norm(x)**2 come out as 0 there.
        (rate,) = ZeroWins(False, False, True).apply((gy, inverse))
        return ZeroWins(True, False, True).apply((x, rate))

    def at_rest(self, coefficient: Variable, moves: list[Variable | None]) -> Variable:
        """For Taylor mode: make a coefficient 0 where the vector is 0, and so are its own."""
        if not possibly(self.get_retained_outputs()[0] == 0):
            return coefficient
        parts = [abs(x) for x in (*self.get_retained_inputs(), *moves) if x is not None]
        return where(sum(reduce(add, parts), self.axes, self.keepdims) == 0, 0, coefficient)


def norm(x: Operand, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Variable:
    """Return the norm of a vector or a matrix, as ``np.linalg.norm`` does.

    The default is the root of the sum of squares. Its gradient is ``x / norm(x)``. At the zero
    vector the gradient is 0, and higher derivatives are NaN or infinite if x moves.

    Args:
        ord: For one axis, any number or an infinity. For two, "fro", "nuc", or plus or minus
            1, 2 or infinity.
        axis: One axis for vectors, or two for matrices.

    >>> F.norm(np.array([[3.0, 4.0], [0.0, 1.0]]), axis=1)
    variable([5., 1.])
    """
    (x,) = floats(x)
    axes, wide = axes_of(x, axis), widen(x)
    if (ord is not None or axis is not None) and len(axes) not in (1, 2):
        raise InvalidType(f"norm works along one axis or two, but got {len(axes)} of {x.shape}")
    if ord is None or ord in (("fro", "f") if len(axes) == 2 else (2,)):
        y = vector_norm(wide, 2, axes)
    elif len(axes) == 1:
        y = vector_norm(wide, ord, axes)
    else:
        y = _matrix_norm(moveaxis(wide, axis or (0, 1), (-2, -1)), ord)
    return cast(reduced(y, x, axes, keepdims), x.dtype)


def reduced(y: Variable, x: Variable, axes: tuple[int, ...], keepdims: bool) -> Variable:
    """Give y the shape of x without ``axes``, or with them at length 1."""
    lengths = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return reshape(y, lengths)


def vector_norm(x: Variable, p: Any, axes: tuple[int, ...]) -> Variable:
    """Return the p-norm over any axes, which are kept."""
    if isinstance(p, str):
        raise ValueError(f"the order of a vector's norm must be a number, not {p!r}")
    if p == 0:
        return sum(cast(x != 0, x.dtype), axes, keepdims=True)
    if p == 1 or (p > 0 and not x.size):
        return sum(absolute(x), axes, keepdims=True)
    if math.isinf(p):
        return (max if p > 0 else min)(absolute(x), axes, keepdims=True)
    # The norm is the same in any constant unit, and in this one no power overflows.
    unit = as_constant(on_arrays(_unit, x, axes, p))
    if p == 2:
        return Length(axes, keepdims=True).apply((x / unit,))[0] * unit
    # An even power is smooth at 0, which a detour through abs would hide.
    sizes = x / unit if p % 2 == 0 else absolute(x / unit)
    return sum(sizes**p, axes, keepdims=True) ** (1 / p) * unit


def _unit(x: Array, axes: tuple[int, ...], p: float) -> Array:
    xp, size = get_array_module(x), largest(x, axes) if p > 0 else abs(x).min(axes, keepdims=True)
    return unit_for(size) if p == 2 else xp.where(xp.isfinite(size) & (size > 0), size, 1)


def _matrix_norm(a: Variable, ord: Any) -> Variable:
    if ord == "nuc":
        return sum(svd(a, compute_uv=False), -1)
    if ord not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(
            f'a matrix norm is "fro", "nuc", or plus or minus 1, 2 or inf: not {ord!r}'
        )
    if abs(ord) == 2:
        return svd(a, compute_uv=False)[..., 0 if ord > 0 else -1]
    return (max if ord > 0 else min)(sum(absolute(a), -2 if abs(ord) == 1 else -1), -1)
