"""The weighted sum of every batch's term: kept if it fits in memory, or else rebuilt."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, get_array_module
from minichain.backend.device import to_cpu
from minichain.curvature import weighing
from minichain.curvature.additivity import NoValue, means_to_weigh
from minichain.curvature.batches import Batch
from minichain.curvature.errors import NonFiniteLoss, SingularLoss, StaleError
from minichain.curvature.flat_sums import GradientSum, with_product
from minichain.curvature.keeping import Keeper
from minichain.curvature.layout import Layout
from minichain.curvature.loss import Loss
from minichain.curvature.progress import Progress
from minichain.curvature.ranks import OneProcess
from minichain.curvature.rebuilding import FirstPass
from minichain.curvature.snapshot import Snapshot
from minichain.curvature.term import Factor, Term, arrays_of
from minichain.curvature.weighing import Factors, Tally
from minichain.functions.denominators import Means
from minichain.tracing.fingerprint import may_draw
from minichain.tracing.repeating import interruptible

#: For each rank, the tallies of its batches.
Shards: TypeAlias = Sequence[list[Tally]]

_EMPTY = (
    " If it divides by a count that is 0 there, have it return "
    "counted_mean(total / max(count, 1), count)."
)


class Unreached(ValueError):
    """The graph leads to none of the params."""


class Sums(Protocol):
    """Whatever an operator adds up over the batches while their graphs are there."""

    def clear(self) -> None:
        """A pass begins. There is a second if the first weighed the batches wrongly."""

    def add(self, term: Term, batch: Batch, size: int) -> None: ...


class Graphs:
    """The graphs of a loss at the params' present values, with one draw of its noise.

    Args:
        noise: An earlier draw to use again.
        on_batch: Is shown each batch of the first pass through the data.
        sums: Is shown each batch's term as it is built.
    """

    @interruptible
    def __init__(
        self,
        loss: Loss,
        layout: Layout,
        ranks: OneProcess,
        progress: bool,
        noise: random.Tape | None = None,
        on_batch: Callable[[Batch], None] | None = None,
        sums: Sums | None = None,
    ) -> None:
        self.loss, self.layout, self.ranks = loss, layout, ranks
        self.noise = noise or random.Tape()
        if not ranks.is_alone:
            ranks.require_same("parameters", layout.point())
        if noise is None:  # the data may be new as well
            loss.weighed.clear()
        with loss.switches.restored(), Progress(progress, "building", "batches") as bar:
            with self.noise.playing() if noise else self.noise.recording():
                shards, fault = self._build(bar, on_batch, sums)
            self.noise.settle(self._rehearse, lambda: may_draw(loss.build))
            if not weighing.are_same(factors := self._factors(shards, fault, bar), loss.factors):
                loss.factors = factors
                with self.noise.playing():
                    shards, fault = self._build(bar, None, sums)
                if not weighing.are_same(self._factors(shards, fault, bar), factors):
                    raise StaleError(
                        "The means in loss_fn have other counts on each pass through the data. "
                        "data must give the same examples each time: pass a list of the batches."
                    )
        if fault:
            raise fault

    def _factors(self, shards: Shards, fault: Exception | None, bar: Progress) -> Factors:
        """Return the factors that a pass with these counts should have had."""
        loss, tallies = self.loss, [batch for shard in shards for batch in shard]
        if len(tallies) < 2:
            return ()
        if (numbers := frozenset(len(batch.counts) for batch in tallies)) not in loss.weighed:
            try:
                with self.noise.playing():
                    places = means_to_weigh(loss, self.layout, self.ranks, shards, bar)
            except NoValue as error:
                raise fault or error from None
            loss.weighed[numbers] = places
        factors = weighing.factors_for(tallies, loss.weighed[numbers] & weighing.weighable(tallies))
        return () if not loss.factors and weighing.change_nothing(factors, tallies) else factors

    def _rehearse(self) -> None:
        """Go through the data again, and raise if the noise was not the same."""
        again, build = self.loss.batches(self.layout), self.first_pass.build
        value = sum(size * to_cpu(build(batch).loss.array).item() for batch, size in again)
        if not math.isclose(value, self._own_value, rel_tol=16 * self.layout.eps):
            raise StaleError("The loss differs from the first pass")

    def _build(
        self, bar: Progress, on_batch: Callable[[Batch], None] | None, sums: Sums | None
    ) -> tuple[Shards, NonFiniteLoss | None]:
        """Make a pass with the loss's factors. Return the counts, and a fault that others may mend.

        That is a mean of no numbers: NaN, until it is known to weigh nothing.
        """
        loss, params = self.loss, self.layout.variables
        #: Each batch's factors, or None if they did not fit the budget.
        self.kept: list[Sequence[Factor]] | None = None
        self.first_pass = FirstPass(loss, self.layout, self.noise, loss.factors)
        value, reached, keeper = 0.0, False, Keeper(loss, params)
        gradient = self._gradient = GradientSum(self.layout)
        fault: NonFiniteLoss | None = None
        empty: NonFiniteLoss | None = None
        tallies, sizes = [], self.first_pass.sizes
        is_averaged = loss.is_mean and loss.data is not None
        if sums is not None:
            sums.clear()
        for batch, size in loss.batches(self.layout):
            if on_batch:
                on_batch(batch)
            where = "" if loss.data is None else f" on batch {len(sizes)}"
            means = Means(weighing.for_batch(loss.factors, size))
            try:
                term = loss.build(batch, means, params, loss.replay)
            except np.linalg.LinAlgError as error:
                fault = SingularLoss(f"The loss has no value{where}: {error}")
                break
            own = to_cpu(term.loss.array).item()
            self.first_pass.note(term, batch, size)
            if is_averaged:
                tallies.append(Tally(size, weighing.counts_of(means)))
            if not math.isfinite(own):
                message = f"The loss is {own}{where}, so it has no derivatives."
                if is_averaged and 0 in tallies[-1].counts:
                    empty = empty or NonFiniteLoss(message + _EMPTY)
                    continue
                fault = NonFiniteLoss(message + _EMPTY * (is_averaged and math.isnan(own)))
                break
            value += size * own
            gradient.add(size, arrays_of(term.gradient))
            reached = reached or term.depends_on_params()
            keeper.offer(term)
            if sums is not None:
                sums.add(term, batch, size)
            del term, means  # before the next one is built
            bar.step()

        self._own_value = value
        found = sum(sizes), value, reached or empty, fault, empty, tallies
        shards = self.ranks.gather("building", found)
        counts, values, reaches, faults, empties, counted = zip(*shards, strict=True)
        for rank, fault in enumerate(faults):
            if fault:
                raise fault if self.ranks.is_alone else type(fault)(f"Rank {rank}: {fault}")
        if not sum(counts):
            raise ValueError("data gave no examples. It must give the same batches on every pass.")
        if not any(reaches):
            raise Unreached(
                "The loss does not depend on any of params. loss_fn must compute it from "
                "those very Variables, and not from their arrays or from copies."
            )
        divisor = self.first_pass.divisor = sum(counts) if self.loss.is_mean else 1
        self.value = sum(values) / divisor
        if not self.ranks.is_alone:
            gradient.total = self.total(gradient.total)
        self.kept, self.snapshot = keeper.kept, Snapshot(keeper.parameters.values())
        return counted, next(filter(None, empties), None)

    @property
    def gradient(self) -> Array:
        """The loss's gradient, as a new flat vector."""
        return self._gradient.total / self.first_pass.divisor

    def multiply(self, v: Array, wait: bool, progress: bool) -> Array:
        """Return the matrix times a flat vector on the params' device.

        Unless told to ``wait`` for a GPU, give NaNs for a change that only it can see.
        """
        changed = self.snapshot.verify(wait)
        self.ranks.require_same("vectors", v)
        layout, first = self.layout, self.first_pass
        parts, sizes = layout.split(v), first.sizes
        if self.kept is None:
            product, differed = first.multiply(parts, wait, progress)
            changed = differed if changed is None else changed | differed
        elif len(self.kept) == 1:
            product = with_product(layout, None, sizes[0] / first.divisor, self.kept[0], parts)
        else:
            product = None
            with Progress(progress, "product", "batches", len(sizes)) as bar:
                for factors, size in zip(self.kept, sizes, strict=True):
                    product = with_product(layout, product, size / first.divisor, factors, parts)
                    bar.step()
        if get_array_module(changed) is not np and product is not None:
            product = layout.xp.where(changed, layout.dtype.type(np.nan), product)
        return self.total(product)

    def each_batch(self) -> Generator[tuple[Sequence[Any], float], None, None]:
        """Yield each batch's factors, kept or built again, with its weight."""
        first = self.first_pass
        if self.kept is not None:
            yield from zip(self.kept, (size / first.divisor for size in first.sizes), strict=True)
            return
        with first.repeating():
            yield from ((term.factors, weight) for term, weight in first.terms())

    def total(self, own: Array | None) -> Array:
        """Sum over the ranks. One whose shard is empty has None."""
        layout = self.layout
        return self.ranks.sum(layout.xp.zeros(layout.size, layout.dtype) if own is None else own)
