"""Parameter: a Variable that a model owns and an optimizer updates."""

from typing import Any

import numpy as np

from minichain.backend.arrays import Shape, peek
from minichain.backend.device import Device, get_device, to_cpu
from minichain.core.config import config
from minichain.core.variable import Variable


class Parameter(Variable):
    """A Variable whose array can be made later, once its shape is known.

    Args:
        initializer: An array, a number, or a callable that fills an array in place.
            None fills it with NaN, so that a forgotten parameter shows.
        shape: Without it, an array gives its own shape and anything else waits for
            :meth:`initialize`.
        name: Shown when the Parameter is printed or drawn.

    >>> w = minichain.Parameter(0.5)
    >>> w.initialize((2,))
    >>> w
    variable([0.5, 0.5])
    """

    initializer: Any = None
    #: The optimizer's state for this Parameter, once an optimizer is set up.
    update_rule: Any = None
    _initial_device = Device()
    _is_given = True

    def __init__(
        self, initializer: Any = None, shape: int | Shape | None = None, name: str | None = None
    ) -> None:
        if shape is None and hasattr(initializer, "shape") and not np.isscalar(initializer):
            super().__init__(initializer, name=name)
            return
        super().__init__(name=name)
        self.initializer = initializer
        if shape is not None:
            self.initialize(shape)

    @property
    def is_initialized(self) -> bool:
        return peek(self) is not None

    @property
    def _initial_dtype(self) -> Any:
        # Any callable is an initializer, and only some have a dtype.
        dtype = getattr(self.initializer, "dtype", None) if callable(self.initializer) else None
        return config.dtype if dtype is None else dtype

    def initialize(self, shape: int | Shape) -> None:
        """Make the array from the initializer."""
        fill: Any = np.nan if self.initializer is None else self.initializer
        array = np.empty(shape, self._initial_dtype)
        if callable(fill):
            fill(array)
        else:
            array[...] = to_cpu(fill)
        self.array = self._initial_device.send(array)

    @property
    def device(self) -> Device:
        return self._initial_device if peek(self) is None else super().device

    def to_device(self, device: Device | int | str) -> None:
        super().to_device(device)
        self._initial_device = get_device(device)
