"""Finding Parameters that a link holds but has not registered, and would never train or save."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from types import MethodType, ModuleType
from typing import Any

from minichain.checks.frames import is_ours
from minichain.parameter import Parameter

_SEQUENCES = list, tuple, set, frozenset, deque
_PLAIN = {int, float, bool, str, type(None)}
_TABLES = {"_params", "_persistent", "_children", "_left_out", "_stands_for"}


def refuse_unregistered(tree: list[Any], link_class: type[Any], quick: bool = False) -> None:
    """Raise an error if a link in ``tree`` holds something to train or save that is not in it.

    This waits until the tree is used, because until then any link may still register them.
    A ``quick`` search, for every step, looks only at the start of lists and other containers.
    """
    known: set[int] = set()
    obvious, reach = (link_class, Parameter, dict, *_SEQUENCES), 100 if quick else None
    for owner in tree:
        children = vars(owner).get("_children", ())
        for name, value in vars(owner).items():
            if type(value) in _PLAIN or name in _TABLES or name in owner._params:
                continue
            if name in children or name in owner._left_out:
                continue
            if quick and (name == "_items" or not isinstance(value, obvious)):
                continue
            for item in islice(_contents(value, link_class, reach), reach):
                if not isinstance(item, (link_class, Parameter)):
                    continue
                known = known or _identities(tree)
                links = list(item.links()) if isinstance(item, link_class) else []
                is_ancestor = any(link is owner for link in links)
                # Seen from a branch, whatever has a name may belong to another branch.
                is_elsewhere = tree[0].name is not None and item.name is not None
                ids = _identities(links) if links else {id(item)}
                if not (ids <= known or is_ancestor or is_elsewhere):
                    raise ValueError(_message(owner, name, item))


def _message(owner: Any, name: str, item: Any) -> str:
    place = type(owner).__name__ + ("" if name == "_items" else f".{name}")
    keep = "" if name == "_items" else f" To keep it out on purpose, call leave_out({name!r})."
    return (
        f"{place} holds a {type(item).__name__} that is not registered, so it would be neither "
        "trained nor saved. Assign it to an attribute inside `with self.init_scope():`. A link "
        f"needs a Chain for that, and a list of links goes in a minichain.ChainList.{keep}"
    )


def _identities(links: list[Any]) -> set[int]:
    """Identify what the links save. A sharing copy has the same table of persistent values."""
    tables = {id(link._persistent) for link in links if link._persistent}
    return tables | {id(param) for link in links for _, param in link._own_params()}


def _contents(value: Any, link_class: type[Any], reach: int | None) -> Iterator[Any]:
    """Yield a value and all that is nested in it, nearest first, even if it holds itself."""
    found, seen = [value], set()
    for item in found:
        yield item
        if not (type(item) in _PLAIN or isinstance(item, link_class) or id(item) in seen):
            seen.add(id(item))
            found += islice(_inside(item), reach)


def _inside(item: Any) -> Iterable[Any]:
    if isinstance(item, _SEQUENCES):
        return item
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, MethodType):
        return [item.__self__]
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    attributes = {} if isinstance(item, (type, ModuleType)) else getattr(item, "__dict__", {})
    # Of our own objects, only a wrapper such as jit's can hide a layer.
    return [attributes.get("__wrapped__")] if is_ours(item) else attributes.values()
