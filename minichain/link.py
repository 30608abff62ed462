"""Link, Chain and ChainList: a model is a tree of objects that own Parameters."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from minichain.backend.arrays import Shape, describe
from minichain.backend.device import Device, get_device, using_device
from minichain.converting import convert_param, converted, overflows
from minichain.core.config import config, using_config
from minichain.core.variable import Variable
from minichain.initializers import NaN
from minichain.parameter import Parameter
from minichain.strays import refuse_strays

__all__ = ["Chain", "ChainList", "Link"]


class Link:
    """A function that owns Parameters. A subclass defines ``forward``.

    A Parameter assigned inside :meth:`init_scope` is registered: optimizers update it
    and serializers save it. A *persistent* value is saved, but not trained.

    Args:
        params: Parameters to register, by name: each a shape, or a pair of a shape and a dtype.

    >>> class Scale(minichain.Link):
    ...     def __init__(self):
    ...         super().__init__()
    ...         with self.init_scope():
    ...             self.w = minichain.Parameter(2.0, shape=())
    ...     def forward(self, x):
    ...         return self.w * x
    >>> Scale()(np.array([1, 2], np.float32))
    variable([2., 4.])
    """

    #: What the parent calls this link.
    name: str | None = None
    #: Whether assigning a Parameter registers it now.
    within_init_scope = False
    _device = Device()
    # Attributes that the link reads with fetch and changes with perform, so jit need not watch.
    _changes_often: tuple[str, ...] = ()
    _left_out: tuple[str, ...] = ()

    def __init__(self, **params: Any) -> None:
        self._params: set[str] = set()
        # A table of its own, so that copy(mode="share") can share values that get rebound.
        self._persistent: dict[str, Any] = {}
        for name, spec in params.items():
            has_dtype = isinstance(spec, tuple | list) and len(spec) == 2
            has_dtype = has_dtype and not hasattr(type(spec[1]), "__index__")
            self.add_param(name, *(spec if has_dtype else [spec]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.printable_specs)
        rows = "".join(f"({name}): {part},\n" for name, part in self._shown_parts())
        inside = "\n" + textwrap.indent(rows, "  ") if rows else settings
        return f"{type(self).__name__}({inside})"

    @property
    def printable_specs(self) -> Iterable[tuple[str, Any]]:
        """The settings that ``print`` shows, as pairs of a name and a value."""
        return ()

    def _shown_parts(self) -> Iterable[tuple[object, object]]:
        return self._named_children()

    # Registration

    @contextmanager
    def init_scope(self) -> Iterator[None]:
        """Register what is assigned to attributes inside a ``with`` block.

        It does not look inside a list, a dict, ``jit`` or ``partial``. Holding a link or a
        Parameter that is registered nowhere is an error at ``setup``, saving and loading: see
        :meth:`leave_out`. Each update and :meth:`params` check again, but only the first 100 items
        of a container. A layer that only a function's code refers to, as in
        ``lambda h: layer(h)``, is not found.
        """
        if "_params" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        outer, self.within_init_scope = self.within_init_scope, True
        try:
            yield
        finally:
            self.within_init_scope = outer

    def leave_out(self, *names: str) -> None:
        """Allow these attributes to hold links or Parameters that are not part of this one.

        They are not trained, saved or moved with it. Without this, holding them is an error.

        >>> student = minichain.Chain(layer=L.Linear(2, 1))
        >>> student.teacher = L.Linear(2, 1)
        >>> student.leave_out("teacher")
        >>> student.count_params()
        3
        """
        for name in names:
            if name in self._params or name in vars(self).get("_children", ()):
                raise ValueError(f"{name} is registered. To freeze a link, use disable_update.")
        self._left_out = (*self._left_out, *names)

    def _refuse_strays(self) -> None:
        refuse_strays(list(self.links()), Link)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter) and self.within_init_scope:
            value.name = name
            if self._device != Device():
                value.to_device(self._device)
            self._params.add(name)
            self._persistent.pop(name, None)
        elif name in vars(self).get("_persistent", ()):
            self._persistent[name] = value
            return
        elif name in vars(self).get("_params", ()) and not isinstance(value, Variable):
            if value is not None:
                raise TypeError(
                    f"{name} is a Parameter, and cannot become a {type(value).__name__}. "
                    f"Assign to {name}.array, or del the attribute first."
                )
            self._params.remove(name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        persistent = vars(self).get("_persistent", ())
        return persistent[name] if name in persistent else super().__getattribute__(name)

    def __delattr__(self, name: str) -> None:
        if name in self._persistent:
            del self._persistent[name]
        else:
            self._params.discard(name)
            super().__delattr__(name)

    def add_param(
        self,
        name: str,
        shape: int | Shape | None = None,
        dtype: Any = None,
        initializer: Any = None,
    ) -> None:
        """Make a Parameter and register it as the attribute ``name``."""
        self._require_unused(name)
        with using_config("dtype", config.dtype if dtype is None else dtype):
            param = Parameter(initializer, shape)
        if dtype is not None and param._array is not None:
            param.array = param.array.astype(dtype)
        elif dtype is not None and initializer is None:
            param.initializer = NaN(dtype)
        elif dtype is not None:
            raise ValueError("a Parameter with no shape takes its dtype from its initializer")
        with self.init_scope():
            setattr(self, name, param)

    def add_persistent(self, name: str, value: Any) -> None:
        """Set the attribute ``name`` and have it saved and moved with the link."""
        self._require_unused(name)
        self._persistent[name] = value

    def register_persistent(self, name: str) -> None:
        """Have an existing attribute saved and moved with the link."""
        value = getattr(self, name)
        delattr(self, name)
        self.add_persistent(name, value)

    def _require_unused(self, name: str) -> None:
        if hasattr(self, name):
            raise AttributeError(f"{type(self).__name__} already has an attribute {name!r}")

    # Walking the tree

    def _named_children(self) -> Iterable[tuple[str, Link]]:
        return ()

    def _own_params(self) -> list[tuple[str, Parameter]]:
        return [(name, getattr(self, name)) for name in sorted(self._params)]

    def _all_names(self) -> Iterator[tuple[str, Parameter]]:
        """Like namedparams, but give a shared Parameter under each of its names."""
        links = list(self.namedlinks())
        refuse_strays([link for _, link in links], Link, quick=True)
        for path, link in links:
            for name, param in link._own_params():
                yield f"{path.rstrip('/')}/{name}", param

    def children(self) -> Iterator[Link]:
        """Yield the links directly below this one."""
        return (child for _, child in self._named_children())

    def namedlinks(self, skipself: bool = False) -> Iterator[tuple[str, Link]]:
        """Yield each link in the tree with its path, such as ``"/encoder/l1"``."""
        if not skipself:
            yield "/", self
        for name, child in self._named_children():
            for path, link in child.namedlinks():
                yield f"/{name}{path.rstrip('/')}", link

    def links(self, skipself: bool = False) -> Iterator[Link]:
        """Yield each link in the tree."""
        return (link for _, link in self.namedlinks(skipself))

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Yield each Parameter once, with its path, such as ``"/l1/W"``.

        The order is fixed: a link's own Parameters by name, then its children's, by
        name in a Chain and by position in a ChainList.
        """
        seen = set()
        for path, param in self._all_names():
            if id(param) not in seen and (include_uninit or param._array is not None):
                seen.add(id(param))
                yield path, param

    def params(self, include_uninit: bool = True) -> Iterator[Parameter]:
        """Yield each Parameter once, in the order of :meth:`namedparams`."""
        return (param for _, param in self.namedparams(include_uninit))

    def count_params(self) -> int:
        """Count the elements of the Parameters that have a shape by now."""
        return sum(param.size for param in self.params(include_uninit=False))

    # Gradients and updates

    def cleargrads(self) -> None:
        """Drop all gradients, so that the next backward pass does not add to them."""
        for _, param in self._own_params():
            param.cleargrad()
        for child in self.children():
            Link.cleargrads(child)

    def zerograds(self) -> None:
        """Set all gradients to zeros."""
        for param in self.params():
            param.zerograd()

    def addgrads(self, link: Link) -> None:
        """Add the gradients of a link of the same structure to this one's."""
        pairs = self._paired_with(link)
        if any(own is other for own, other in pairs):
            raise ValueError(
                "these links share Parameters, and so gradients, which addgrads would double. "
                'For a link with gradients of its own, use copy("copy") and copyparams.'
            )
        for own, other in pairs:
            if other.grad is not None:
                grad = own.device.send(other.grad)
                with using_device(own.device):
                    own.grad = grad.copy() if own.grad is None else own.grad + grad

    def disable_update(self) -> None:
        """Freeze the Parameters: optimizers leave them as they are."""
        for param in self.params():
            # Until an optimizer is set up, a stand-in remembers the choice.
            param.update_rule = param.update_rule or SimpleNamespace()
            param.update_rule.enabled = False

    def enable_update(self) -> None:
        """Undo :meth:`disable_update`."""
        for param in self.params():
            if param.update_rule is not None:
                param.update_rule.enabled = True

    @property
    def update_enabled(self) -> bool:
        """Whether any Parameter is not frozen."""
        return any(p.update_rule is None or p.update_rule.enabled for p in self.params())

    # Copies

    def copy(self, mode: str = "share") -> Self:
        """Return a copy of the tree.

        A link can also be pickled and deep-copied. A deep copy has no graph.

        Args:
            mode: ``"share"`` keeps the very same Parameters and persistent values, and
                separates only other attributes, such as an LSTM's state. ``"copy"``
                duplicates everything. ``"init"`` also draws the Parameters afresh.
        """
        if mode not in ("share", "copy", "init"):
            raise ValueError(f"mode must be 'share', 'copy' or 'init', not {mode!r}")
        twin = self._sharing_copy() if mode == "share" else copy.deepcopy(self)
        if mode == "init":
            twin._reinitialize()
        twin.name = None
        return twin

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        # A stored result, such as an LSTM's state, must not lead back to this link's Parameters.
        twin = memo[id(self)] = copy.copy(self)
        outer, memo["in a link"] = memo.get("in a link"), False
        for _, param in self._own_params():  # inside a transform, these have a graph to keep
            copy.deepcopy(param, memo)
        memo["in a link"] = True
        vars(twin).update(copy.deepcopy(vars(twin), memo))
        memo["in a link"] = outer
        return twin

    def _sharing_copy(self) -> Self:
        twin = copy.copy(self)
        twin._params = set(self._params)
        return twin

    def _reinitialize(self) -> None:
        for _, param in self._own_params():
            param.cleargrad()
            if param._array is not None and param.initializer is not None:
                with using_config("dtype", param.dtype):
                    param.initialize(param.shape)
        for child in self.children():
            child._reinitialize()

    #: Bound in sequential.py, since it returns a Sequential.
    repeat: Callable[..., Any]

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        """Take the values of a link of the same structure."""
        pairs = self._paired_with(link)
        if any(own._array is not None and other._array is None for own, other in pairs):
            raise ValueError("the other link has Parameters with no values yet: call it once first")
        for own, other in pairs:
            if other._array is not None:
                dtype = other.dtype if own._array is None else own.dtype
                with using_device(own.device):
                    own.array = own.device.send(other.array).astype(dtype)
        if copy_persistent:
            sources = dict(link.namedlinks())
            for path, target in self.namedlinks():
                for name in target._persistent:
                    value = copy.deepcopy(getattr(sources[path], name))
                    setattr(target, name, _sent(value, target.device))

    def _paired_with(self, link: Link) -> list[tuple[Parameter, Parameter]]:
        others, pairs = dict(link._all_names()), []
        for path, own in self.namedparams():
            if (other := others.get(path)) is None:
                raise ValueError(f"the other link has no Parameter {path}")
            if own._array is not None and other._array is not None and own.shape != other.shape:
                raise ValueError(f"{path} is {describe(own)}, but {describe(other)} in the other")
            pairs.append((own, other))
        return pairs

    # Dtypes

    def astype(self, dtype: Any) -> Self:
        """Convert the tree to a float dtype in place, and return the link.

        That covers Parameters, their gradients, and persistent floats such as running
        averages. Lazy Parameters get the dtype when they are made, and tied ones stay tied.
        Integers stay as they are. If a value is too large for the dtype, nothing changes.

        It also covers recurrent states, and the optimizer's state. That is at least float32, and
        stays float64 if its values do not fit float32.

        >>> L.Linear(3, 2).astype(np.float64).W.dtype
        dtype('float64')
        """
        if dtype is None or (dtype := np.dtype(dtype)) not in (np.float16, np.float32, np.float64):
            raise TypeError(f"a link's dtype must be float16, float32 or float64, not {dtype}")
        for path, link in self.namedlinks():
            for name, array in link._convertible().items():
                if overflows(array, dtype):
                    where = f"{path.rstrip('/')}/{name}"
                    raise ValueError(f"{where} holds a number that is too large for {dtype}")
        for link in self.links():
            with using_device(link.device):
                link._convert(dtype)
        return self

    def _convertible(self) -> dict[str, Any]:
        """Return by name the values to which :meth:`_convert` gives the dtype."""
        arrays = {name: param.array for name, param in self._own_params()}
        grads = {f"{name}.grad": param.grad for name, param in self._own_params()}
        return arrays | grads | self._persistent

    def _convert(self, dtype: np.dtype[Any]) -> None:
        """Do :meth:`astype` for this link alone. A shared link is asked more than once."""
        for _, param in self._own_params():
            convert_param(param, dtype)
        for name, value in self._persistent.items():
            self._persistent[name] = converted(value, dtype)

    # Devices

    @property
    def device(self) -> Device:
        """Where the link's arrays are."""
        return self._device

    @property
    def xp(self) -> Any:
        """The module that computes on :attr:`device`: ``numpy`` or ``cupy``."""
        return self._device.xp

    def to_device(self, device: Device | int | str) -> Self:
        """Move Parameters and persistent arrays in place, and return the link."""
        device = get_device(device)
        for _, param in self._own_params():
            param.to_device(device)
        for name, value in self._persistent.items():
            self._persistent[name] = _sent(value, device)
        for child in self.children():
            child.to_device(device)
        self._device = device
        return self

    def to_cpu(self) -> Self:
        """Move to the CPU."""
        return self.to_device(-1)

    def to_gpu(self, device: Device | int | str | None = None) -> Self:
        """Move to a GPU: the first one, unless ``device`` names another."""
        return self.to_device(0 if device is None else device)

    # Saving and loading

    def serialize(self, serializer: Any) -> None:
        """Save or load, whichever ``serializer`` does: see :mod:`minichain.serializers`."""
        self._refuse_strays()
        for name, param in self._own_params():
            dtype = getattr(getattr(param, "initializer", None), "dtype", None)
            dtype = config.dtype if dtype is None else dtype
            array = serializer.rebind(name, param.array, self._lazy_shape(name), dtype)
            if array is not param.array:
                param.array = _sent(array, param.device)
        for name, value in sorted(self._persistent.items()):
            self._persistent[name] = _sent(serializer.rebind(name, value), self._device)
        for key, child in self._keyed_children():
            child.serialize(serializer[key])

    def _keyed_children(self) -> Iterable[tuple[str, Link]]:
        """Give each child with its name in checkpoints."""
        return self._named_children()

    def _keyed_params(self) -> Iterator[tuple[tuple[str, ...], Parameter]]:
        """Give each Parameter with the keys that lead to it; a shared one comes several times."""
        yield from (((name,), param) for name, param in self._own_params())
        for key, child in self._keyed_children():
            yield from (((key, *rest), param) for rest, param in child._keyed_params())

    def _lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        """Tell what is already known of a Parameter's shape, to check a checkpoint by."""
        return None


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


def _sent(value: Any, device: Device) -> Any:
    """Move an array of numbers to ``device``, and leave anything else as it is."""
    is_array = hasattr(value, "strides") and not isinstance(value, np.generic)
    return device.send(value) if is_array and value.dtype.kind in "fiub" else value
