"""Telling values apart, for the keys of caches."""

from types import EllipsisType, MethodType, NoneType
from typing import Any

import numpy as np

_BY_VALUE = (bool, int, str, bytes, NoneType, EllipsisType, range, frozenset)
# As text, since 0.0 == -0.0 but NaN != NaN, and a slice has no hash.
_BY_TEXT = (float, complex, slice, np.generic, np.dtype)


def is_plain(value: object) -> bool:
    """Whether this is a number, a string or the like, which holds nothing that can change."""
    return isinstance(value, _BY_VALUE + _BY_TEXT)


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
