"""Losses on the difference between two arrays."""

from minichain.backend.arrays import Array
from minichain.backend.reduce import average
from minichain.backend.scale import largest, quick_or_careful, unit_for
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of
from minichain.functions.denominators import listener
from minichain.functions.loss.validation import check_choice, same_shape
from minichain.functions.math.piecewise import absolute, clip
from minichain.functions.math.reduction import Reduction, mean, sum
from minichain.functions.operands import Operand


class Huber(FunctionNode, kind="elementwise"):
    def __init__(self, delta: float) -> None:
        self.delta = delta

    def forward(self, inputs: Arrays) -> Arrays:
        (d,) = inputs
        self.retain_inputs((0,))
        slope = d.clip(-self.delta, self.delta)
        return (slope * (d - slope / 2),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (d,) = self.get_retained_inputs()
        return (grad_outputs[0] * clip(d, -self.delta, self.delta),)


class MeanSquare(Reduction, kind="other"):
    """mean(d**2). One node, because a square may overflow although the mean does not."""

    def forward(self, inputs: Arrays) -> Arrays:
        (d,), axes = inputs, axes_of(inputs[0], self.axis)
        self.retain_inputs((0,))

        def careful() -> Array:
            unit = unit_for(largest(d, axes))
            return (average((d / unit) ** 2, axes, True) * unit * unit).squeeze(axes)

        return (quick_or_careful(lambda: average(d * d, axes), careful, d),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (d,) = self.get_retained_inputs()
        return (d * self.with_kept_axes(grad_outputs[0] * (2 / (self.count or 1))),)


def mean_squared_error(x0: Operand, x1: Operand) -> Variable:
    """Return the mean of ``(x0 - x1) ** 2`` over all elements.

    >>> F.mean_squared_error(np.array([1.0, 2.0]), np.array([1.0, 4.0]))
    variable(2.)
    """
    x0, x1 = same_shape("mean_squared_error", x0, x1)
    d = widen(x0) - widen(x1)
    means = listener(d)
    y = MeanSquare().apply((d,))[0] if d.size or means is None else sum(d * d)
    return cast(y if means is None else means.note(y, d.size), x0.dtype)


def mean_absolute_error(x0: Operand, x1: Operand) -> Variable:
    """Return the mean of ``abs(x0 - x1)``. Where the two are equal, the derivative is 0.

    >>> F.mean_absolute_error(np.array([1.0, 2.0]), np.array([1.0, 4.0]))
    variable(1.)
    """
    x0, x1 = same_shape("mean_absolute_error", x0, x1)
    return cast(mean(absolute(widen(x0) - widen(x1))), x0.dtype)


def huber_loss(
    x: Operand, t: Operand, delta: float, reduce: str = "sum_along_second_axis"
) -> Variable:
    """Return ``d**2 / 2`` for ``d = x - t`` within ``delta``, continued straight outside.

    The derivative is d clipped to ``delta``; the second is 1 up to and at the joins.
    ``reduce`` is "sum_along_second_axis" or "no".

    >>> F.huber_loss(np.array([0.5, 3.0]), np.zeros(2), delta=1, reduce="no")
    variable([0.125, 2.5  ])
    """
    check_choice("reduce", reduce, "sum_along_second_axis", "no")
    if not delta >= 0:
        raise ValueError(f"huber_loss needs delta >= 0, got {delta}")
    x, t = same_shape("huber_loss", x, t)
    if x.ndim < 2 and reduce != "no":
        raise InvalidType(f'huber_loss has no second axis to sum in {x.shape}: pass reduce="no"')
    (losses,) = Huber(float(delta)).apply((widen(x) - widen(t),))
    return cast(losses if reduce == "no" else sum(losses, axis=1), x.dtype)
