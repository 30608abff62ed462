"""One parameter's block of a factored matrix.

The parameter is seen as a stack of matrices V, one for each group of a convolution. A Kronecker
product multiplies it as ``left @ V @ right``. Its eigenvectors are the outer products of the two
factors' eigenvectors, and its eigenvalues the products of theirs.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh

from minichain.backend.arrays import Array, Shape, get_array_module
from minichain.backend.device import to_cpu

#: An eigenvalue within this many rounding errors of zero counts as zero.
ROUNDINGS = 4


class Kronecker(NamedTuple):
    """Each factor is a stack of symmetric matrices, or of their diagonals if that is all."""

    left: Array
    right: Array

    def times(self, v: Array) -> Array:
        left, right = self
        v = v.reshape(*left.shape[:2], -1)
        v = left @ v if left.ndim == 3 else left[:, :, None] * v
        return v @ right if right.ndim == 3 else v * right[:, None]

    def diagonal(self) -> Array:
        return _outer(*(x.diagonal(0, 1, 2) if x.ndim == 3 else x for x in self))

    def scaled(self, c: float) -> "Kronecker":
        return self._replace(left=c * self.left)

    @staticmethod
    def fits(param: Shape, *shapes: Any) -> bool:
        """Whether arrays of these shapes make a block for a parameter of that shape."""
        if not all(x and len(x) in (2, 3) and x[1] == x[-1] for x in shapes):
            return False
        left, right = shapes
        is_dense = 3 in (len(left), len(right))
        return left[0] == right[0] and _is_cut(param, is_dense, left[0], left[1], right[1])


class Eigen(NamedTuple):
    """A block as its eigenvalues, shaped like V, and the two bases. None is the standard one."""

    left: Array
    right: Array
    values: Array

    def times(self, v: Array) -> Array:
        return self.out_of_basis(self.values * self.into_basis(v))

    def inverse_times(self, v: Array, damping: float) -> Array:
        return self.out_of_basis(self.into_basis(v) / (self.values + damping))

    def into_basis(self, v: Array) -> Array:
        v = v.reshape(self.values.shape)
        v = v if self.left is None else self.left.swapaxes(1, 2) @ v
        return v if self.right is None else v @ self.right

    def out_of_basis(self, v: Array) -> Array:
        v = v if self.left is None else self.left @ v
        return v if self.right is None else v @ self.right.swapaxes(1, 2)

    def diagonal(self) -> Array:
        squares = [None if x is None else x * x for x in (self.left, self.right)]
        return Eigen(*squares, self.values).out_of_basis(self.values)  # type: ignore[call-arg]

    def scaled(self, c: float) -> "Eigen":
        return self._replace(values=c * self.values)

    def noise(self) -> np.ndarray:
        """Return how far rounding in the factors may have moved each eigenvalue."""
        values, diagonal = to_cpu(self.values), to_cpu(self.diagonal())
        noise = np.zeros(values.shape)
        for basis, across in (self.left, 1), (self.right, 0):
            for group, vectors in enumerate(() if basis is None else to_cpu(basis)):
                # Summed across the other factor, the block is a multiple of this one.
                block, scales = values[group], np.sqrt(diagonal[group].sum(across))
                own = _noise(scales, vectors, block.sum(across).max())
                shares = block.sum(1 - across, keepdims=True) / (block.sum() or 1)
                noise[group] += np.expand_dims(own, across) * shares
        return noise

    @staticmethod
    def fits(param: Shape, *shapes: Any) -> bool:
        left, right, values = shapes
        if not values or len(values) != 3:
            return False
        pairs = zip((left, right), values[1:], strict=True)
        are_square = all(x in (None, (values[0], n, n)) for x, n in pairs)
        return are_square and _is_cut(param, (left, right) != (None, None), *values)


def _is_cut(param: Shape, is_dense: bool, groups: int, rows: int, columns: int) -> bool:
    """A layer's V has the parameter's rows. That bounds the size of its factors."""
    is_whole = groups * rows * columns == math.prod(param)
    return is_whole and (not is_dense or (groups * rows,) == param[:1])


def diagonalized(blocks: list[Kronecker]) -> list[Eigen]:
    """A weight and its bias share a factor, which is diagonalized once."""
    factors = {id(x): x for block in blocks for x in block}
    found = {key: _eigh(x) for key, x in factors.items()}
    pairs = [(found[id(left)], found[id(right)]) for left, right in blocks]
    return [Eigen(left[1], right[1], _outer(left[0], right[0])) for left, right in pairs]


def _eigh(factor: Array) -> tuple[Array, Array]:
    if factor.ndim == 2:
        return factor, None
    values, vectors = map(np.stack, zip(*map(_eigenpairs, to_cpu(factor)), strict=True))
    xp = get_array_module(factor)
    return xp.asarray(values), xp.asarray(vectors)


def _eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A factor is often singular, so an eigenvalue that is only rounding becomes zero."""
    scales = np.sqrt(matrix.diagonal())
    working = matrix.astype(np.float64) if _are_uneven(scales) else matrix
    # SciPy's, because NumPy's works in float64 whatever it is given.
    values, vectors = eigh(working, driver="evd", check_finite=False)
    values[values <= ROUNDINGS * _noise(scales, vectors, values[-1])] = 0
    return values.astype(matrix.dtype, copy=False), vectors.astype(matrix.dtype, copy=False)


def _are_uneven(scales: np.ndarray) -> bool:
    """eigh errs in proportion to the largest eigenvalue, which drowns a far smaller feature."""
    return bool(((scales > 0) & (scales < 0.01 * scales.max())).any())


def _noise(scales: np.ndarray, vectors: np.ndarray, largest: float) -> np.ndarray:
    """Return the rounding error in each eigenvalue of a factor whose diagonal is scales ** 2."""
    eps, finest = np.finfo(scales.dtype).eps, np.finfo(np.float64).eps
    if eps == finest or not _are_uneven(scales):
        return np.full(len(scales), eps * largest)
    # Entry ij has itself been rounded, in proportion to scales[i] * scales[j].
    return finest * largest + eps * np.minimum((scales @ abs(vectors)) ** 2, largest)


def _outer(left: Array, right: Array) -> Array:
    return left[:, :, None] * right[:, None]
