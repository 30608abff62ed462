"""word2vec's loss: tell the right word from a few that are drawn at random."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array
from minichain.backend.device import Device
from minichain.core.variable import Variable
from minichain.functions.array.where import mask
from minichain.functions.loss.validation import check_choice
from minichain.functions.noise.draws import standard_uniform
from minichain.functions.operands import check_range, constant
from minichain.link import Link
from minichain.links.word_loss import decision_losses, vectors_and_words


class NegativeSampling(Link):
    """``softplus(-W[t] @ x)``, plus ``softplus(W[s] @ x)`` for each of a few drawn words s.

    Args:
        in_size: The size of a vector.
        counts: How often each word occurs.
        sample_size: How many words to draw for each example.
        power: A word's chance is in proportion to its count to this power.
        dtype: That of ``W``, which starts at 0; ``config.dtype`` by default.

    >>> loss = L.NegativeSampling(3, [10, 5, 1], sample_size=2)
    >>> loss(np.ones((1, 3), np.float32), np.array([0])) / np.log(2)
    variable(3.)
    """

    W: Variable

    def __init__(
        self,
        in_size: int,
        counts: Sequence[float],
        sample_size: int,
        power: float = 0.75,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        weights = np.array([] if isinstance(counts, Mapping) else counts, np.float32)
        if weights.ndim != 1 or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise ValueError("counts must list a number for each word: none negative, not all 0")
        if sample_size < 0:
            raise ValueError(f"sample_size cannot be negative, got {sample_size}")
        if power < 0 and not weights.all():
            raise ValueError(f"a count of 0 has no power {power}")
        self.sample_size = sample_size
        self._heights, self._words = _alias_table(weights**power)
        self.add_param("W", (len(weights), in_size), dtype, 0)

    def forward(
        self,
        x: Variable | Array,
        t: Variable | Array,
        reduce: str = "sum",
        *,
        return_samples: bool = False,
    ) -> Any:
        """Return the loss of vectors x, (batch, in_size), with the right words t.

        A label of -1 is ignored. ``reduce`` is "sum" or "no". ``return_samples`` returns a
        pair: the loss, and an array with each label followed by the words drawn for it.
        """
        check_choice("reduce", reduce, "sum", "no")
        x, words = vectors_and_words(x, t, self.W)
        check_range(words, len(self.W), "NegativeSampling's labels", ignored=-1)
        # The first column is drawn and dropped, so that a seed gives Chainer's words.
        drawn = self._draw((len(x), 1 + self.sample_size))[:, 1:]
        samples = F.concat([words[:, None].astype(np.int32), drawn])
        counted = (words != -1)[:, None]
        signs = counted * self.xp.array([1] + [-1] * self.sample_size, np.int8)
        losses = decision_losses(mask(x, counted), self.W, samples, signs)
        loss = F.cast(F.sum(losses) if reduce == "sum" else losses, x.dtype)
        return (loss, constant(samples, like=x)) if return_samples else loss

    def _draw(self, shape: tuple[int, int]) -> Variable:
        point = standard_uniform(self.xp, shape) * len(self._heights)
        column = point.astype(np.int32)
        is_above = F.get_item(self._heights, column) <= point - column
        return F.get_item(self._words, 2 * column + is_above)

    def to_device(self, device: Device | int | str) -> Self:
        super().to_device(device)
        self._heights, self._words = map(self.device.send, (self._heights, self._words))
        return self


def _alias_table(weights: Array) -> tuple[Array, Array]:
    """Lay the chances out for Walker's method, which draws a word in constant time.

    There is a column of height 1 for each word. Column i gives ``words[2 * i]`` below
    ``heights[i]``, and ``words[2 * i + 1]`` above it.
    """
    chances = weights / weights.sum()
    rarest_first = np.argsort(chances, kind="stable")
    heights, words = np.empty(len(chances), np.float32), rarest_first.repeat(2).astype(np.int32)
    unfilled: deque[int] = deque()
    for column, word in enumerate(rarest_first):
        area = float(chances[word]) * len(chances)
        while area > 1 and unfilled:  # what does not fit tops up the rarer words' columns
            words[2 * unfilled[0] + 1] = word
            area -= 1 - float(heights[unfilled.popleft()])
        heights[column] = area
        unfilled.append(column)
    return heights.astype(np.float64), words
