"""The trace by XTrace (Epperly, Tropp and Webber, 2024).

The products with some random probes span a space that nearly holds the largest eigenvectors.
The trace inside it is computed exactly, and one more probe samples the small rest. Each probe
takes that last role in turn, with the space of all the others, so that none is wasted.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

from minichain.curvature.solvers import long_vectors
from minichain.curvature.solvers.estimates import Estimate, average, typical_rounding, widened
from minichain.curvature.solvers.matrix import Matrix, Operator


def xtrace(operator: Operator, samples: int, rng: np.random.Generator) -> Estimate:
    with Matrix(operator, "trace", samples) as matrix:
        rounding = typical_rounding(matrix).sum(dtype=np.float64)
        if samples >= matrix.size:
            return Estimate(float(matrix.dense().trace(dtype=np.float64)), float(rounding))
        sketch = _Sketch(matrix, samples // 2, rng)
    singles, pairs = sketch.estimates()
    value, stderr = average(singles)
    rounding += 4 * matrix.eps * abs(sketch.inside.diagonal()).sum()
    if stderr > rounding:  # or else the space holds the whole matrix
        # The estimates share their probes, so their spread is not all of the error. The covariance
        # of two is the mean product of how far each moves when it loses the other's probe.
        moves = singles[:, None] - pairs
        covariance = (moves * moves.T).sum() / (len(moves) * (len(moves) - 1))
        # It is positive as a rule, so a negative one shows how far off this guess can be.
        stderr = np.sqrt(stderr**2 + abs(covariance))
    return widened(Estimate(value, stderr), len(singles), rounding)


class _Sketch:
    """The probes and their products, in an orthonormal basis Q of the products."""

    def __init__(self, matrix: Matrix, count: int, rng: np.random.Generator) -> None:
        keys = rng.integers(2**63, size=count)

        def probes() -> Iterator[np.ndarray]:  # drawn twice, to halve the memory
            for key in keys:
                yield np.random.default_rng(key).standard_normal(matrix.size, matrix.dtype)

        self._size, rows = matrix.size, np.empty((count, matrix.size), matrix.dtype)
        #: For each probe z: z^T z and z^T H z.
        self._lengths, self._forms = np.empty((2, count))
        for i, (z, Hz) in enumerate(matrix.with_products(probes())):
            rows[i], self._lengths[i], self._forms[i] = (
                Hz,
                long_vectors.inner(z, z),
                long_vectors.inner(z, Hz),
            )
        Q, R = qr(rows.T, overwrite_a=True, mode="economic", check_finite=False)
        #: Q^T H Q, and a row for each probe of Q^T z and of Q^T H z.
        inside = np.array([long_vectors.inner(Q.T, Hq) for _, Hq in matrix.with_products(Q.T)])
        self.inside = (inside + inside.T) / 2
        self._probes = np.array([long_vectors.inner(Q.T, z) for z in probes()])
        self._products = R.T.astype(np.float64)
        # Row i of R's inverse is normal to every product but the i-th. R may be singular.
        U, sizes, Vt = np.linalg.svd(self._products)
        floor = matrix.eps * sizes[0] or 1.0
        self._normals = _unit(U * (floor / np.maximum(sizes, floor)) @ Vt)

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each probe's estimate, and at [i, j] what that of i would be without probe j."""
        count = len(self._normals)
        singles, pairs = np.empty(count), np.empty((count, count))
        for i, normal in enumerate(self._normals):
            others = np.arange(count) != i
            seconds = self._normals[others]
            for _ in range(2):  # since they may be nearly parallel
                seconds = _unit(seconds - np.outer(seconds @ normal, normal))
            singles[i] = pairs[i, i] = self._without(i, normal[None, None])[0]
            pairs[i, others] = self._without(i, np.stack(np.broadcast_arrays(normal, seconds), 1))
        return singles, pairs

    def _without(self, i: int, dropped: np.ndarray) -> np.ndarray:
        """Return probe i's estimate for each set of orthonormal rows that is dropped from Q."""
        A, z = self.inside, self._probes[i]
        exact = A.trace() - (np.tensordot(dropped, A, 1) * dropped).sum(axis=(1, 2))
        # The probe's part in the space, and the Rayleigh quotient of what remains of it.
        part = z - np.einsum("sd,sdc->sc", dropped @ z, dropped)
        form = self._forms[i] - 2 * part @ self._products[i] + ((part @ A) * part).sum(axis=1)
        quotient = form / (self._lengths[i] - (part * part).sum(axis=1))
        return exact + (self._size - len(A) + dropped.shape[1]) * quotient


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
