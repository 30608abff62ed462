"""The gradients that wait for their turn in a backward pass.

A value that was used twice gets the sum of two gradients, and a dict with ``+`` would do for that.
The rest of this file is for values that were used thousands of times.
"""

import math
from collections.abc import Sequence
from typing import Any

from minichain.core.observer import Observer
from minichain.core.variable import Variable, VariableNode

# A float16 total of ones sticks at 2048, and every dtype drifts. So no sum gets more than this
# many terms. A full one is put aside, and becomes one term of a sum of such sums.
_TERMS = 16
# Fewer parts, or those of a smaller array, are quicker one by one.
_FEW, _SMALL = 8, 2**12


class Sums(dict[VariableNode, Variable]):
    """For each node, the sum of the gradients that have reached it."""

    def __init__(self, observers: Sequence[Observer] = ()) -> None:
        self._observers = observers
        self._counts: dict[VariableNode, int] = {}
        self._full: Sums | None = None
        self._parts: Parts | None = None

    def add(self, node: VariableNode, addend: Variable) -> None:
        """Add a gradient. This + is a FunctionNode too, so the sum can be differentiated."""
        total = addend
        if node in self:
            count = self._counts[node] = self._counts.get(node, 0) + 1
            if count % _TERMS:
                total = self[node] + addend
            else:
                self._full = Sums() if self._full is None else self._full
                self._full.add(node, self[node])
        self[node] = total
        for observer in self._observers:
            observer.after_accumulate(node, addend, total)

    def take(self, node: Any) -> Any:
        """Remove a node and return its whole gradient, or None if nothing has reached it."""
        if self._parts and node in self._parts:
            self.add(node, self._parts.joined(node))
        total = self.pop(node, None)
        if self._full and node in self._full:
            return self._full.take(node) + total
        return total

    def take_all(self, nodes: set[VariableNode]) -> dict[VariableNode, Variable]:
        """Take each of these nodes that a gradient has reached."""
        reached = [*{**self, **self._parts}] if self._parts else [*self]
        return {node: self.take(node) for node in reached if node in nodes}

    def postpone(self, function: Any, gy: Variable) -> list[Variable | None] | None:
        """Stand in for the backward of ``x[i]``, or return None where that would not pay."""
        self._parts = Parts() if self._parts is None else self._parts
        if not self._parts.hold(function, gy):
            return None
        whole, *indices = function.inputs
        gx = self._parts.joined(whole) if self._parts.is_full(whole) else None
        return [gx, *[None] * len(indices)]


class Parts(dict[VariableNode, list[Any]]):
    """The gradients of many small parts of one array, as ``x[i]`` in a loop gives.

    Each alone would be as large as the whole array. So they wait, each with the function that
    read it, and are put in place together.
    """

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
