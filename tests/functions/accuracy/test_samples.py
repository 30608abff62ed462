"""Inputs that once gave a wrong number without a word, each with its kin, eager and compiled."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable
from tests.native.support import needs_compiler

pytestmark = pytest.mark.usefixtures("replays_at_once")

NAN, INF = math.nan, math.inf


@pytest.fixture(
    params=["eager", "jit", pytest.param("fused", marks=[pytest.mark.slow, needs_compiler])]
)
def run(request):
    """Give f's value and derivatives. Each is that of the first element of the one before."""

    def derivatives(f, x, dtype="f", order=0):
        def chain(x):
            found = [f(x)]
            for _ in range(order):
                first = F.flatten(found[-1])[0]
                found += minichain.grad([first], [x], enable_double_backprop=True)
            return found

        x = np.array(x, dtype)
        if request.param != "eager":
            chain = minichain.jit(chain, fuse=request.param == "fused")
            with warnings.catch_warnings():  # it is recorded at a point that may not suit f
                warnings.filterwarnings("ignore", "overflow")
                chain(Variable(np.random.uniform(0.5, 1, x.shape).astype(dtype)))
        found = chain(Variable(x))
        assert getattr(chain, "fallback_reason", None) is None
        assert {y.dtype for y in found} == {x.dtype}
        return [y.array for y in found]

    return derivatives


@pytest.mark.parametrize("dtype", ["e", "f", "d"])
@pytest.mark.parametrize(
    ("b", "expected"),
    [([1, 10], [11, 10, 1]), ([[1], [10]], [11, 1, 10]), ([[1, 10]], [11, 10, 1]), (5, [10, 5, 5])],
)
def test_scatter_add_broadcasts(run, b, expected, dtype):
    (y,) = run(lambda b: F.scatter_add(np.zeros(3), [[0, 1], [2, 0]], b), b, dtype)
    assert y.tolist() == expected


def test_scatter_add_refuses_what_does_not_broadcast():
    with pytest.raises(ValueError, match="broadcast"):
        F.scatter_add(np.zeros(3), [[0, 1], [2, 0]], np.ones(3))


@pytest.mark.parametrize(("rows", "terms", "columns"), [(1, 1, 3), (3, 1, 1), (1, 2, 3), (3, 2, 3)])
def test_a_matrix_of_zeros_does_not_hide_a_nan(rows, terms, columns):
    for a, b in (0.0, NAN), (NAN, 0.0):
        y = F.matmul(np.full((rows, terms), a), np.full((terms, columns), b))
        assert np.isnan(y.array).all()


def test_the_mean_of_four_million_rows(run):
    (y,) = run(lambda x: F.mean(x, 0), np.full((4_000_000, 2), 0.7, "f"))
    assert_allclose(y, 0.7, 5e-7)


def layer(row, eps=1e-5):
    return F.layer_normalization(row[None], np.ones(3), np.zeros(3), eps)[0]


def batch(row, eps=1e-5):
    return F.batch_normalization(row[:, None], np.ones(1), np.zeros(1), eps)[:, 0]


@pytest.mark.parametrize("normalized", [layer, batch])
def test_normalization_of_large_values(run, normalized):
    assert_allclose(run(normalized, [1e6, 0, -1e6], order=4)[4][0], -1.148e-24, 1e-3)
    assert_allclose(run(normalized, [1e20, 0, -1e20])[0][0], 1.5**0.5, 1e-6)


@pytest.mark.parametrize("normalized", [layer, batch])
@pytest.mark.parametrize(("dtype", "offset"), [("e", 2000), ("f", -1e7), ("d", 1e15)])
def test_normalization_ignores_an_offset(run, normalized, dtype, offset):
    row = np.array([0, 1, 3])
    found, expected = (run(normalized, x, dtype, 2) for x in (row + offset, row))
    assert_allclose(found, expected, 0, 4 * np.finfo(dtype).eps)


def test_running_statistics_are_in_the_units_of_x():
    mean, var, x = np.zeros(1, "f"), np.zeros(1, "f"), np.float32([[3e12], [5e12], [10e12]])
    F.batch_normalization(x, [1], [0], running_mean=mean, running_var=var, decay=0)
    assert_allclose([mean[0], var[0]], [6e12, 13e24], 1e-6)


