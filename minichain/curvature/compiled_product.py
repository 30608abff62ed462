"""One batch's product as a program from the data to the result, which keeps no graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from minichain.backend.arrays import Array
from minichain.core.variable import Variable, detached
from minichain.curvature.data.batches import Batch
from minichain.curvature.data.weighing import Corrections
from minichain.curvature.term import Parts, TermBuilder, arrays_of
from minichain.functions.denominators import Means
from minichain.tracing.repeating import keeping_grads
from minichain.transforms.jit import Jit
from minichain.transforms.jit.cache import CacheEntry


def product(
    build: TermBuilder,
    batch: Batch,
    corrections: Corrections,
    params: Sequence[Variable],
    parts: Parts,
) -> Parts:
    with keeping_grads(params), Means(corrections):
        term = build(batch, params, False)
    for factor in term.factors:
        parts = factor.on_variables(parts)
    return [None if x is None else detached(x) for x in (term.loss, *parts)]


class CompiledProduct(Jit):
    """The user did not ask for jit, so where it fails, this steps aside without a word."""

    def __init__(self, build: TermBuilder, fuse: bool) -> None:
        super().__init__(partial(product, build), fuse)
        self._name = "loss_fn"

    def try_on(
        self, batch: Batch, corrections: Corrections, params: Sequence[Variable], parts: Parts
    ) -> tuple[Array, Parts] | None:
        """Return the batch's loss and its product, or None if eager mode must do it."""
        if self.fallback_reason is not None:
            return None
        try:
            loss, *result = arrays_of(self(batch, corrections, params, parts))
        except Exception as error:  # it may insist on real arrays
            self.fallback_reason = f"under jit, loss_fn raises {type(error).__name__}: {error}"
            return None
        return loss, result

    def _perform(self, compiled: Any, effects: Any) -> None:
        """A repeated pass leaves no trace."""

    def _may_record(self, entry: CacheEntry) -> bool:
        return not entry.is_known or super()._may_record(entry)  # each batch comes again

    def _warn(self, message: str, file: str, line: int) -> None:
        pass
