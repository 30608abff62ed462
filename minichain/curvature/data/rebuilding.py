"""Going through the data again, exactly as the first pass did, when its graphs were not kept."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array
from minichain.backend.device import to_cpu
from minichain.backend.tree import flatten
from minichain.curvature.data.batches import Batch
from minichain.curvature.data.changes import checksum
from minichain.curvature.data.loss import BatchedLoss
from minichain.curvature.data.weighing import Corrections, for_batch
from minichain.curvature.errors import StaleError
from minichain.curvature.layout import FlatLayout
from minichain.curvature.progress import DelayedBar
from minichain.curvature.term import Parts, Term, through
from minichain.functions.denominators import Means
from minichain.tracing.repeating import interruptible
from minichain.tracing.signature import Signature
from minichain.transforms.jit.cache import MAX_SIGNATURES


class FirstPass:
    """What is remembered of the first pass: enough to repeat it, and to notice a difference."""

    def __init__(self, loss: BatchedLoss, layout: FlatLayout, noise: random.Tape) -> None:
        self.loss, self.layout, self.noise = loss, layout, noise
        self.corrections = loss.corrections
        #: Each batch's weight is its size over the divisor.
        self.sizes: list[int] = []
        self.divisor = 1
        #: For each batch: its loss, which a change in the model's state would move, and checksums.
        self._marks: list[tuple[Array, Array]] = []
        self._signatures: set[Any] = set()

    def note(self, term: Term, batch: Batch, size: int) -> None:
        self.sizes.append(size)
        if self.loss.data is not None:
            self._marks.append(self._marks_of(term.loss.array, batch))
            self._signatures.add(Signature().add(flatten(batch)[0], arrays_too=True))

    @contextmanager
    def repeating(self) -> Iterator[None]:
        """Inside this block, a pass sees the switches and the noise of the first."""
        with self.loss.switches.restored(), self.noise.playing():
            yield

    def build(self, batch: Batch) -> Term:
        """Build a batch's graph again."""
        return self.loss.build(batch, Means(self._corrections(batch)), self.layout.variables, False)

    def _corrections(self, batch: Batch) -> Corrections:
        return self.corrections and for_batch(self.corrections, batch.size())

    def batches_again(self) -> Iterator[tuple[Batch, float]]:
        """Yield each batch with its weight, as long as the sizes are those of the first pass."""
        sizes = iter(self.sizes)
        for batch, size in self.loss.batches(self.layout):
            if size != next(sizes, None):
                raise _not_repeatable("it has more batches, or batches of other sizes")
            yield batch, size / self.divisor
        if next(sizes, None) is not None:
            raise _not_repeatable("it ended early, as a one-shot iterator does")

    def terms(self, observer: Any = None) -> Iterator[tuple[Term, float]]:
        """Inside :meth:`repeating`, build each term again. Yield it with its weight."""
        for index, (batch, weight) in enumerate(self.batches_again()):
            with observer or nullcontext():
                term = self.build(batch)
            if self.loss.data is not None and to_cpu(self._differs(index, batch, term.loss.array)):
                raise _not_repeatable(f"batch {index} has other values or another loss")
            yield term, weight
            del term

    @interruptible
    def multiply(self, parts: Parts, wait: bool, bar: DelayedBar) -> tuple[Array, Any]:
        """Return the product over this shard, and whether a GPU found the data changed."""
        product, differed, wait = None, False, wait or self.layout.xp is np
        with self.repeating():
            for index, (batch, weight) in enumerate(self.batches_again()):
                result, differs = self._multiply_batch(index, batch, parts, wait)
                if wait and to_cpu(differs):
                    raise _not_repeatable(f"batch {index} has other values or another loss")
                differed = differs | differed
                product = self.layout.added(product, weight, result)
                bar.step()
        return product, differed

    def _multiply_batch(self, index: int, batch: Batch, parts: Parts, wait: bool) -> Any:
        compiled, params = self.loss.compiled_product, self.layout.variables
        # With more shapes than the cache holds, every product would record them all again.
        if self.loss.replay and len(self._signatures) <= MAX_SIGNATURES:
            state = random.get_state()
            if found := compiled.try_on(batch, self._corrections(batch), params, parts):
                differs = self._differs(index, batch, found[0])
                if not (wait and to_cpu(differs)):
                    return found[1], differs
            random.set_state(state)  # and let eager mode decide
        term = self.build(batch)
        return through(term.factors, parts), self._differs(index, batch, term.loss.array)

    def _differs(self, index: int, batch: Batch, loss: Array) -> Array:
        (first_loss, first_sums), (loss, sums) = self._marks[index], self._marks_of(loss, batch)
        if first_sums.shape != sums.shape:
            raise _not_repeatable(f"batch {index} has other fields")
        # Not ==, since a sum's rounding can depend on threads and on alignment.
        slack = 16 * self.layout.eps
        is_same = self.layout.xp.isclose(loss, first_loss, rtol=slack, atol=0, equal_nan=True)
        return ~(is_same & (sums == first_sums).all())

    def _marks_of(self, loss: Array, batch: Batch) -> tuple[Array, Array]:
        xp = self.layout.xp
        sums = [xp.asarray(checksum(x)) for x in batch.arrays()]
        return loss.sum(dtype=np.float64), xp.stack(sums) if sums else xp.zeros(0)


def _not_repeatable(how: str) -> StaleError:
    return StaleError(
        f"The data was read again, and differs from the first pass: {how}. It must give the "
        "same batches each time, and loss_fn must keep no state and draw noise only through "
        "minichain or np.random. If the change was meant, call H.refresh()."
    )
