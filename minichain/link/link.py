"""Link: a model is a tree of objects that own Parameters."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from minichain.backend.arrays import Shape, peek
from minichain.backend.device import Device, get_device, send_if_array
from minichain.core.config import config, using_config
from minichain.core.observer import perform
from minichain.core.variable import Variable
from minichain.initializers import NaN
from minichain.link import copying, dtypes, saving
from minichain.link.unregistered import refuse_unregistered
from minichain.parameter import Parameter
from minichain.tracing.fingerprint.declarations import HasPersistents


class Link(HasPersistents):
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
    _left_out: tuple[str, ...] = ()
    #: For a copy that ``functional_call`` made, the link under whose name it reports.
    _stands_for: Link | None = None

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

    def _refuse_unregistered(self) -> None:
        refuse_unregistered(list(self.links()), Link)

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
        if dtype is not None and peek(param) is not None:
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
        refuse_unregistered([link for _, link in links], Link, quick=True)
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
            if id(param) not in seen and (include_uninit or peek(param) is not None):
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
        copying.add_grads(self, link)

    def disable_update(self) -> None:
        """Freeze the Parameters: optimizers leave them as they are."""
        for param in self.params():
            perform(_set_enabled, param, False)

    def enable_update(self) -> None:
        """Undo :meth:`disable_update`."""
        for param in self.params():
            perform(_set_enabled, param, True)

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
        return copying.deep_copy(self, memo)

    def _sharing_copy(self) -> Self:
        twin = copy.copy(self)
        twin._params = set(self._params)
        return twin

    def _reinitialize(self) -> None:
        for _, param in self._own_params():
            param.cleargrad()
            if peek(param) is not None and param.initializer is not None:
                with using_config("dtype", param.dtype):
                    param.initialize(param.shape)
        for child in self.children():
            child._reinitialize()

    #: Bound in minichain/sequential.py, since it returns a Sequential.
    repeat: Callable[..., Any]

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        """Take the values of a link of the same structure."""
        copying.copy_params(self, link)
        if copy_persistent:
            copying.copy_persistent(self, link)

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
        dtypes.convert_tree(self, dtype)
        return self

    def _convertible(self) -> dict[str, Any]:
        """Return by name the values to which :meth:`_convert` gives the dtype."""
        arrays = {name: param.array for name, param in self._own_params()}
        grads = {f"{name}.grad": param.grad for name, param in self._own_params()}
        return arrays | grads | self._persistent

    def _convert(self, dtype: np.dtype[Any]) -> None:
        """Do :meth:`astype` for this link alone. A shared link is asked more than once."""
        for _, param in self._own_params():
            dtypes.convert_param(param, dtype)
        for name, value in self._persistent.items():
            self._persistent[name] = dtypes.converted(value, dtype)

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
            self._persistent[name] = send_if_array(value, device)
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
        self._refuse_unregistered()
        saving.serialize_link(self, serializer)

    def _keyed_children(self) -> Iterable[tuple[str, Link]]:
        """Give each child with its name in checkpoints."""
        return self._named_children()

    def _lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        """Tell what is already known of a Parameter's shape, to check a checkpoint by."""
        return None


def _set_enabled(param: Parameter, enabled: bool) -> None:
    if param.update_rule is not None or not enabled:
        # Until an optimizer is set up, a stand-in remembers the choice.
        param.update_rule = param.update_rule or SimpleNamespace()
        param.update_rule.enabled = enabled
