"""Noticing that the params, the data or the loss are no longer what a graph was built from."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module, on_gpu, peek
from minichain.backend.device import to_cpu
from minichain.backend.memory import bytes_of, digest, same_bytes
from minichain.backend.tree import flatten
from minichain.core.access import is_given
from minichain.core.function_node import check_usable
from minichain.core.variable import Variable
from minichain.core.writes import to_keep
from minichain.curvature.data.batches import Batch, Data
from minichain.curvature.errors import StaleError
from minichain.iterators import SerialIterator
from minichain.parameter import Parameter
from minichain.tracing.fingerprint import Fingerprint


class WatchedValues:
    """Some Variables and their values, which cost no memory until the user takes an array."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.variables = list(variables)
        for x in self.variables:
            check_usable(x)
        self._arrays = [*map(to_keep, self.variables)]

    def verify(self, wait: bool) -> Array | None:
        """Raise if anything has changed.

        Reading a GPU's verdict would stall it. So unless told to ``wait``, return that
        verdict as a 0-d array, true for a change.
        """
        changed = None
        for x, then in zip(self.variables, self._arrays, strict=True):
            if (now := peek(x)) is then:
                continue
            if not wait and on_gpu(now) and on_gpu(then) and now.nbytes == then.nbytes:
                differs = (bytes_of(now) != bytes_of(then)).any()
                changed = differs if changed is None else changed | differs
            elif now is None or not same_bytes(now, then):
                raise _stale(x)
        return changed

    def is_current(self) -> bool:
        """Whether nothing has changed."""
        try:
            self.verify(wait=True)
        except StaleError:
            return False
        return True


def _stale(x: Variable) -> StaleError:
    return StaleError(
        f"Parameter {x.name or '(unnamed)'} has changed since this operator was built, as by an "
        "optimizer's step or a write into its array. Call H.refresh() to move to the new point."
    )


def checksum(array: Array) -> Array:
    """Return one integer that any change in the array would move, on the array's device."""
    if not on_gpu(array):
        return np.frombuffer(digest(array), np.uint64, 1)[0]
    # A digest would stall the GPU. Weights by position keep a swap from cancelling.
    words = bytes_of(array).view(f"u{min(array.dtype.itemsize, 4)}")
    return (words * get_array_module(array).arange(1, words.size + 1, dtype="uint64") ** 3).sum()


class SameLoss:
    """Tells an Objective whether its loss may have become another function since the last pass.

    It keeps checksums of the batches, and a fingerprint of all else that ``loss_fn`` reaches.
    """

    def __init__(self, loss_fn: Callable[..., Any], data: Data, params: Sequence[Variable]) -> None:
        # A function or a loader may cut the same examples into other batches, which is no fault.
        self._is_fixed = isinstance(data, list | tuple | SerialIterator)
        self._loss_fn, self._params = loss_fn, set(map(id, params))
        self._first: list[Any] | None = None
        self._batches: list[Any] = []
        self._fingerprint = Fingerprint(loss_fn)
        self._others = WatchedValues(self._other_variables())
        #: Whether the fingerprint has lately been found out of date, as it is if loss_fn logs.
        self._is_changing = True

    def look(self) -> None:
        """After a pass, take what loss_fn reaches now as the state to compare with."""
        self._is_changing = self._is_changing and self._fingerprint.difference() is not None
        if self._is_changing:
            self._fingerprint = Fingerprint(self._loss_fn)
        self._others = WatchedValues(self._other_variables())

    def note(self, batch: Batch) -> None:
        self._batches.append([int(to_cpu(checksum(x))) for x in batch.arrays()])

    def start(self) -> None:
        """Before a pass, see what has changed. What loss_fn itself changes is a log or a buffer."""
        self._batches.clear()
        name = self._fingerprint.difference()
        self._is_changing |= name is not None
        self._doubt = name and f"`{name}`, which loss_fn reaches,"
        is_same = [*map(id, self._other_variables())] == [*map(id, self._others.variables)]
        if self._fingerprint.obstacle or not (is_same and self._others.is_current()):
            self._doubt = self._doubt or "Something that loss_fn reads"

    def doubt(self) -> str | None:
        """After a pass, say what has changed that may or may not matter to the loss."""
        now = sorted(self._batches)
        self._first = now if self._first is None else self._first
        if now != self._first and self._is_fixed:
            raise another_function("The data")
        return "The data" if now != self._first else self._doubt

    def _other_variables(self) -> list[Variable]:
        """List those that the loss may start from. An Objective follows other Parameters."""
        places, named = self._fingerprint.state, self._fingerprint.sites
        return [
            x
            for place in places
            for x in flatten(place.get())[0]
            if isinstance(x, Variable)
            and not isinstance(x, Parameter)
            and id(x) not in self._params
            if is_given(x) or place.name.rpartition(".")[2] in named
        ]


def another_function(what: str) -> StaleError:
    return StaleError(
        f"{what} has changed since this Objective was made, so it is another function now. "
        "Make a new Objective."
    )
