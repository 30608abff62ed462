"""Record a backward pass once, then repeat it as a flat list of array calls.

At a fixed point, a backward pass is one fixed linear map of its cotangent v. Much of
its work does not depend on v at all, and none of its bookkeeping does. So the first
pass runs eagerly under a recorder, which keeps the steps that depend on v and folds
the rest into constants. Later passes run only those steps.
"""

from collections.abc import Sequence
from typing import Any

from minichain.backend.arrays import Array
from minichain.core.backprop import backpropagate
from minichain.core.variable import Variable
from minichain.programs.program import Listing
from minichain.tracing.replay import Replay


class BackwardMap:
    """The map from cotangents of ``outputs`` to gradients of ``inputs``, for repeated use.

    Call it with one array for each output, of that output's shape and dtype. It returns
    an array for each input, or None for zero. These may be shared or read-only.
    """

    def __init__(
        self, outputs: Sequence[Variable], inputs: Sequence[Variable], replay: bool = True
    ) -> None:
        self._roots = [y.node for y in outputs]
        self._targets = [x.node for x in inputs]
        self._replay = Replay()
        if not replay:
            self._replay.fallback_reason = "replay is turned off"

    @property
    def fallback_reason(self) -> str | None:
        """Why every call runs eagerly, or None. Known after the first call."""
        return self._replay.fallback_reason

    def __call__(self, cotangents: Sequence[Array]) -> list[Array]:
        return self._replay(self.eager, cotangents)

    def fill(self, cotangents: Sequence[Array], out: Sequence[Array]) -> None:
        """Do what a call does, but write the gradients into the given arrays."""
        self._replay.fill(self.eager, cotangents, out)

    def eager(self, seeds: list[Variable]) -> list[Any]:
        """Run the pass itself, on Variables."""
        pairs = list(zip(self._roots, seeds, strict=True))
        gradients = backpropagate(pairs, set(self._targets), record=False)
        return [gradients.get(node) for node in self._targets]

    def program(self) -> Listing:
        """Return the recorded program as text."""
        if self._replay.program is None:
            reason = self.fallback_reason or "no product has been computed yet"
            raise RuntimeError(f"There is no recorded program: {reason}.")
        return Listing(self._replay.program)
