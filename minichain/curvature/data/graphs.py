"""The pass through the data that builds each batch's term, and what is kept of it."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, peek
from minichain.backend.device import to_cpu
from minichain.backend.memory import memory_id
from minichain.checks.held import held_memory
from minichain.core.backprop import reachable
from minichain.core.function_node import FunctionNode, clock
from minichain.core.variable import Variable
from minichain.curvature.data import weighing
from minichain.curvature.data.additivity import NoValue, means_to_weigh
from minichain.curvature.data.batches import Batch
from minichain.curvature.data.changes import WatchedValues
from minichain.curvature.data.loss import BatchedLoss
from minichain.curvature.data.rebuilding import FirstPass
from minichain.curvature.data.weighing import Corrections, Tally
from minichain.curvature.errors import StaleError
from minichain.curvature.layout import FlatLayout
from minichain.curvature.progress import DelayedBar
from minichain.curvature.term import Factor, Parts, Term, arrays_of
from minichain.functions.denominators import Means
from minichain.parameter import Parameter
from minichain.tracing.fingerprint import may_draw
from minichain.tracing.repeating import interruptible

#: For each shard of the data, the tallies of its batches.
Shards: TypeAlias = Sequence[list[Tally]]

# A FunctionNode with its edges and its step in a program, measured with tracemalloc.
_BYTES_PER_FUNCTION = 2000
_EMPTY = (
    " If it divides by a count that is 0 there, have it return "
    "counted_mean(total / max(count, 1), count)."
)


class NonFiniteLoss(ValueError):
    """The loss is infinite or NaN."""


class SingularLoss(NonFiniteLoss, np.linalg.LinAlgError):
    """The loss has no value, since its linear algebra fails, as the inverse of a zero does."""


class Unreached(ValueError):
    """The graph leads to none of the params."""


class Collector(Protocol):
    """Whatever an operator adds up over the batches while their graphs are there."""

    def clear(self) -> None:
        """A pass begins. There is a second if the first weighed the batches wrongly."""

    def add(self, term: Term, batch: Batch, size: int) -> None: ...


class Graphs:
    """The graphs of a loss at the params' present values, with one draw of its noise.

    Args:
        noise: An earlier draw to use again.
        on_batch: Is shown each batch of the first pass through the data.
        collector: Is shown each batch's term as it is built.
    """

    #: Each batch's factors, or None if they did not fit the memory budget.
    kept: list[Sequence[Factor]] | None
    #: What each batch's term is multiplied by.
    weights: list[float]
    #: The loss over all the data.
    value: float
    #: The values of the params, and of the other Parameters that the loss uses.
    point: WatchedValues

    @interruptible
    def __init__(
        self,
        loss: BatchedLoss,
        layout: FlatLayout,
        progress: bool,
        noise: random.Tape | None = None,
        on_batch: Callable[[Batch], None] | None = None,
        collector: Collector | None = None,
    ) -> None:
        self.loss, self.layout, self.noise = loss, layout, noise or random.Tape()
        self._ranks, self.has_all_the_data = loss.ranks, loss.ranks.is_alone
        if not self.has_all_the_data:
            self._ranks.require_same("parameters", layout.point())
        if noise is None:  # the data may be new as well
            loss.weighed.clear()
        bar = DelayedBar(progress and self._ranks.is_first, "building", "batches")
        with loss.switches.restored(), bar:
            with self.noise.playing() if noise else self.noise.recording():
                shards, fault = self._pass(bar, on_batch, collector)
            self.noise.settle(self._rehearse, lambda: may_draw(loss.build))
            # Only now are the counts known, and so whether the means were weighed rightly.
            needed = self._corrections(shards, fault, bar)
            if not weighing.are_same(needed, loss.corrections):
                loss.corrections = needed
                with self.noise.playing():
                    shards, fault = self._pass(bar, None, collector)
                if not weighing.are_same(self._corrections(shards, fault, bar), needed):
                    raise StaleError(
                        "The means in loss_fn have other counts on each pass through the data. "
                        "data must give the same examples each time: pass a list of the batches."
                    )
        if fault:
            raise fault

    def _pass(
        self, bar: DelayedBar, on_batch: Callable[[Batch], None] | None, collector: Collector | None
    ) -> tuple[Shards, NonFiniteLoss | None]:
        """Build each batch's term. Return the counts, and a fault that corrections may mend.

        That is a mean of no numbers: NaN, until it is known to weigh nothing.
        """
        loss, params = self.loss, self.layout.variables
        self.kept, self.first_pass = None, FirstPass(loss, self.layout, self.noise)
        self._gradient, keeper = _GradientSum(self.layout), _Keeper(loss, params)
        value, reached = 0.0, False
        fault: NonFiniteLoss | None = None
        empty: NonFiniteLoss | None = None
        tallies, sizes = [], self.first_pass.sizes
        is_averaged = loss.is_mean and loss.data is not None
        if collector is not None:
            collector.clear()
        for batch, size in loss.batches(self.layout):
            if on_batch:
                on_batch(batch)
            where = "" if loss.data is None else f" on batch {len(sizes)}"
            means = Means(weighing.for_batch(loss.corrections, size))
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
            self._gradient.add(size, arrays_of(term.gradient))
            reached = reached or term.depends_on_params()
            keeper.offer(term)
            if collector is not None:
                collector.add(term, batch, size)
            del term, means  # before the next one is built
            bar.step()

        self._own = _Found(sum(sizes), value, reached or bool(empty), fault, tallies, empty)
        shards = self._ranks.gather("building", self._own)
        self._add_up(shards)
        self.kept, self.point = keeper.kept, WatchedValues(keeper.parameters.values())
        return [x.tallies for x in shards], next((x.empty for x in shards if x.empty), None)

    def _add_up(self, shards: "list[_Found]") -> None:
        for rank, fault in enumerate(x.fault for x in shards):
            if fault:
                raise fault if self.has_all_the_data else type(fault)(f"Rank {rank}: {fault}")
        if not (size := sum(x.size for x in shards)):
            raise ValueError("data gave no examples. It must give the same batches on every pass.")
        if not any(x.is_reached for x in shards):
            raise Unreached(
                "The loss does not depend on any of params. loss_fn must compute it from "
                "those very Variables, and not from their arrays or from copies."
            )
        divisor = self.first_pass.divisor = size if self.loss.is_mean else 1
        self.value = sum(x.value for x in shards) / divisor
        self.weights = [n / divisor for n in self.first_pass.sizes]
        if not self.has_all_the_data:
            self._gradient.total = self.total(self._gradient.total)

    def _corrections(self, shards: Shards, fault: Exception | None, bar: DelayedBar) -> Corrections:
        """Return the corrections that a pass with these counts should have had."""
        loss, tallies = self.loss, [batch for shard in shards for batch in shard]
        if len(tallies) < 2:
            return ()
        if (numbers := frozenset(len(batch.counts) for batch in tallies)) not in loss.weighed:
            try:
                with self.noise.playing():
                    places = means_to_weigh(loss, self.layout, shards, bar)
            except NoValue as error:
                raise fault or error from None
            loss.weighed[numbers] = places
        needed = weighing.corrections_for(
            tallies, loss.weighed[numbers] & weighing.weighable(tallies)
        )
        return () if not loss.corrections and weighing.change_nothing(needed, tallies) else needed

    def _rehearse(self) -> None:
        """Go through the data again, and raise if the noise was not the same."""
        again, build = self.loss.batches(self.layout), self.first_pass.build
        value = sum(size * to_cpu(build(batch).loss.array).item() for batch, size in again)
        if not math.isclose(value, self._own.value, rel_tol=16 * self.layout.eps):
            raise StaleError("The loss differs from the first pass")

    # What operators ask of them

    @property
    def gradient(self) -> Array:
        """The loss's gradient, as a new flat vector."""
        return self._gradient.total / self.first_pass.divisor

    def each_batch(self) -> Generator[tuple[Sequence[Any], float], None, None]:
        """Yield each batch's factors, kept or built again, with its weight."""
        if self.kept is not None:
            yield from zip(self.kept, self.weights, strict=True)
            return
        with self.first_pass.repeating():
            yield from ((term.factors, weight) for term, weight in self.first_pass.terms())

    def bar(self, label: str, progress: bool) -> DelayedBar:
        """Return a bar for one more pass over the batches."""
        shown = progress and self._ranks.is_first and len(self.weights) > 1
        return DelayedBar(shown, label, "batches", len(self.weights))

    def total(self, own: Array | None) -> Array:
        """Turn a sum over this shard's batches, or None if it has none, into one over all."""
        layout = self.layout
        return self._ranks.sum(layout.xp.zeros(layout.size, layout.dtype) if own is None else own)

    def totals(self, own: Mapping[Any, Array]) -> dict[Any, Array]:
        """Do the same for each of several arrays, of which a shard may lack some."""
        shapes = dict(
            self.loss.from_all_shards("adding up", [(k, x.shape) for k, x in own.items()])
        )
        xp, dtype = self.layout.xp, self.layout.dtype
        return {
            key: self.total(
                own[key].astype(dtype, copy=False) if key in own else xp.zeros(shape, dtype)
            )
            for key, shape in shapes.items()
        }


class _Found(NamedTuple):
    """What a pass through one shard has found."""

    size: int
    value: float
    is_reached: bool
    fault: NonFiniteLoss | None
    tallies: list[Tally]
    #: The fault of a batch in which a mean had no numbers.
    empty: NonFiniteLoss | None


class _Keeper:
    """Keeps the batches' graphs for later products, while they fit the memory budget."""

    def __init__(self, loss: BatchedLoss, params: Sequence[Variable]) -> None:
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


class _GradientSum:
    """A weighted sum whose first term stays in parts until needed, as it may never be."""

    def __init__(self, layout: FlatLayout) -> None:
        self._layout = layout
        self._sum: Array | tuple[float, Parts] | None = None

    def add(self, weight: float, parts: Parts) -> None:
        is_first = self._sum is None
        self._sum = (weight, parts) if is_first else self._layout.added(self.total, weight, parts)

    @property
    def total(self) -> Array:
        """The flat vector, or None if nothing was added."""
        if isinstance(total := self._sum, tuple):
            self._sum = total = self._layout.added(None, *total)
        return total

    @total.setter
    def total(self, total: Array) -> None:
        self._sum = total
