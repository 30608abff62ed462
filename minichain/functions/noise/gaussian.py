"""Sampling from a normal distribution, differentiably."""

from typing import Any

from minichain.backend import random
from minichain.backend.arrays import Array, Shape, describe
from minichain.core.function_node import InvalidType
from minichain.core.observer import fetch
from minichain.functions.array.cast import cast, widen
from minichain.functions.constants import on_arrays
from minichain.functions.math.exponential import exp
from minichain.functions.operands import Operand, fixed, floats


def gaussian(mean: Operand, ln_var: Operand, *, eps: Array = None, return_eps: bool = False) -> Any:
    """Return ``mean + exp(ln_var / 2) * eps``, with standard normal noise eps.

    The noise is a constant, so gradients reach ``mean`` and ``ln_var``. It is drawn in
    evaluation too, unless ``eps`` is given. ``return_eps`` returns the pair (y, eps).

    >>> F.gaussian(np.array([1.0]), np.log([4.0]), eps=np.array([3.0]))
    variable([7.])
    """
    mean, ln_var = floats(mean, ln_var)
    if mean.shape != ln_var.shape:
        raise InvalidType(f"gaussian needs equal shapes, got {describe(mean, ln_var)}")
    if eps is None:
        key = fetch(random.draw, "normal", mean.xp, mean.shape)
        eps = on_arrays(_normal_noise, key, mean.xp, mean.shape, mean.dtype)
    else:
        eps = fixed(eps, mean, mean.shape, "gaussian's eps")
    y = cast(widen(mean) + exp(widen(ln_var) * 0.5) * eps, mean.dtype)
    return (y, eps.copy()) if return_eps else y


def _normal_noise(key: Array, xp: Any, shape: Shape, dtype: Any) -> Array:
    return random.normal(xp, shape, dtype, key).astype(dtype, copy=False)
