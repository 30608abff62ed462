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
from minichain.core.config import config
from minichain.core.variable import Variable, as_variable
from minichain.functions.repeating import interruptible
from minichain.transforms.program import Listing, Program
from minichain.transforms.recorder import Recorder
from minichain.transforms.runner import Filler, Runner, filler, runner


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
        self._program: Program | None = None
        self._run: Runner | None = None
        self._fill: Filler | None = None
        #: Why every call runs eagerly, or None. Known after the first call.
        self.fallback_reason = None if replay else "replay is turned off"

    def __call__(self, cotangents: Sequence[Array]) -> list[Array]:
        if (program := self._to_replay()) is not None:
            self._run = self._run or runner(program)
            return self._run(cotangents)
        seeds = [as_variable(array) for array in cotangents]
        is_first = self._program is None and self.fallback_reason is None
        gradients = self._record(seeds) if is_first else self.eager(seeds)
        return [None if gx is None else gx._looked_at() for gx in gradients]

    def fill(self, cotangents: Sequence[Array], out: Sequence[Array]) -> None:
        """Do what a call does, but write the gradients into the given arrays."""
        if (program := self._to_replay()) is not None:
            self._fill = self._fill or filler(program)
            return self._fill(cotangents, out)
        gradients = self(cotangents)
        for place in reversed(out):
            gx = gradients.pop()  # so that each is freed as the next is written
            place[...] = 0 if gx is None else gx

    def _to_replay(self) -> Program | None:
        # Whoever watches the engine should see it work, so that too means eager mode.
        return None if config.debug or config.observers else self._program

    @interruptible
    def _record(self, seeds: list[Variable]) -> list[Any]:
        with Recorder(seeds) as recorder:
            gradients = self.eager(seeds)
        self.fallback_reason = recorder.objection
        if self.fallback_reason is None:
            results = [None if gx is None else recorder.slot(gx) for gx in gradients]
            self._program = recorder.program(results)
        return gradients

    def eager(self, seeds: list[Variable]) -> list[Any]:
        """Run the pass itself, on Variables."""
        pairs = list(zip(self._roots, seeds, strict=True))
        gradients = backpropagate(pairs, set(self._targets), record=False)
        return [gradients.get(node) for node in self._targets]

    def program(self) -> Listing:
        """Return the recorded program as text."""
        if self._program is None:
            reason = self.fallback_reason or "no product has been computed yet"
            raise RuntimeError(f"There is no recorded program: {reason}.")
        return Listing(self._program)
