"""The trace and the diagonal, as averages over random vectors (Hutchinson's estimator).

For a vector z of random signs, z_i (H z)_i is H_ii plus the rest of row i with random signs,
which is 0 on average.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from minichain.curvature.solvers.matrix import Matrix, Operator


class Estimate(NamedTuple):
    """A mean of random samples, as a float or an array.

    The truth is within two ``stderr`` of ``value`` about 95% of the time.
    """

    #: The mean.
    value: Any
    #: Its standard error, which falls as the square root of the number of samples,
    #: down to the error that they share.
    stderr: Any

    def __str__(self) -> str:
        if np.ndim(self.value):
            return repr(self)
        return f"{self.value:.5g} +/- {self.stderr:.2g}"


def trace(operator: Operator, samples: int, rng: np.random.Generator) -> Estimate:
    with Matrix(operator, "trace", samples) as matrix:
        rounding = typical_rounding(matrix).sum(dtype=np.float64)
        probes = (matrix.random_signs(rng) for _ in range(samples))
        mean = average((z * Hz).sum(dtype=np.float64) for z, Hz in matrix.with_products(probes))
        return widened(mean, samples, rounding)


def diagonal(operator: Operator, samples: int, rng: np.random.Generator) -> Estimate:
    with Matrix(operator, "diagonal", samples) as matrix:
        rounding = typical_rounding(matrix)
        probes = (matrix.random_signs(rng) for _ in range(samples))
        return widened(average(z * Hz for z, Hz in matrix.with_products(probes)), samples, rounding)


def average(samples: Iterable[Any]) -> Estimate:
    """Welford's running mean, which stores no samples and loses no digits to cancellation."""
    count, mean, squares = 0, 0.0, 0.0
    for count, sample in enumerate(samples, 1):
        sample = np.asarray(sample, np.float64)
        surprise = sample - mean
        mean = mean + surprise / count
        squares = squares + surprise * (sample - mean)
    stderr = np.sqrt(squares / (count * (count - 1))) if count > 1 else mean * np.nan
    return Estimate(mean, stderr) if np.ndim(mean) else Estimate(float(mean), float(stderr))


def widened(estimate: Estimate, samples: int, shared: Any = 0.0) -> Estimate:
    """Count what the spread of the samples leaves out.

    That spread is itself a guess, which Student's t allows for. And an error that all samples
    share, such as rounding, does not show in it.
    """
    stderr = np.hypot(estimate.stderr * stdtrit(samples - 1, ndtr(2)) / 2, shared)
    return Estimate(estimate.value, stderr if np.ndim(stderr) else float(stderr))


def typical_rounding(matrix: Matrix) -> np.ndarray:
    """Return the error in each entry of a product with random signs."""
    return matrix.operator.rounding_errors(matrix.random_signs(np.random.default_rng(0))[None])[0]
