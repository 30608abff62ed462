"""Going through the data again, exactly as the first pass did, when its graphs were not kept."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, get_array_module, on_gpu
from minichain.backend.device import to_cpu
from minichain.backend.memory import digest
from minichain.backend.tree import flatten
from minichain.curvature.batches import Batch
from minichain.curvature.errors import StaleError
from minichain.curvature.layout import Layout
from minichain.curvature.loss import Loss
from minichain.curvature.progress import Progress
from minichain.curvature.term import Parts, Term, through
from minichain.curvature.weighing import Factors, for_batch
from minichain.functions.denominators import Means
from minichain.tracing.repeating import interruptible
from minichain.tracing.signature import Signature
from minichain.transforms.jit.cache import MAX_SIGNATURES


class FirstPass:
    """What is remembered of the first pass: enough to repeat it, and to notice a difference."""

    def __init__(self, loss: Loss, layout: Layout, noise: random.Tape, factors: Factors) -> None:
        self.loss, self.layout, self.noise, self.factors = loss, layout, noise, factors
        #: Each batch's weight is its size over the divisor.
        self.sizes: list[int] = []
        self.divisor = 1
        self._fingerprints: list[Array] = []
        self._signatures: set[Any] = set()

    def note(self, term: Term, batch: Batch, size: int) -> None:
        self.sizes.append(size)
        if self.loss.data is not None:
            self._fingerprints.append(_fingerprint(term.loss.array, batch))
            self._signatures.add(Signature().add(flatten(batch)[0], arrays_too=True))

    @contextmanager
    def repeating(self) -> Iterator[None]:
        """Inside this block, a pass sees the switches and the noise of the first."""
        with self.loss.switches.restored(), self.noise.playing():
            yield

    def build(self, batch: Batch) -> Term:
        """Build a batch's graph again."""
        return self.loss.build(batch, Means(self._factors(batch)), self.layout.variables, False)

    def _factors(self, batch: Batch) -> Factors:
        return self.factors and for_batch(self.factors, batch.size())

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
    def multiply(self, parts: Parts, wait: bool, progress: bool) -> tuple[Array, Any]:
        """Return this rank's product, and whether a GPU found the data changed."""
        product, differed, wait = None, False, wait or self.layout.xp is np
        with self.repeating(), Progress(progress, "product", "batches", len(self.sizes)) as bar:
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
            if found := compiled.try_on(batch, self._factors(batch), params, parts):
                differs = self._differs(index, batch, found[0])
                if not (wait and to_cpu(differs)):
                    return found[1], differs
            random.set_state(state)  # and let eager mode decide
        term = self.build(batch)
        return through(term.factors, parts), self._differs(index, batch, term.loss.array)

    def _differs(self, index: int, batch: Batch, loss: Array) -> Array:
        first, again = self._fingerprints[index], _fingerprint(loss, batch)
        if first.shape != again.shape:
            raise _not_repeatable(f"batch {index} has other fields")
        # Not ==, since a sum's rounding can depend on threads and on alignment.
        slack = 16 * self.layout.eps
        return ~self.layout.xp.isclose(again, first, rtol=slack, atol=0, equal_nan=True).all()


def _fingerprint(loss: Array, batch: Batch) -> Array:
    """Return a few numbers that a change in the batch, or in the model's state, would move."""
    xp = get_array_module(loss)
    with np.errstate(invalid="ignore", over="ignore"):
        sums = [loss.sum(dtype=np.float64), *(n for a in batch.arrays() for n in _numbers(a))]
    return xp.stack([x if get_array_module(x) is xp else xp.asarray(x) for x in sums])


def _numbers(array: Array) -> list[Array]:
    """On a GPU, a digest would stall it. Weights by position keep a swap from cancelling there."""
    if not on_gpu(array):
        return [*np.frombuffer(digest(array)[:8], np.uint8).astype(np.float64)]
    weights = get_array_module(array).arange(1.0, array.size + 1)
    return [(array.ravel() * weights**0.5).sum()]


def _not_repeatable(how: str) -> StaleError:
    return StaleError(
        f"The data was read again, and differs from the first pass: {how}. It must give the "
        "same batches each time, and loss_fn must keep no state and draw noise only through "
        "minichain or np.random. If the change was meant, call H.refresh()."
    )
