"""prod and cumprod are polynomials, so their derivatives can be exact, zeros or not."""

import itertools
import tracemalloc

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable
from tests.functions.orders import derivatives


def multiplied_out(x):
    return F.stack(list(itertools.accumulate(F.separate(x), lambda a, b: a * b)))


@pytest.mark.sweep(12)
@pytest.mark.parametrize("zeros", list(itertools.product([0, 1], repeat=5)), ids=str)
def test_exact_through_order_4_wherever_the_zeros_are(zeros):
    x = np.array([2.0, -3.0, 0.5, 5.0, -1.0]) * zeros
    for f, reference in (F.cumprod, multiplied_out), (F.prod, lambda x: multiplied_out(x)[-1]):
        found, expected = (sum(derivatives(g, [x], 4), []) for g in (f, reference))
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("f", [F.prod, lambda x: F.sum(F.cumprod(x))], ids=["prod", "cumprod"])
def test_memory_is_near_linear_in_the_length(f):
    n = 100_000
    x = np.ones(n)
    x[[10, n // 2]] = 0
    tracemalloc.start()
    try:
        product = minichain.hvp(f, x, np.ones(n)).array
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200 * x.nbytes  # a table of all pairs would be 100,000 times x
    assert product[n // 2] == (1 if f is F.prod else n // 2)


@pytest.mark.parametrize("dtype", ["e", "f"])
def test_zeros_beat_a_stretch_that_overflows(dtype):
    x = np.array([0, 0, 0, 0, *[2] * 200], dtype)
    for f in F.prod, lambda x: F.prod(x[::-1]):
        assert not any(array.any() for array in sum(derivatives(f, [x], 3), []))
    gx = minichain.vjp(lambda x: F.sum(F.cumprod(x)), x)
    assert gx.array.tolist() == [1] + [0] * 203
    assert F.cumprod(x[::-1]).array[-1] == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_zero_does_not_hide_a_factor_that_is_not_finite(bad):
    assert np.isnan(F.prod(np.array([0, bad])).array)
    assert np.isnan(F.cumprod(np.array([0, bad])).array).tolist() == [False, True]


def test_float16_products_are_rounded_only_once():
    x = np.full(3000, 1 + 2**-10, np.float16)
    assert F.cumprod(x).array[-1] == F.prod(x).array == np.float16((1 + 2**-10) ** 3000)


def test_an_empty_product_is_one():
    x = Variable(np.ones((0, 2)))
    assert F.prod(x).item() == 1
    assert F.prod(x, axis=0).array.tolist() == [1, 1]
    assert minichain.grad([F.prod(x)], [x])[0].shape == (0, 2)


def test_a_product_that_underflows_keeps_its_gradient():
    x = np.array([1e-200, 1e-200, 3.0])
    np.testing.assert_allclose(minichain.jacobian(F.prod, x).array, [3e-200, 3e-200, 0])
    np.testing.assert_allclose(minichain.jacobian(F.cumprod, x).array[2], [3e-200, 3e-200, 0])
