"""Changing the dtype."""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array, peek
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable, as_variable, detached


class Cast(FunctionNode, kind="elementwise"):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].astype(self.dtype),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (cast(grad_outputs[0], self.inputs[0].dtype),)


def cast(x: Variable | Array, typ: Any) -> Variable:
    """Convert to the dtype ``typ``. The gradient is converted back; integers have none.

    >>> F.cast(np.array([1, 2]), np.float32).dtype
    dtype('float32')
    """
    x = as_variable(np.asarray(x) if isinstance(x, (int, float, list)) else x)
    if peek(x) is not None and x.dtype == typ:
        return detached(x) if x.stands_for_array else x
    if np.dtype(typ).kind not in "fiub":
        raise TypeError(f"a Variable holds real numbers, so it cannot be cast to {np.dtype(typ)}")
    return Cast(np.dtype(typ)).apply((x,))[0]


def widen(x: Variable) -> Variable:
    """Convert float16 to float32, for formulas whose squares or sums would overflow."""
    return cast(x, np.promote_types(x.dtype, np.float32))
