"""Dropout."""

from typing import Any

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, Shape
from minichain.backend.reduce import widened
from minichain.backend.select import keep
from minichain.core.config import config
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.observer import fetch
from minichain.functions.constants import on_arrays
from minichain.functions.operands import Operand, constant, fixed, floats


class Dropout(FunctionNode, kind="elementwise"):
    """Takes x and a constant mask, and multiplies by ``scale``, so it is its own backward.

    The mask is boolean, or else it holds the factors themselves.
    """

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale

    def forward(self, inputs: Arrays) -> Arrays:
        x, mask = inputs
        self.retain_inputs((1,))
        if mask.dtype != bool:
            return (keep(x, mask != 0) * mask,)
        return ((widened(keep(x, mask)) * self.scale).astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return Dropout(self.scale).apply((*grad_outputs, *self.get_retained_inputs()))


def _random_mask(key: Array, xp: Any, shape: Shape, ratio: float) -> Array:
    return random.uniform(xp, shape, np.float32, key) >= ratio


def dropout(
    x: Operand, ratio: float = 0.5, *, mask: Array = None, return_mask: bool = False
) -> Any:
    """In training, zero each element with chance ``ratio`` and scale the rest to keep the mean.

    Every backward uses the same draw. In evaluation, x is returned as it is.

    Args:
        x: The input.
        ratio: From 0 up to, but not including, 1.
        mask: Factors to use in place of a new draw, shaped like x.
        return_mask: Return the pair (y, factors).

    >>> sorted(set(F.dropout(np.ones(100)).array.tolist()))
    [0.0, 2.0]
    """
    (x,) = floats(x)
    if not 0 <= ratio < 1:
        raise ValueError(f"dropout needs 0 <= ratio < 1, got {ratio}")
    if not config.train:
        return (x, None) if return_mask else x
    if mask is None:
        key, scale = fetch(random.draw, "uniform", x.xp, x.shape), 1 / (1 - float(ratio))
        mask = on_arrays(_random_mask, key, x.xp, x.shape, ratio)
    else:
        mask, scale = fixed(mask, x, x.shape, "dropout's mask"), 1.0
    (y,) = Dropout(scale).apply((x, mask))
    return (y, constant(mask.astype(x.dtype) * scale, like=x)) if return_mask else y
