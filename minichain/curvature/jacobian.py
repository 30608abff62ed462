"""The Jacobian of a model's outputs on a whole data set, as a matrix that is never stored."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from minichain import functions as F
from minichain.backend.arrays import Array, peek
from minichain.backend.device import get_device_from_array
from minichain.core.observer import refuse_recording
from minichain.core.variable import Variable, as_variable
from minichain.curvature.batches import Batch, Data
from minichain.curvature.errors import NonFiniteLoss, StaleError
from minichain.curvature.graphs import Graphs, Unreached
from minichain.curvature.layout import Layout, Params, checked_vector
from minichain.curvature.loss import MEMORY_BUDGET, Loss
from minichain.curvature.model_pass import as_outputs, call_model
from minichain.curvature.products import Products
from minichain.curvature.ranks import ranks_of, served
from minichain.curvature.term import Factor, Term, linearized
from minichain.link import Link
from minichain.tracing.repeating import interruptible


def _term(
    model_fn: Callable[..., Any], batch: Batch, params: Sequence[Variable], replay: bool
) -> Term:
    result = model_fn(**batch.kwargs) if batch.kwargs else call_model(model_fn, batch)[0]
    outputs = as_outputs(result)
    dtype = np.result_type(np.float32, *(x.dtype for x in params))
    y = F.concat([F.reshape(F.cast(y, dtype), (y.size,)) for y in outputs], 0)
    gradient, jacobian = linearized([y], params, [None], replay)
    # There is no loss. This number only shows whether a later pass has the same outputs.
    mark = as_variable(y.xp.asarray(abs(peek(y)).clip(0, 1e20).sum()))
    return Term(mark, gradient, [jacobian, Factor([y], params, replay)], [y])


class _Lengths(list[int]):
    """Notes how many rows each batch has."""

    def add(self, term: Term, batch: Batch, size: int) -> None:
        self.append(term.slopes[0].size)


class Jacobian(LinearOperator):
    """The derivatives of a model's outputs: a row for each output, and a column for each weight.

    The rows are the flattened outputs of one batch after another, and of one rank after another.
    It is a SciPy ``LinearOperator``: ``J @ v`` is a change in the outputs, and ``J.T @ u`` a
    gradient. The arguments not listed here are those of :class:`Hessian`.

    Args:
        model_fn: Returns a Variable, or a tuple of them. As with :class:`GaussNewton`, the last
            field of a batch is its target and is left out, unless it is the only one.
            A dict is passed whole, as keywords.

    >>> from minichain.curvature import Jacobian
    >>> w, x = minichain.Variable(np.ones(2)), np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    >>> J = Jacobian(lambda x: x @ w, [w], data=[x[:2], x[2:]])
    >>> J.shape, J @ np.array([1.0, 0.0]), J.T @ np.ones(3)
    ((3, 2), array([1., 3., 5.]), array([ 9., 12.]))
    """

    def __init__(
        self,
        model_fn: Callable[..., Any],
        params: Params,
        data: Data = None,
        *,
        memory_budget: float = MEMORY_BUDGET,
        replay: bool = True,
        progress: bool = True,
        comm: Any = None,
    ) -> None:
        self._ranks, self.progress = ranks_of(comm), progress
        with self._ranks.together():
            self._ranks.enrol(self)
            self._loss = Loss(
                partial(_term, model_fn), model_fn, data, "sum", memory_budget, replay
            )
            self._params = params if isinstance(params, Link) else Layout(params).variables
            self.refresh()

    @served
    def refresh(self) -> None:
        """Move to the params' present values, reading the data and drawing the noise anew."""
        with self._ranks.together():
            self._built: Graphs | None = None
            layout, lengths = Layout(self._params), _Lengths()
            shown = self.progress and self._ranks.is_first
            try:
                graphs = Graphs(self._loss, layout, self._ranks, shown, sums=lengths)
            except NonFiniteLoss:
                raise ValueError("model_fn gives NaN, so it has no derivatives.") from None
            except Unreached:
                raise ValueError(
                    "model_fn must compute its outputs from params themselves, and not from "
                    "their arrays or from copies."
                ) from None
            self._layout, self._built = layout, graphs
            shards = self._ranks.gather("counting rows", sum(lengths))
            self._edges = np.cumsum([sum(shards[: self._ranks.index]), *lengths])
            super().__init__(layout.dtype, (sum(shards), layout.size))

    @property
    def params(self) -> tuple[Variable, ...]:
        """The Variables, in the order of the columns."""
        return tuple(self._layout.variables)

    flatten, unflatten = Products.flatten, Products.unflatten

    def dense(self, max_size: int = 5000) -> np.ndarray:
        """Return the whole matrix, unless it has more than ``max_size`` squared entries."""
        rows, columns = self.shape
        if rows * columns > max_size**2:
            raise ValueError(
                f"The dense matrix is {rows:,} by {columns:,}, and would need "
                f"{rows * columns * self.dtype.itemsize / 1e9:,.3g} GB. Raise max_size to go ahead."
            )
        if columns <= rows:
            return self.matmat(np.eye(columns, dtype=self.dtype))
        return self.rmatmat(np.eye(rows, dtype=self.dtype)).T

    def drive(self, function: Callable[[], Any]) -> Any:
        """Call ``function()`` on rank 0 while the others serve, as ``CurvatureOperator.drive``."""
        return self._ranks.drive("drive", function)

    def matmat(self, x: Array) -> Array:
        """Return ``J @ x``, for a vector or for each column of a matrix."""
        return self._product(x, False)

    def rmatmat(self, x: Array) -> Array:
        """Return ``J.T @ x``, for a vector or for each column of a matrix."""
        return self._product(x, True)

    matvec = _matvec = _matmat = matmat
    rmatvec = _rmatvec = _rmatmat = rmatmat

    def dot(self, x: Any) -> Any:
        """Return ``J @ x``. With a number or another operator, that is a new operator."""
        return super().dot(x) if isinstance(x, LinearOperator) or np.isscalar(x) else self.matmat(x)

    @served
    @interruptible
    def _product(self, x: Array, transposed: bool) -> Array:
        refuse_recording("multiplies by a curvature operator")
        with self._ranks.together():
            if (graphs := self._built) is None:
                raise StaleError("The last J.refresh() failed. Mend its cause and call it again.")
            graphs.snapshot.verify(wait=True)
            layout, (rows, size) = self._layout, self.shape[:: -1 if transposed else 1]
            each = "output" if transposed else "number in params"
            x = self._ranks.agreed(
                "vectors", checked_vector(x, "the vector", size, self.dtype, each, True)
            )
            vs = layout.device.send(x).reshape(size, -1).T
            result = layout.xp.zeros((len(vs), rows), self.dtype)
            with closing(graphs.each_batch()) as batches:
                for i, ((jacobian, transpose), _) in enumerate(batches):
                    place = slice(*self._edges[i : i + 2])
                    for v, total in zip(vs, result, strict=True):
                        if transposed:
                            total += layout.join(transpose([v[place].astype(self.dtype)]))
                        elif (change := jacobian(layout.split(v))[0]) is not None:
                            total[place] = change
            result = self._ranks.sum(result).T.reshape(rows, *x.shape[1:])
            return get_device_from_array(x).send(result).astype(x.dtype, copy=False)
