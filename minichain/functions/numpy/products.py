"""Products of vectors and matrices, convolutions and polynomials."""

from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import describe
from minichain.core.function_node import InvalidType, Variables
from minichain.core.variable import Variable
from minichain.functions.array.sliding import Convolve
from minichain.functions.constants import as_constant
from minichain.functions.linalg import numpy_names
from minichain.functions.math.arithmetic import add, mul, sub
from minichain.functions.numpy.conventions import variable, variables, widened
from minichain.functions.numpy.table import Family
from minichain.functions.operands import constant

offered = Family("Products and polynomials")
offered.take("tensordot", F)
offered.add("matmul", lambda a, b: F.matmul(a, b))


@offered
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Variable:
    if isinstance(optimize, str) and optimize not in ("greedy", "optimal"):
        raise InvalidType(f"optimize must be 'greedy' or 'optimal', not {optimize!r}")
    if dtype is not None:
        operands = tuple(variable(x, dtype) if hasattr(x, "dtype") else x for x in operands)
    return F.einsum(*operands)


@offered
def dot(a: Any, b: Any) -> Variable:
    if np.isscalar(a) or np.isscalar(b):
        return mul(a, b)
    a, b = variables(a, b)
    return F.tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@offered
def inner(a: Any, b: Any) -> Variable:
    a, b = variables(a, b)
    return F.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@offered
def vdot(a: Any, b: Any) -> Variable:
    a, b = variables(a, b)
    return F.matmul(F.flatten(a), F.flatten(b))


@offered
def outer(a: Any, b: Any) -> Variable:
    a, b = variables(a, b)
    return F.reshape(a, (a.size, 1)) * F.flatten(b)


@offered
def vecdot(a: Any, b: Any, *, axis: int = -1) -> Variable:
    a, b = (F.moveaxis(x, axis, -1) for x in variables(a, b))
    return F.squeeze(matvec(F.expand_dims(a, -2), b), -1)


@offered
def matvec(a: Any, b: Any) -> Variable:
    a, b = variables(a, b)
    return F.squeeze(F.matmul(a, F.expand_dims(b, -1)), -1)


@offered
def vecmat(a: Any, b: Any) -> Variable:
    a, b = variables(a, b)
    return matvec(F.swapaxes(b, -1, -2), a)


@offered
def kron(a: Any, b: Any) -> Variable:
    a, b = variables(a, b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    a = F.reshape(a, [length for n in left for length in (n, 1)])
    b = F.reshape(b, [length for n in right for length in (1, n)])
    return F.reshape(a * b, [m * n for m, n in zip(left, right, strict=True)])


@offered
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Variable:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = variables(a, b)
    a, b = F.moveaxis(a, axisa, -1), F.moveaxis(b, axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if not a.shape[-1] == b.shape[-1] == 3:
        raise InvalidType(f"cross needs vectors of 3 elements, or of 2, got {describe(a, b)}")
    after, before = (..., [1, 2, 0]), (..., [2, 0, 1])
    return F.moveaxis(a[after] * b[before] - a[before] * b[after], -1, axisc)


# Convolutions


def _vectors(*values: Any) -> Variables:
    xs = variables(*(x.coeffs if isinstance(x, np.poly1d) else x for x in values))
    if any(x.ndim > 1 or not x.size for x in xs):
        raise InvalidType(f"this function needs vectors that are not empty, got {describe(*xs)}")
    return tuple(map(F.flatten, xs))


@offered
def correlate(a: Any, v: Any, mode: str = "valid") -> Variable:
    a, v = _vectors(a, v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


@offered
def convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    a, v = sorted(_vectors(a, v), key=len, reverse=True)
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"mode is 'valid', 'same' or 'full', not {mode!r}")
    (y,) = Convolve("valid" if mode == "valid" else "full").apply((a, v))
    return y[(len(v) - 1) // 2 :][: len(a)] if mode == "same" else y


# Polynomials, with the highest power first


@offered
def polyval(p: Any, x: Any) -> Variable:
    def horner(p: Variable, x: Variable) -> Variable:
        first, *rest = F.separate(p) or (F.sum(p, 0),)
        y = F.broadcast_to(first, np.broadcast_shapes(first.shape, x.shape))
        for coefficient in rest:
            y = y * x + coefficient
        return y

    return widened(np.float32, horner, p.coeffs if isinstance(p, np.poly1d) else p, x)


def _of_one_degree(a1: Any, a2: Any) -> list[Variable]:
    xs = _vectors(a1, a2)
    return [F.pad(x, (max(map(len, xs)) - len(x), 0)) for x in xs]


offered.add("polyadd", lambda a1, a2: add(*_of_one_degree(a1, a2)))
offered.add("polysub", lambda a1, a2: sub(*_of_one_degree(a1, a2)))
offered.add("polymul", lambda a1, a2: convolve(a1, a2))


@offered
def polyder(p: Any, m: int = 1) -> Variable:
    (p,) = _vectors(p)
    factors = np.polyder(np.ones(len(p)), m)
    return p[: len(factors)] * constant(factors, p)


@offered
def polyint(p: Any, m: int = 1, k: Any = None) -> Variable:
    (p,) = _vectors(p)
    p, k = variables(p, 0 if k is None else k)
    for start in F.separate(F.broadcast_to(k, m)):
        p = F.concat([p / p.xp.arange(len(p), 0, -1), F.flatten(start)], 0)
    return p


@offered
def polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Variable:
    def fit(x: Variable, y: Variable, w: Any) -> Variable:
        powers = vander(x, deg + 1) * F.reshape(w, (-1, 1))
        # Columns of equal length, or high powers would make the matrix look singular.
        lengths = as_constant(F.sqrt(F.sum(powers**2, 0)))
        return (np.linalg.lstsq(powers / lengths, (y.T * w).T)[0].T / lengths).T

    return widened(np.float64, fit, x, y, 1 if w is None else w)


@offered
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Variable:
    (x,) = _vectors(x)
    y = F.stack([x**n for n in range(len(x) if N is None else N)], 1)
    return y if increasing else F.flip(y, 1)


linalg = Family("Linear algebra")
for theirs, ours in numpy_names.NUMPY.items():
    linalg.add(f"linalg.{theirs.__name__}", ours)
linalg.add("linalg.cross", lambda x1, x2, *, axis=-1: cross(x1, x2, axis=axis))
linalg.add("linalg.diagonal", lambda x, *, offset=0: F.diagonal(x, offset, -2, -1))
linalg.add("linalg.outer", lambda x1, x2: outer(x1, x2))
linalg.add("linalg.trace", lambda x, *, offset=0: F.sum(F.diagonal(x, offset, -2, -1), -1))
linalg.add("linalg.vecdot", lambda x1, x2, *, axis=-1: vecdot(x1, x2, axis=axis))
