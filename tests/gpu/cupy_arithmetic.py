"""Where CuPy computes something other than NumPy and SciPy do, going by its source at 14.2.

The stand-in uses these in place of the functions of the same names.
"""

import numpy as np
import scipy.linalg
import scipy.special


def floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def remainder(a, b):
    return a - floor_divide(a, b) * b if np.result_type(a, b).kind == "f" else np.remainder(a, b)


def fmod(a, b):
    """Integers go through float64."""
    if (dtype := np.result_type(a, b)).kind == "f":
        return np.fmod(a, b)
    return np.where(b == 0, 0, np.fmod(a, b, dtype=float)).astype(dtype)


def logaddexp2(a, b):
    return np.where(a == b, a + 1, np.fmax(a, b) + np.log2(1 + np.exp2(-abs(a - b))))


def around(a, decimals=0):
    return np.around(a.astype(float) if a.dtype.kind == "f" else a, decimals).astype(a.dtype)


def _any_nan(method):
    """Of several NaNs, the order of the reduction picks one. This picks the last."""

    def place(x, axis=None):
        is_nan = np.flip(x != x, axis)
        last = (x.size if axis is None else x.shape[axis]) - 1 - is_nan.argmax(axis)
        return np.where(is_nan.any(axis), last, method(x, axis))

    return place


def _unchecked(function):
    """CuPy ignores cuSOLVER's report of a zero pivot, and divides by it."""

    def call(a, *others):
        if any(x.ndim > 1 and x.shape[:-1] != a.shape[:-1] for x in others):
            raise ValueError("CuPy's solve does not broadcast")
        is_singular = (np.linalg.slogdet(a)[0] == 0)[..., None, None]
        x = function(np.where(is_singular, np.eye(a.shape[-1], dtype=a.dtype), a), *others)
        return np.where(is_singular if x.ndim == a.ndim else is_singular[..., 0], np.nan, x)

    return call


def cholesky(a):
    """No error either: the factor is left as it was at the first pivot that is not positive."""
    factor, potrf = np.empty_like(a), scipy.linalg.get_lapack_funcs("potrf", dtype=a.dtype)
    for place in np.ndindex(a.shape[:-2] if a.size else 0):
        factor[place] = potrf(a[place], lower=True)[0]
    return factor


def _boxcox(log, power):
    return np.where(abs(power) < 1e-19, log, np.expm1(power * log) / power)


def _rel_entr(x, y):
    return np.where((x > 0) & (y > 0), x * np.log(x / y), scipy.special.rel_entr(x, y))


NUMPY = {
    **{f.__name__: f for f in (floor_divide, remainder, fmod, logaddexp2, around)},
    "argmax": _any_nan(np.argmax),
    "argmin": _any_nan(np.argmin),
    "linalg.cholesky": cholesky,
    "linalg.inv": _unchecked(np.linalg.inv),
    "linalg.solve": _unchecked(np.linalg.solve),
    "sign": lambda x: np.where(x != x, 0, np.sign(x)),  # as in CuPy 13, which is also supported
}
SPECIAL = {
    "boxcox": lambda x, power: _boxcox(np.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(np.log1p(x), power),
    "i0e": lambda x: np.exp(-abs(x)) * scipy.special.i0(x),
    "i1e": lambda x: np.exp(-abs(x)) * scipy.special.i1(x),
    "logit": lambda p: np.log(p / (1 - p)),
    "rel_entr": _rel_entr,
    "xlog1py": lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
}
