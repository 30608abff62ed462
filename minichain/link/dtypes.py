"""Giving a model's arrays another float dtype, for ``Link.astype``."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from minichain.backend.arrays import is_array
from minichain.backend.device import using_device
from minichain.backend.scale import cast_in_range
from minichain.converting import InDtype
from minichain.core.variable import Variable
from minichain.parameter import Parameter


def convert_tree(root: Any, dtype: Any) -> None:
    """Convert all the links in a tree, or none if a number would not fit."""
    if dtype is None or (dtype := np.dtype(dtype)) not in (np.float16, np.float32, np.float64):
        raise TypeError(f"a link's dtype must be float16, float32 or float64, not {dtype}")
    for path, link in root.namedlinks():
        for name, value in link._convertible().items():
            if _overflows(value, dtype):
                where = f"{path.rstrip('/')}/{name}"
                raise ValueError(f"{where} holds a number that is too large for {dtype}")
    for link in root.links():
        with using_device(link.device):
            link._convert(dtype)


def convert_param(x: Variable, dtype: np.dtype[Any]) -> None:
    """Give a Variable of floats another dtype in place. A graph does not come along."""
    array, grad = converted(x.array, dtype), converted(x.grad, dtype)
    if array is not x.array:
        x.array = array
        x.grad = grad
    if isinstance(x, Parameter) and (array is None or array.dtype == dtype):
        if array is None or x.initializer is not None:
            x.initializer = InDtype(x.initializer, dtype)
        if not isinstance(x.update_rule, SimpleNamespace | None):  # see Link.disable_update
            _convert_state(x.update_rule.state, dtype)


def _convert_state(state: dict[str, Any], dtype: np.dtype[Any]) -> None:
    """An optimizer's state follows, but never below float32 or what its numbers need."""
    dtype = np.promote_types(dtype, np.float32)
    for name, value in state.items():
        if not _overflows(value, dtype):
            state[name] = converted(value, dtype)


def converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """Convert NumPy's or CuPy's floats, and leave anything else as it is."""
    return value.astype(dtype, copy=False) if holds_floats(value) else value


def _overflows(value: Any, dtype: np.dtype[Any]) -> bool:
    is_narrowed = holds_floats(value) and dtype.itemsize < value.dtype.itemsize
    return is_narrowed and cast_in_range(value, dtype) is None


def holds_floats(value: Any) -> bool:
    return isinstance(value, np.floating) or (is_array(value) and value.dtype.kind == "f")
