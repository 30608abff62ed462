"""The share of right yes-or-no answers."""

import numpy as np

from minichain.core.variable import Variable
from minichain.functions.constants import as_constant
from minichain.functions.loss.validation import same_shape
from minichain.functions.operands import Operand, check_range, constant, floats


def binary_accuracy(y: Operand, t: Operand) -> Variable:
    """Return the share of labels that the logits y predict, as a constant. y >= 0 predicts 1.

    t has integers, shaped like y: 0, 1, or -1 to be ignored. With none that counts, it is 0.
    A NaN predicts neither, and is wrong.

    >>> F.binary_accuracy(np.array([2.0, 3.0, -1.0]), np.array([1, 0, -1]))
    variable(0.5)
    """
    (y,) = floats(y)
    labels = constant(t, like=y)
    same_shape("binary_accuracy", y, labels)
    check_range(labels, 2, "binary_accuracy's labels", ignored=-1)
    right, counted = ((y >= 0) & (labels == 1)) | ((y < 0) & (labels == 0)), labels != -1
    return as_constant((right.sum() / np.maximum(counted.sum(), 1)).astype(y.dtype))
