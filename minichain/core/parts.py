"""The gradients of many small parts of one array, as ``x[i]`` in a loop gives.

Each alone would be as large as the whole array. So they wait, and are put in place together.
"""

import math
from typing import Any

from minichain.core.variable import Variable, VariableNode

# Fewer parts, or those of a smaller array, are quicker one by one.
_FEW, _SMALL = 8, 2**12


class Parts(dict[VariableNode, list[Any]]):
    """For a node, the functions that read a part of it, each with the gradient of that part."""

    def __init__(self) -> None:
        self._counts: dict[VariableNode, int] = {}
        self._sizes: dict[VariableNode, int] = {}

    def hold(self, function: Any, gy: Variable) -> bool:
        """Take a gradient in the place of the function's backward, or return False."""
        whole = function.inputs[0]
        self._counts[whole] = self._counts.get(whole, 0) + 1
        size = math.prod(whole.shape)
        if self._counts[whole] <= _FEW or size < max(_SMALL, _FEW * gy.size):
            return False
        self.setdefault(whole, []).append((function, gy))
        self._sizes[whole] = self._sizes.get(whole, 0) + gy.size
        return True

    def is_full(self, whole: VariableNode) -> bool:
        """Whether the waiting parts take as much memory as the whole would."""
        return self._sizes[whole] >= math.prod(whole.shape)

    def joined(self, whole: VariableNode) -> Variable:
        """Remove a node's parts, and return their sum as a gradient of the whole."""
        parts = self.pop(whole)
        del self._sizes[whole]
        return parts[0][0].backward_of_many(parts)
