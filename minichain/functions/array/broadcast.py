"""broadcast_to and sum_to: each is the other's backward."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from minichain.backend.arrays import Shape, peek
from minichain.backend.memory import broadcast
from minichain.backend.reduce import quick_total
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable, VariableNode
from minichain.functions.operands import Operand, operands


class BroadcastTo(FunctionNode, kind="linear"):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        return (broadcast(inputs[0], self.shape),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (sum_to(grad_outputs[0], self.inputs[0].shape),)


class SumTo(FunctionNode, kind="linear"):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (quick_total(x, _broadcast_axes(self.shape, x.shape)).reshape(self.shape),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (broadcast_to(grad_outputs[0], self.inputs[0].shape),)


@lru_cache(maxsize=256)
def _broadcast_axes(small: Shape, large: Shape) -> tuple[int, ...]:
    """Return the axes of ``large`` that broadcasting from ``small`` adds or stretches."""
    lead = len(large) - len(small)
    if lead < 0 or any(n not in (1, large[lead + i]) for i, n in enumerate(small)):
        raise InvalidType(f"{small} does not broadcast to that shape")
    return (*range(lead), *[lead + i for i, n in enumerate(small) if n == 1])


def broadcast_to(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Repeat ``x`` along new and length-1 axes. The gradient is :func:`sum_to`.

    >>> F.broadcast_to(np.array([1.0, 2.0]), (2, 2))
    variable([[1., 2.],
              [1., 2.]])
    """
    (x,), shape = operands(x), as_shape(shape)
    return x if x.shape == shape else BroadcastTo(shape).apply((x,))[0]


def sum_to(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Sum over the axes that broadcasting from ``shape`` would have made.

    The gradient is :func:`broadcast_to`.

    >>> F.sum_to(np.ones((2, 3)), (3,))
    variable([2., 2., 2.])
    """
    (x,), shape = operands(x), as_shape(shape)
    return x if x.shape == shape else SumTo(shape).apply((x,))[0]


def unbroadcast(gradient: Variable, node: VariableNode) -> Variable:
    """Sum a gradient back to the shape of an input that may have been broadcast."""
    return (
        gradient if peek(gradient).shape == node.shape else SumTo(node.shape).apply((gradient,))[0]
    )


def as_shape(shape: Any) -> Shape:
    return (int(shape),) if isinstance(shape, (int, np.integer)) else tuple(shape)
