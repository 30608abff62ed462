"""Linear systems, by SciPy's conjugate gradients."""

import numpy as np
from scipy.linalg import norm

from minichain.backend.krylov import Krylov
from minichain.curvature.errors import ConvergenceError, NegativeCurvatureError
from minichain.curvature.matrix import Matrix
from minichain.curvature.preconditioners import NOT_POSITIVE, Inverse


def solve(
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
            raise ValueError(NOT_POSITIVE.format(damping))
        return z

    x, left, steps = Krylov("cg", tol, maxiter).refine(damped, b, along_direction, precondition)
    if not left <= tol:
        advice = "maxiter, " if steps >= maxiter else ""
        raise ConvergenceError(
            f"solve reached a relative residual of {left:.2g} in {steps} steps, "
            f"not {tol:.2g}. Raise {advice}damping or tol."
        )
    return x.astype(b.dtype)


def solve_columns(
    matrix: Matrix,
    bs: np.ndarray,
    damping: float,
    tol: float,
    maxiter: int,
    inverse: Inverse | None,
) -> np.ndarray:
    """Solve for each column."""
    xs = np.empty_like(bs)
    for i, b in enumerate(bs.T):
        xs[:, i] = solve(matrix, b, damping, tol, maxiter, inverse)
    # The residual is measured with rounded products, and is only as true as they are.
    for error, b in zip(matrix.errors(xs.T) if xs.size else (), bs.T, strict=True):
        if norm(error) > tol * norm(b):
            raise ConvergenceError(
                f"Rounding in the products leaves solve a relative residual of about "
                f"{norm(error) / norm(b):.2g}, not {tol:.2g}. Raise damping or tol, or use float64."
            )
    return xs
