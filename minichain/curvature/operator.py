"""A curvature matrix as the graphs of a loss at one point."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.device import get_device_from_array
from minichain.core.observer import refuse_recording
from minichain.curvature import differences, rounding
from minichain.curvature.batches import Data
from minichain.curvature.blocks import Blocks
from minichain.curvature.errors import StaleError, require_tolerance
from minichain.curvature.graphs import Graphs
from minichain.curvature.layout import Layout, Params
from minichain.curvature.loss import Loss
from minichain.curvature.ranks import ranks_of, served
from minichain.curvature.sums import Summable
from minichain.curvature.term import TermBuilder, through
from minichain.link import Link

_FAILED = "The last H.refresh() failed. Mend its cause and call it again."


class CurvatureOperator(Summable):
    """One fixed symmetric matrix: what :class:`Hessian` and the others have in common.

    It is a SciPy ``LinearOperator``. ``H @ v`` takes a flat vector, or a matrix of them
    as columns. It computes in the dtype of the params and answers on the device of v,
    in the wider of the two dtypes. :meth:`solve` does likewise, and the other methods
    return NumPy arrays. Sums, differences and real multiples keep all the methods.

    A ``seed`` leaves the global random state alone. Without one, a method takes its seed
    from that state, so ``minichain.seed`` makes it repeatable.

    Attributes:
        progress: Whether work that takes over a second shows a bar.
    """

    _built: Graphs | None = None

    def __init__(
        self,
        build: TermBuilder,
        loss_fn: Callable[..., Any],
        params: Params,
        data: Data,
        reduction: str,
        memory_budget: float,
        replay: bool,
        progress: bool,
        comm: Any,
    ) -> None:
        self._ranks = ranks_of(comm)
        self.progress = progress
        with self._ranks.together():
            self._ranks.enrol(self)
            self._loss = Loss(build, loss_fn, data, reduction, memory_budget, replay)
            self._layout = Layout(params)
            self._link = params if isinstance(params, Link) else None
            self._build()

    def _build(self) -> None:
        self._blocks: Any = None
        self._built = None  # frees the old graphs before the new are made
        super().__init__(self._layout.dtype, (self._layout.size, self._layout.size))
        self._built = Graphs(self._loss, self._layout, self._ranks, self._shows_progress)
        self._blocks = Blocks(self._built)

    @served
    def refresh(self) -> None:
        """Move to the params' present values, reading the data and drawing the noise anew.

        ``config.train`` stays as it was when the operator was made.
        """
        with self._ranks.together():
            self._layout = Layout(self.params if self._link is None else self._link)
            self._build()

    @property
    def _graphs(self) -> Graphs:
        if self._built is None:
            raise StaleError(_FAILED)
        return self._built

    @property
    def loss(self) -> float:
        """The loss over all the data, where the operator was built."""
        return self._graphs.value

    @property
    def gradient(self) -> Array:
        """Its gradient there, as a new flat vector on the params' device."""
        return self._graphs.gradient.copy()

    # Products

    def _times(self, v: Array) -> Array:
        refuse_recording("multiplies by a curvature operator")
        return self._ranks.product(self, "_multiply", v)

    def _multiply(self, v: Array) -> Array:
        layout, shown = self._layout, self._shows_progress
        if layout.xp is np and type(v) is np.ndarray:
            product = self._graphs.multiply(v, True, shown)
        else:
            home = get_device_from_array(v)
            wait = home != layout.device or not self._ranks.is_alone
            product = home.send(self._graphs.multiply(layout.device.send(v), wait, shown))
        return product.astype(v.dtype, copy=False)

    def _block(self) -> int:
        refuse_recording("multiplies by a curvature operator")
        if self._blocks is None:
            raise StaleError(_FAILED)
        return self._blocks.limit

    def _times_rows(self, vs: Array) -> Iterable[Array]:
        products = self._blocks.multiply(vs) if type(vs) is np.ndarray else None
        return map(self._times, vs) if products is None else products.astype(vs.dtype, copy=False)

    @property
    def _can_widen(self) -> bool:
        return self._built is not None and rounding.can_widen(self._layout)

    def _precise_times(self, v: np.ndarray) -> np.ndarray:
        wide = self._rebuilt(v[None], np.float64) if self._can_widen else None
        return self._times(v) if wide is None else wide[0]

    def _errors(self, vs: np.ndarray) -> np.ndarray:
        if not self._can_widen:
            return super()._errors(vs)
        return rounding.by_widening(self._finite_times, self._rebuilt, vs, self._eps)

    @served
    def _rebuilt(self, vs: np.ndarray, dtype: type | None) -> np.ndarray | None:
        return rounding.rebuilt(self._graphs, vs, dtype)

    def check(self, tol: float | None = None, seed: int | None = 0) -> float:
        """Compare a random product with finite differences, and return the relative error.

        Raises:
            AssertionError: At every step tried, the error is above ``tol``, which by
                default is 5e-3 in float32 and 6e-6 in float64.
        """
        with self._matrix("check") as matrix:
            tol = matrix.eps ** (1 / 3) if tol is None else tol
            require_tolerance("tol", tol)
            v = self._generator(seed).standard_normal(matrix.size, matrix.dtype)
            error = self._ranks.drive("check", lambda: self._distance(v, matrix.times(v), tol))
            if error > tol:
                raise AssertionError(
                    f"A product differs from finite differences by {error:.2g} of its norm, more "
                    f"than {tol:.2g}. A backward may be wrong or treat a saved value as a "
                    "constant; or the loss has a kink here, or differs from call to call."
                )
            return error

    @served
    def _distance(self, v: np.ndarray, product: np.ndarray, enough: float) -> float:
        return differences.smallest_error(self._graphs, v, product, enough)

    # How products are computed

    @property
    def keeps_graphs(self) -> bool:
        """False if the graphs passed the memory budget, so that each product rebuilds them."""
        return self._graphs.kept is not None

    @property
    def fallback_reason(self) -> str | None:
        """Why products are not replayed, or None. A node's objection shows at the first one."""
        kept = self._graphs.kept
        if kept is None:
            reason = "the graphs pass memory_budget, so each product rebuilds them"
            why = self._loss.compiled_product.fallback_reason
            return f"{reason}, and does so eagerly: {why}" if why else reason
        reasons = (factor.backward.fallback_reason for factors in kept for factor in factors)
        return next(filter(None, reasons), None)

    def program(self) -> str:
        """Return the array calls that multiply by the first batch's matrix, as text."""
        graphs = self._graphs
        if not graphs.kept:
            reason = self.fallback_reason or "this rank has no data"
            raise RuntimeError(f"There is no recorded program: {reason}.")
        graphs.snapshot.verify(wait=True)
        factors, layout = graphs.kept[0], self._layout
        through(factors, layout.split(layout.xp.zeros(layout.size, layout.dtype)))  # records it
        return "\n\n".join(factor.backward.program() for factor in factors)