@pytest.mark.parametrize(
    ("f", "x", "dtype", "expected"),
    [
        (lambda x: x / 100000, 3000, "e", 0.03),
        (lambda x: 100000 / x, 4000, "e", 25),
        (lambda x: x * 1e-8, 50000, "e", 5e-4),
        (lambda x: 100000 - x, 60000, "e", 40000),
        (lambda x: x * np.float64(1e45), 1e-30, "f", 1e15),
        (lambda x: x / 10**50, 1e30, "f", 1e-20),
        (lambda x: x**2049, -1, "e", -1),
        (F.mean, [3e38, 3e38], "f", 3e38),
        (F.mean, [1e308, 1e308], "d", 1e308),
        (lambda x: F.mean_squared_error(x, np.zeros(4)), [2e19, 0, 0, 0], "f", 1e38),
        (F.prod, [1e30, 1e30, 1e-30, 1e-30], "f", 1),
        (F.prod, [0.75] * 3000 + [1 / 0.75] * 3000, "d", 1),
        (lambda x: F.einsum("i,j->", x[:2], x[2:]), [6e4, 6e4, 0.25], "e", 3e4),
    ],
)
def test_a_step_is_out_of_range_but_the_result_is_not(run, f, x, dtype, expected):
    assert_allclose(run(f, x, dtype)[0], expected, 2e-3 if dtype == "e" else 1e-6)


@pytest.mark.parametrize("x", [3e38, INF, -INF])
def test_arctan_far_out(run, x):
    assert run(F.arctan, x, order=3)[1:] == [0, 0, 0]


@pytest.mark.parametrize("x", [45, -45])
def test_softplus_is_as_curved_on_the_right_as_on_the_left(run, x):
    assert_allclose(run(F.softplus, x, "d", 2)[2], math.exp(-45), 1e-14)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.softmax_cross_entropy(x[None], np.array([0])),
        lambda x: F.softmax_cross_entropy(x[None], np.array([[1.0, 0.0]])),
        lambda x: -F.log_softmax(x, 0)[0],
        lambda x: F.sigmoid_cross_entropy(x[:1] - x[1:], np.array([1])),
        lambda x: F.bernoulli_nll(np.ones(1), x[:1] - x[1:]),
    ],
)
def test_a_confident_right_answer(run, loss):
    value, gradient, curvature = run(loss, [18, 0], order=2)
    assert_allclose([value, *gradient, *curvature], math.exp(-18) * np.r_[1, -1, 1, 1, -1], 1e-6)


def test_an_infinite_logit_takes_all_the_probability(run):
    y, gx = run(lambda x: F.softmax(x, 0), [INF, 0, -INF], order=1)
    assert (y.tolist(), gx.tolist()) == ([1, 0, 0], [0, 0, 0])
    assert run(lambda x: F.log_softmax(x, 0), [INF, 0])[0].tolist() == [0, -INF]
    assert run(lambda x: F.softmax_cross_entropy(x, np.array([0])), [[INF, 0]]) == [0]


@pytest.mark.parametrize(
    ("pixels", "winner"),
    [([1, NAN, 1, 1], 1), ([NAN, 2, 3, 4], 0), ([1, 2, NAN, NAN], 2), ([INF, 1, 1, NAN], 3)],
)
def test_max_pooling_sends_the_gradient_to_the_nan(run, pixels, winner):
    y, gx = run(lambda x: F.max_pooling_2d(x.reshape(1, 1, 2, 2), 2), pixels, order=1)
    assert np.isnan(y).all()
    assert_array_equal(gx, np.eye(4)[winner])


def test_padding_does_not_beat_a_pixel_of_minus_infinity(run):
    _, gx = run(lambda x: F.max_pooling_2d(x.reshape(1, 1, 2, 2), 3, 1, 1), [-INF] * 4, order=1)
    assert gx.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("shape", [(1, 3), (1, 3, 1, 1)])
def test_normalizing_one_value_warns(run, shape):
    with pytest.warns(RuntimeWarning, match="one value for each channel") as caught:
        run(L.BatchNormalization(3), np.ones(shape))
    assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="one value in each row"):
        run(lambda x: F.layer_normalization(x, [1], [0]), np.ones((3, 1)))


def test_one_sample_is_enough_in_evaluation_or_with_several_pixels(run):
    assert run(L.BatchNormalization(1), [[[1, 3]]])[0].round(3).tolist() == [[[-1, 1]]]
    with minichain.using_config("train", False):
        assert run(L.BatchNormalization(1), [[2]])[0].round(3) == 2


@pytest.mark.parametrize("n", [*range(-8, -1), *range(3, 9), 3.0])
def test_small_whole_powers_are_products_with_pows_special_values(n):
    x = np.float32([0.0, -0.0, INF, -INF, NAN, -2, 0.5])
    with np.errstate(divide="ignore"):
        found, expected = (Variable(x) ** n).array, x**n
    assert_array_equal(found, expected, strict=True)
    assert_array_equal(np.signbit(found[:4]), np.signbit(expected[:4]))
