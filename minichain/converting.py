"""An initializer converted to another dtype. Pickled models name this module, so it stays here."""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array
from minichain.initializers import Constant, Initializer


class InDtype(Initializer):
    """Gives a Parameter's initializer a dtype without changing it: other links may use it too."""

    def __init__(self, initializer: Any, dtype: Any) -> None:
        super().__init__(dtype)
        fill = np.nan if initializer is None else initializer
        fill = fill.initializer if isinstance(fill, InDtype) else fill
        self.initializer: Any = fill if callable(fill) else Constant(fill)

    def __call__(self, array: Array) -> None:
        self.initializer(array)
