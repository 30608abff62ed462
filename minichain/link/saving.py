"""What a link hands to a serializer, and under which keys."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from minichain.backend.device import send_if_array
from minichain.core.config import config
from minichain.parameter import Parameter


def serialize_link(link: Any, serializer: Any) -> None:
    """Save or load a link's Parameters, its persistent values and its children."""
    for name, param in link._own_params():
        dtype = param._initial_dtype if isinstance(param, Parameter) else config.dtype
        array = serializer.rebind(name, param.array, link._lazy_shape(name), dtype)
        if array is not param.array:
            param.array = send_if_array(array, param.device)
    for name, value in sorted(link._persistent.items()):
        link._persistent[name] = send_if_array(serializer.rebind(name, value), link.device)
    for key, child in link._keyed_children():
        child.serialize(serializer[key])


def keyed_params(link: Any) -> Iterator[tuple[tuple[str, ...], Parameter]]:
    """Give each Parameter with the keys that lead to it; a shared one comes several times."""
    yield from (((name,), param) for name, param in link._own_params())
    for key, child in link._keyed_children():
        yield from (((key, *rest), param) for rest, param in keyed_params(child))


class Order(NamedTuple):
    """The keys that a list's links have in a checkpoint, from the first link to the last."""

    keys: list[str]
    #: The same, without the links that have nothing to save.
    filled: list[str]


class ListKey(str):
    """The key of a link in a list. Another list may have given that link another key."""

    order: Order

    def __new__(cls, key: str, order: Order) -> Self:
        self = super().__new__(cls, key)
        self.order = order
        return self

    def within(self, stored: Order) -> str:
        """Return the key of the link that has the same place in a stored list."""
        own = self.order
        if own is stored:
            return self
        if len(own.filled) == len(stored.filled):
            # The lists differ only in links that have nothing to save, such as activations.
            return stored.filled[own.filled.index(self)] if self in own.filled else self
        place = own.keys.index(self)
        return stored.keys[place] if place < len(stored.keys) else str(place)
