"""One batch through a model and then through its loss, as two graphs that meet at the outputs."""

from collections.abc import Callable, Sequence
from typing import Any

from minichain.core.variable import Variable, detached
from minichain.curvature.data.batches import Batch
from minichain.curvature.term import Parts, loss_gradient

LINEAR = (
    "loss_fn has no curvature in the model's outputs, so {}. If the model ends in log_softmax, "
    "move that into loss_fn."
)


class ModelPass:
    """The loss starts from new leaves, so that it is differentiated apart from the model."""

    def __init__(
        self,
        model_fn: Callable[..., Any],
        loss_fn: Callable[..., Variable],
        batch: Batch,
        params: Sequence[Variable],
    ) -> None:
        result, targets = call_model(model_fn, batch)
        self.outputs = as_outputs(result)
        self.leaves = [detached(y, requires_grad=True) for y in self.outputs]
        prediction = self.leaves[0] if isinstance(result, Variable) else tuple(self.leaves)
        self.loss = loss_fn(prediction, *targets)
        derivatives = loss_gradient(self.loss, [*self.leaves, *params])
        #: The loss's gradient for each leaf.
        self.slopes: Parts = derivatives[: len(self.leaves)]
        if any(direct is not None for direct in derivatives[len(self.leaves) :]):
            raise ValueError(
                "loss_fn uses params directly, and that term would be lost. Have "
                "model_fn return them as further outputs, or treat weight decay as damping."
            )
        self.batch = batch

    @property
    def is_linear(self) -> bool:
        """Whether the loss's slopes are constants, so that it has no curvature."""
        slopes = [g for g in self.slopes if g is not None]
        return bool(slopes) and not any(g.requires_grad for g in slopes)


def loss_of_model(
    model_fn: Callable[..., Any], loss_fn: Callable[..., Variable], *fields: Any
) -> Variable:
    """Return a batch's loss, as one graph."""
    result, targets = call_model(model_fn, Batch(fields, {}))
    return loss_fn(result if isinstance(result, Variable) else tuple(result), *targets)


def call_model(model_fn: Callable[..., Any], batch: Batch) -> tuple[Any, tuple[Any, ...]]:
    """Return the model's result, and the fields of the batch that are left for the loss."""
    if batch.kwargs:
        raise TypeError("With a model_fn, each batch is a tuple (inputs..., target), not a dict")
    n_inputs = max(len(batch.args) - 1, 1)
    return model_fn(*batch.args[:n_inputs]), batch.args[n_inputs:]


def as_outputs(result: Any) -> Sequence[Variable]:
    outputs = result if isinstance(result, tuple | list) else [result]
    for y in outputs:
        if not isinstance(y, Variable) or y.dtype.kind != "f":
            kind = y.dtype if isinstance(y, Variable) else type(y).__name__
            raise TypeError(f"model_fn must return a float Variable or a tuple of them, not {kind}")
    return outputs
