"""The Fisher matrix: squared gradients, at targets that the model itself draws."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from minichain import functions as F
from minichain.backend.arrays import Array
from minichain.backend.device import to_cpu
from minichain.core.observer import tracers
from minichain.core.variable import Variable
from minichain.curvature.data.batches import Batch, Data
from minichain.curvature.data.loss import MEMORY_BUDGET, BatchedLoss
from minichain.curvature.data.model_pass import LINEAR, ModelPass, loss_of_model
from minichain.curvature.layout import FlatLayout, Params
from minichain.curvature.over_batches import SumOverBatches
from minichain.curvature.per_example.gradients import squared_gradients
from minichain.curvature.per_example.roots import Draws, Root, require_convex, root_of
from minichain.curvature.term import Factor, Replaying, Term, arrays_of, linearized


def _term(
    model_fn: Callable[..., Any],
    loss_fn: Callable[..., Variable],
    draws: Draws,
    batch: Batch,
    params: Sequence[Variable],
    replay: Replaying,
) -> Term:
    model = ModelPass(model_fn, loss_fn, batch, params)
    gradient, jacobian = linearized(model.outputs, params, model.slopes, replay)
    if not math.isfinite(to_cpu(model.loss.array).item()):
        return Term(model.loss, gradient, [], [])  # ``Graphs`` says what is wrong
    # A batch whose loss is a constant adds nothing, whatever the distribution.
    slopes = (g for g in arrays_of(model.slopes) if g is not None)
    if not tracers() and model.is_linear and any(to_cpu(g.any()) for g in slopes):
        raise ValueError(LINEAR.format("Fisher has no distribution to draw targets from"))
    require_convex(root := root_of(model), "Fisher")
    rows, columns = root.rows, list(draws.columns(root, batch))

    # In place of the loss's Hessian stands the sum of s s^T over each example's draws.
    leaves = [F.reshape(F.cast(y, rows.dtype), (rows.count, -1)) for y in model.leaves]
    s = rows.xp.stack(columns)
    image = F.sum(s * F.sum(s * F.concat(leaves, 1), 2, keepdims=True), 0)
    middle = F.split_axis(image, rows.edges, 1, force_tuple=True)
    middle = [
        F.reshape(F.cast(x, y.dtype), y.shape) for x, y in zip(middle, model.leaves, strict=True)
    ]
    after = [Factor(middle, model.leaves, replay), Factor(model.outputs, params, replay)]
    return Term(
        model.loss,
        gradient,
        factors=[jacobian, *after],
        slopes=[None if g is None else y for y, g in zip(model.outputs, model.slopes, strict=True)],
        after_slopes=after,
        outer_products=lambda: (model.outputs, Root(rows, columns)),
    )


class Fisher(SumOverBatches):
    r"""A sampled Fisher matrix, whose mean over the draws is the Gauss-Newton matrix.

    It averages :math:`g g^T` over the examples, where g is the gradient of an example's loss at a
    target drawn from the model's own prediction. For a cross-entropy that target is a class.
    Any other convex loss gets a Gaussian gradient, with its Hessian as the covariance. The draws
    are made once, so this is one fixed matrix. A loss that is linear in the outputs is refused.

    A draw costs as much as the loss, if that is a cross-entropy or a sum of functions of one
    output each. Otherwise it takes an eigendecomposition for each example, and is refused if a
    batch's blocks pass 2 GiB. A ``seed`` gives the same draws however the data is cut, if the
    examples have one shape and lie along the first axis. Each MPI rank makes its own.

    The methods are those of :class:`CurvatureOperator`, and the arguments not listed here
    those of :class:`GaussNewton`.

    Args:
        samples: Draws for each example.
        seed: For the draws. Without one, they follow ``minichain.seed``.

    >>> from minichain.curvature import Fisher
    >>> w, t = minichain.Variable(np.zeros((1, 2))), np.array([0])
    >>> Fisher(lambda: w, lambda y: F.softmax_cross_entropy(y, t), [w], samples=4, seed=0).dense()
    array([[ 0.25, -0.25],
           [-0.25,  0.25]])
    """

    def __init__(
        self,
        model_fn: Callable[..., Any],
        loss_fn: Callable[..., Variable],
        params: Params,
        data: Data = None,
        reduction: str = "mean",
        *,
        samples: int = 1,
        seed: int | None = None,
        memory_budget: float = MEMORY_BUDGET,
        replay: bool = True,
        fuse: bool = False,
        progress: bool = True,
        comm: Any = None,
    ) -> None:
        self._draws = Draws(samples, seed)
        build = partial(_term, model_fn, loss_fn, self._draws)
        whole = partial(loss_of_model, model_fn, loss_fn)
        loss = BatchedLoss(build, whole, data, reduction, memory_budget, replay, fuse, comm)
        super().__init__(loss, params, progress)

    def _build(self, layout: FlatLayout) -> None:
        self._draws.renew()
        super()._build(layout)

    def exact_diagonal(self) -> Array:
        return squared_gradients(self._graphs, self.progress)
