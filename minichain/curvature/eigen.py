"""The eigenvalues at one end of the spectrum, by Lanczos's method with thick restarts."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, eigvalsh_tridiagonal, norm

from minichain.curvature import tall
from minichain.curvature.errors import require_bytes
from minichain.curvature.krylov import Basis, Ritz
from minichain.curvature.lanczos import Run, unresolved
from minichain.curvature.loss import MEMORY_BUDGET
from minichain.curvature.matrix import Matrix

#: For each end of the spectrum, how extreme an eigenvalue is.
ENDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "largest": np.positive,
    "smallest": np.negative,
    "magnitude": np.abs,
}
# Up to this size, the whole matrix costs no more products than an iteration would.
_SMALL = 20
# Until then, a bulk of equal eigenvalues may look converged while an outlier is still hidden.
_LEAST_STEPS = 10
# The chance that the search for a repeated eigenvalue overlooks one that is there.
_RISK = 1e-4


class Eigenpairs(NamedTuple):
    """Eigenvalues with their eigenvectors, the most extreme first."""

    #: The eigenvalues, (k,).
    values: np.ndarray
    #: Orthonormal eigenvectors as columns, (n, k).
    vectors: np.ndarray
    #: The norm of ``H @ v - value * v``, plus the measured rounding error of that product.
    #: A true eigenvalue is at most this far away.
    residuals: np.ndarray


def eigs(
    matrix: Matrix, k: int, which: str, tol: float, capacity: int, rng: np.random.Generator
) -> Eigenpairs:
    if matrix.size <= max(_SMALL, 2 * k + 1):
        values, vectors = eigh(matrix.dense())
        chosen = _order(values, which)[:k]
        values, rows, residuals = values[chosen], vectors.T[chosen], None
    else:
        values, rows, residuals = _iterate(matrix, k, which, tol, capacity, rng)
    if residuals is None:
        measured = [norm(matrix.times(v) - x * v) for x, v in zip(values, rows, strict=True)]
        # The product may itself be far off. Twice its error leaves a margin.
        residuals = measured + 2 * np.array([*map(norm, matrix.errors(rows))])
    residuals += 2 * matrix.eps * abs(values)
    return Eigenpairs(values.astype(matrix.dtype), rows.T, residuals.astype(matrix.dtype))


def capacity_for(matrix: Matrix, k: int, memory_budget: float | None) -> int:
    """Return how many vectors the basis may hold, besides its next one."""
    each = matrix.size * np.dtype(matrix.dtype).itemsize
    if memory_budget is None:
        memory_budget = max(MEMORY_BUDGET, (2 * k + 3) * each)
    require_bytes("memory_budget", memory_budget)
    if memory_budget < (least := min(k + 3, matrix.size)) * each:
        raise ValueError(
            f"eigs({k}) needs room for {least} vectors, a memory_budget of {least * each:,} bytes"
        )
    # Beyond some dozens, more vectors cost more time than the products that they save.
    return int(min(memory_budget / each - 1, 2 * k + 24, matrix.size - 1))


def _iterate(
    matrix: Matrix, k: int, which: str, tol: float, capacity: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the values, the vectors as rows, and their residuals if those are known."""
    basis = Basis(matrix, capacity, rng)
    ritz = _converge(basis, k, which, tol)
    while missed := _find_missed(matrix, basis, ritz, k, which, tol):
        before, (direction, side) = ENDS[which](ritz.values[:k]).sum(), missed
        basis.shrink(ritz.at(slice(k)))
        basis.turn_to(direction)
        ritz = _converge(basis, k, which, tol, side)
        if ENDS[which](ritz.values[:k]).sum() <= before + _slack(basis, ritz, tol)[k - 1]:
            break  # a false alarm, from rounding
    basis.shrink(found := ritz.at(slice(k)))
    # The basis claims to know the product with each vector. Test that on a random mixture.
    amounts = rng.uniform(1, 2, k).astype(matrix.dtype)
    rows, claimed = basis.vectors.copy(), float(amounts @ found.leaks) * basis.next
    leaks = abs(found.leaks) + basis.ignored()
    del basis
    tall.subtract(claimed, -amounts * found.values, rows)
    error = norm(matrix.precise_times(amounts @ rows) - claimed)
    is_ordinary = error <= 16 * matrix.eps * norm(amounts) * abs(ritz.values).max()
    return found.values, rows, leaks + 2 * error if is_ordinary else None


