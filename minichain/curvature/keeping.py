"""Keeping the batches' graphs for later products, while they fit the memory budget."""

from collections.abc import Sequence

from minichain.backend.arrays import peek
from minichain.backend.memory import memory_id
from minichain.checks.held import held_memory
from minichain.core.backprop import reachable
from minichain.core.function_node import FunctionNode, clock
from minichain.core.variable import Variable
from minichain.curvature.loss import Loss
from minichain.curvature.term import Factor, Term
from minichain.parameter import Parameter

# A FunctionNode with its edges and its step in a program, measured with tracemalloc.
_BYTES_PER_FUNCTION = 2000


class Keeper:
    def __init__(self, loss: Loss, params: Sequence[Variable]) -> None:
        #: Each batch's factors, or None once they have passed the budget.
        self.kept: list[Sequence[Factor]] | None = []
        #: The params, and the other Parameters that the loss uses, by id.
        self.parameters = {id(x): x for x in params}
        self._loss, self._nbytes, self._started = loss, 0, next(clock)
        self._unmeasured: list[list[FunctionNode]] = []

    def offer(self, term: Term) -> None:
        """Check a batch's graph, and keep it if there is room."""
        roots = [node for factor in term.factors for node in factor.roots]
        targets = {node for factor in term.factors for node in factor.targets}
        functions, leaves = reachable([term.loss.node, *roots])
        if any(f.serial < self._started and not targets.isdisjoint(f.inputs) for f in functions):
            raise ValueError(
                "The loss uses a Variable that was computed from params beforehand, so it "
                "would not follow them to a new point. Compute it inside the function."
            )
        others = [x for node in leaves if isinstance(x := node.variable(), Parameter)]
        self.parameters.update((id(x), x) for x in others)
        if self.kept is None:
            return
        self.kept.append(term.factors)
        self._unmeasured.append(functions)
        # One batch's graph has to fit in any case, so rebuilding it alone would save nothing.
        if len(self.kept) > 1:
            # A recorded program holds up to about as much again, in folded constants.
            self._nbytes += sum(map(self._size, self._unmeasured)) * (2 if self._loss.replay else 1)
            self._unmeasured.clear()
            if self._nbytes > self._loss.memory_budget:
                self.kept = None

    def _size(self, functions: list[FunctionNode]) -> int:
        blocks = held_memory(functions)
        for x in self.parameters.values():  # which all batches share
            blocks.pop(memory_id(peek(x)), None)
        return sum(blocks.values()) + _BYTES_PER_FUNCTION * len(functions)
