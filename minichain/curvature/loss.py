"""A loss over a data set, and how to build its graph for one batch."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from minichain.core.variable import Variable
from minichain.curvature import batches
from minichain.curvature.batches import Batch, Data
from minichain.curvature.compiled_product import CompiledProduct
from minichain.curvature.errors import require_bytes
from minichain.curvature.layout import Layout
from minichain.curvature.term import Term, TermBuilder
from minichain.curvature.weighing import Factors
from minichain.functions.denominators import Means
from minichain.tracing.repeating import Switches, keeping_grads

MEMORY_BUDGET = 2**30


class Loss:
    """It belongs to no one point."""

    #: Whether each example gets one weight, which must then allow for every term of its loss.
    weighs_examples = False

    def __init__(
        self,
        build: TermBuilder,
        function: Callable[..., Variable],
        data: Data,
        reduction: str,
        memory_budget: float,
        replay: bool,
    ) -> None:
        if reduction not in ("mean", "sum"):
            raise ValueError(f'reduction must be "mean" or "sum", not {reduction!r:.40}')
        require_bytes("memory_budget", memory_budget)
        batches.require_batches(data)
        self._build, self.data, self.is_mean = build, data, reduction == "mean"
        self.memory_budget, self.replay = memory_budget, replay
        self._function = function
        self.switches = Switches()
        self.compiled_product = CompiledProduct(build)
        #: Those of the latest point. They seldom change, so they spare the next a second pass.
        self.factors: Factors = ()
        #: The means that ``additivity`` chose to weigh, by how many means the batches take.
        self.weighed: dict[frozenset[int], frozenset[int]] = {}

    def build(self, batch: Batch, means: Means, params: Sequence[Variable], replay: bool) -> Term:
        """Build a batch's graph. A gradient penalty may call cleargrads and backward in it."""
        with keeping_grads(params), means:
            return self._build(batch, params, replay)

    def value(self, batch: Batch, means: Means, params: Sequence[Variable]) -> Variable:
        """Return a batch's loss, with no derivative."""
        with keeping_grads(params), means:
            return self._function(*batch.args, **batch.kwargs)

    def batches(self, layout: Layout) -> Iterator[tuple[Batch, int]]:
        """Yield each batch that counts, with its weight before normalization."""
        start = 0
        for batch in batches.read(self.data, layout.device):
            if size := batch.size() if self.is_mean else 1:
                yield batch._replace(start=np.array(start)), size
                start += size if self.is_mean else batch.examples()
