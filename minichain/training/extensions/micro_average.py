"""The ratio of two reported counts."""

import math
from typing import Any

from minichain.reporter import report
from minichain.training.extension import PRIORITY_EDITOR, Extension
from minichain.training.extensions.evaluator import BatchMean
from minichain.training.serializing import plain_number, serialize_part
from minichain.training.triggers import get_trigger


class MicroAverage(Extension):
    """Reports the sum of one value over an interval, divided by the sum of another.

    Use it where batches count different numbers of things, such as right words and all words.

    Args:
        numerator_key: A reported count, such as ``"main/correct"``.
        denominator_key: Another, such as ``"main/total"``. If its sum is 0, the result is NaN.
        result_key: The name to report the ratio under.
        trigger: Ends each interval. Give it here, not to ``Trainer.extend``: the
            extension must see every update.
    """

    priority = PRIORITY_EDITOR

    def __init__(
        self, numerator_key: str, denominator_key: str, result_key: str, trigger: Any = (1, "epoch")
    ) -> None:
        self._keys, self._result_key = (numerator_key, denominator_key), result_key
        self._trigger = get_trigger(trigger)
        self._numerator = self._denominator = 0.0

    def __call__(self, trainer: Any) -> None:
        if not all(key in trainer.observation for key in self._keys):
            return
        numerator, denominator = (_count(trainer.observation[key]) for key in self._keys)
        self._numerator += numerator
        self._denominator += denominator
        if self._trigger(trainer):
            report({self._result_key: self._numerator / (self._denominator or math.nan)})
            self._numerator = self._denominator = 0.0

    def serialize(self, serializer: Any) -> None:
        serialize_part(serializer["_trigger"], self._trigger)
        self._numerator = serializer("_numerator", self._numerator)
        self._denominator = serializer("_denominator", self._denominator)


def _count(value: Any) -> float:
    # A count has grown with its batch already, and must not be weighed by that size again.
    if isinstance(value, BatchMean):
        return value.unweighted
    return value if isinstance(value, int | float) else plain_number(value)
