"""The share of right answers."""

import math

from minichain.backend.arrays import Array, describe, get_array_module
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.constants import as_constant, checks_values, on_arrays
from minichain.functions.operands import Operand, check_range, constant, floats


def accuracy(y: Operand, t: Operand, ignore_label: int | None = None) -> Variable:
    """Return the share of samples whose highest score is at the label, as a constant.

    y is (batch, classes, ...) and t is (batch, ...). With no label that counts, it is 0.
    A sample with a NaN among its scores is wrong.

    >>> F.accuracy(np.array([[0.1, 0.9], [0.8, 0.2]]), np.array([1, 1]))
    variable(0.5)
    """
    (y,) = floats(y)
    labels = constant(t, like=y)
    # As in Chainer, the scores may have more trailing axes, if each has length 1.
    kept, extra = y.shape[2 : labels.ndim + 1], y.shape[labels.ndim + 1 :]
    if (
        y.ndim < 2
        or labels.shape != y.shape[:1] + kept
        or math.prod(extra) != 1
        or labels.dtype.kind not in "iu"
    ):
        raise InvalidType(
            "accuracy needs scores (N, classes, ...) and integer labels (N, ...), "
            f"got {describe(y, labels)}"
        )
    return as_constant(on_arrays(_accuracy, y, labels, ignore_label))


@checks_values
def _accuracy(y: Array, labels: Array, ignore_label: int | None) -> Array:
    xp = get_array_module(y)
    # argmax takes a NaN for the highest score.
    has_nan = xp.isnan(y).any(1).reshape(labels.shape)
    right = (y.argmax(1).reshape(labels.shape) == labels) & ~has_nan
    counted = xp.ones_like(right) if ignore_label is None else labels != ignore_label
    # As in Chainer, -1 merely counts as wrong, unless it is the label to ignore.
    check_range(labels * (counted & (labels != -1)), y.shape[1], f"labels for scores {y.shape}")
    return ((right & counted).sum() / xp.maximum(counted.sum(), 1)).astype(y.dtype)
