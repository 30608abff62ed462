"""Giving a function stand-ins for its arrays, while its caller still sees what it changes."""

from collections.abc import Callable, Collection
from operator import is_
from typing import Any

from minichain.backend.arrays import is_numeric_array, peek
from minichain.backend.tree import LONGEST, is_branch, items_of, rebuilt
from minichain.tracing.stand_ins import ArrayArgument, TracedArray, is_traced


class Arguments:
    """The arguments of one call. A list or a dict is copied only if it holds an array.

    Args:
        tree: The positional arguments and the keyword arguments, as a pair.
        given: For vmap: by the id of a leaf, the example that takes its place.
        own: For vmap: the ids of the containers that are not the caller's.
    """

    def __init__(
        self, tree: tuple[Any, Any], given: dict[int, Any] | None = None, own: Collection[int] = ()
    ) -> None:
        #: Whether the function changed a list or a dict that it was given.
        self.changed = False
        self._stand_ins, self._own = given or {}, own
        self._originals: dict[int, Any] = {}
        self._lent: list[tuple[Any, Any, list[Any]]] = []
        self.tree = self._lend(tree)

    def call(self, f: Callable[..., Any]) -> Any:
        """Call f, and then do to the caller's containers what it did to the copies."""
        args, kwargs = self.tree
        try:
            return f(*args, **kwargs)
        finally:
            for original, lent, before in self._lent:
                now = items_of(lent)
                if len(now) != len(before) or not all(map(is_, now, before)):
                    self.changed = True
                    self._write(original, lent)

    def _lend(self, value: Any) -> Any:
        if id(value) in self._stand_ins:  # what is given twice stays one object
            return self._stand_ins[id(value)]
        if is_numeric_array(value):
            lent = ArrayArgument(value)
        elif is_branch(value, LONGEST) or id(value) in self._own:
            lent = rebuilt(value, self._lend)
            if not isinstance(value, tuple) and id(value) not in self._own:
                self._lent.append((value, lent, items_of(lent)))
        else:
            return value
        self._stand_ins[id(value)], self._originals[id(lent)] = lent, value
        return lent

    def _write(self, original: Any, lent: Any) -> None:
        items = rebuilt(lent, self._returned)
        if items is not original and isinstance(original, dict):
            original.clear()
            original.update(items)
        elif items is not original:
            original[:] = items

    def _returned(self, value: Any) -> Any:
        if id(value) in self._originals:
            return self._originals[id(value)]
        if isinstance(value, TracedArray) and not is_traced(value):
            return peek(value)  # as plain NumPy would have made it
        return rebuilt(value, self._returned) if is_branch(value, LONGEST) else value
