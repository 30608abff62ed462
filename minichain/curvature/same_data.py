"""Noticing that a loss may have become another function between one point and the next."""

from collections.abc import Callable, Sequence
from typing import Any

from minichain.backend.arrays import Array, get_array_module, on_gpu
from minichain.backend.memory import bytes_of, digest
from minichain.backend.tree import flatten
from minichain.core.access import is_given
from minichain.core.variable import Variable
from minichain.curvature.batches import Batch, Data
from minichain.curvature.errors import StaleError
from minichain.curvature.snapshot import Snapshot
from minichain.iterators import SerialIterator
from minichain.parameter import Parameter
from minichain.tracing.fingerprint import Fingerprint


class SameData:
    """Checksums of the batches, and a fingerprint of all else that ``loss_fn`` reaches."""

    def __init__(self, loss_fn: Callable[..., Any], data: Data, params: Sequence[Variable]) -> None:
        # A function or a loader may cut the same examples into other batches, which is no fault.
        self._is_fixed = isinstance(data, list | tuple | SerialIterator)
        self._loss_fn, self._params = loss_fn, set(map(id, params))
        self._first: list[Any] | None = None
        self.batches: list[Any] = []
        self._fingerprint = Fingerprint(loss_fn)
        self.look()

    def look(self) -> None:
        """Take what loss_fn reaches now as the state to compare with."""
        if self._fingerprint.difference() is not None:
            self._fingerprint = Fingerprint(self._loss_fn)
        self._others = Snapshot(self._other_variables())

    def note(self, batch: Batch) -> None:
        self.batches.append([*map(checksum, batch.arrays())])

    def start(self) -> None:
        """Before a pass, see what has changed. What loss_fn itself changes is a log or a buffer."""
        self.batches.clear()
        name = self._fingerprint.difference()
        self._doubt = name and f"`{name}`, which loss_fn reaches,"
        is_same = [*map(id, self._other_variables())] == [*map(id, self._others.variables)]
        if self._fingerprint.obstacle or not (is_same and self._others.is_current()):
            self._doubt = self._doubt or "Something that loss_fn reads"

    def doubt(self) -> str | None:
        """After a pass, say what has changed that may or may not matter to the loss."""
        now = sorted(self.batches)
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


def checksum(array: Array) -> bytes:
    if not on_gpu(array):
        return digest(array)
    data = bytes_of(array)  # copying it to the host would cost more than the loss
    places = get_array_module(array).arange(1, data.size + 1, dtype="uint64")
    return int((data * places**3).sum()).to_bytes(8)
