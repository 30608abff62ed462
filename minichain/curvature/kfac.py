"""K-FAC: each layer's block of the Gauss-Newton matrix as a Kronecker product.

A layer's block sums (g g^T) x (a a^T), where a is its input and g a gradient at its output.
K-FAC pretends that the two are independent, and so sums each by itself (Martens and Grosse, 2015).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from minichain.checks.frames import warn
from minichain.core.variable import Variable
from minichain.curvature.batches import Batch, Data
from minichain.curvature.draws import Draws
from minichain.curvature.factored import Factored
from minichain.curvature.gauss_newton import GaussNewton
from minichain.curvature.graphs import Graphs
from minichain.curvature.kronecker import Kronecker
from minichain.curvature.layout import Params
from minichain.curvature.loss import MEMORY_BUDGET
from minichain.curvature.model_pass import LINEAR, ModelPass, loss_of_model
from minichain.curvature.moments import Layers, Moments
from minichain.curvature.term import Term, gradient_of
from minichain.curvature.uses import InPlainSight


def _term(
    model_fn: Callable[..., Any],
    loss_fn: Callable[..., Variable],
    draws: Draws | None,
    batch: Batch,
    params: Sequence[Variable],
    replay: bool,
) -> Term:
    with InPlainSight():
        model = ModelPass(model_fn, loss_fn, batch, params)
    if model.is_linear:
        warn(LINEAR.format("the Gauss-Newton matrix and K-FAC are zero"))
    gradient = gradient_of(model.outputs, params, model.slopes, record=False)
    return Term(model.loss, gradient, [Layers(model, params, draws, replay)], model.slopes)


class KFAC(Factored):
    r"""The Gauss-Newton matrix, approximated by a Kronecker product for each layer.

    The weight of a Linear, a Convolution2D or an EmbedID gets the block :math:`B \otimes A`.
    A is the mean of :math:`a a^T` over the layer's inputs, at every position of a sequence or an
    image. B is the Gauss-Newton matrix in the layer's outputs, summed over those positions.
    A bias gets B as a block of its own. Any other parameter gets its diagonal.

    ``solve``, ``eigs``, ``trace``, ``diagonal`` and ``logdet`` use the factors, and need no
    iteration. The arguments not listed here are those of :class:`GaussNewton`.

    Args:
        samples: None takes a backward pass for each output of an example. With many classes,
            draw this many targets for each example instead, as :class:`Fisher` does.
        seed: For those draws.
        allow_tied: Accept a layer that one forward pass uses several times, and count each
            use as a further position. A weight in layers of two kinds is always refused.

    >>> from minichain.curvature import KFAC
    >>> layer, x = L.Linear(1, 2, nobias=True), np.array([[1], [3]], np.float32)
    >>> K = KFAC(layer, F.mean_squared_error, layer, data=[(x, np.zeros((2, 2), np.float32))])
    >>> K.dense().round(4)
    array([[5., 0.],
           [0., 5.]], dtype=float32)
    """

    _Block: ClassVar[Any] = Kronecker
    #: Whether the graphs are of any use once the factors have been added up.
    _needs_graphs = False
    _reference: Any = None

    def __init__(
        self,
        model_fn: Callable[..., Any],
        loss_fn: Callable[..., Variable],
        params: Params,
        data: Data = None,
        reduction: str = "mean",
        *,
        samples: int | None = None,
        seed: int | None = None,
        allow_tied: bool = False,
        memory_budget: float = MEMORY_BUDGET,
        replay: bool = True,
        progress: bool = True,
        comm: Any = None,
    ) -> None:
        self._draws = None if samples is None else Draws(samples, seed, comm)
        self._allow_tied, self._memory_budget = allow_tied, memory_budget
        options = {"memory_budget": memory_budget, "replay": replay, "comm": comm}
        self._reference = partial(
            GaussNewton, model_fn, loss_fn, data=data, reduction=reduction, **options
        )
        build = partial(_term, model_fn, loss_fn, self._draws)
        whole = partial(loss_of_model, model_fn, loss_fn)
        super().__init__(
            build, whole, params, data, reduction, memory_budget, replay, progress, comm
        )

    def _build(self) -> None:
        if not self._needs_graphs:
            self._loss.memory_budget = 0
        if self._draws:
            self._draws.renew()
        moments = Moments(self._layout, self._allow_tied, self._memory_budget)
        graphs = Graphs(self._loss, self._layout, self._ranks, self._shows_progress, sums=moments)
        blocks = moments.blocks(self._ranks, graphs.first_pass.divisor)
        self._adopt(self._finished(blocks, graphs), graphs.value, graphs.gradient)

    def _finished(self, blocks: list[Kronecker], graphs: Graphs) -> list[Any]:
        return blocks

    def refresh(self) -> None:
        """Compute the factors again, at the params' present values."""
        self._require_model("refresh")
        layout = self._layout
        try:
            super().refresh()
        except BaseException:
            self._layout = layout  # which the old factors belong to
            raise

    def check(self, tol: float | None = None, seed: int | None = 0) -> float:
        """Check the Gauss-Newton matrix at the params' present values by finite differences.

        That tests the derivatives that the factors are made of, and not how well they fit.
        """
        self._require_model("check")
        with self._loss.switches.restored():
            return self._reference(self.params, progress=self.progress).check(tol, seed)

    def _require_model(self, method: str) -> None:
        if self._reference is None:
            raise RuntimeError(f"Loaded factors have no model and no data, which {method} needs.")
