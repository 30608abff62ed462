"""Each formula in C against NumPy, and our own exp, log, sin and tanh against mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.special

import minichain.functions as F
from minichain.native.formulas import FORMULAS, OF_FLOATS
from tests.native.support import check_native, fused, needs_compiler, node

pytestmark = needs_compiler

OWN = "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "ndtr"


def special_values(dtype):
    if np.dtype(dtype).kind != "f":
        return np.array([-5, -1, 0, 1, 2, 7, 100]).astype(dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-20, 0.3, 0.5, 1, 1.5, 2.5, 30, 88.7, 104]
    sizes += [709.7, 745, 9e5, np.inf]
    return np.array([*sizes, *(-x for x in sizes), -0.0, np.nan], dtype)


def every_function(xp, a, b):
    results = [np.where(a > b, a, b), a.astype(bool), a.astype("f"), a.astype("d")]
    if a.dtype.kind == "f":
        results += [*np.frexp(a), scipy.special.erf(a)]
        results += [np.ldexp(a, np.int32(n) + (b > 0)) for n in (-3000, -1080, -140, 3, 200, 3000)]
        results += [a**n for n in (2, 1, 0.5, -1, 1.5)] + [a * a - a * a]
    else:
        results += [~a, a.astype(np.int16), a.sum(dtype=np.int64), a.max(), a.min()]
    for name in FORMULAS:
        ufunc = getattr(np, name, None)
        if isinstance(ufunc, np.ufunc) and (name not in OF_FLOATS or a.dtype.kind == "f"):
            own = a.dtype.char * ufunc.nin + "-"
            results += [ufunc(*(a, b)[: ufunc.nin]) for t in {*ufunc.types} if t.startswith(own)]
    return results


@pytest.mark.parametrize("dtype", ["f", "d", "?", "b", "B", "i", "l"])
def test_every_formula_at_zeros_infinities_and_the_ends_of_the_range(dtype):
    a, b = (x.ravel() for x in np.meshgrid(*[special_values(dtype)] * 2))
    check_native(node(every_function), a, b)


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in OWN for dtype in "fd"][:-1])
def test_our_own_are_within_three_roundings(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    largest = 9e5 if name in ("sin", "cos", "ndtr") else float(limits.max)
    sizes = np.exp(rng.uniform(np.log(limits.smallest_subnormal), np.log(largest), 300))
    near = [rng.normal(0, 3, 600), 1 + rng.normal(0, 1e-3, 100), np.arange(1, 99) * np.pi / 2]
    x = np.concatenate([sizes, -sizes, rng.uniform(-1, 1, 300) * np.log(limits.max), *near])
    x = x.astype(dtype)
    x = x[x > {"log": 0, "log1p": -1}.get(name, -np.inf)]
    x = x[x < np.log(limits.max)] if name.startswith("exp") else x
    f = node(lambda xp, x: [(getattr(np, name, None) or scipy.special.ndtr)(x)])
    (found,) = check_native(f, x)(x)
    with mpmath.workprec(120):
        exact = [getattr(mpmath, name.replace("ndtr", "ncdf"))(max(float(a), -1e6)) for a in x]
        errors = [abs(float(y) - truth) for y, truth in zip(found.array, exact, strict=True)]
        units = [
            abs(truth) * float(limits.eps) + float(limits.smallest_subnormal) for truth in exact
        ]
        assert max(error / unit for error, unit in zip(errors, units, strict=True)) < 3


@pytest.mark.parametrize("dtype", "fd")
def test_signs_of_zero(dtype):
    x = np.array([0.0, -0.0], dtype)
    f = node(lambda xp, x: [xp.tanh(x), xp.sin(x), xp.expm1(x), xp.log1p(x), -x, xp.sqrt(x)])
    for found, expected in zip(fused(f, x)(x), f(x), strict=True):
        assert found.array.tobytes() == expected.array.tobytes()


def test_a_huge_angle_goes_to_numpy():
    x = np.array([1.0, 1e22, -1e300])
    np.testing.assert_array_equal(fused(F.sin, x)(x).array, np.sin(x))


@pytest.mark.parametrize("length", [3, 24, 100, 1000])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_nan_or_an_infinity_anywhere_in_a_reduction(length, axis):
    def f(xp, x):
        return x.sum(axis), x.max(axis), x.min(axis), x.argmax(axis)

    x = np.ones((length, length // 3 + 2))
    compiled = check_native(node(f), x)
    for place, value in ((0, 0), np.nan), ((-1, -1), np.nan), ((1, 1), np.inf), ((-1, 0), -np.inf):
        spoiled = x.copy()
        spoiled[place] = value
        for found, expected in zip(compiled(spoiled), f(np, spoiled), strict=True):
            np.testing.assert_array_equal(found.array, expected)


def test_a_product_spreads_a_nan_only_along_its_row_and_column():
    a, b = np.ones((13, 21), "f"), np.ones((21, 19), "f")
    a[-1, -1], b[0, -1] = np.inf, np.nan
    for layout in np.ascontiguousarray, np.asfortranarray:
        check_native(F.matmul, a, layout(b))
