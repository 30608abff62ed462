"""The Gauss-Newton matrix: the Hessian that the loss would have if the model were linear."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from minichain.backend.arrays import Array
from minichain.core.variable import Variable
from minichain.curvature.data.batches import Batch, Data
from minichain.curvature.data.loss import MEMORY_BUDGET, BatchedLoss
from minichain.curvature.data.model_pass import ModelPass, loss_of_model
from minichain.curvature.layout import Params
from minichain.curvature.over_batches import SumOverBatches
from minichain.curvature.per_example.gradients import squared_gradients
from minichain.curvature.per_example.roots import root_of
from minichain.curvature.term import Factor, Replaying, Term, linearized


def _term(
    model_fn: Callable[..., Any],
    loss_fn: Callable[..., Variable],
    batch: Batch,
    params: Sequence[Variable],
    replay: Replaying,
) -> Term:
    model = ModelPass(model_fn, loss_fn, batch, params)
    gradient, jacobian = linearized(model.outputs, params, model.slopes, replay)
    loss_hessian = Factor(model.slopes, model.leaves, replay)
    transpose = Factor(model.outputs, params, replay)
    return Term(
        model.loss,
        gradient,
        factors=[jacobian, loss_hessian, transpose],
        slopes=model.slopes,
        after_slopes=[transpose],
        outer_products=lambda: (model.outputs, root_of(model)),
    )


class GaussNewton(SumOverBatches):
    r"""The matrix :math:`J^T (\nabla_y^2 \ell) J`, for a model y with Jacobian J.

    It leaves out the model's own curvature, so a convex loss gives it no negative
    eigenvalue. The methods are those of :class:`CurvatureOperator`, and the arguments
    not listed here those of :class:`Hessian`.

    A loss that uses the params directly is refused. Treat weight decay as damping, or return
    the weights as further outputs of the model.

    Args:
        model_fn: Returns a Variable, or a tuple of them.
        loss_fn: The loss of a batch ``(x, t)`` is ``loss_fn(model_fn(x), t)``. In a longer
            batch, all but the last field go to the model. A batch of one field gives
            ``loss_fn(model_fn(x))``, and no data ``loss_fn(model_fn())``.

    >>> from minichain.curvature import GaussNewton
    >>> w = minichain.Variable(np.array([1.0, 2.0]))
    >>> GaussNewton(lambda: w**2, lambda y: F.sum(y**2) / 2, [w]).dense()
    array([[ 4.,  0.],
           [ 0., 16.]])
    """

    def __init__(
        self,
        model_fn: Callable[..., Any],
        loss_fn: Callable[..., Variable],
        params: Params,
        data: Data = None,
        reduction: str = "mean",
        *,
        memory_budget: float = MEMORY_BUDGET,
        replay: bool = True,
        fuse: bool = False,
        progress: bool = True,
        comm: Any = None,
    ) -> None:
        build = partial(_term, model_fn, loss_fn)
        whole = partial(loss_of_model, model_fn, loss_fn)
        loss = BatchedLoss(build, whole, data, reduction, memory_budget, replay, fuse, comm)
        super().__init__(loss, params, progress)

    def exact_diagonal(self) -> Array:
        return squared_gradients(self._graphs, self.progress)
