"""What users can ask of a matrix that is known only by its products.

Each method checks its arguments on every rank, and then has rank 0 do the work.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array
from minichain.backend.device import get_device_from_array, to_cpu
from minichain.curvature import eigen, estimates, preconditioners, rounding
from minichain.curvature.density import Density, density
from minichain.curvature.eigen import Eigenpairs
from minichain.curvature.errors import (
    ConvergenceError,
    require_choice,
    require_count,
    require_damping,
    require_room,
    require_tolerance,
)
from minichain.curvature.estimates import Estimate
from minichain.curvature.matrix import Matrix
from minichain.curvature.products import Products
from minichain.curvature.progress import Progress
from minichain.curvature.solve import solve, solve_columns
from minichain.curvature.starts import Starts
from minichain.curvature.xtrace import xtrace

T = TypeVar("T")

#: Each estimator of the trace, and the fewest products that give it an error bar.
TRACES = {"hutchinson": (estimates.trace, 2), "xtrace": (xtrace, 8)}


class Methods(Products):
    """Eigenvalues, trace, diagonal, spectrum and inverse."""

    def eigs(
        self,
        k: int = 1,
        which: str = "largest",
        *,
        tol: float | None = None,
        maxiter: int = 10_000,
        seed: int | None = 0,
        memory_budget: float | None = None,
    ) -> Eigenpairs:
        """Return the k most extreme eigenvalues, with eigenvectors and residuals.

        Args:
            k: How many. A repeated eigenvalue counts as often as it is repeated.
            which: "largest", "smallest" (the most negative) or "magnitude".
            tol: The residual to aim for, relative to an eigenvalue's size plus the typical
                size of all. By default 2e-5 in float32 and 4e-11 in float64.
            maxiter: The most products to spend before raising :class:`ConvergenceError`.
            seed: For the random start.
            memory_budget: The bytes that the basis may take. With fewer it needs more
                products. By default 1 GiB, or 2k + 3 vectors if that is more.

        >>> x = minichain.Variable(np.array([1.0, -3.0, 2.0]))
        >>> H = minichain.curvature.Hessian(lambda: F.sum(x**3), [x])
        >>> H.eigs(2).values, H.eigs(2, "magnitude").values
        (array([12.,  6.]), array([-18.,  12.]))
        """
        with self._ranks.together():
            tol = self._eps ** (2 / 3) if tol is None else tol
            require_tolerance("tol", tol)
            require_count("maxiter", maxiter, 1)
            require_count("k", k, 1)
            if k > self.shape[0]:
                raise ValueError(f"k is {k}, but there are only {self.shape[0]} eigenvalues")
            require_choice("which", which, eigen.ENDS)
            with self._matrix("eigs", limit=maxiter) as matrix:
                capacity, rng = eigen.capacity_for(matrix, k, memory_budget), self._generator(seed)
                work = partial(eigen.eigs, matrix, k, which, tol, capacity, rng)
                return self._ranks.drive(f"eigs({k}, {which!r})", work)

    def trace(
        self, samples: int = 100, seed: int | None = None, *, method: str = "hutchinson"
    ) -> Estimate:
        """Estimate the sum of the eigenvalues, from ``samples`` products.

        Args:
            samples: How many products to spend.
            seed: For the random vectors.
            method: "hutchinson" averages over random signs. "xtrace" adds up the largest
                eigenvalues exactly and samples only the rest. It is far nearer where a few
                eigenvalues dominate, and stores ``samples / 2`` vectors.

        >>> x = minichain.Variable(np.ones(300))
        >>> H = minichain.curvature.Hessian(lambda: F.sum(x) ** 2, [x])
        >>> trace = H.trace(seed=0)
        >>> abs(trace.value - 600) < 2 * trace.stderr
        True
        >>> round(H.trace(10, method="xtrace").value, 6)
        600.0
        """
        with self._matrix("trace", samples) as matrix:
            require_choice("method", method, TRACES)
            estimator, least = TRACES[method]
            require_count("samples", samples, least)
            work = partial(estimator, matrix, samples, self._generator(seed))
            return self._ranks.drive(f"trace({samples}, {method!r})", work)

    def diagonal(
        self, samples: int = 100, seed: int | None = None, *, exact: bool = False
    ) -> Estimate:
        """Estimate the diagonal from random signs, with a standard error for each entry.

        With ``exact``, which the Gauss-Newton and Fisher matrices offer, compute it instead.
        The standard errors are then 0.
        """
        if exact:
            with self._ranks.together():
                value = to_cpu(self._ranks.everywhere(self, "_exact_diagonal")).astype(np.float64)
            return Estimate(value, np.zeros_like(value))
        with self._matrix("diagonal", samples) as matrix:
            require_count("samples", samples, 2)
            work = partial(estimates.diagonal, matrix, samples, self._generator(seed))
            return self._ranks.drive(f"diagonal({samples})", work)

    def density(
        self,
        steps: int = 80,
        samples: int = 10,
        seed: int | None = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Density:
        """Estimate how all the eigenvalues are distributed, by stochastic Lanczos quadrature.

        Args:
            steps: Products for each random start. More resolve finer detail.
            samples: Random starts. More shrink the standard errors.
            seed: For those starts.
            checkpoint: A file to save the run in: every minute, on Ctrl-C or an error, and at
                the end. If it exists, the run goes on from there, to the same result.
        """
        with self._ranks.together():
            require_count("steps", steps, 1)
            require_count("samples", samples, 1)
            with self._matrix("density", steps * samples) as matrix:
                rng = self._generator(seed)

                def work() -> Density:
                    starts = Starts(matrix, steps, rng, checkpoint, is_seeded=seed is not None)
                    return density(starts.finish(samples), steps, matrix.size)

                return self._ranks.drive(f"density({steps}, {samples})", work)

    def solve(
        self,
        b: Array,
        damping: float = 0.0,
        *,
        tol: float | None = None,
        maxiter: int = 10_000,
        preconditioner: Any = None,
    ) -> Array:
        """Return x with ``H @ x + damping * x = b``, by conjugate gradients.

        Args:
            b: A flat vector, or a matrix of them as columns.
            damping: Added to every eigenvalue.
            tol: The measured residual is at most this share of b's norm. By default
                3e-4 in float32 and 1e-8 in float64.
            maxiter: The most steps for each column.
            preconditioner: Something like H that is cheap to invert, which saves steps and
                leaves the answer as it is: a curvature operator such as K-FAC, a matrix, or
                a vector for a diagonal. It gets the same damping. Or else, as SciPy's ``M``,
                a function or another ``LinearOperator`` that applies the damped inverse.

        Raises:
            NegativeCurvatureError: A step found the damped matrix not positive definite.
            ConvergenceError: The residual did not fall to ``tol``, or rounding in the
                products is larger than that.

        >>> x = minichain.Variable(np.array([1.0, 2.0]))
        >>> H = minichain.curvature.Hessian(lambda: F.sum(x**4), [x])
        >>> H.solve(H.gradient)  # Newton's step
        array([0.33333333, 0.66666667])
        """
        with self._matrix("solve") as matrix:
            tol = math.sqrt(matrix.eps) if tol is None else tol
            require_tolerance("tol", tol)
            require_count("maxiter", maxiter, 1)
            b = self._layout.checked(b, "b", columns=True)
            columns = to_cpu(b).reshape(matrix.size, -1)
            require_damping(damping)
            if not np.isfinite(columns).all():
                raise ValueError("b must be finite")
            columns = self._ranks.agreed("vectors", columns)
            damping = self._ranks.agreed("damping", np.array([damping], np.float64)).item()

            def work() -> np.ndarray:
                inverse = preconditioners.inverse(preconditioner, matrix, damping)
                return solve_columns(matrix, columns, damping, tol, maxiter, inverse)

            x = self._ranks.drive("solve", work)
            return get_device_from_array(b).send(x.reshape(b.shape))

    def dense(self, max_size: int = 5000) -> np.ndarray:
        """Return the whole matrix, unless it has more than ``max_size`` rows."""
        n = self.shape[0]
        with self._matrix("dense", n) as matrix:
            require_room(n, self.dtype, max_size, "eigs, trace or density, which never store it")
            return self._ranks.drive("dense", matrix.dense)

    def drive(self, function: Callable[[], T]) -> T:
        """Call ``function()`` on rank 0 alone, and return its result on every rank.

        Meanwhile the other ranks serve whatever it asks of the operators and objectives
        that have this one's ``comm``. Use it for a solver of your own, or one of SciPy's.
        Without ``comm`` it is a plain call.
        """
        return self._ranks.drive("drive", function)

    # What a subclass may know better

    def _exact_diagonal(self) -> Array:
        """Return the diagonal as a flat vector. Every rank calls it."""
        raise ValueError(
            f"{type(self).__name__} has no exact diagonal cheaper than a product for each entry. "
            "Leave out exact=True for an estimate, use dense().diagonal(), or use GaussNewton."
        )

    def _inverse_times(self, b: np.ndarray, damping: float) -> Array:
        """Solve as a preconditioner, for one flat vector. Only rank 0 calls it."""
        with self._matrix("preconditioning") as matrix:
            return solve(matrix, b, damping, math.sqrt(matrix.eps), 10_000)

    def _precise_times(self, v: np.ndarray) -> np.ndarray:
        """Multiply with less rounding than ``_times``, if there is a way."""
        return self._times(v)

    def _errors(self, vs: np.ndarray) -> np.ndarray:
        """Return about how large the rounding error is in each entry of each row's product."""
        return rounding.by_multiples(self._finite_times, vs)

    # Lending the operator to a numerical method

    @property
    def _eps(self) -> float:
        return self._layout.eps

    def _finite_times(self, v: np.ndarray) -> np.ndarray:
        return _finite(self._times(v))

    @contextmanager
    def _matrix(
        self, task: str, total: int | None = None, limit: float = math.inf
    ) -> Iterator[Matrix]:
        """Lend the operator to a numerical method, and count its products."""

        def counted(multiply: Callable[[np.ndarray], np.ndarray], v: np.ndarray) -> np.ndarray:
            if bar.count >= limit:
                raise ConvergenceError(
                    f"{task} did not converge in {limit} products, as happens where eigenvalues "
                    "crowd together. Raise tol, maxiter or memory_budget, or look at H.density()."
                )
            product = _finite(multiply(v))
            bar.step()
            return product

        def times_rows(vs: np.ndarray) -> np.ndarray:
            products = _finite(np.array([*self._times_rows(vs)]))
            for _ in products:
                bar.step()
            return products

        with self._ranks.together(), Progress(self._shows_progress, task, "products", total) as bar:
            times, precise = partial(counted, self._times), partial(counted, self._precise_times)
            size, eps = self._layout.size, self._eps
            yield Matrix(
                times,
                size,
                self.dtype,
                eps,
                self._errors,
                precise,
                times_rows,
                self._block,
                bar.skip,
            )

    def _generator(self, seed: Any) -> np.random.Generator:
        seed = random.new_key() if seed is None else seed
        return np.random.default_rng(self._ranks.of_first(seed))


def _finite(product: np.ndarray) -> np.ndarray:
    if not np.isfinite(product).all():
        raise FloatingPointError(
            "A product is infinite or NaN: it overflowed, or the loss has no second "
            "derivative here. With config.debug on, H.refresh() and a product say where."
        )
    return product
