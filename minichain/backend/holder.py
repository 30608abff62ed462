"""The part of a Variable that needs no graph: naming, describing, printing and moving it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minichain.backend.arrays import Array, Shape, get_array_module
from minichain.backend.device import Device, beside, get_device, get_device_from_array, to_cpu


class ArrayHolder:
    """Holds one array, and answers for it."""

    _array: Array = None
    _name: str | None = None
    _node: Any = None
    #: True for what :func:`minichain.jit` puts in the place of a plain array.
    stands_for_array = False

    if TYPE_CHECKING:  # Variable gets these from core/ and from functions/operators.py.
        array: Any
        _looked_at: Callable[..., Any]
        grad: Any
        backward: Callable[..., None]
        unchain: Callable[..., None]
        unchain_backward: Callable[..., None]
        T: Any
        __add__: Callable[..., Any]
        __radd__: Callable[..., Any]
        __sub__: Callable[..., Any]
        __rsub__: Callable[..., Any]
        __mul__: Callable[..., Any]
        __rmul__: Callable[..., Any]
        __truediv__: Callable[..., Any]
        __rtruediv__: Callable[..., Any]
        __pow__: Callable[..., Any]
        __rpow__: Callable[..., Any]
        __matmul__: Callable[..., Any]
        __rmatmul__: Callable[..., Any]
        __lt__: Callable[..., Any]
        __le__: Callable[..., Any]
        __gt__: Callable[..., Any]
        __ge__: Callable[..., Any]
        __mod__: Callable[..., Any]
        __floordiv__: Callable[..., Any]
        __neg__: Callable[..., Any]
        __abs__: Callable[..., Any]
        __getitem__: Callable[..., Any]
        reshape: Callable[..., Any]
        transpose: Callable[..., Any]
        __iter__: Callable[..., Iterator[Any]]

        def __array__(self) -> Any: ...
        def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any: ...

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    def __len__(self) -> int:
        return len(self._array)

    def item(self) -> Any:
        """Return the only element as a Python number, which has no graph."""
        return self._looked_at().item()

    @property
    def name(self) -> str | None:
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if self._node is not None:
            self._node.name = name

    def zerograd(self) -> None:
        """Set the gradient to zeros."""
        with beside(self._array):
            self.grad = None if self._array is None else self.xp.zeros_like(self._array)

    @property
    def xp(self) -> Any:
        """The module that computes on the array: ``numpy`` or ``cupy``."""
        return get_array_module(self._array)

    @property
    def device(self) -> Device:
        return get_device_from_array(self._array)

    def to_device(self, device: Device | int | str) -> None:
        """Move the array and its gradient in place. A graph does not come along."""
        device = get_device(device)
        if self._array is not None and device != self.device:
            grad, array = self.grad, device.send(self._array)
            self.array = None
            self.array = array
            self.grad = None if grad is None else device.send(grad)

    def to_cpu(self) -> None:
        """Move to the CPU in place."""
        self.to_device(-1)

    def to_gpu(self, device: Device | int | str | None = None) -> None:
        """Move to a GPU in place: the first one, unless ``device`` names another."""
        self.to_device(0 if device is None else device)

    def __repr__(self) -> str:
        return self._format(", ")

    def __str__(self) -> str:
        return self._format(" ")

    def _format(self, separator: str) -> str:
        prefix = f"variable {self._name}(" if self._name else "variable("
        if self._array is None:
            return f"{prefix}None)"
        if separator != " " and self.size == 0 and self.shape != (0,):
            return f"{prefix}[], shape={self.shape})"
        array = to_cpu(self._looked_at())
        return f"{prefix}{np.array2string(array, separator=separator, prefix=prefix)})"
