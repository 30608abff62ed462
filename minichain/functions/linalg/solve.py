"""Linear systems, and powers of a matrix."""

import math
from functools import reduce
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, describe, get_array_module
from minichain.backend.scale import largest, unit_for
from minichain.backend.singular import cancels_every_digit
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.broadcast import unbroadcast
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import expand_dims, squeeze
from minichain.functions.array.where import where
from minichain.functions.linalg.matrices import (
    diagonal_of,
    eye,
    irregular,
    matrices,
    refuse,
    transposed,
    triangle,
)
from minichain.functions.math.matrix import MatMul, matmul
from minichain.functions.operands import Operand, floats, require_one_device

SINGULAR = "The matrix is singular to {dtype} precision, so it has no inverse."


class Solve(FunctionNode, kind="other"):
    """x with a @ x = b.

    ``lower`` says which triangle of a to read, or is None for all of it. ``singular`` is the
    message for a singular a, or None if a is known to be regular.
    """

    _checks_values = True

    def __init__(self, lower: bool | None = None, singular: str | None = None) -> None:
        self.lower, self.singular = lower, singular

    def forward(self, inputs: Arrays) -> Arrays:
        (a, b), xp = inputs, get_array_module(*inputs)
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        b = xp.broadcast_to(b, stack + b.shape[-2:]) if b.shape[:-2] != stack else b
        if a.shape[:-2] == stack:
            return (self._solve(a, b),)
        # Right sides that share a matrix become more columns, and share its factorization.
        own = (1,) * (b.ndim - a.ndim) + a.shape[:-2]
        shared = [i for i, n in enumerate(own) if n == 1]
        ends, kept = [*range(-len(shared), 0)], [n for n in own if n != 1]
        moved = xp.moveaxis(b, shared, ends)
        columns = moved.reshape(*kept, b.shape[-2], math.prod(moved.shape[len(kept) + 1 :]))
        x = self._solve(a.reshape(*kept, *a.shape[-2:]), columns)
        return (xp.moveaxis(x.reshape(moved.shape), ends, shared),)

    def _solve(self, a: Array, b: Array) -> Array:
        message = self.singular and self.singular.format(dtype=a.dtype)
        if not b.size:
            return b.copy()
        if self.lower is not None:
            if message:
                refuse((diagonal_of(a) == 0).any(-1), message)
            return _substitute(a, b, self.lower)
        return (
            _solve_or_refuse(a, b, message) if message else get_array_module(a).linalg.solve(a, b)
        )

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a,), (x,) = self.get_retained_inputs(), self.get_retained_outputs()
        other_side = None if self.lower is None else not self.lower
        (gb,) = Solve(other_side).apply((transposed(a), grad_outputs[0]))
        ga = None
        if 0 in indexes:
            ga = MatMul(transb=True).summed(-gb, x, a)
            ga = ga if self.lower is None else triangle(ga, self.lower)
        return ga, unbroadcast(gb, self.inputs[1]) if 1 in indexes else None


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    xp = get_array_module(a)
    if xp is np and a.ndim == 2:
        from scipy.linalg import solve_triangular  # slow to import

        return solve_triangular(a, b, lower=lower, check_finite=False)
    # Elimination leaves an upper triangle as it is, and reversing makes a lower one upper.
    if lower:
        return _substitute(a[..., ::-1, ::-1], b[..., ::-1, :], False)[..., ::-1, :]
    return xp.linalg.solve(xp.triu(a), b)


def _solve_or_refuse(a: Array, b: Array, message: str) -> Array:
    """Solve for some irregular columns too, whose solutions tell whether a is singular."""
    xp, n = get_array_module(a), a.shape[-1]
    unit = unit_for(rows := largest(a, (a.ndim - 1,)))
    a, b, rows = a / unit, b / unit, rows / unit
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        try:
            x = xp.linalg.solve(a, xp.concatenate([b, rows * irregular(n, 3, a)], -1))
        except np.linalg.LinAlgError:
            refuse(xp.linalg.slogdet(a)[0] == 0, message)
            raise
        trial = x[..., -3:]
        is_lost = cancels_every_digit(a / rows, trial, a.dtype) | ~xp.isfinite(trial).all((-2, -1))
    if is_lost.any():  # a NaN in a is no error, and shows in the result
        refuse(is_lost & xp.isfinite(a).all((-2, -1)), message)
    return x[..., :-3].copy()


