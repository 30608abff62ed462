"""A call's signature: all about its arguments that a program depends on, but for their values."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minichain.backend.arrays import is_numeric_array, peek
from minichain.backend.identity import identity_of
from minichain.core.variable import Variable


class Signature:
    """Sorts leaves into the program's inputs, and a key that describes them and the rest."""

    def __init__(self) -> None:
        #: The distinct Variables and arrays.
        self.inputs: list[Any] = []
        self._positions: dict[int, int] = {}

    def copy(self) -> "Signature":
        twin = Signature()
        twin.inputs, twin._positions = self.inputs.copy(), self._positions.copy()
        return twin

    def add(self, leaves: Iterable[Any], arrays_too: bool) -> tuple[Any, ...]:
        """Take in more leaves, and return their key."""
        key: list[Any] = []
        inputs, positions = self.inputs, self._positions
        for leaf in leaves:
            role: Any = None
            if isinstance(leaf, Variable):
                if (array := peek(leaf)) is None:
                    key.append(None)
                    continue
                place: Any = leaf.node
                role = type(leaf), place.requires_grad, place.severed_at is None, leaf.name
            elif arrays_too and is_numeric_array(leaf):
                array = place = leaf
            else:
                key.append(identity_of(leaf))
                continue
            # The position tells which leaves are one and the same object.
            position = positions.setdefault(id(place), len(inputs))
            if position == len(inputs):
                inputs.append(leaf)
            device = -1 if isinstance(array, np.ndarray) else array.device.id
            key.append((position, array.shape, array.dtype, device, role))
        return tuple(key)
