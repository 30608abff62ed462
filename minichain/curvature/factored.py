"""A matrix that is stored as a block for each parameter, and answers from those blocks."""

import copy
import json
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from minichain.backend.arrays import Array
from minichain.backend.device import get_device_from_array, to_cpu
from minichain.core.observer import refuse_recording
from minichain.curvature import eigen
from minichain.curvature.eigen import Eigenpairs
from minichain.curvature.errors import (
    ConvergenceError,
    NegativeCurvatureError,
    require_bytes,
    require_choice,
    require_count,
    require_damping,
    require_tolerance,
)
from minichain.curvature.estimates import Estimate
from minichain.curvature.kronecker import ROUNDINGS, Eigen, Kronecker, diagonalized
from minichain.curvature.layout import Layout, Params
from minichain.curvature.methods import TRACES, Methods
from minichain.curvature.multiples import FactoredMultiple
from minichain.curvature.operator import CurvatureOperator
from minichain.curvature.owners import serialize_owners
from minichain.curvature.ranks import OneProcess
from minichain.serializers.npz import File, load_npz, save_npz
from minichain.serializers.protocol import AbstractSerializer, CheckpointError, Deserializer

FORMAT_VERSION = 2

#: The check of each option that steers an iteration. It changes nothing here, but must make sense.
_STEERING: dict[str, Callable[[str, Any], None]] = {
    "tol": require_tolerance,
    "maxiter": partial(require_count, least=1),
    "samples": partial(require_count, least=1),
    "memory_budget": require_bytes,
    "method": partial(require_choice, choices=TRACES),
}


