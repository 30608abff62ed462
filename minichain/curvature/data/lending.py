"""Lending Variables other values, where threads share them."""

import functools
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minichain.backend.arrays import Array
from minichain.core.access import leaf_attributes, undoing
from minichain.core.variable import Variable

#: For each Variable in use, by id: the thread, and a token for the block that claimed it.
_claims: dict[int, tuple[int, object]] = {}


@contextmanager
def exclusive(variables: Iterable[Variable]) -> Iterator[None]:
    """Wait until no other thread is inside such a block for any of these Variables."""
    # Always in the same order, so that two threads never wait for each other.
    keys, claim = sorted(map(id, variables)), (threading.get_ident(), object())

    def release() -> None:  # unlike a lock's, this is safe to repeat after Ctrl-C
        for key in keys:
            if _claims.get(key) is claim:
                del _claims[key]

    with undoing(release):
        for key in keys:
            while _claims.setdefault(key, claim)[0] != claim[0]:
                time.sleep(0.001)
        yield


@contextmanager
def lending(variables: Sequence[Variable], arrays: Sequence[Array]) -> Iterator[None]:
    """Make the Variables new leaves with other arrays, for this thread alone.

    Meanwhile each has a subclass that looks its array and its place in graphs up by thread.
    """
    with exclusive(variables):
        classes, before = [type(x) for x in variables], _lent.states

        def give_back() -> None:
            for x, cls in zip(variables, classes, strict=True):
                x.__class__ = cls
            _lent.states = before

        with undoing(give_back):
            pairs = zip(variables, arrays, strict=True)
            _lent.states = before | {id(x): leaf_attributes(a) for x, a in pairs}
            for x, cls in zip(variables, classes, strict=True):
                x.__class__ = _by_thread(cls)  # type: ignore[arg-type]
            yield


class _Lent(threading.local):
    #: For each Variable, by id: the attributes that this thread sees.
    states: dict[int, dict[str, Any]] = {}


_lent = _Lent()


@functools.cache
def _by_thread(cls: type) -> type:
    def attribute(name: str) -> property:
        return property(
            lambda x: _lent.states.get(id(x), vars(x)).get(name, getattr(cls, name, None)),
            lambda x, value: _lent.states.get(id(x), vars(x)).update({name: value}),
        )

    return type(cls.__name__, (cls,), {name: attribute(name) for name in leaf_attributes(None)})
