"""Arrays of a batch as one matrix, with a row for each example."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.device import to_cpu
from minichain.core.variable import Variable
from minichain.curvature.term import Parts


class Rows:
    """Each Variable is cut evenly along its first axis. If one cannot be, there is one row.

    That the rows are really independent examples is only a guess, which :meth:`scales` can test.
    """

    def __init__(self, variables: Sequence[Variable], count: int) -> None:
        self._types = [(x.shape, x.dtype) for x in variables]
        self.count = count if all(divides(count, x.shape) for x in variables) else 1
        self._widths = [x.size // self.count for x in variables]
        #: The columns at which one Variable ends and the next begins.
        self.edges = list(accumulate(self._widths[:-1]))
        self.width, self.xp = sum(self._widths), variables[0].xp
        self.dtype = np.result_type(np.float32, *(x.dtype for x in variables))
        self.eps = max(float(np.finfo(x.dtype).eps) for x in variables)

    def join(self, parts: Parts) -> Array:
        """Return the matrix. None stands for zeros."""
        blocks = [
            self.xp.zeros((self.count, n), self.dtype) if x is None else x.reshape(self.count, n)
            for x, n in zip(parts, self._widths, strict=True)
        ]
        return self.xp.concatenate(blocks, axis=1).astype(self.dtype, copy=False)

    def split(self, matrix: Array) -> list[Array]:
        """Cut a matrix into arrays like the Variables."""
        parts, start = [], 0
        for (shape, dtype), n in zip(self._types, self._widths, strict=True):
            parts.append(matrix[:, start : start + n].reshape(shape).astype(dtype, copy=False))
            start += n
        return parts

    def unit(self, k: int) -> Array:
        """Return ones in column k, and zeros elsewhere."""
        matrix = self.xp.zeros((self.count, self.width), self.dtype)
        matrix[:, k] = 1
        return matrix

    def probe(self) -> Array:
        """Return a matrix with no pattern, for testing a linear map."""
        return self._sent(np.random.default_rng(0).random((self.count, self.width), "f") - 0.5)

    def scales(self) -> Array:
        """Return a column of distinct numbers, one to multiply each row by.

        If a linear map keeps the examples apart, scaling before it is the same as scaling after.
        """
        spread = np.linspace(1, 2, self.count) * (-1) ** np.arange(self.count)
        return self._sent(np.random.default_rng(0).permutation(spread)[:, None])

    def agree(self, a: Array, b: Array, size: Array = None) -> bool:
        """Compare each Variable's columns apart, so that a large one hides no fault in another."""
        parts = (self.xp.split(x, self.edges, 1) for x in (a, b, a if size is None else size))
        return all(agree(x, y, 32 * self.eps, z) for x, y, z in zip(*parts, strict=True))

    def _sent(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array.astype(self.dtype, copy=False))


def divides(count: int, shape: Sequence[int]) -> bool:
    """Whether an array of this shape can hold that many examples, one after another."""
    return count == 1 or (count > 0 and bool(shape) and shape[0] % count == 0)


def agree(a: Array, b: Array, tolerance: float, size: Any = None) -> bool:
    """Whether two arrays are equal but for rounding, relative to ``size`` or else to a."""
    return largest(a - b) <= tolerance * largest(a if size is None else size) < math.inf


def largest(array: Array) -> float:
    return float(to_cpu(get_array_module(array).abs(array).max())) if array.size else 0.0
