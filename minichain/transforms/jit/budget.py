"""Whether another recording is likely to pay. One costs as much as many eager calls."""

import itertools

# After the free ones, each must be earned: by some calls of a program, or by many eager ones.
_FREE, _MOST, _REPLAYS, _EAGER_CALLS = 8, 64, 8, 128
# After this many new signatures in a row, a signature must come twice.
_STRANGERS = 4
# After this many calls without a program, jit warns, and only one call in a stride looks for one.
_PATIENCE, _STRIDE = 32, 8


class Budget:
    def __init__(self) -> None:
        self._credit: float = _FREE
        self._misses = self._strangers = 0
        self._calls = itertools.count()

    @property
    def is_spent(self) -> bool:
        return self._misses >= _PATIENCE

    def skips_call(self) -> bool:
        """Whether even to look for a program would be a loss."""
        return self._misses >= _PATIENCE and next(self._calls) % _STRIDE != 0

    def note_replay(self) -> None:
        self._misses = self._strangers = 0
        if self._credit < _MOST:
            self._credit += 1 / _REPLAYS

    def allows(self, is_known: bool) -> bool:
        """A call has no program. Pay for a recording, or count the call as an eager one."""
        self._strangers = 0 if is_known else self._strangers + 1
        if self._credit >= 1 and (is_known or (self._strangers <= _STRANGERS and not self._misses)):
            self._credit, self._misses = self._credit - 1, 0
            return True
        self._credit += (_STRIDE if self.is_spent else 1) / _EAGER_CALLS
        self._misses += 1
        return False
