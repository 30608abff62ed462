"""Linear systems, by SciPy's conjugate gradients.

Conjugate gradients takes few steps where the eigenvalues are close together. If K is like H,
those of (K + damping)^-1 (H + damping) are all near 1: K is a preconditioner.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, norm
from scipy.sparse import csc_array, eye_array, issparse
from scipy.sparse.linalg import factorized

from minichain.backend.device import to_cpu
from minichain.backend.krylov import Krylov
from minichain.curvature.errors import ConvergenceError, NegativeCurvatureError
from minichain.curvature.solvers.estimates import Estimate
from minichain.curvature.solvers.matrix import Matrix, Operator

Inverse: TypeAlias = Callable[[np.ndarray], np.ndarray]

_NOT_POSITIVE = (
    "With damping={:g}, the preconditioner is not positive definite. Raise damping, "
    "or take a Gauss-Newton or Fisher matrix, or its exact diagonal."
)


def solve(
    operator: Operator,
    bs: np.ndarray,
    damping: float,
    tol: float,
    maxiter: int,
    preconditioner: Any = None,
) -> np.ndarray:
    """Solve the damped system for each column of ``bs``."""
    inverse, xs = _inverse_of(preconditioner, operator.shape[0], damping), np.empty_like(bs)
    with Matrix(operator, "solve") as matrix:
        for i, b in enumerate(bs.T):
            xs[:, i] = conjugate_gradients(matrix, b, damping, tol, maxiter, inverse)
    # The residual is measured with rounded products, and is only as true as they are.
    for error, b in zip(operator.rounding_errors(xs.T) if xs.size else (), bs.T, strict=True):
        if norm(error) > tol * norm(b):
            raise ConvergenceError(
                f"Rounding in the products leaves solve a relative residual of about "
                f"{norm(error) / norm(b):.2g}, not {tol:.2g}. Raise damping or tol, or use float64."
            )
    return xs


def conjugate_gradients(
    matrix: Matrix,
    b: np.ndarray,
    damping: float,
    tol: float,
    maxiter: int,
    inverse: Inverse | None = None,
) -> np.ndarray:
    """Return x with ``norm((matrix + damping) x - b) <= tol * norm(b)``."""

    def damped(v: np.ndarray) -> np.ndarray:
        return matrix.times(v) + damping * v

    def along_direction(p: np.ndarray) -> np.ndarray:
        # Each step divides by this curvature, and SciPy does not look at its sign.
        product = damped(p)
        if (curvature := (p @ product) / (p @ p)) <= 0:
            raise NegativeCurvatureError(
                f"With damping={damping:g}, the matrix is not positive definite: it has a "
                f"curvature of {curvature:.3g} in one direction. The damping must exceed "
                '-H.eigs(1, "smallest").values[0]. Or use GaussNewton with some damping.'
            )
        return product

    def precondition(r: np.ndarray) -> np.ndarray:
        z = r if inverse is None else inverse(r).astype(np.float64, copy=False)
        if inverse and not 0 < r @ z < np.inf:
            raise ValueError(_NOT_POSITIVE.format(damping))
        return z

    x, left, steps = Krylov("cg", tol, maxiter).refine(damped, b, along_direction, precondition)
    if not left <= tol:
        advice = "maxiter, " if steps >= maxiter else ""
        raise ConvergenceError(
            f"solve reached a relative residual of {left:.2g} in {steps} steps, "
            f"not {tol:.2g}. Raise {advice}damping or tol."
        )
    return x.astype(b.dtype)


# Preconditioners


@runtime_checkable
class Invertible(Protocol):
    """An operator that has its own way to solve a damped system, for one vector."""

    dtype: Any

    def inverse_product(self, b: np.ndarray, damping: float) -> Any: ...


def _inverse_of(given: Any, n: int, damping: float) -> Inverse | None:
    """Return the function that multiplies a vector by the damped preconditioner's inverse."""
    if given is None:
        return None
    given = given.value if isinstance(given, Estimate) else given
    if not (callable(given) or issparse(given)):
        given = np.asarray(to_cpu(given))
    if (shape := getattr(given, "shape", (n, n))) not in ((n,), (n, n)) and shape:
        raise ValueError(f"preconditioner must have shape ({n}, {n}) or ({n},), but has {shape}")
    if isinstance(given, Invertible):
        return partial(_ask, given, damping)
    if callable(given):
        return partial(_call, given)
    if not shape or given.dtype.kind not in "fiub":
        raise TypeError(
            "preconditioner must be a curvature operator, a real matrix or its diagonal, "
            "or a function that applies an inverse"
        )
    if not np.isfinite(abs(given).max()):
        raise ValueError("preconditioner must be finite")
    return _decomposed(given.astype(np.float64), damping)


def _ask(operator: Invertible, damping: float, r: np.ndarray) -> np.ndarray:
    try:
        return to_cpu(operator.inverse_product(r.astype(operator.dtype), damping))
    except NegativeCurvatureError:  # which would seem to blame the matrix that is being solved
        raise ValueError(_NOT_POSITIVE.format(damping)) from None


def _decomposed(K: Any, damping: float) -> Inverse:
    try:
        if issparse(K):
            return factorized(csc_array(K + damping * eye_array(K.shape[0])))
        if K.ndim == 2:
            return partial(cho_solve, cho_factor(K + damping * np.eye(len(K))), check_finite=False)
    except (np.linalg.LinAlgError, RuntimeError):  # the second is SuperLU's, for a singular matrix
        raise ValueError(_NOT_POSITIVE.format(damping)) from None
    if (diagonal := K + damping).min() <= 0:
        raise ValueError(_NOT_POSITIVE.format(damping))
    return lambda r: r / diagonal


def _call(function: Inverse, r: np.ndarray) -> np.ndarray:
    z = np.asarray(to_cpu(function(r.copy())))  # it may work in place
    if z.shape != r.shape:
        raise ValueError(f"preconditioner must return shape {r.shape}, but returned {z.shape}")
    return z
