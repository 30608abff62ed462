"""Activations through cuDNN: who provides it, and when it is used."""

import os
import sys
import warnings
from collections.abc import Callable
from ctypes import CDLL, c_float
from functools import cache, partial
from math import inf, nan
from typing import Any, Protocol

import numpy as np

from minichain.backend import cudnn_binding, kernels
from minichain.backend.arrays import Array, get_array_module
from minichain.backend.cudnn_binding import MAX_SIZE, MODES, CudnnError

_restore_nan = kernels.formula("restore_nan", "T x, T y", "x != x ? x : y")


class Provider(Protocol):
    """A way to call cuDNN. ``coef`` is clipped ReLU's ceiling or ELU's alpha."""

    name: str
    #: Whether backward's ``coef`` reaches cuDNN as a float32, even for float64 arrays.
    rounds_coef: bool

    def forward(self, mode: str, coef: float, x: Array) -> Array: ...

    def backward(self, mode: str, coef: float, x: Array, y: Array, gy: Array) -> Array: ...


class CuPyProvider:
    """``cupy.cuda.cudnn``, which CuPy had until version 14."""

    rounds_coef = True

    def __init__(self) -> None:
        if folder := cudnn_binding.pip_folder(8):  # where CuPy would not look
            CDLL(os.path.join(folder, "libcudnn.so.8"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it warns if its cuDNN is missing; we report that
            import cupy.cuda.cudnn as library
        if not library.available:
            raise ImportError("it is present, but without its cuDNN")
        import cupyx.cudnn as calls

        self._calls = calls
        self.name = f"cuDNN {library.getVersion()} through cupy.cuda.cudnn"

    def forward(self, mode: str, coef: float, x: Array) -> Array:
        # CuPy tells cuDNN not to propagate NaN, and has no way to say otherwise.
        return _restore_nan(x, self._calls.activation_forward(x, MODES[mode], coef))

    def backward(self, mode: str, coef: float, x: Array, y: Array, gy: Array) -> Array:
        return self._calls.activation_backward(x, y, gy, MODES[mode], coef)


@cache
def find_provider() -> Provider | str:
    """Return the first provider that loads, or the reason why none does."""
    try:
        return CuPyProvider()
    except (ImportError, OSError) as error:
        first = error
    try:
        return cudnn_binding.Binding(cudnn_binding.load_library())
    except (OSError, CudnnError) as error:
        return f"neither cupy.cuda.cudnn ({first}) nor cuDNN 9 ({error}) can be loaded"


def activation(mode: str, x: Array, policy: str, coef: float = 0.0) -> Array | None:
    """Run an activation through cuDNN, or return None if our own kernel should run it."""
    # With a negative alpha, ELU's output does not tell the branch, and cuDNN may rely on it.
    if coef < 0 or (axes := _layout((x,), policy)) is None:
        return None
    if objection(mode, x.dtype, policy, get_array_module(x)):
        return None
    provider: Any = find_provider()
    if provider.rounds_coef and x.dtype == np.float64 and c_float(coef).value != coef:
        return None
    return _in_layout(partial(provider.forward, mode, coef), (x,), axes)


def activation_gradient(
    mode: str, x: Array, y: Array, gy: Array, policy: str, coef: float = 0.0
) -> Array | None:
    """Return the gradient of an activation that :func:`activation` ran, or None as that does."""
    if (axes := _layout((x, y, gy), policy)) is None:
        return None
    provider: Any = find_provider()
    return _in_layout(partial(provider.backward, mode, coef), (x, y, gy), axes)


def _layout(arrays: tuple[Array, ...], policy: str) -> list[int] | None:
    """Return the axes, outermost in memory first, or None if cuDNN is not to take the arrays.

    An activation treats every element alike, so any order will do that all the arrays share,
    with no gaps. For the others, our own kernel is quicker than a copy, unless the user insists.
    """
    x = arrays[0]
    if policy == "never" or not 0 < x.size <= MAX_SIZE:
        return None
    if any(array.shape != x.shape for array in arrays):  # under vmap, they may only broadcast
        return None
    axes = list(range(x.ndim))
    if not x.flags.c_contiguous:
        axes.sort(key=lambda axis: -abs(x.strides[axis]))
    is_shared = all(array.transpose(axes).flags.c_contiguous for array in arrays)
    return axes if is_shared or policy == "always" else None


def _in_layout(call: Callable[..., Array], arrays: tuple[Array, ...], axes: list[int]) -> Array:
    """Call cuDNN on contiguous views, and give the result the same layout."""
    views = [array.transpose(axes) for array in arrays]
    result = call(*(view if view.flags.c_contiguous else view.copy() for view in views))
    back = [axes.index(axis) for axis in range(len(axes))]
    return result if back == sorted(back) else result.transpose(back)


def check_policy(policy: object) -> None:
    if policy not in ("always", "auto", "never"):
        raise ValueError(f"config.use_cudnn must be 'always', 'auto' or 'never', not {policy!r}")


def objection(mode: str, dtype: Any, policy: str, cupy: Any) -> str | None:
    """Say why cuDNN is not to be used for this activation, or return None if it is."""
    if policy == "never":
        return "config.use_cudnn is 'never'"
    provider: Any = find_provider()
    if not isinstance(provider, str):
        return None if policy == "always" else _disagreement(provider, mode, dtype, cupy)
    if policy == "always":
        raise RuntimeError(f"config.use_cudnn is 'always', but {provider}. {_remedy()}")
    return "cuDNN cannot be loaded"


def _remedy() -> str:
    if sys.platform == "win32":
        return (
            "Set it to 'auto'. On Windows, cuDNN works only through CuPy 13 (cupy-cuda12x), "
            "after `python -m cupyx.tools.install_library --library cudnn --cuda 12.x`."
        )
    return (
        "Set it to 'auto', or install cuDNN: in a clone of minichain, "
        '`pip install ".[cuda13]"` or ".[cuda12]".'
    )


# Rows of (x, gy, y, gx) with coef = 2: what the CPU gives at kinks, infinities and NaN.
# cuDNN does not promise these, so 'auto' tries them once before it trusts an activation.
CONVENTIONS = {
    "relu": [(1, 3, 1, 3), (0, 1, 0, 0), (-1, inf, 0, 0), (-inf, 1, 0, 0), (nan, 1, nan, 0)],
    "clipped_relu": [(1, 3, 1, 3), (0, 1, 0, 0), (2, 1, 2, 0), (3, inf, 2, 0), (nan, 1, nan, 0)],
    "elu": [(1, 3, 1, 3), (0, 1, 0, 2), (-inf, 1, -2, 0), (inf, 1, inf, 1), (nan, 1, nan, nan)],
    "sigmoid": [(0, 4, 0.5, 1), (-inf, 1, 0, 0), (inf, 1, 1, 0), (nan, 1, nan, nan)],
    "tanh": [(0, 3, 0, 3), (-inf, 1, -1, 0), (inf, 1, 1, 0), (nan, 1, nan, nan)],
}


@cache
def _disagreement(provider: Any, mode: str, dtype: Any, cupy: Any) -> str | None:
    rows = np.array(CONVENTIONS[mode], dtype)
    x, gy = cupy.array(rows[:, 0].copy()), cupy.array(rows[:, 1].copy())
    try:
        y = provider.forward(mode, 2.0, x)
        found = np.stack([y.get(), provider.backward(mode, 2.0, x, y, gy).get()], axis=1)
    except RuntimeError as error:
        return f"cuDNN failed when it was tried ({error})"
    for row, pair in zip(rows, found, strict=True):
        if not np.allclose(pair, row[2:], equal_nan=True):
            return (
                f"at x = {row[0]} and gy = {row[1]}, cuDNN gives (y, gx) = {tuple(pair.tolist())} "
                f"where the CPU gives {tuple(row[2:].tolist())}"
            )
    return None
