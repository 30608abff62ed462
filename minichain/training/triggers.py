"""Triggers: callables that look at the trainer after each update and say "now".

Wherever a trigger is taken, ``(5, "epoch")`` stands for ``IntervalTrigger(5, "epoch")``.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from minichain.reporter import DictSummary
from minichain.training.serializing import serialize_part

__all__ = [
    "BestValueTrigger",
    "EarlyStoppingTrigger",
    "IntervalTrigger",
    "ManualScheduleTrigger",
    "MaxValueTrigger",
    "MinValueTrigger",
    "get_trigger",
]


def get_trigger(trigger: Any) -> Any:
    """Return a callable as it is, an interval for a pair, and for None one that never fires."""
    if callable(trigger):
        return trigger
    if trigger is None:
        return lambda trainer: False
    if not isinstance(trigger, tuple | list) or len(trigger) != 2:
        raise TypeError(f"a trigger is a callable or a pair such as (5, 'epoch'), not {trigger!r}")
    return IntervalTrigger(*trigger)


def get_stop_trigger(trigger: Any) -> Any:
    """Like :func:`get_trigger`, but a pair is a limit: a run that is past it stops too."""
    is_pair = isinstance(trigger, tuple | list) and len(trigger) == 2
    return _Limit(*trigger) if is_pair else get_trigger(trigger)


def progress(updater: Any, unit: str) -> float:
    """Return how many epochs or iterations an updater has done."""
    return updater.epoch_detail if unit == "epoch" else updater.iteration


class _Clock:
    """Remembers how far training was at the last call."""

    def __init__(self, unit: str) -> None:
        if unit not in ("epoch", "iteration"):
            raise ValueError(f"a trigger's unit is 'epoch' or 'iteration', not {unit!r}")
        self.unit = unit
        self._previous: dict[str, Any] = {"iteration": 0, "epoch_detail": 0.0}

    def _advance(self, trainer: Any) -> tuple[float, float]:
        before = self._previous["epoch_detail" if self.unit == "epoch" else "iteration"]
        updater = trainer.updater
        self._previous = {name: getattr(updater, name, 0) for name in self._previous}
        if before is None:  # the run was resumed from a snapshot that did not have this trigger
            before = (
                updater.previous_epoch_detail if self.unit == "epoch" else updater.iteration - 1
            )
        return before or 0, progress(updater, self.unit)

    def serialize(self, serializer: Any) -> None:
        """Save or load the position of the last call."""
        for name, value in self._previous.items():
            stored = serializer.rebind(f"previous_{name}", value, optional=True)
            self._previous[name] = None if stored is None else float(stored)


class IntervalTrigger(_Clock):
    """Fires every ``period`` of ``unit``, which is ``"epoch"`` or ``"iteration"``."""

    def __init__(self, period: float, unit: str) -> None:
        super().__init__(unit)
        if not period > 0:
            raise ValueError(f"a trigger's period must be positive, not {period}")
        self.period = period

    def __call__(self, trainer: Any) -> bool:
        before, now = self._advance(trainer)
        # The slack is for periods like 0.1, since 0.3 / 0.1 is just below 3.
        return math.floor(before / self.period + 1e-10) != math.floor(now / self.period + 1e-10)

    def get_training_length(self) -> tuple[float, str]:
        """Return ``(period, unit)``."""
        return self.period, self.unit


class _Limit(IntervalTrigger):
    def __init__(self, period: float, unit: str) -> None:
        _Clock.__init__(self, unit)  # a limit of 0 is allowed
        self.period = period

    def __call__(self, trainer: Any) -> bool:
        return self._advance(trainer)[1] >= self.period


class ManualScheduleTrigger(_Clock):
    """Fires as each of ``points``, counted in epochs or iterations, is reached."""

    def __init__(self, points: float | Iterable[float], unit: str) -> None:
        super().__init__(unit)
        self.points = list(points) if isinstance(points, Iterable) else [points]

    def __call__(self, trainer: Any) -> bool:
        before, now = self._advance(trainer)
        return any(before < point <= now for point in self.points)


class BestValueTrigger:
    """Fires when the mean of ``key`` over an interval is the best so far.

    Args:
        key: A reported value, such as ``"validation/main/loss"``.
        compare: Called with the best value and the new one; true if the new is better.
        trigger: Ends each interval.
    """

    def __init__(
        self, key: str, compare: Callable[[float, float], bool], trigger: Any = (1, "epoch")
    ) -> None:
        self._key, self._compare, self._interval = key, compare, get_trigger(trigger)
        self._summary = DictSummary()
        self._best: float | None = None

    def __call__(self, trainer: Any) -> bool:
        return bool(self.judge(trainer))

    def judge(self, trainer: Any) -> bool | None:
        """Tell whether the interval that just ended was the best, or None if none ended."""
        self._summary.add(trainer.weighted_observation([self._key]))
        if not self._interval(trainer):
            return None
        value, self._summary = self._summary.compute_mean().get(self._key), DictSummary()
        if value is None:
            raise KeyError(
                f"a trigger waits for {self._key!r}, which was not reported in its interval. "
                f"The last observation has {list(trainer.observation)}."
            )
        # A NaN must not become the best: nothing would ever compare as better.
        if math.isnan(value) or not (self._best is None or self._compare(self._best, value)):
            return False
        self._best = value
        return True

    def serialize(self, serializer: Any) -> None:
        """Save or load the best value and the current interval."""
        serialize_part(serializer["interval_trigger"], self._interval)
        self._summary.serialize(serializer["summary"])
        best = serializer("best_value", self._best)
        self._best = None if best is None else float(best)


class MaxValueTrigger(BestValueTrigger):
    """Fires when the mean of ``key`` over an interval is the highest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.lt, trigger)


