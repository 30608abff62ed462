"""The Jacobian of a model's outputs on a whole data set, as a matrix that is never stored."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import peek
from minichain.core.variable import Variable, as_variable
from minichain.curvature.data.batches import Batch, Data
from minichain.curvature.data.loss import MEMORY_BUDGET, BatchedLoss
from minichain.curvature.data.model_pass import as_outputs, call_model
from minichain.curvature.layout import Params
from minichain.curvature.over_batches import StackOverBatches
from minichain.curvature.term import Factor, Replaying, Term, linearized


def _term(
    model_fn: Callable[..., Any], batch: Batch, params: Sequence[Variable], replay: Replaying
) -> Term:
    result = model_fn(**batch.kwargs) if batch.kwargs else call_model(model_fn, batch)[0]
    outputs = as_outputs(result)
    dtype = np.result_type(np.float32, *(x.dtype for x in params))
    y = F.concat([F.reshape(F.cast(y, dtype), (y.size,)) for y in outputs], 0)
    gradient, jacobian = linearized([y], params, [None], replay)
    # There is no loss. This number only shows whether a later pass has the same outputs.
    mark = as_variable(y.xp.asarray(abs(peek(y)).clip(0, 1e20).sum()))
    return Term(mark, gradient, [jacobian, Factor([y], params, replay)], [y])


class Jacobian(StackOverBatches):
    """The derivatives of a model's outputs: a row for each output, and a column for each weight.

    The rows are the flattened outputs of one batch after another, and a tuple's in its order.
    It is a SciPy ``LinearOperator``: ``J @ v`` is a change in the outputs, and ``J.T @ u`` a
    gradient. With ``comm``, rank 0's rows come first. The arguments not listed here are those of
    :class:`Hessian`.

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
        fuse: bool = False,
        progress: bool = True,
        comm: Any = None,
    ) -> None:
        build = partial(_term, model_fn)
        loss = BatchedLoss(build, model_fn, data, "sum", memory_budget, replay, fuse, comm)
        super().__init__(loss, params, progress)