class Factored(CurvatureOperator):
    """What :class:`KFAC` and :class:`EKFAC` have in common.

    It keeps no graph, so it stays the same matrix when the params move on. Its methods take the
    arguments of :class:`CurvatureOperator`'s, but need none that steers an iteration.
    """

    _Block: ClassVar[Any]

    def _adopt(self, blocks: list[Any], loss: float, gradient: Array) -> None:
        LinearOperator.__init__(self, self._layout.dtype, (self._layout.size, self._layout.size))
        self._stored, self._value, self._gradient = blocks, loss, gradient
        self._diagonalized = blocks if self._Block is Eigen else None

    @property
    def _eigen(self) -> list[Eigen]:
        if self._diagonalized is None:
            self._diagonalized = diagonalized(self._stored)
        return self._diagonalized

    @property
    def loss(self) -> float:
        """The loss over all the data, where the operator was built."""
        return self._value

    @property
    def gradient(self) -> Array:
        """Its gradient there, as a new flat vector on the params' device."""
        return self._gradient.copy()

    # Products

    def _blockwise(self, maps: Iterable[Any], v: Array) -> Array:
        refuse_recording("multiplies by a curvature operator")
        layout = self._layout
        own = layout.device.send(v).astype(self.dtype, copy=False)
        result = layout.xp.empty(layout.size, v.dtype)
        for apply, (place, _, _) in zip(maps, layout.places, strict=True):
            if place.stop > place.start:
                result[place] = apply(own[place]).ravel()
        return get_device_from_array(v).send(result)

    def _times(self, v: Array) -> Array:
        return self._blockwise([block.times for block in self._stored], v)

    def _inverse_times(self, b: Array, damping: float) -> Array:
        self._require_positive(damping)
        maps = [lambda v, block=block: block.inverse_times(v, damping) for block in self._eigen]
        return self._blockwise(maps, b)

    _block, _times_rows, _errors = Methods._block, Methods._times_rows, Methods._errors

    def _kind_of_multiple(self) -> type[FactoredMultiple]:
        return FactoredMultiple

    def _scaled(self, c: float) -> Self:
        """Return a copy with c times the blocks, which shares their eigenvectors."""
        other = copy.copy(self)
        other._diagonalized = [block.scaled(c) for block in self._eigen]
        other._stored = [block.scaled(c) for block in self._stored]
        return other

    # What the blocks tell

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
        """Return the k most extreme eigenvalues, with eigenvectors and measured residuals."""
        _require_sense(tol=tol, maxiter=maxiter, memory_budget=memory_budget)
        require_count("k", k, 1)
        if k > self.shape[0]:
            raise ValueError(f"k is {k}, but there are only {self.shape[0]} eigenvalues")
        require_choice("which", which, eigen.ENDS)
        return self._ranks.drive("eigs", lambda: self._eigs(k, which))

    def _eigs(self, k: int, which: str) -> Eigenpairs:
        values = self._eigenvalues()
        order = values if which == "smallest" else -values  # none is negative
        chosen = np.argpartition(order, k - 1)[:k]
        chosen = chosen[np.argsort(order[chosen], kind="stable")]
        maps = [lambda v, x=x: x.out_of_basis(v.reshape(x.values.shape)) for x in self._eigen]
        vectors = [self._blockwise(maps, np.eye(1, len(values), i, self.dtype)[0]) for i in chosen]
        gaps = [norm(self._times(v) - x * v) for x, v in zip(values[chosen], vectors, strict=True)]
        residuals = np.array(gaps, self.dtype) + 4 * self._eps * values.max()
        return Eigenpairs(values[chosen], np.array(vectors).T, residuals)

    def trace(
        self, samples: int = 100, seed: int | None = None, *, method: str = "hutchinson"
    ) -> Estimate:
        """Return the sum of the eigenvalues. It is exact, so its standard error is 0."""
        _require_sense(samples=samples, method=method)
        return Estimate(float(self.diagonal().value.sum()), 0.0)

    def diagonal(
        self, samples: int = 100, seed: int | None = None, *, exact: bool = True
    ) -> Estimate:
        """Return the diagonal. It is exact, so its standard errors are 0."""
        _require_sense(samples=samples)
        value = to_cpu(self._layout.join([x.diagonal() for x in self._stored], np.float64))
        return Estimate(value, np.zeros_like(value))

    def solve(
        self,
        b: Array,
        damping: float = 0.0,
        *,
        tol: float | None = None,
        maxiter: int = 10_000,
        preconditioner: Any = None,
    ) -> Array:
        """Return x with ``K @ x + damping * x = b``, for a flat vector or for each column.

        The damping is added to the eigenvalues themselves, and not to each factor's.

        Raises:
            NegativeCurvatureError: The damped matrix is singular, or not positive definite.
            ConvergenceError: A damped eigenvalue is lost in rounding.
        """
        with self._ranks.together():
            _require_sense(tol=tol, maxiter=maxiter)
            b = self._layout.checked(b, "b", columns=True)
            if not np.isfinite(to_cpu(b)).all():
                raise ValueError("b must be finite")
            columns = self._ranks.agreed("vectors", to_cpu(b).reshape(len(b), -1))
            x = self._ranks.drive("solve", lambda: self._solve(columns, damping))
            return get_device_from_array(b).send(np.array(x, b.dtype).T.reshape(b.shape))

    def _solve(self, columns: np.ndarray, damping: float) -> list[np.ndarray]:
        self._require_positive(damping)
        self._require_above_rounding(damping)
        return [self._inverse_times(b, damping) for b in columns.T]

    def logdet(self, damping: float = 0.0) -> float:
        """Return the logarithm of the determinant of ``K + damping * I``: -inf if that is singular.

        Raises:
            NegativeCurvatureError: The damping makes an eigenvalue negative.
            ConvergenceError: A damped eigenvalue is lost in rounding.
        """

        def work() -> float:
            self._require_positive(damping, or_zero=True)
            with np.errstate(divide="ignore"):
                logs = np.log(self._eigenvalues().astype(np.float64) + damping)
            if math.isfinite(value := float(logs.sum())):
                self._require_above_rounding(damping)
            return value

        return self._ranks.drive("logdet", work)

    def _require_above_rounding(self, damping: float) -> None:
        """Raise if rounding may have changed a damped eigenvalue by a tenth."""
        (lowest, highest), margin = self._ends(), 10 * ROUNDINGS
        if lowest + damping >= 2 * margin * np.finfo(self.dtype).eps * highest:
            return  # which spares a closer look
        needs = [margin * x.noise() - to_cpu(x.values) for x in self._eigen if x.values.size]
        if damping < (least := max(x.max() for x in needs)):
            raise ConvergenceError(
                f"With damping={damping:g}, an eigenvalue is lost in the rounding of larger ones. "
                f"Raise damping to {1.1 * least:.2g}, standardize the inputs, or use float64."
            )

    def _eigenvalues(self) -> np.ndarray:
        return to_cpu(self._layout.join([block.values for block in self._eigen]))

    def _ends(self) -> tuple[float, float]:
        values = [block.values for block in self._eigen if block.values.size]
        ends = [float(to_cpu(end)) for x in values for end in (x.min(), x.max())]
        return min(ends), max(ends)

    def _require_positive(self, damping: float, or_zero: bool = False) -> None:
        require_damping(damping)
        lowest = damping if damping > 0 else self._ends()[0] + damping
        if lowest < 0 or (lowest == 0 and not or_zero):
            raise NegativeCurvatureError(
                f"With damping={damping:g}, the matrix is not positive definite: its smallest "
                f"eigenvalue is {lowest:.3g}. Pass a positive damping."
            )

    # How products are computed

    @property
    def keeps_graphs(self) -> bool:
        """False: the factors are all that is kept."""
        return False

    @property
    def fallback_reason(self) -> None:
        """None: a product needs no graph, so there is nothing to replay."""

    def program(self) -> str:
        """Return the arrays that each parameter's block is made of, as text."""
        return "\n".join(
            f"{name}: "
            + ", ".join(f"{k} {x.shape}" for k, x in block._asdict().items() if x is not None)
            for name, block in zip(self._layout.names, self._stored, strict=True)
        )

    # Files

    def save(self, file: File) -> None:
        """Save the factors, with the loss and the gradient, to a path or an open binary file.

        With ``comm``, only rank 0 need do so.
        """
        save_npz(file, self, compression=False)

    @classmethod
    def load(cls, file: File, params: Params) -> Self:
        """Return the operator that :meth:`save` wrote, with the dtype and device of ``params``.

        Raises:
            CheckpointError: The file is damaged or foreign, or was saved for other params.
        """
        self = cls.__new__(cls)
        self._layout, self._ranks, self.progress = Layout(params), OneProcess(), True
        blank = cls._Block(*[None] * len(cls._Block._fields))
        self._adopt([blank] * len(self.params), math.nan, None)
        load_npz(file, self)
        return self

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load, as ``save_npz`` and ``load_npz`` do."""
        layout, name = self._layout, "KFAC" if self._Block is Kronecker else "EKFAC"
        shapes = json.dumps([x.shape for x in layout.variables])
        version = serializer.rebind("factors_version", FORMAT_VERSION)
        if version not in range(1, FORMAT_VERSION + 1):
            raise CheckpointError(
                f"its factors_version is {version}, and this minichain reads 1 to {FORMAT_VERSION}"
            )
        for key, expected in ("operator", name), ("shapes", shapes):
            if (found := serializer.rebind(key, expected)) != expected:
                raise CheckpointError(f"its {key} is {found!s:.150}, but {expected:.150} is needed")
        if version > 1:
            serialize_owners(serializer, layout)

        def array(key: str, value: Array, shape: Any = None) -> Array:
            value = serializer.rebind(key, value, shape, layout.dtype)
            return None if value is None else layout.device.send(value)

        def block(i: int) -> Any:
            keys = [f"{i}/{field}" for field in self._Block._fields]
            if not isinstance(serializer, Deserializer):
                return self._Block(*map(array, keys, self._stored[i]))
            claimed = [*map(serializer.shape_of, keys)]
            if self._Block.fits(layout.variables[i].shape, *claimed):
                found = self._Block(*map(array, keys, [None] * len(keys), claimed))
                if is_finite(found):
                    return found
            raise CheckpointError(f"its factors for {layout.names[i]} are damaged")

        blocks = [*map(block, range(len(self._stored)))]
        gradient = array("gradient", self._gradient, (layout.size,))
        self._stored, self._gradient = blocks, gradient
        self._value = serializer.rebind("loss", self._value)
        if isinstance(serializer, Deserializer) or self._Block is Eigen:
            self._diagonalized = blocks if self._Block is Eigen else None


def _require_sense(**options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            _STEERING[name](name, value)


def is_finite(block: Iterable[Array]) -> bool:
    return all(x is None or np.isfinite(to_cpu(x)).all() for x in block)
