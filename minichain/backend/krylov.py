"""Linear systems that are known only by their products, solved by SciPy's iterations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Product = Callable[[np.ndarray], np.ndarray]
_NEEDS = {"cg": "is not symmetric and definite", "gmres": "is singular"}


class ConvergenceError(np.linalg.LinAlgError):
    """An iteration did not reach its tolerance."""


class Krylov(NamedTuple):
    """SciPy's "cg" or "gmres". Without a ``tol``, it goes as far as the dtype allows."""

    method: str
    tol: float | None = None
    maxiter: int | None = None

    def solve(self, product: Product, b: np.ndarray) -> np.ndarray:
        eps = float(np.finfo(b.dtype).eps)
        aim, enough = (self.tol, self.tol) if self.tol else (eps**0.8, eps**0.5)
        limited = self._replace(tol=aim, maxiter=self.maxiter or max(1000, 10 * b.size))
        x, left, steps = limited.refine(product, b)
        if not left <= enough:
            raise ConvergenceError(
                f"{self.method} reached a relative residual of {left:.2g} in {steps} products, not "
                f"{enough:.2g}. The matrix {_NEEDS[self.method]}, or too ill-conditioned for "
                f"{b.dtype} and that many products. Try a larger maxiter, or a direct solve."
            )
        if self.tol is None:
            x = limited._with_small_rows(product, b, x, enough)
        return x.astype(b.dtype)

    def _with_small_rows(
        self, product: Product, b: np.ndarray, x: np.ndarray, tol: float
    ) -> np.ndarray:
        """The norm overlooks equations whose terms are all tiny. Solve again for those alone."""
        rng, before = np.random.default_rng(0), math.inf
        while True:
            residual = b - product(x)
            # Random factors keep a row's terms from cancelling, which shows how large they are.
            terms = abs(b) + abs(product(x * rng.normal(size=b.size)))
            residual = np.where((b != 0) & (abs(residual) > tol * terms), residual, 0)
            if not 0 < (left := abs(residual).max(initial=0)) <= before / 2:
                return x
            x, before = x + self.refine(product, residual)[0], left

    def refine(
        self,
        product: Product,
        b: np.ndarray,
        in_iteration: Product | None = None,
        precondition: Product | None = None,
    ) -> tuple[np.ndarray, float, int]:
        """Return the last x, its relative residual, and the products that it took.

        The residual that an iteration keeps track of drifts from the true one. So this measures
        that, and solves again for what is left, for as long as it helps. SciPy multiplies with
        ``in_iteration`` if that is given, so that a caller can check each step.
        """
        from scipy.linalg import norm  # slow to import
        from scipy.sparse import linalg

        steps = 0

        def counted(v: np.ndarray) -> np.ndarray:
            nonlocal steps
            steps += 1
            return (in_iteration or product)(v)

        A, M = (
            f and linalg.LinearOperator((b.size, b.size), f, dtype=float)
            for f in (counted, precondition)
        )
        x, residual = np.zeros(b.size), b.astype(np.float64)
        scale = left = float(norm(residual, check_finite=False))
        before, tol, maxiter = math.inf, self.tol or 0, self.maxiter or 0
        while tol * scale < left <= before / 2 and steps < maxiter:
            rounds, options = maxiter - steps, {}
            if self.method == "gmres":  # which counts its restarts, and not its products
                # A restart slows it down badly, so keep as large a basis as 128 MiB holds.
                options["restart"] = min(rounds, max(30, 2**24 // b.size))
                rounds //= options["restart"]
            with np.errstate(divide="ignore", invalid="ignore"):
                step = getattr(linalg, self.method)(
                    A, residual / left, rtol=tol * scale / left / 2, maxiter=rounds, M=M, **options
                )[0]
            x += left * step
            residual = b - product(x)
            before, left = left, float(norm(residual, check_finite=False))
        return x, left / scale if scale else 0.0, steps
