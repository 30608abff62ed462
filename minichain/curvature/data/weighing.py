"""Making the batches' means add up to the mean over all the data.

A batch of n out of N examples weighs n / N. But a mean over c out of C numbers should weigh
c / C. So it is multiplied by (c / n) (N / C). Only a whole pass can tell the correction N / C.
``additivity`` finds out which means need one, and whether that is enough.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from minichain.backend.arrays import unwrapped
from minichain.backend.device import to_cpu
from minichain.functions.denominators import Means
from minichain.tracing.stand_ins import is_variable

#: N / C for each of a loss's counted means, in order. None, or no entry, leaves one as it is.
Corrections: TypeAlias = tuple[float | None, ...]


class Tally(NamedTuple):
    """A batch's size, and the count of each of its means."""

    size: int
    counts: list[float]


def counts_of(means: Means) -> list[float]:
    """A count that has a gradient has no fixed share of the total, and is NaN."""
    counts = [count for _, count in means.found]
    return [math.nan if is_variable(c) and c.requires_grad else number(c) for c in counts]


def weighable(tallies: Sequence[Tally]) -> frozenset[int]:
    """Return the places of the means that can be matched from batch to batch."""
    if len(tallies) < 2 or len({len(batch.counts) for batch in tallies}) > 1:
        return frozenset()
    totals = np.sum([batch.counts for batch in tallies], axis=0)
    return frozenset(np.flatnonzero(np.isfinite(totals)).tolist())


def corrections_for(tallies: Sequence[Tally], places: Collection[int]) -> Corrections:
    """Return the corrections that weigh the means in these places by their counts."""
    if not places:
        return ()
    size, totals = sum(batch.size for batch in tallies), np.sum([x.counts for x in tallies], 0)
    return tuple(size / c if j in places and c else None for j, c in enumerate(totals.tolist()))


def change_nothing(corrections: Corrections, tallies: Sequence[Tally]) -> bool:
    """Whether each count is in proportion to its batch's size."""
    return all(
        correction is None or math.isclose(correction * count, size, rel_tol=1e-12)
        for size, counts in tallies
        for correction, count in zip(corrections, counts, strict=False)
    )


def are_same(a: Corrections, b: Corrections) -> bool:
    """Not ==, since counts that are read in another order may round differently."""
    return len(a) == len(b) and all(
        math.isclose(x or 0, y or 0, rel_tol=1e-6) for x, y in zip(a, b, strict=True)
    )


def for_batch(corrections: Corrections, size: int) -> Corrections:
    """Return what each mean's count is multiplied by in a batch of this size."""
    return tuple(correction and correction / size for correction in corrections)


def number(value: object) -> float:
    return float(np.sum(to_cpu(unwrapped(value)), dtype=np.float64))
