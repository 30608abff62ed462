"""Chain and ChainList: links that hold other links, by name or by position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSequence
from functools import cached_property
from typing import Any, Self

from minichain.backend.device import Device
from minichain.link.link import Link
from minichain.link.saving import ListKey, Order


class Chain(Link):
    """A Link that also registers the links assigned inside ``init_scope``.

    Args:
        links: Children to register, by name.

    >>> class MLP(minichain.Chain):
    ...     def __init__(self):
    ...         super().__init__()
    ...         with self.init_scope():
    ...             self.l1 = L.Linear(None, 8)
    ...             self.l2 = L.Linear(8, 2)
    ...     def forward(self, x):
    ...         return self.l2(F.relu(self.l1(x)))
    >>> [path for path, _ in MLP().namedparams()]
    ['/l1/W', '/l1/b', '/l2/W', '/l2/b']
    """

    def __init__(self, **links: Link) -> None:
        super().__init__()
        self._children: set[str] = set()
        for name, link in links.items():
            self.add_link(name, link)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Link):
            if self.within_init_scope:
                _adopt(self, name, value)
                self._children.add(name)
        else:
            vars(self).get("_children", set()).discard(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._children.discard(name)
        super().__delattr__(name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def add_link(self, name: str, link: Link) -> None:
        """Register a child as the attribute ``name``."""
        self._require_unused(name)
        _require_link(link)
        with self.init_scope():
            setattr(self, name, link)

    def _named_children(self) -> Iterable[tuple[str, Link]]:
        return [(name, getattr(self, name)) for name in sorted(self._children)]

    def _sharing_copy(self) -> Self:
        twin = super()._sharing_copy()
        twin._children = set(self._children)
        for name, child in self._named_children():
            setattr(twin, name, child._sharing_copy())
        return twin


class ChainList(Link, MutableSequence[Any]):
    """A Link that is a list of links, which are named by their positions.

    >>> layers = minichain.ChainList(L.Linear(2, 3), L.Linear(3, 1))
    >>> layers[1].W.shape, layers.count_params()
    ((1, 3), 13)
    """

    def __init__(self, *links: Any) -> None:
        super().__init__()
        self._items: list[Any] = []
        self._replace(list(links))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Link) and self.within_init_scope:
            raise TypeError(f"a ChainList has no named children: append the link {name!r}")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.copy())  # so that a loop may add or remove links

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        items = list(self._items)
        items[index] = value
        self._replace(items)

    def __delitem__(self, index: Any) -> None:
        if index == -1 and self._items:  # as pop and clear ask
            return self._replace([], -1)
        items = list(self._items)
        del items[index]
        self._replace(items)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _items=self._items.copy())
        return twin

    def insert(self, index: int, value: Any) -> None:
        """Add a child before position ``index``."""
        self._replace([value, *self._items[index:]], index)

    def add_link(self, link: Link) -> None:
        """Add a child at the end."""
        self.append(link)

    def _check_item(self, item: Any) -> None:
        _require_link(item)

    @cached_property
    def _n_links(self) -> int:
        return len(_links_among(self._items))

    def _replace(self, items: list[Any], start: int = 0) -> None:
        """Replace all from ``start`` on. The links before it keep their names."""
        for item in items:
            self._check_item(item)
        kept, links = self._n_links - len(_links_among(self._items[start:])), _links_among(items)
        self._items[start:] = items
        self._n_links = kept + len(links)
        for number, link in enumerate(links, kept):
            _adopt(self, str(number), link)

    def _named_children(self) -> Iterable[tuple[str, Link]]:
        return [(str(index), link) for index, link in enumerate(_links_among(self._items))]

    def _keyed_children(self) -> Iterable[tuple[str, Link]]:
        pairs = list(zip(map(str, self._numbers()), _links_among(self._items), strict=True))
        order = Order([key for key, _ in pairs], [key for key, x in pairs if _saves_anything(x)])
        return [(ListKey(key, order), link) for key, link in pairs]

    def _numbers(self) -> Iterable[int]:
        """Give each link's number in checkpoints."""
        return range(self._n_links)

    def _sharing_copy(self) -> Self:
        twin = super()._sharing_copy()
        twin._items = [x._sharing_copy() if isinstance(x, Link) else x for x in self._items]
        return twin


def _saves_anything(root: Link) -> bool:
    return any(
        link._params or link._persistent or type(link).serialize is not Link.serialize
        for link in root.links()
    )


def _links_among(items: Iterable[Any]) -> list[Link]:
    return [item for item in items if isinstance(item, Link)]


def _require_link(value: object) -> None:
    if not isinstance(value, Link):
        raise TypeError(f"a child must be a Link, not {type(value).__name__}")


def _adopt(parent: Link, name: str, child: Link) -> None:
    child.name = name
    if parent.device != Device():
        child.to_device(parent.device)
