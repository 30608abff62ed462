"""What one run of a function changed, among the places that its fingerprint found."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from minichain.backend.tree import flatten, unflatten
from minichain.core.variable import Variable
from minichain.tracing.fingerprint import Fingerprint, same
from minichain.tracing.fingerprint.search import Place, leaves_of


class Store(NamedTuple):
    """A change that can be made again with other values: Variables were put in a place."""

    put: Callable[[Any], None]
    new: Any
    old: Any


class Changes:
    """Make this just before the run, and call :meth:`find` after it."""

    def __init__(self, fingerprint: Fingerprint) -> None:
        self._fingerprint = fingerprint
        self._held = [place.get() for place in fingerprint.state]
        #: What each place of the state held. f may change the containers, so these are copies.
        self.before = [unflatten(*flatten(value)[::-1]) for value in self._held]
        self.stores: list[Store] = []
        #: The name of something that was changed in any other way.
        self.other: str | None = None

    def find(self) -> None:
        fingerprint = self._fingerprint
        if fingerprint.difference() is not None:
            self.other = fingerprint.changed_contents()
            for place in fingerprint.fixed:
                if not same(now := place.get(), place.value):
                    stores = any(isinstance(leaf, Variable) for leaf in leaves_of(now)[0])
                    self._note(place, place.set if stores else None, now, place.value)
        for place, held, old in zip(fingerprint.state, self._held, self.before, strict=True):
            now = place.get()
            (before, structure), (after, new_structure) = flatten(old), leaves_of(now)
            if structure != new_structure or not all(map(same, before, after)):
                is_flat = structure == new_structure and structure and not any(structure[2])
                refill = partial(_refill, place.get) if is_flat else None
                self._note(place, refill if now is held else place.set, now, old)

    def _note(self, place: Place, put: Any, new: Any, old: Any) -> None:
        """Only Variables and None can be stored. A new number would change the next run."""
        before = leaves_of(old)[0]
        if put and all(
            leaf is None or isinstance(leaf, Variable) or any(same(leaf, x) for x in before)
            for leaf in leaves_of(new)[0]
        ):
            self.stores.append(Store(put, new, old))
        else:
            self.other = self.other or place.name


def _refill(get: Callable[[], Any], items: Any) -> None:
    container = get()
    if isinstance(container, dict):
        container.update(items)
    else:
        container[:] = items
