"""What the names in ``np.linalg`` do with a Variable."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, describe, get_array_module
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of
from minichain.functions.constants import on_arrays
from minichain.functions.linalg.cholesky import cholesky
from minichain.functions.linalg.determinant import det, slogdet
from minichain.functions.linalg.eigh import eigh, eigvalsh
from minichain.functions.linalg.least_squares import lstsq, pinv
from minichain.functions.linalg.matrices import matrices, transposed
from minichain.functions.linalg.norm import norm, reduced, vector_norm
from minichain.functions.linalg.qr import qr
from minichain.functions.linalg.solve import inverse, matrix_power, solve
from minichain.functions.linalg.svd import svd
from minichain.functions.math.matrix import inv, matmul, tensordot
from minichain.functions.math.reduction import Axis
from minichain.functions.operands import Operand, floats


def _vector_norm(
    x: Operand, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2
) -> Variable:
    (x,) = floats(x)
    axes = axes_of(x, axis)
    return cast(reduced(vector_norm(widen(x), ord, axes), x, axes, keepdims), x.dtype)


def _cond(x: Operand, p: Any = None) -> Variable:
    a, dtype = matrices(x, "cond", square=p not in (None, 2, -2))
    if p in (None, 2, -2):
        s = svd(a, compute_uv=False)
        return cast(s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1], dtype)
    return cast(norm(a, p, (-2, -1)) * norm(inverse(a), p, (-2, -1)), dtype)


def _multi_dot(arrays: Sequence[Operand]) -> Variable:
    """Multiply in the order that takes the fewest steps, as NumPy does."""
    xs = floats(*arrays)
    if len(xs) < 2 or any(x.ndim != 2 for x in xs[1:-1]) or {xs[0].ndim, xs[-1].ndim} - {1, 2}:
        raise InvalidType(f"multi_dot needs matrices, or a vector at an end: {describe(*xs)}")
    sizes = [math.prod(xs[0].shape[:-1]), *map(len, xs[1:]), math.prod(xs[-1].shape[1:])]
    # For the product of xs[i:j]: its least cost, and where to cut it in two for that.
    best = {(i, i + 1): (0, i) for i in range(len(xs))}
    for span in range(2, len(xs) + 1):
        for i, j in enumerate(range(span, len(xs) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Variable:
        k = best[i, j][1]
        return xs[i] if j == i + 1 else matmul(product(i, k), product(k, j))

    return product(0, len(xs))


def _rank(a: Array, tol: float | None) -> Array:
    xp = get_array_module(a)
    return xp.asarray(xp.linalg.matrix_rank(a, tol))


NUMPY: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np.linalg, f.__name__): f
        for f in (cholesky, det, eigh, eigvalsh, inv, matrix_power, norm, qr, slogdet, solve, svd)
    },
    np.linalg.cond: _cond,
    np.linalg.lstsq: lstsq,
    np.linalg.matmul: lambda x1, x2: matmul(x1, x2),
    np.linalg.matrix_norm: lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims),
    np.linalg.matrix_rank: lambda A, tol=None: on_arrays(_rank, A, tol),
    np.linalg.matrix_transpose: transposed,
    np.linalg.multi_dot: _multi_dot,
    np.linalg.pinv: pinv,
    np.linalg.svdvals: lambda x: svd(x, compute_uv=False),
    np.linalg.tensordot: tensordot,
    np.linalg.vector_norm: _vector_norm,
}
