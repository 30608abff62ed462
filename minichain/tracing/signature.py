"""A call's signature: all about its arguments that a program depends on, but for their values."""

from collections.abc import Iterable
from types import EllipsisType, MethodType, NoneType
from typing import Any

import numpy as np

from minichain.backend.arrays import get_array_module
from minichain.core.variable import Variable

_BY_VALUE = (bool, int, str, bytes, NoneType, EllipsisType, range, frozenset)
# As text, since 0.0 == -0.0 but NaN != NaN, and a slice has no hash.
_BY_TEXT = (float, complex, slice, np.generic, np.dtype)


def is_plain(value: object) -> bool:
    """Whether this is a number, a string or the like, which holds nothing that can change."""
    return isinstance(value, _BY_VALUE + _BY_TEXT)


def is_array(value: Any) -> bool:
    """Whether a Variable could hold this."""
    kind = type(value)
    if kind is np.ndarray or kind is np.memmap or kind is get_array_module(value).ndarray:
        return value.dtype.kind in "fiub"
    return False


def identity_of(value: Any) -> Any:
    """Return a key that is equal only for values that no code can tell apart.

    For most objects it is their id, so whoever keeps the key must keep the object alive.
    """
    if isinstance(value, _BY_VALUE):
        return type(value), value
    if isinstance(value, _BY_TEXT):
        return type(value), repr(value.item() if isinstance(value, np.generic) else value)
    if type(value) is tuple:
        return tuple, *map(identity_of, value)
    if isinstance(value, MethodType):  # a new object at each look-up
        return id(value.__func__), id(value.__self__)
    return id(value)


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
                if (array := leaf._array) is None:
                    key.append(None)
                    continue
                place: Any = leaf._node or leaf.node
                role = type(leaf), leaf._requires_grad, place.severed_at is None, leaf._name
            elif arrays_too and is_array(leaf):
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
