"""Determinants.

The textbook gradient, det(a) * inv(a).T, fails at a singular matrix, and its own derivatives
lose their digits near one. But det is a polynomial. So its backward writes that polynomial out,
in a form that divides by no small number, and differentiates it.
"""

import math
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.scale import largest
from minichain.core.backprop import backpropagate
from minichain.core.config import config, force_backprop_mode
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables, clock
from minichain.core.variable import Variable, detached
from minichain.functions.array.cast import cast
from minichain.functions.array.reshape import reshape
from minichain.functions.constants import as_constant, on_arrays
from minichain.functions.linalg.matrices import (
    MatrixFunction,
    diagonal_of,
    eye,
    matrices,
    refuse,
    transposed,
)
from minichain.functions.linalg.solve import Solve, inverse
from minichain.functions.math.cumulative import prod
from minichain.functions.math.exponential import exp
from minichain.functions.math.reduction import sum
from minichain.functions.operands import Operand

#: The largest block that is expanded by minors, whose number doubles with each row.
BLOCK = 8


class SlogdetResult(NamedTuple):
    sign: Variable
    logabsdet: Variable


class Slogdet(MatrixFunction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        with np.errstate(invalid="ignore"):
            return tuple(get_array_module(*inputs).linalg.slogdet(inputs[0]))

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a,), (_, gy) = self.get_retained_inputs(), grad_outputs
        if gy is None:
            return (None,)
        singular = "slogdet has no derivative here: the matrix is singular to {dtype} precision."
        return (reshape(gy, (*gy.shape, 1, 1)) * transposed(inverse(a, singular)),)


class Det(MatrixFunction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        (a,), xp, powers = inputs, get_array_module(*inputs), 0
        # NumPy goes through a logarithm, which loses digits unless it is near 0. So take powers
        # of 2 out of the rows, the columns and that logarithm, and put them back at the end.
        for axis in a.ndim - 1, a.ndim - 2:
            exponents = xp.frexp(largest(a, (axis,)))[1]
            a, powers = xp.ldexp(a, -exponents), powers + exponents.sum((-2, -1))
        with np.errstate(invalid="ignore"):
            sign, log = xp.linalg.slogdet(a)
        whole = xp.where(xp.isfinite(log), log / math.log(2), 0).astype(np.int32)
        return (
            xp.ldexp(sign * xp.exp(log - whole * math.log(2)), (powers + whole).astype(np.int32)),
        )

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a,), start = self.get_retained_inputs(), next(clock)
        if not a.size:
            return (None,)
        with force_backprop_mode():
            # The gradient of a 3 by 3 determinant is 2 by 2 minors, which need no care.
            y = _by_minors(a) if a.shape[-1] <= 3 else _near_diagonal(a)
        seeds = [(y.node, grad_outputs[0])]
        return (backpropagate(seeds, {a.node}, config.enable_backprop, newer_than=start)[a.node],)


def _by_minors(a: Variable) -> Variable:
    """Laplace's expansion. After row k, it has the minors of every k of the columns."""
    minors = a[..., 0, :]
    for row, (columns, without, signs) in enumerate(_expansion(a.shape[-1]), 1):
        minors = sum(a[..., row, :][..., columns] * minors[..., without] * a.xp.array(signs), -1)
    return minors[..., 0]


@cache
def _expansion(n: int) -> list[tuple[Array, Array, list[int]]]:
    """For each row: the sets of columns, where to find each set without one of them, and signs."""
    steps = []
    for k in range(2, n + 1):
        smaller = {chosen: i for i, chosen in enumerate(combinations(range(n), k - 1))}
        sets = list(combinations(range(n), k))
        without = [[smaller[s[:j] + s[j + 1 :]] for j in range(k)] for s in sets]
        steps.append((np.array(sets), np.array(without), [(-1) ** (k + j + 1) for j in range(k)]))
    return steps


def _near_diagonal(a: Variable) -> Variable:
    """Combine a's rows and columns, with constant weights, to be diagonal at this point.

    Then no terms cancel. Only the block of the smallest pivots is expanded by minors, since
    dividing by the others is safe.
    """
    frame: Any = map(as_constant, on_arrays(_frame, a))
    left, s, right, sign, is_flat = frame
    n, big = a.shape[-1], max(a.shape[-1] - BLOCK, 0)
    move = left @ (a - detached(a)) @ right  # zero, but it has a's derivatives
    corner = (move + s * eye(n, a))[..., big:, big:]
    if not big:
        return sign * _by_minors(corner)
    # The determinant of blocks [[P, Q], [R, S]] is det(P) det(S - R inv(P) Q).
    top = move[..., :big, :] / s[..., :big, :]
    first = top[..., :big] + eye(big, a)
    rest = corner - move[..., big:, :big] @ Solve().apply((first, top[..., big:]))[0]
    y = sign * prod(s[..., :big, 0], -1) * exp(Slogdet().apply((first,))[1]) * _by_minors(rest)
    return y + OrderLimit(0).apply((sum(move, (-2, -1)), is_flat))[0]


