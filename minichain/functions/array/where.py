"""Choosing element by element."""

from operator import invert

import numpy as np

from minichain.backend.arrays import Array, describe, is_at_hand
from minichain.backend.select import keep, select
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import unbroadcast
from minichain.functions.constants import on_arrays
from minichain.functions.operands import Operand, constant, operands_beside


class Mask(FunctionNode, kind="elementwise"):
    """x where the second input is not zero, and exactly 0 elsewhere, even if x is inf.

    Gradients pass through this, not through a product with 0 and 1, so that an infinite
    slope on a branch that was not taken does not become NaN.
    """

    def forward(self, inputs: Arrays) -> Arrays:
        x, condition = inputs
        self.retain_inputs((1,))
        if _holds_for_all_rows(condition, x):
            return (x,)
        return (keep(x, condition if condition.dtype == bool else condition != 0),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (condition,) = self.get_retained_inputs()
        return unbroadcast(mask(grad_outputs[0], condition), self.inputs[0]), None


def _holds_for_all_rows(condition: Array, x: Array) -> bool:
    """A mask of whole rows, as for ignored labels, is quick to check and often masks nothing."""
    if x.ndim != 2 or condition.shape != (len(x), 1) or not is_at_hand(condition):
        return False
    return np.count_nonzero(condition) == len(x)


class Where(FunctionNode, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        return (select(*inputs),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (condition,), (gy,), (_, x, y) = self.get_retained_inputs(), grad_outputs, self.inputs
        return (
            None,
            unbroadcast(mask(gy, condition), x) if 1 in indexes else None,
            unbroadcast(mask(gy, on_arrays(invert, condition)), y) if 2 in indexes else None,
        )


def mask(x: Variable, condition: Variable | Array) -> Variable:
    """Apply :class:`Mask`."""
    return Mask().apply((x, condition))[0]


def where(condition: Operand, x: Operand, y: Operand) -> Variable:
    """Take ``x`` where ``condition`` holds and ``y`` elsewhere, with broadcasting.

    Each gets the gradient where it was taken, and exactly 0 elsewhere. That holds even if
    the branch that was not taken is NaN or has an infinite slope, as ``F.log(x)`` has at 0.

    >>> F.where(np.array([True, False]), np.array([1.0, 2.0]), 0)
    variable([1., 0.])
    """
    x, y = operands_beside(condition, x, y)
    condition = constant(condition, like=x)
    if condition.dtype != bool:
        raise InvalidType(f"where needs a boolean condition, got {describe(condition)}")
    return Where().apply((condition, x, y))[0]
