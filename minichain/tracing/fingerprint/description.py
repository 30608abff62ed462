"""Describing an object of any type, by the one protocol that nearly all have: pickling."""

import hashlib
import pickle
from collections import namedtuple
from collections.abc import Iterator
from contextlib import suppress
from types import (
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Any

import numpy as np

from minichain.core.variable import Variable
from minichain.tracing.fingerprint import source

#: About how many microseconds a check takes: of a place, an item, a call of Python, and a byte.
PLACE, ITEM, CALL, BYTE = 0.06, 0.03, 0.5, 1e-4
#: The types that hold nothing that can change.
ATOMS = {bool, int, float, complex, str, bytes, range, type(None), type(...), object, CodeType}
# What a class holds for its fields, and type annotations.
ATOMS |= {MemberDescriptorType, GetSetDescriptorType}
ATOMS |= {type(vars(namedtuple("Pair", "a"))["a"]), GenericAlias, UnionType}


class Description(pickle.Pickler):
    """A digest of an object's pickle. The parts that are watched on their own go in by id."""

    def __init__(self, root: Any) -> None:
        super().__init__(SimpleNamespace(write=self._write), 5)
        self.fast = True  # so that equal parts count alike, whether or not they are one object
        self.parts: list[Any] = []
        self.cost, self._root, self._hash = 10 * CALL, root, hashlib.sha1(usedforsecurity=False)
        self.digest: bytes | None = None
        if not isinstance(root, Iterator):  # few can be pickled, and those warn
            with suppress(Exception):
                self.dump(root)
                self.digest = self._hash.digest()

    def persistent_id(self, part: Any) -> int | None:
        self.cost += CALL
        if part is self._root or type(part) in ATOMS:
            return None
        is_watched = isinstance(part, type | FunctionType | ModuleType | Variable)
        is_watched = is_watched or part is getattr(self._root, "__dict__", None)
        if not (is_watched or has_only_attributes(part) or part is np.random.mtrand._rand):
            return None
        self.parts.append(part)
        return id(part)

    def _write(self, data: Any) -> None:
        data = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.cost += 10 * BYTE * len(data)
        self._hash.update(data)


def has_only_attributes(value: Any) -> bool:
    """Whether an object is written in Python, and keeps all its state in ``vars(value)``."""
    kind = type(value)
    is_python = kind.__new__ is object.__new__ and not source.is_written_in_c(kind)
    is_python = is_python and kind.__dictoffset__ != 0
    has_slots = any(vars(cls).get("__slots__") for cls in kind.__mro__)
    return kind is SimpleNamespace or (is_python and not has_slots)
