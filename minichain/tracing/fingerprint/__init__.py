"""The fingerprint: all that a function can reach besides its arrays, and whether it has changed.

jit, vmap and the curvature operators share it. ``search`` goes once from the function to all that
it can reach, and lists each *place* that it passes. From then on a check only reads those places.

``source`` says which names a piece of code uses, ``description`` covers objects of unknown types,
and ``changes`` finds what one run of the function has changed.
"""

import math
from collections.abc import Iterable
from itertools import chain
from operator import call, is_
from typing import Any

from minichain.backend.tree import items_of
from minichain.tracing.fingerprint import source
from minichain.tracing.fingerprint.search import Search, same


class Fingerprint:
    """The places that can be reached from a function and from some other objects.

    Args:
        budget: Give up once a check would take more microseconds than this.
        listens: Whether the caller will add to ``facts`` each ``Announced`` value that is read.
    """

    def __init__(
        self,
        function: Any,
        others: Iterable[Any] = (),
        budget: float = math.inf,
        listens: bool = False,
    ) -> None:
        search = Search(function, others, budget, listens)
        #: Places with Variables, whose values may change.
        self.state = search.state
        #: Places that must keep the same object, or an equal number.
        self.fixed = search.fixed
        #: Whether it reaches an installed package, which may have a state of its own.
        self.uses_packages = search.uses_packages
        #: The name by which it reaches the state of ``np.random``, if it does.
        self.np_random = search.np_random
        #: For each name that the user's code loads, the files and lines.
        self.sites = search.sites
        #: The microseconds that each name adds to a check.
        self.costs = search.costs
        #: Everything that was met, by id. It stays alive, so that no other object gets the id.
        self.found = search.found
        #: What the function does that cannot be checked, and the name that is the cause.
        self.obstacle = self.too_costly() if search.budget < 0 else search.obstacle
        #: As in the search, and each table with its length and each container with its items.
        self.facts = search.facts
        self.tables = [(name, table, len(table)) for name, table in search.tables]
        self.containers = [(name, each, items_of(each)) for name, each in search.containers]

        # Nearly always nothing has changed. These flat lists can tell that with no Python loop.
        self._getters = [place.get for place in self.fixed]
        self._values = [place.value for place in self.fixed]
        self._sized = [each for _, each in (*search.tables, *search.containers)]
        self._views = [each for _, each in search.containers]
        self._views += [each.values() for each in self._views if isinstance(each, dict)]
        self._lengths, self._items = [*map(len, self._sized)], [*chain.from_iterable(self._views)]

    def difference(self) -> str | None:
        """Return the name of something that has changed, other than a Variable, or None."""
        if (name := self.changed_contents()) is not None:
            return name
        if all(map(is_, map(call, self._getters), self._values)):
            return None
        return next((name for name, get, _, value in self.fixed if not same(get(), value)), None)

    def changed_contents(self) -> str | None:
        """Return the name of an array, a container or the like that was changed in place."""
        for name, get, _, value in self.facts:
            if get() != value:
                return name
        are_same = [*map(len, self._sized)] == self._lengths
        if are_same and all(map(is_, chain.from_iterable(self._views), self._items)):
            return None
        for name, table, length in self.tables:
            if len(table) != length:
                return name
        for name, container, items in self.containers:
            if len(now := items_of(container)) != len(items) or not all(map(same, now, items)):
                return name
        return None

    def site(self, name: str) -> tuple[str, int] | None:
        """Return a line of the user's code that mentions a place."""
        parts = reversed(name.split("."))
        return next((self.sites[part][0] for part in parts if part and part in self.sites), None)

    def too_costly(self) -> tuple[str, str]:
        name = max(self.costs, key=self.costs.__getitem__)
        return f"reaches `{name}`, and to check that for changes takes longer than it saves", name

    def release(self, array: Any) -> None:
        """Stop watching an array that minichain itself updates, if the code names it only once."""
        fact = self.found.get(("fact", id(array)))
        if fact and len(self.sites.get(fact.name.rpartition(".")[2], ())) <= 1:
            self.facts = [other for other in self.facts if other is not fact]


def may_draw(function: Any) -> bool:
    """Whether a function can reach ``np.random``, and no other thread that could draw for it."""
    fingerprint = Fingerprint(function, budget=10**5)
    packages = {source.package(type(value)) for value in fingerprint.found.values()}
    can_reach = fingerprint.uses_packages or bool(fingerprint.np_random)
    return can_reach and packages.isdisjoint(source.THREADS)
