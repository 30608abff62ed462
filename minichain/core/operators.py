"""For type checkers: the operators that ``functions/operators.py`` gives to Variable.

Each of them applies an operation, and the operations are built on the engine. So they can only
be bound afterwards.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any


class Operators:
    if TYPE_CHECKING:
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
