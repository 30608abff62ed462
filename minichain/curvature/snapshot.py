"""Noticing that parameters have changed since a graph was built."""

from collections.abc import Iterable

from minichain.backend.arrays import Array, on_gpu, peek
from minichain.backend.memory import bytes_of, same_bytes
from minichain.core.function_node import check_usable
from minichain.core.variable import Variable
from minichain.core.writes import to_keep
from minichain.curvature.errors import StaleError


class Snapshot:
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
