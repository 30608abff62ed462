"""Multiplying several vectors at once, with a batched copy of a recorded product.

That spares Python's work for each vector, so it pays only where the arrays are small.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from minichain.core.config import config, no_backprop_mode
from minichain.core.variable import Variable, as_variable
from minichain.curvature.data.graphs import Graphs
from minichain.curvature.term import Factor, Parts, through
from minichain.programs.runner import apply_steps
from minichain.tracing.replay import Replay
from minichain.transforms.batching.vmap import PureVmap
from minichain.transforms.jit.fusing import fused

# Many vectors may make the largest array this long, which still fits a processor's cache.
_ELEMENTS = 2**16
# With fewer vectors than the least, recording the batched program costs more than it saves.
_LEAST, _MOST = 8, 64


class VmappedProducts:
    """The batched programs of one set of graphs."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs = graphs
        #: For each number of vectors: a program for each batch.
        self._replays: dict[int, list[Replay]] = {}
        self._limit: int | None = None

    @property
    def limit(self) -> int:
        """How many vectors to multiply at once: 1 where that would not be faster."""
        graphs = self.graphs
        is_plain = graphs.kept and graphs.layout.xp is np and graphs.has_all_the_data
        if not is_plain or config.debug or config.observers or graphs.layout.size > _ELEMENTS:
            return 1
        if self._limit is None:
            limit = min(_ELEMENTS // max(map(self._largest_array, graphs.kept or ())), _MOST)
            self._limit = limit if limit >= _LEAST else 1
        return self._limit

    def multiply(self, vs: np.ndarray) -> np.ndarray | None:
        """Return the product with each row, or None if one at a time is the better way."""
        if not _LEAST <= len(vs) <= self.limit:
            return None
        graphs, count = self.graphs, len(vs)
        graphs.point.verify(wait=True)
        layout, kept = graphs.layout, graphs.kept or ()
        parts = [
            vs[:, at].reshape(count, *shape).astype(dtype) for at, shape, dtype in layout.places
        ]
        if count not in self._replays:
            self._replays[count] = [Replay(fused if graphs.loss.fuses else None) for _ in kept]
        products = np.zeros(vs.shape, layout.dtype)
        for replay, factors, weight in zip(self._replays[count], kept, graphs.weights, strict=True):
            results = replay(partial(_batched, factors), parts)
            for (at, _, _), part in zip(layout.places, results, strict=True):
                if part is not None:
                    part = part.reshape(count, at.stop - at.start).astype(layout.dtype, copy=False)
                    products[:, at] += part * weight
        return products

    def _largest_array(self, factors: Sequence[Factor]) -> int:
        layout = self.graphs.layout
        self.graphs.point.verify(wait=True)
        through(factors, layout.split(np.zeros(layout.size, layout.dtype)))  # which records it
        if any(factor.backward.fallback_reason for factor in factors):
            return _ELEMENTS
        programs = [factor.backward.program(as_recorded=True).program for factor in factors]
        shapes = [p.types[i].shape for p in programs for step in p.steps for i in step.writes]
        return max(1, *map(math.prod, shapes), *(x.size for x in layout.variables))


def _batched(factors: Sequence[Factor], blocks: list[Variable]) -> Parts:
    def product(parts: Parts) -> Parts:
        for factor in factors:
            cotangents = [*map(as_variable, factor.cotangents(parts))]
            parts = apply_steps(factor.backward.program(as_recorded=True).program, cotangents)
        return parts

    with no_backprop_mode():
        return PureVmap(product)(blocks)
