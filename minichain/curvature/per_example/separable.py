"""Noticing a loss that is not made of its examples' own, as under batch normalization.

No example then has a gradient of its own, and a batch of one would give a wrong one in silence.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, get_array_module, unwrapped
from minichain.backend.device import to_cpu
from minichain.core.variable import Variable
from minichain.curvature.data.batches import Batch
from minichain.curvature.data.weighing import number
from minichain.functions.denominators import Means

#: Which of a loss's means, if any.
MeanIndex: TypeAlias = int | None

_ADVICE = 'Batch normalization needs using_config("train", False).'
_FOR_MEANS = (
    'If it is a sum, pass reduction="sum". If it divides by a count of its own, declare that with '
    "counted_mean."
)
_FOR_SUMS = "In a sum, multiply weight decay by the number of examples in the batch."


class Separable:
    """The tests of one loss function."""

    def __init__(self, loss_fn: Callable[..., Variable], is_mean: bool) -> None:
        self._loss_fn, self._is_mean = loss_fn, is_mean
        self._passed_with_noise: set[MeanIndex] = set()

    def require(
        self,
        batch: Batch,
        loss: Variable,
        losses: Variable,
        weights: Array,
        means: Means,
        counts: Sequence[Any],
        values: Sequence[Any],
    ) -> None:
        """Raise unless the batch's loss, and each mean in it, is made up of the examples' own.

        ``counts`` and ``values`` have an entry for each mean, with a number for each example.
        """
        eps, shares = float(np.finfo(loss.dtype).eps), {}
        for j, (each, (mean, total)) in enumerate(zip(counts, means.found, strict=False)):
            if adds_up(each := _numbers(each), number(total)):
                shares[j] = each / each.sum()
                self._compare(batch, j, j, number(mean), shares[j] * _numbers(values[j]), eps)
        # Means that weigh the examples in different ways are not the mean of any one set of terms.
        if not any(means.factors) and all(np.allclose(x, to_cpu(weights)) for x in shares.values()):
            terms = _numbers(losses) * to_cpu(weights)
            self._compare(batch, None, min(shares, default=None), number(loss), terms, eps)

    def _compare(
        self,
        batch: Batch,
        mean: MeanIndex,
        count: MeanIndex,
        whole: float,
        terms: np.ndarray,
        eps: float,
    ) -> None:
        """Check one of the means, or the loss, which is divided by the count in this place."""
        slack = eps**0.5 * abs(terms).sum() + 4 * eps
        if mean in self._passed_with_noise or abs(whole - terms.sum()) <= slack:
            return
        again = partial(self._again, mean, count)
        if again(batch)[0] == whole or not np.isfinite(terms).all():
            raise ValueError(
                f"EmpiricalFisher needs a loss that is the {'mean' if self._is_mean else 'sum'} "
                f"of its examples' losses, but a batch has {whole:.6g} and its examples give "
                f"{terms.sum():.6g}. Is reduction right? {_ADVICE} "
                + (_FOR_MEANS if self._is_mean else _FOR_SUMS)
            )
        self._require_with_noise(batch, again, eps)
        self._passed_with_noise.add(mean)

    def _require_with_noise(self, batch: Batch, again: Callable[[Batch], Any], eps: float) -> None:
        """With dropout, say, only batches of one shape get the same noise and can be compared.

        So replace either half of the examples, or both. The two changes must add up.
        """
        n, fields = batch.examples(), batch.fields()
        if n < 2 or not all(hasattr(x, "shape") for x in fields):
            return
        firsts = list(range(n // 2)), [n - 1] * (n // 2)
        seconds = list(range(n // 2, n)), [0] * (n - n // 2)
        batches = [batch.with_fields(x[a + b] for x in fields) for a in firsts for b in seconds]
        neither, second, first, both = sums = [np.prod(again(each)) for each in batches]
        if abs(neither - second - first + both) > eps**0.5 * np.abs(sums).max() + 4 * eps:
            raise ValueError(
                "EmpiricalFisher needs each example's loss to depend on that example alone, "
                f"but here it depends on the rest of the batch. {_ADVICE}"
            )

    def _again(self, mean: MeanIndex, count: MeanIndex, batch: Batch) -> tuple[float, float]:
        """Return a mean or the loss, and the count. The noise is not used up."""
        with random.replaying(random.get_state()), Means(empty=0) as means:
            loss = self._loss_fn(*batch.args, **batch.kwargs)
        value = loss if mean is None else means.found[mean].mean
        return number(value), 1 if count is None else number(means.found[count].denominator)


def adds_up(counts: Array, total: Any) -> Any:
    """Whether a mean counts examples: their own counts add up to the batch's, which is not 0."""
    total = get_array_module(counts).asarray(total).reshape(())
    return abs(counts.sum() - total) < 1e-4 * abs(total)


def _numbers(value: Any) -> np.ndarray:
    return to_cpu(unwrapped(value)).astype(float).ravel()
