"""Least squares and the pseudoinverse, at any rank.

As in NumPy, singular values up to ``rcond`` times the largest count as 0. The SVD only says
how many are left. The result comes from QR and polar, whose derivatives no tie can trouble.
"""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module, unwrapped
from minichain.backend.scale import largest
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.cast import cast
from minichain.functions.array.concat import concat
from minichain.functions.array.reshape import expand_dims
from minichain.functions.array.where import where
from minichain.functions.constants import as_constant, checks_values, on_arrays, possibly
from minichain.functions.linalg.matrices import eye, matrices, refuse, require_finite, transposed
from minichain.functions.linalg.polar import Polar
from minichain.functions.linalg.qr import qr, require_full_rank
from minichain.functions.linalg.solve import solve_triangular
from minichain.functions.linalg.svd import svd
from minichain.functions.linalg.ties import rounding
from minichain.functions.math.matrix import matmul
from minichain.functions.math.reduction import sum
from minichain.functions.operands import Operand, floats

#: NumPy decomposes every dtype in float64, and so does this file.
EPS = float(np.finfo(np.float64).eps)
PINV_RCOND = 1e-15


class SteadyRank(FunctionNode, kind="elementwise"):
    """The identity. Its backward refuses a matrix whose rank the least change would alter."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((1,))
        return inputs[:1]

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        on_arrays(_require_steady, *self.get_retained_inputs())
        return grad_outputs[0], None


@checks_values
def _require_steady(jumps: Array) -> None:
    refuse(
        jumps.any((-2, -1)),
        "pinv and lstsq have no derivative in this matrix: the least change to it can change its "
        "rank, and then they jump. If it is a constant, pass a plain array. If it keeps its rank, "
        "as U @ V does, pass an rcond that is clear of every singular value, such as 1e-10.",
    )


@checks_values
def _cut(a: Array, rcond: float, name: str) -> Arrays:
    """Return the rank, whether it may jump, the largest singular value, and one in the gap.

    The gap lies between the values that are kept and those that are dropped.
    """
    xp, axes = get_array_module(a), (a.ndim - 1,)
    require_finite(a, name)
    s = xp.linalg.svd(a, compute_uv=False)[..., None, :]
    top = largest(s, axes)
    is_kept, top_or_1 = s > rcond * top, xp.where(top == 0, 1, top)
    jumps = abs(s - rcond * top) <= rounding(s) * top
    if rcond <= max(PINV_RCOND, EPS * max(a.shape[-2:])):  # a cutoff that stands for exactly 0
        jumps = jumps | ~is_kept
    least_kept = xp.where(is_kept, s / top_or_1, 2).min(-1, keepdims=True)
    middle = (least_kept + largest(xp.where(is_kept, 0, s / top_or_1), axes)) / 2
    return is_kept.sum(-1, keepdims=True), jumps.any(-1, keepdims=True), top_or_1, middle


def _onto_dropped(a: Variable, middle: Variable) -> Variable:
    """Project onto the right singular vectors whose values s are under ``middle``, m for short.

    ``signed`` has those vectors too, with the eigenvalues (m² - s²) / (m² + s²). Its polar
    factor keeps only their signs. QR gives it without a.T @ a, which would lose small values.
    """
    identity = eye(a.shape[-1], a)
    lower = qr(concat([a, middle * identity], -2)).Q[..., a.shape[-2] :, :]
    signed = 2 * matmul(lower, lower, transb=True) - identity
    return (identity + Polar().apply((signed,))[0]) / 2


def _factors(a: Variable, rcond: float, name: str) -> tuple[Variable, Variable, Array]:
    """Return q and r with ``pinv(a) = inv(r) @ q.T``, and the rank, for a tall matrix."""
    m, n = a.shape[-2:]
    if not a.size:
        return *qr(a), a.xp.zeros((1, 1), np.intp)
    rank, jumps, top, middle = on_arrays(_cut, a, rcond, name)
    (a,) = SteadyRank().apply((a, jumps))
    if possibly(rank < n):
        top, middle = as_constant(top), as_constant(middle)
        dropped = where(rank < n, _onto_dropped(a / top, middle), 0)
        # The added rows ask that the solution have no part along the dropped vectors.
        a = concat([where(rank > 0, a - a @ dropped, 0), dropped * top], -2)
    q, r = qr(a)
    require_full_rank(r, f"{name} needs a larger rcond, or its result would be rounding error")
    return where(rank > 0, q[..., :m, :], 0), r, rank


def _solved(a: Variable, b: Variable | None, rcond: float, name: str) -> tuple[Variable, Array]:
    """Return pinv(a) @ b, or pinv(a) if b is None, and the rank."""
    is_tall = a.shape[-2] >= a.shape[-1]
    q, r, rank = _factors(a if is_tall else transposed(a), rcond, name)
    if b is None:
        x = solve_triangular(r, transposed(q))
        return x if is_tall else transposed(x), rank
    if is_tall:
        return solve_triangular(r, matmul(q, b, transa=True)), rank
    return matmul(q, solve_triangular(r, b, trans="T")), rank


def pinv(a: Operand, rcond: float | None = None, *, rtol: Any = ...) -> Variable:
    """``np.linalg.pinv``."""
    a, dtype = matrices(a, "pinv", square=False)
    if rtol is not ...:
        if rcond is not None:
            raise ValueError("pinv takes rcond or rtol, not both")
        rcond = max(a.shape[-2:]) * np.finfo(dtype).eps if rtol is None else rtol
    rcond = PINV_RCOND if rcond is None else float(rcond)
    return cast(_solved(cast(a, np.float64), None, rcond, "pinv")[0], dtype)


def lstsq(a: Variable, b: Variable, rcond: float | None = None) -> tuple[Any, ...]:
    """``np.linalg.lstsq``: the solution, the squared residuals, the rank, the singular values."""
    a, b = floats(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise InvalidType(f"lstsq needs a matrix, and b with as many rows: {a.shape}, {b.shape}")
    (m, n), dtype, a, b = a.shape, a.dtype, cast(a, np.float64), cast(b, np.float64)
    # LAPACK takes its own rounding error in place of an rcond that makes no sense.
    rcond = EPS * max(m, n) if rcond is None else float(rcond) if 0 < rcond < 1 else EPS / 2
    x, rank = _solved(a, b, rcond, "lstsq")
    misses = as_variable(a.xp.empty(0))
    if m > n and _is_full(rank, n):
        misses = sum((a @ x - b) ** 2 if b.ndim == 2 else expand_dims(a @ x - b, 1) ** 2, 0)
    return cast(x, dtype), cast(misses, dtype), rank[0, 0], cast(svd(a, compute_uv=False), dtype)


def _is_full(rank: Array, n: int) -> bool:
    """NumPy gives residuals only at full rank. A recorded program checks that this holds."""
    is_full = bool(unwrapped(rank) == n)
    on_arrays(_require_as_recorded, rank == n, is_full)
    return is_full


@checks_values
def _require_as_recorded(is_full: Array, was_full: bool) -> None:
    if (is_full != was_full).any():
        raise np.linalg.LinAlgError(
            "lstsq's residuals are empty unless the rank is full, so these matrices' results "
            "differ in shape. For the solution alone, write np.linalg.pinv(a) @ b."
        )
