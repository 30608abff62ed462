"""The loss for independent yes-or-no decisions."""

import numpy as np

from minichain.core.variable import Variable
from minichain.functions.activation.softplus import softplus
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.where import mask
from minichain.functions.denominators import counted_mean
from minichain.functions.loss.validation import check_choice, same_shape
from minichain.functions.math.reduction import sum
from minichain.functions.operands import Operand, check_range, constant, floats


def sigmoid_cross_entropy(
    x: Operand, t: Operand, normalize: bool = True, reduce: str = "mean"
) -> Variable:
    """Return the mean of ``-log(sigmoid(x))`` where t is 1 and ``-log(1 - sigmoid(x))`` where 0.

    The gradient is ``sigmoid(x) - t``. For targets between 0 and 1, use
    :func:`bernoulli_nll`.

    Args:
        x: Logits.
        t: Integers shaped like x: 0, 1, or -1 to be ignored.
        normalize: Divide by the number of labels that count, not by the batch size.
        reduce: "mean", or "no" for one loss per label.

    >>> F.sigmoid_cross_entropy(np.array([0.0, 5.0]), np.array([1, -1]))
    variable(0.69314718)
    """
    check_choice("reduce", reduce, "mean", "no")
    (x,) = floats(x)
    labels = constant(t, like=x)
    same_shape("sigmoid_cross_entropy", x, labels)
    check_range(labels, 2, "sigmoid_cross_entropy's labels", ignored=-1)
    counted = labels != -1
    losses = mask(softplus(mask(widen(x), counted) * (1 - 2 * labels.astype(x.dtype))), counted)
    if reduce == "no":
        return cast(losses, x.dtype)
    count = np.maximum(counted.sum(), 1) if normalize else max(x.shape[:1] + (1,))
    loss = cast(sum(losses / count), x.dtype)
    return counted_mean(loss, (lambda: counted.sum()) if normalize else len(x) if x.ndim else 1)