def _converge(basis: Basis, k: int, which: str, tol: float, side: float = 0) -> Ritz:
    """Extend the basis until k pairs are good. Return all, the most extreme first.

    With a ``side`` of 1 or -1, the next largest or next smallest must be good as well.
    """
    wanted, steps = k + bool(side), max(_LEAST_STEPS - basis.steps, k - basis.count, 1)
    while True:
        for _ in range(min(steps, basis.capacity - basis.count)):
            basis.extend()
        ritz = basis.ritz()
        first, rest = np.split(_order(ritz.values, which), [k])
        ritz = ritz.at(np.r_[first, rest[np.argsort(-side * ritz.values[rest], kind="stable")]])
        leaks, slack = abs(ritz.leaks[:wanted]), _slack(basis, ritz, tol)[:wanted]
        if basis.steps >= _LEAST_STEPS and np.count_nonzero(leaks <= slack) == wanted:
            return ritz
        # Looking costs the cube of the basis's size, so look less often while far from the end.
        steps = 1 + basis.count // 48 + sum((leaks > far * slack).any() for far in (20, 400))
        if basis.count == basis.capacity:
            basis.shrink(ritz.at(slice((wanted + basis.capacity) // 2)))


def _find_missed(
    matrix: Matrix, basis: Basis, ritz: Ritz, k: int, which: str, tol: float
) -> tuple[np.ndarray, float] | None:
    """Return a direction that leads to an eigenvalue that belongs among the k, and its side."""
    for value, bar in _suspects(basis, ritz, k, which, tol):
        if (direction := _search(matrix, basis, ritz, value, bar)) is not None:
            return direction, np.sign(value - bar)
    return None


def _suspects(
    basis: Basis, ritz: Ritz, k: int, which: str, tol: float
) -> Iterator[tuple[float, float]]:
    """Yield where an eigenvalue may have been missed, and a bar a little short of there."""
    values, slack = ritz.values[:k], _slack(basis, ritz, tol)[:k]
    leads = ENDS[which](values) - ENDS[which](values[-1])
    sides = {"largest": np.ones(k), "smallest": -np.ones(k), "magnitude": np.sign(values)}[which]
    # One start sees a single direction in each eigenspace, so it misses the copies of a
    # repeated eigenvalue. A copy of the last would change nothing.
    for side in -1, 1:
        for i in np.flatnonzero((leads > slack) & (sides == side))[-1:]:
            yield values[i], values[i] - side * leads[i] / 10
    # A restart keeps the largest magnitudes so far, and may give up the other end too soon.
    if which == "magnitude" and basis.steps > basis.count and slack[-1]:
        margin = math.copysign(slack[-1], values[-1])
        yield -values[-1] - 2 * margin, -values[-1] - margin


def _search(
    matrix: Matrix, basis: Basis, ritz: Ritz, value: float, bar: float
) -> np.ndarray | None:
    """Look for an eigenvalue beyond the bar that the basis lacks, until none can be at ``value``.

    There is one exactly if the Schur complement has one: H outside the basis, plus a term for
    what leaks from the basis. The extreme eigenvalues are gone from it, so this is quick.
    """
    echo = np.sum(ritz.leaks**2 / (bar - ritz.values))
    # A random start has less than this weight along a given eigenvector with a chance of _RISK.
    least_weight = math.pi / 2 * _RISK**2 / matrix.size
    run = Run.starting_at(basis.random_direction())
    while True:
        product = matrix.times(run.current)
        tall.subtract(product, -echo * tall.inner(basis.next, run.current), basis.next)
        run = run.after(product, matrix.eps, basis.orthogonalize)
        if (
            np.sign(value - bar) * (eigvalsh_tridiagonal(run.alphas, run.betas[:-1]) - bar)
        ).max() > 0:
            return run.previous
        if unresolved((run.alphas, run.betas), value) < least_weight:
            return None


def _slack(basis: Basis, ritz: Ritz, tol: float) -> np.ndarray:
    return tol * (abs(ritz.values) + basis.typical)


def _order(values: np.ndarray, which: str) -> np.ndarray:
    return np.argsort(-ENDS[which](values), kind="stable")
