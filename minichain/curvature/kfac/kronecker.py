"""A matrix with a Kronecker product on its diagonal for each parameter, and what that tells.

A parameter is seen as a stack of matrices V, one for each group of a convolution. A Kronecker
product multiplies it as ``left @ V @ right``. Its eigenvectors are the outer products of the two
factors' eigenvectors, and its eigenvalues the products of theirs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh, norm

from minichain.backend.arrays import Array
from minichain.backend.device import get_device_from_array, to_cpu
from minichain.curvature.errors import ConvergenceError, NegativeCurvatureError
from minichain.curvature.layout import FlatLayout
from minichain.curvature.solvers.eigen import Eigenpairs

# An eigenvalue within this many rounding errors of zero counts as zero.
_ROUNDINGS = 4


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


def diagonalized(blocks: Sequence[Kronecker], run: Callable[..., Any] = call) -> list[Eigen]:
    """Return each block's eigenvalues and bases. ``run`` calls the function that finds them."""
    # A weight and its bias share a factor, which is diagonalized once.
    factors = {id(x): x for block in blocks for x in block}
    on_host = run(lambda: [_eigh(to_cpu(x)) for x in factors.values()])
    send = get_device_from_array(blocks[0].left).send
    found = {key: [*map(send, pair)] for key, pair in zip(factors, on_host, strict=True)}
    pairs = [(found[id(left)], found[id(right)]) for left, right in blocks]
    return [Eigen(left[1], right[1], _outer(left[0], right[0])) for left, right in pairs]


class BlockDiagonal:
    """The whole matrix. It is K-FAC's ``ClosedForm``."""

    def __init__(self, layout: FlatLayout, blocks: Sequence[Any]) -> None:
        self.layout, self.blocks = layout, blocks
        self._eigen = blocks if isinstance(blocks[0], Eigen) else None

    @property
    def eigen(self) -> Sequence[Eigen]:
        if self._eigen is None:
            self._eigen = diagonalized(self.blocks)
        return self._eigen

    def times(self, v: Array) -> Array:
        return self._blockwise([block.times for block in self.blocks], v)

    def inverse_times(self, b: Array, damping: float) -> Array:
        self._require_positive(damping)
        return self._blockwise([partial(x.inverse_times, damping=damping) for x in self.eigen], b)

    def diagonal(self) -> np.ndarray:
        return to_cpu(self.layout.join([block.diagonal() for block in self.blocks], np.float64))

    def eigs(self, k: int, which: str) -> Eigenpairs:
        values, dtype = self._eigenvalues(), self.layout.dtype
        order = values if which == "smallest" else -values  # none is negative
        chosen = np.argpartition(order, k - 1)[:k]
        chosen = chosen[np.argsort(order[chosen], kind="stable")]
        maps = [lambda v, x=x: x.out_of_basis(v.reshape(x.values.shape)) for x in self.eigen]
        vectors = [self._blockwise(maps, np.eye(1, len(values), i, dtype)[0]) for i in chosen]
        gaps = [norm(self.times(v) - x * v) for x, v in zip(values[chosen], vectors, strict=True)]
        residuals = np.array(gaps, dtype) + 4 * self.layout.eps * values.max()
        return Eigenpairs(values[chosen], np.array(vectors).T, residuals)

    def solve(self, columns: np.ndarray, damping: float) -> np.ndarray:
        self._require_positive(damping)
        self._require_above_rounding(damping)
        return np.array([self.inverse_times(b, damping) for b in columns.T], columns.dtype).T

    def logdet(self, damping: float) -> float:
        self._require_positive(damping, or_zero=True)
        with np.errstate(divide="ignore"):
            logs = np.log(self._eigenvalues().astype(np.float64) + damping)
        if math.isfinite(value := float(logs.sum())):
            self._require_above_rounding(damping)
        return value

    def scaled(self, c: float) -> "BlockDiagonal":
        """Return c times the matrix, which shares its eigenvectors."""
        other = BlockDiagonal(self.layout, [block.scaled(c) for block in self.blocks])
        other._eigen = [block.scaled(c) for block in self.eigen]
        return other

    def _blockwise(self, maps: Iterable[Any], v: Array) -> Array:
        layout = self.layout
        own = layout.device.send(v).astype(self.layout.dtype, copy=False)
        result = layout.xp.empty(layout.size, v.dtype)
        for apply, (place, _, _) in zip(maps, layout.places, strict=True):
            if place.stop > place.start:
                result[place] = apply(own[place]).ravel()
        return get_device_from_array(v).send(result)

    def _eigenvalues(self) -> np.ndarray:
        return to_cpu(self.layout.join([block.values for block in self.eigen]))

    def _ends(self) -> tuple[float, float]:
        values = [block.values for block in self.eigen if block.values.size]
        ends = [float(to_cpu(end)) for x in values for end in (x.min(), x.max())]
        return min(ends), max(ends)

    def _require_positive(self, damping: float, or_zero: bool = False) -> None:
        lowest = damping if damping > 0 else self._ends()[0] + damping
        if lowest < 0 or (lowest == 0 and not or_zero):
            raise NegativeCurvatureError(
                f"With damping={damping:g}, the matrix is not positive definite: its smallest "
                f"eigenvalue is {lowest:.3g}. Pass a positive damping."
            )

    def _require_above_rounding(self, damping: float) -> None:
        """Raise if rounding may have changed a damped eigenvalue by a tenth."""
        (lowest, highest), margin = self._ends(), 10 * _ROUNDINGS
        if lowest + damping >= 2 * margin * np.finfo(self.layout.dtype).eps * highest:
            return  # which spares a closer look
        needs = [margin * _block_noise(x) - to_cpu(x.values) for x in self.eigen if x.values.size]
        if damping < (least := max(x.max() for x in needs)):
            raise ConvergenceError(
                f"With damping={damping:g}, an eigenvalue is lost in the rounding of larger ones. "
                f"Raise damping to {1.1 * least:.2g}, standardize the inputs, or use float64."
            )


def _outer(left: Array, right: Array) -> Array:
    return left[:, :, None] * right[:, None]


def is_finite(block: Iterable[Array]) -> bool:
    return all(x is None or np.isfinite(to_cpu(x)).all() for x in block)


# Eigenvalues, and the rounding errors in them


def _eigh(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if factor.ndim == 2:
        return factor, None
    values, vectors = zip(*map(_eigenpairs, factor), strict=True)
    return np.stack(values), np.stack(vectors)


def _eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A factor is often singular, so an eigenvalue that is only rounding becomes zero."""
    scales = np.sqrt(matrix.diagonal())
    working = matrix.astype(np.float64) if _are_uneven(scales) else matrix
    # SciPy's, because NumPy's works in float64 whatever it is given.
    values, vectors = eigh(working, driver="evd", check_finite=False)
    values[values <= _ROUNDINGS * _noise(scales, vectors, values[-1])] = 0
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


def _block_noise(eigen: Eigen) -> np.ndarray:
    """Return how far rounding in the factors may have moved each eigenvalue."""
    values, diagonal = to_cpu(eigen.values), to_cpu(eigen.diagonal())
    noise = np.zeros(values.shape)
    for basis, across in (eigen.left, 1), (eigen.right, 0):
        for group, vectors in enumerate(() if basis is None else to_cpu(basis)):
            # Summed across the other factor, the block is a multiple of this one.
            block, scales = values[group], np.sqrt(diagonal[group].sum(across))
            own = _noise(scales, vectors, block.sum(across).max())
            shares = block.sum(1 - across, keepdims=True) / (block.sum() or 1)
            noise[group] += np.expand_dims(own, across) * shares
    return noise
