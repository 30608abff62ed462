"""``a += b`` makes a new Variable, where NumPy would change the old one and all its views.

The two meanings agree unless what NumPy would have changed is used again. That use is an error.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from weakref import WeakSet

import numpy as np

from minichain.backend.arrays import Array, on_gpu
from minichain.backend.memory import memory_id
from minichain.checks.frames import users_line

_LINES = 255  # as many as a byte can number
_on_weights: "WeakSet[Replaced]" = WeakSet()


def note_views(x: Any, outputs: Any) -> None:
    """After a reshape, a transpose or a slice: a Variable and its views share their checks."""
    memory = memory_id(x._array)
    for y in outputs:
        if memory_id(y._array) == memory:
            y._on_use, y._views_leaf = on_use(x), x._is_given or x._views_leaf
        elif x._on_use:
            check_use(x)  # it was no view after all


def check_use(x: Any, is_viewed: bool = False) -> None:
    """Call what has asked to hear of each use of x. Taking a view reads no value yet."""
    for check in tuple(x._on_use):
        if not (is_viewed and isinstance(check, Replaced)):
            check(x)


def on_use(x: Any) -> list[Any]:
    """Return the list of functions that are called with x, or a view of it, at each use."""
    if x._on_use is None:
        x._on_use = []
    return x._on_use


def mark_replaced(x: Any, symbol: str, weights: type) -> None:
    """Note that ``x += ...``, or the like, has made a new Variable in x's place.

    ``weights`` is the class of the Variables that a model goes on using.
    """
    if not (x.shape or x._is_given):
        return  # NumPy would have made a number of this result, and a number cannot change
    is_weight = isinstance(x, weights) or isinstance(_viewed(x), weights)
    has_views = x._on_use is not None
    replaced = next((check for check in on_use(x) if isinstance(check, Replaced)), None)
    if replaced is None:
        x._on_use.append(replaced := Replaced())
    replaced.add(x if has_views else None, (symbol, users_line()))
    if is_weight:
        _on_weights.add(replaced)


def _viewed(x: Any) -> Any:
    """Return the Variable that x is a view of, through any number of steps, or None."""
    family, node = x._on_use, x._node
    while family is not None and x.shape and node and node.creator and node.creator._gives_views:
        node = node.creator.inputs[0]
    viewed = node and node.variable()
    return viewed if viewed is not None and viewed._on_use is family else None


def forget_aliases(x: Any) -> None:
    """x is a record of a value, which no later ``+=`` concerns."""
    x._on_use = None


@contextmanager
def undoing_marks(variables: Iterable[Any]) -> Iterator[None]:
    """Let a ``with`` block use ``+=`` on these Variables, and leave them usable."""
    checks = [(x, x._on_use) for x in variables]
    for x, _ in checks:
        x._on_use = None
    try:
        yield
    finally:
        for x, before in checks:
            x._on_use = before


def is_replaced(x: Any) -> bool:
    return any(isinstance(check, Replaced) and check.causes for check in x._on_use or ())


def unmark_latest(x: Any) -> None:
    """``x[i] += b`` fails at its last step, the assignment, and must leave x as it was."""
    for check in x._on_use or ():
        if isinstance(check, Replaced) and check.causes and check.causes[-1][1] == users_line():
            for _, marks in check.marks.values():
                marks[marks == len(check.causes)] = 0


class Replaced:
    """Which elements of a Variable and its views NumPy would have changed, and at which line."""

    def __init__(self) -> None:
        self.causes: list[tuple[str, str]] = []
        #: For a block of memory, by id: the block, and for each element 0 or its cause's number.
        self.marks: dict[int, tuple[Array, np.ndarray]] = {}

    def add(self, x: Any, cause: tuple[str, str]) -> None:
        """Mark the elements of x, or for None all of them."""
        if cause not in self.causes[-1:] and len(self.causes) < _LINES:
            self.causes.append(cause)
        for array in _arrays_of(x) if x is not None else ():
            self._marks_of(array)[...] = len(self.causes)

    def __call__(self, x: Any) -> None:
        if not self.causes:
            return
        if not self.marks:
            self._refuse(1)
        for array in _arrays_of(x):
            if number := self._marks_of(array).max(initial=0):
                self._refuse(number)

    def _marks_of(self, array: Array) -> np.ndarray:
        """Return a view of the marks that lies in them as the array lies in its memory."""
        block, size = array, array.itemsize
        while isinstance(block.base, type(array)):
            block = block.base
        start, end = _bounds(block)
        if id(block) not in self.marks:
            self.marks[id(block)] = block, np.zeros((end - start) // size + 1, np.uint8)
        first = array.data.ptr if on_gpu(array) else array.ctypes.data
        offset, strides = (first - start) // size, [stride // size for stride in array.strides]
        return np.ndarray(array.shape, np.uint8, self.marks[id(block)][1], offset, strides)

    def _refuse(self, number: int) -> NoReturn:
        symbol, line = cause = self.causes[number - 1]
        # A model must stay usable, so the weights that one line left behind are reported once.
        for other in [other for other in _on_weights if cause in other.causes]:
            other.causes, other.marks = [], {}
        raise RuntimeError(
            f"This value is out of date: `a {symbol}= b` at {line} would have changed it in NumPy, "
            f"but here it only made a new Variable. Write `a = a {symbol} b` to keep the old "
            f"value, or `a.array = a.array {symbol} b` to change a leaf such as a weight."
        )


def _arrays_of(x: Any) -> list[Array]:
    """A Variable that has handed out a copy is still a view of the memory that it had."""
    return [array for array in (x._array, *(x._before or ())[:1]) if array.size]


def _bounds(block: Array) -> tuple[int, int]:
    if on_gpu(block):
        return block.data.ptr, block.data.ptr + block.nbytes
    return np.lib.array_utils.byte_bounds(block)