def smallest_singular_value(r: Array) -> Array:
    """Estimate it for an upper triangle with columns scaled to size 1, by inverse iteration.

    The diagonal does not tell: a singular matrix's last pivot can be far above the rounding.
    """
    xp, n = get_array_module(r), r.shape[-1]
    is_singular = (diagonal_of(r) == 0).any(-1)
    if not r.size:
        return xp.ones(r.shape[:-2])
    with np.errstate(all="ignore"):
        r = xp.where(is_singular[..., None, None], xp.eye(n), r / largest(r, (r.ndim - 2,)))
        z = _substitute(
            r.swapaxes(-1, -2), xp.broadcast_to(irregular(n, 1, r), r[..., :1].shape), True
        )
        z = z / largest(z, (z.ndim - 2,))
        estimate = xp.sqrt((z * z).sum((-2, -1)) / (_substitute(r, z, False) ** 2).sum((-2, -1)))
    overflowed = xp.isnan(estimate) & xp.isfinite(r).all((-2, -1))
    return xp.where(is_singular | overflowed, 0, estimate)


def _solution(node: Solve, name: str, a: Variable, b: Variable) -> Variable:
    require_one_device(f"{name}'s arguments", a, b)
    a, dtype = matrices(a, name)
    columns = widen(expand_dims(b, 1) if b.ndim == 1 else b)
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise InvalidType(
            f"{name} got {describe(a, b)}: b must be a vector of length {a.shape[-1]}, or have "
            "that many rows. For a stack of vectors, pass b[..., None]."
        )
    (x,) = node.apply((a, columns))
    return cast(squeeze(x, -1) if b.ndim == 1 else x, dtype)


def solve(a: Operand, b: Operand) -> Variable:
    """Return x with ``a @ x = b``, as ``np.linalg.solve`` does.

    b is one vector, or a matrix of columns. Stacks of matrices broadcast. The gradients are
    ``gb = solve(a.T, gx)`` and ``ga = -gb @ x.T``. A singular matrix is an error.

    A matrix counts as singular once no digit of x could be trusted. That is near a condition
    number of 1e15 in float64, and 1e6 in float32. Rows or columns that merely differ in scale do
    not count, so ``diag([1e-20, 1])`` is accepted.

    >>> F.solve(np.array([[2.0, 0.0], [1.0, 1.0]]), np.array([2.0, 3.0]))
    variable([1., 2.])
    """
    return _solution(Solve(None, SINGULAR), "solve", *floats(a, b))


def solve_triangular(
    a: Operand, b: Operand, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Variable:
    """Do as :func:`solve`, but read only one triangle of ``a``, as SciPy does. That is faster.

    Args:
        trans: Solve with ``a.T`` if this is 1 or "T".
        lower: Read the lower triangle, and not the upper one.
        unit_diagonal: Take the diagonal to be ones.

    >>> F.solve_triangular(np.array([[2.0, 9.0], [1.0, 1.0]]), np.array([2.0, 3.0]), lower=True)
    variable([1., 2.])
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'trans must be 0 or "N", or 1 or "T" for the transpose, not {trans!r}')
    a, b = floats(a, b)
    matrices(a, "solve_triangular")
    if unit_diagonal:
        a = where(a.xp.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = transposed(a), not lower
    singular = "The triangular matrix is singular: it has a 0 on its diagonal."
    return _solution(Solve(bool(lower), singular), "solve_triangular", a, b)


def inverse(a: Variable, singular: str = SINGULAR) -> Variable:
    return Solve(None, singular).apply((a, eye(a.shape[-1], a)))[0]


def matrix_power(a: Operand, n: int) -> Variable:
    """Multiply ``n`` copies of a square matrix, or of its inverse if ``n`` is negative.

    >>> F.matrix_power(np.array([[1.0, 1.0], [0.0, 1.0]]), -3)
    variable([[ 1., -3.],
              [ 0.,  1.]])
    """
    if not isinstance(n, int | np.integer):
        raise TypeError(f"matrix_power needs a whole number as its exponent, not {n!r}")
    a, dtype = matrices(a, "matrix_power")
    if n == 0:
        return as_variable(a.xp.zeros(a.shape, dtype) + a.xp.eye(a.shape[-1], dtype=dtype))
    squares = [a if n > 0 else inverse(a)]  # to the powers 1, 2, 4, 8, ...
    while 2 ** len(squares) <= abs(n):
        squares.append(matmul(squares[-1], squares[-1]))
    return cast(reduce(matmul, [x for bit, x in enumerate(squares) if abs(n) >> bit & 1]), dtype)
