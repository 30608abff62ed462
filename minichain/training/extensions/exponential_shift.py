"""A schedule for an optimizer's setting."""

from typing import Any

from minichain.optimizers import Adam
from minichain.training.extension import Extension
from minichain.training.serializing import serialize_json


class ExponentialShift(Extension):
    """Multiplies a setting by ``rate`` each time that it runs: by default, every update.

    Args:
        attr: The setting, such as ``"lr"``, or ``"alpha"`` for Adam.
        rate: The factor.
        init: The first value. By default the optimizer's.
        target: A value at which to stay.
        optimizer: By default the updater's ``"main"``.
    """

    def __init__(
        self,
        attr: str,
        rate: float,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        if rate < 0:
            raise ValueError(f"rate must not be negative, but is {rate}")
        self._attr, self._rate, self._init, self._target = attr, rate, init, target
        self._optimizer, self._t = optimizer, 0

    def initialize(self, trainer: Any) -> None:
        self._optimizer = self._optimizer or trainer.updater.get_optimizer("main")
        if self._attr == "lr" and isinstance(self._optimizer, Adam):
            raise AttributeError("Adam's step size is called alpha: shift that, not lr")
        current = getattr(self._optimizer, self._attr)
        self._init = current if self._init is None else self._init
        self._apply()

    def __call__(self, trainer: Any) -> None:
        self._t += 1
        self._apply()

    def _apply(self) -> None:
        assert self._init is not None
        try:
            value = self._init * self._rate**self._t
        except OverflowError:  # as in a long run, after a warm-up has reached its target
            if self._target is None:
                raise
            value = self._target
        if self._target is not None and self._t > 0:
            value = (min if self._rate > 1 else max)(value, self._target, key=abs)
        setattr(self._optimizer, self._attr, value)

    def serialize(self, serializer: Any) -> None:
        # Shifts are told apart only by the order in which they were added.
        if (attr := serializer.rebind("_attr", self._attr, optional=True)) not in (
            None,
            self._attr,
        ):
            raise ValueError(f"its {self.name} shifts {attr}, but here that shifts {self._attr}")
        self._t = serializer("_t", self._t)
        self._init = serialize_json(serializer, "_init", self._init)
