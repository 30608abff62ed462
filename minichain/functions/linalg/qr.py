"""The QR decomposition."""

from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.core.function_node import Arrays, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast
from minichain.functions.array.concat import concat
from minichain.functions.array.rearrange import pad
from minichain.functions.constants import as_constant, checks_values, on_arrays
from minichain.functions.linalg.matrices import (
    MatrixFunction,
    diagonal_of,
    eye,
    matrices,
    mirrored,
    refuse,
    require_in_range,
    transposed,
)
from minichain.functions.linalg.solve import Solve, smallest_singular_value
from minichain.functions.math.matrix import matmul
from minichain.functions.operands import Operand


class QRResult(NamedTuple):
    Q: Variable
    R: Variable


class QR(MatrixFunction, kind="other"):
    """For a matrix with at least as many rows as columns."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0, 1))
        q, r = get_array_module(*inputs).linalg.qr(inputs[0])
        for factor in q, r:
            require_in_range(factor, "qr")
        return q, r

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (q, r), (gq, gr) = self.get_retained_outputs(), grad_outputs
        require_full_rank(r, "qr has no derivative here")
        m: Any = 0 if gr is None else matmul(r, gr, transb=True)
        m = m if gq is None else m - matmul(gq, q, transa=True)
        top = matmul(q, mirrored(m, lower=True))
        top = top if gq is None else top + gq
        return (transposed(Solve(lower=False).apply((r, transposed(top)))[0]),)


def require_full_rank(r: Variable, problem: str) -> None:
    """Refuse a matrix with dependent columns, given its R."""
    on_arrays(_require_full_rank, r, problem)


@checks_values
def _require_full_rank(r: Array, problem: str) -> None:
    rounding = 4 * r.shape[-1] ** 0.5 * np.finfo(r.dtype).eps
    message = f"{problem}: the matrix is singular, as its columns are dependent."
    refuse(smallest_singular_value(r) <= rounding, message)


def completed(q: Variable) -> Variable:
    """Add columns to orthonormal ones until the matrix is square.

    Any basis of the remaining space would do, but only a formula has derivatives. This is the
    product of the reflections that take the first axes to q, as LAPACK's QR chooses them.
    """
    m, k = q.shape[-2:]
    if m == k:
        return q
    axes = eye(m, q)[:, :k] * as_constant(on_arrays(_reflection_signs, q))
    w = q - axes
    (weights,) = Solve().apply((matmul(w, axes, transa=True), transposed(q[..., k:, :])))
    return concat([q, eye(m, q)[:, k:] + w @ weights], -1)


def _reflection_signs(q: Array) -> Array:
    xp = get_array_module(q)
    reflected, strengths = xp.linalg.qr(q, mode="raw")
    # LAPACK skips a column that lies along its axis already. Reflecting it changes only a sign.
    signs = xp.sign(diagonal_of(reflected))
    return xp.where(strengths == 0, -signs, signs)[..., None, :]


def qr(a: Operand, mode: str = "reduced") -> Any:
    """Return Q with orthonormal columns and an upper triangular R, with ``Q @ R = a``.

    ``mode`` is NumPy's: "reduced", "complete" for a square Q, or "r" for R alone. The gradient is
    ``(gQ + Q @ M) @ inv(R).T``, where M is the lower triangle of ``R @ gR.T - gQ.T @ Q``
    mirrored. Where columns are dependent, Q is not unique, and differentiating is an error.

    The test for that ignores the scale of each column, but not that of each row.

    >>> F.qr(np.array([[3.0], [4.0]])).R
    variable([[-5.]])
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'qr\'s mode must be "reduced", "complete" or "r", not {mode!r}')
    wide, dtype = matrices(a, "qr", square=False)
    m, n = wide.shape[-2:]
    q, r = QR().apply((wide if m >= n else wide[..., :m],))
    if m < n:
        r = concat([r, matmul(q, wide[..., m:], transa=True)], -1)
    elif mode == "complete":
        q, r = completed(q), pad(r, [(0, 0)] * (r.ndim - 2) + [(0, m - n), (0, 0)])
    return cast(r, dtype) if mode == "r" else QRResult(cast(q, dtype), cast(r, dtype))