def _frame(a: Array) -> Arrays:
    """Return left, pivots and right with ``left @ a @ right`` diagonal, and the sign that adds.

    The last result says whether negligible pivots reach beyond the block.
    """
    xp, n, eps = get_array_module(a), a.shape[-1], np.finfo(a.dtype).eps
    left, s, right = _eliminated(xp.where(xp.isfinite(a), a, 0).reshape(-1, n, n))
    left, s, right = left.reshape(a.shape), s.reshape(*a.shape[:-1], 1), right.reshape(a.shape)
    rounding = eps * xp.where(s[..., :1, :] != 0, abs(s[..., :1, :]), eps)
    divisors = xp.arange(n)[:, None] < n - BLOCK
    is_flat = (divisors & (abs(s) <= n * rounding)).any((-2, -1))
    sign = xp.sign(xp.linalg.det(left) * xp.linalg.det(right))
    s = xp.where(divisors & (s == 0), rounding, s)
    return left, s, right, xp.asarray(sign), xp.asarray(is_flat)


def _eliminated(a: Array) -> Arrays:
    """Gaussian elimination with complete pivoting, in place on a stack.

    Unlike an SVD's rotations, it never buries a small row or column under a large one.
    """
    xp, (count, n, _) = get_array_module(a), a.shape
    left, right_rows = (xp.zeros_like(a) + xp.eye(n) for _ in range(2))
    each, columns = xp.arange(count), a.swapaxes(1, 2)
    for k in range(n - 1):
        place = abs(a[:, k:, k:]).reshape(count, -1).argmax(1)
        i, j = k + place // (n - k), k + place % (n - k)
        for x, other in (a, i), (left, i), (columns, j), (right_rows, j):
            x[:, k], x[each, other] = x[each, other], x[:, k].copy()
        pivot, row = a[:, k, k, None, None], a[:, None, k, k + 1 :]
        pivot = xp.where(pivot == 0, 1, pivot)
        factors = a[:, k + 1 :, k, None] / pivot
        left[:, k + 1 :] -= factors * left[:, None, k]
        right_rows[:, k + 1 :] -= (row / pivot).swapaxes(1, 2) * right_rows[:, None, k]
        a[:, k + 1 :, k + 1 :] -= factors * row
    return left, diagonal_of(a), right_rows.swapaxes(1, 2)


class OrderLimit(FunctionNode, kind="elementwise"):
    """Zero. It counts how often it is differentiated, to refuse where division would show."""

    _checks_values = True

    def __init__(self, order: int) -> None:
        self.order = order

    def forward(self, inputs: Arrays) -> Arrays:
        x, is_flat = inputs
        self.retain_inputs((0, 1))
        if self.order > BLOCK + 1:
            message = f"det has more than {BLOCK} singular values of 0 here. Its derivatives"
            refuse(is_flat, f"{message} beyond order {BLOCK + 1} cannot be computed accurately.")
        return (get_array_module(x).zeros_like(x),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (slope,) = OrderLimit(self.order + 1).apply(self.get_retained_inputs())
        return grad_outputs[0] * slope, None


def det(a: Operand) -> Variable:
    """Return the determinant. Its gradient is the matrix of cofactors.

    The derivatives are right at singular matrices too. For the logarithm of a determinant,
    :func:`slogdet` is faster and does not overflow.

    Above 3 by 3, the gradient needs a slow elimination. If more than 8 singular values are 0,
    derivatives beyond order 9 are an error.

    >>> a = minichain.Variable(np.array([[1.0, 2.0], [2.0, 4.0]]))
    >>> minichain.grad([F.det(a)], [a])[0].array
    array([[ 4., -2.],
           [-2.,  1.]])
    """
    a, dtype = matrices(a, "det")
    # Some of the singular values may multiply to far more, or far less, than all of them.
    return cast(Det().apply((cast(a, np.float64),))[0], dtype)


def slogdet(a: Operand) -> SlogdetResult:
    """Return the determinant's sign, and the logarithm of its size.

    The logarithm's gradient is ``inv(a).T``. A singular matrix gives 0 and ``-inf``, and
    differentiating that is an error.

    >>> F.slogdet(np.array([[0.0, 1.0], [1.0, 0.0]]))
    SlogdetResult(sign=variable(-1.), logabsdet=variable(0.))
    """
    a, dtype = matrices(a, "slogdet")
    return SlogdetResult(*(cast(y, dtype) for y in Slogdet().apply((a,))))
