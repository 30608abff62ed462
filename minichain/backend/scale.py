"""Keeping the steps of a formula within the range of the dtype."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module, is_at_hand
from minichain.backend.device import beside
from minichain.backend.reduce import widened


def fits(number: float, dtype: Any) -> bool:
    """Whether ``dtype`` holds a Python number without overflow or underflow."""
    if dtype.kind != "f" or dtype.itemsize >= 8 or not 0 < abs(number) < math.inf:
        return True  # or at least, no other dtype would do better
    limits = np.finfo(dtype)
    return float(limits.tiny) <= abs(number) <= float(limits.max)


def cast_in_range(x: Array, dtype: np.dtype[Any]) -> Array | None:
    """Convert to ``dtype``, or return None if a value is too large for it.

    Floats may be rounded, but must not turn infinite. Anything else must stay exactly as it is.
    """
    xp = get_array_module(x)
    with beside(x), np.errstate(over="ignore", under="ignore"):
        y = x.astype(dtype, copy=False)
        if np.can_cast(x.dtype, dtype):
            return y
        is_lost = xp.isinf(y) & xp.isfinite(x) if dtype.kind in "fc" else y != x
        return None if is_lost.any() else y


def largest(x: Array, axes: tuple[int, ...]) -> Array:
    """Return the largest magnitude over ``axes``, and keep them. That of no elements is 0."""
    return abs(x).max(axes, keepdims=True) if x.size else x.sum(axes, keepdims=True)


def unit_for(size: Array) -> Array:
    """Return a unit in which ``size`` is near 1, so that its powers stay in range.

    The unit is a power of 256, so dividing by it rounds nothing. It is 1 for ordinary
    sizes, and for 0, inf and NaN.
    """
    xp, limit = get_array_module(size), np.finfo(size.dtype).maxexp - 8
    exponent = (xp.frexp(size)[1] + 3) & -8  # a multiple of 8
    return xp.ldexp(xp.ones_like(size), exponent.clip(-limit, limit))


def quick_or_careful(
    quick: Callable[[], Array], careful: Callable[[], Array], like: Array
) -> Array:
    """Compute the quick way, unless one of its steps leaves the range. Only NumPy tells."""
    if is_at_hand(like):
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            return quick()
    return careful()


def quotient(number: float, factors: Sequence[Array], divisor: Array, power: int) -> Array:
    """Return ``number * prod(factors) / divisor**power``."""
    xp = get_array_module(divisor)

    def formula(y: Array, *others: Array) -> Array:
        for factor in others[:-1]:
            y = y * factor
        for _ in range(power):
            y = y / others[-1]
        return y * number

    def careful() -> Array:
        # frexp splits x into m * 2**e. The m are near 1, and the e are integers to add up.
        parts = [xp.frexp(widened(x)) for x in (*factors, divisor)]
        mantissas, exponents = zip(*parts, strict=True)
        exponent = sum(exponents[:-1]) - power * exponents[-1]
        return xp.ldexp(formula(*mantissas), exponent).astype(divisor.dtype, copy=False)

    return quick_or_careful(lambda: formula(*factors, divisor), careful, divisor)


def running_product(x: Array) -> Array:
    """Return the running products along the last axis. One that overflows spoils no later one."""
    xp = get_array_module(x)

    def careful() -> Array:
        mantissas, exponents = xp.frexp(x)
        # Mantissas are from 0.5 to 1. Doubling some of them keeps their product near 1.
        sizes = xp.where(xp.isfinite(x) & (x != 0), abs(mantissas), 1)
        doublings = (-xp.log2(sizes)).cumsum(-1).astype(np.int64)
        steps = doublings.copy()
        steps[..., 1:] -= doublings[..., :-1]
        mantissas = xp.ldexp(mantissas, steps.astype(np.int32))
        exponents = (exponents.cumsum(-1) - doublings).clip(-9999, 9999).astype(np.int32)
        return xp.ldexp(mantissas.cumprod(-1), exponents)

    if x.dtype.kind != "f":
        return x.cumprod(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        return quick_or_careful(lambda: x.cumprod(-1), careful, x)