class MinValueTrigger(BestValueTrigger):
    """Fires when the mean of ``key`` over an interval is the lowest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.gt, trigger)


class EarlyStoppingTrigger:
    """A stop trigger that fires when a reported value no longer improves.

    Args:
        check_trigger: When to check.
        monitor: The reported value.
        patience: How many checks in a row may fail to improve it; 3 by default.
        mode: ``"max"`` or ``"min"``. ``"auto"`` is max if ``monitor`` names an accuracy.
        verbose: Print a line on stopping early.
        max_trigger: When to stop in any case.
        patients: Chainer's older name for ``patience``.
    """

    def __init__(
        self,
        check_trigger: Any = (1, "epoch"),
        monitor: str = "main/loss",
        patience: int | None = None,
        mode: str = "auto",
        verbose: bool = False,
        max_trigger: Any = (100, "epoch"),
        *,
        patients: int | None = None,
    ) -> None:
        if patients is not None and patience is not None:
            raise TypeError("patients is another name for patience: give only one of them")
        patience = patients if patience is None else patience
        if mode not in ("auto", "max", "min"):
            raise ValueError(f"mode must be 'auto', 'max' or 'min', not {mode!r}")
        rising = mode == "max" or (mode == "auto" and "accuracy" in monitor)
        self._best = (MaxValueTrigger if rising else MinValueTrigger)(monitor, check_trigger)
        self._limit = get_stop_trigger(max_trigger)
        self.monitor, self.verbose, self.count = monitor, verbose, 0
        self.patience = 3 if patience is None else patience

    def __call__(self, trainer: Any) -> bool:
        if self._limit(trainer):
            return True
        if (improved := self._best.judge(trainer)) is None:
            return False
        self.count = 0 if improved else self.count + 1
        if self.verbose and self.count >= self.patience:
            print(f"Stopping at epoch {trainer.updater.epoch}: {self.monitor} does not improve")
        return self.count >= self.patience

    def get_training_length(self) -> tuple[float, str]:
        """Return the length of a run that does not stop early."""
        return self._limit.get_training_length()

    def serialize(self, serializer: Any) -> None:
        """Save or load the best value and the checks since."""
        self._best.serialize(serializer["best"])
        serialize_part(serializer["max_trigger"], self._limit)
        self.count = serializer("count", self.count)
