"""Every sum and mean, forward and backward, along a long axis in every memory layout.

The terms are 0.7 and 0.3, whose roundings all point the same way, so a running sum drifts.
"""

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable
from minichain.backend.reduce import inner, product, quick_total, total
from tests.functions.accuracy.test_sweep import MULTIPLE

N = 70_001  # more than float16 can hold, and no multiple of a block's length

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed, with gaps": lambda x: x.repeat(2, 0)[::-2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
}


def ones(x, *shape):
    return np.ones(shape, x.dtype)


def zeros(x, *shape):
    return np.zeros(shape, x.dtype)


def back(f, *shape):
    """The gradient of f at zeros of this shape, if the long array is f's cotangent."""

    def gradient(x):
        w = Variable(zeros(x, *shape))
        y = f(w)
        return minichain.grad([y], [w], [F.reshape(x, y.shape)])[0]

    return gradient


def images(x):
    return x[:, :, None, None]


def wide_image(x):
    return x.T[None, :, None]


def running_mean(x):
    mean = np.zeros(2)
    F.batch_normalization(x, np.ones(2), np.zeros(2), running_mean=mean, decay=0)
    return Variable(mean.astype(x.dtype))


def surprise(x):
    """Logits whose cross-entropy, for label 0, is the first column."""
    return F.stack([0 * x[:, 0], F.log(F.expm1(x[:, 0]))], 1)


FIRST = np.zeros(N, int)
#: Each takes x of shape (N, 2), and gives the sums of its columns.
SUMS = {
    "sum": lambda x: F.sum(x, 0),
    "sum over two axes": lambda x: F.sum(x[1:].reshape(350, 200, 2), (0, 1)) + x[0],
    "sum_to": lambda x: F.sum_to(x, (2,)),
    "cumsum": lambda x: F.cumsum(x, 0)[-1],
    "scatter_add": lambda x: F.scatter_add(zeros(x, 1, 2), FIRST, x),
    "einsum": lambda x: F.einsum("ij->j", x),
    "einsum of two": lambda x: F.einsum("ij,ij->j", x, ones(x, N, 2)),
    "einsum of three": lambda x: F.einsum("i,ij,i->j", ones(x, N), x, ones(x, N)),
    "matmul": lambda x: ones(x, N) @ x,
    "tensordot": lambda x: F.tensordot(x, ones(x, N), (0, 0)),
    "linear": lambda x: F.linear(x.T, ones(x, 1, N)),
    "convolution": lambda x: F.convolution_2d(x.T[..., None, None], ones(x, 1, N, 1, 1)),
    "deconvolution": lambda x: F.deconvolution_2d(x.T[..., None, None], ones(x, N, 1, 1, 1)),
    "broadcast_to's gradient": back(lambda w: F.broadcast_to(w, (N, 2)), 2),
    "a product's gradient": back(lambda w: w * ones(w, N, 2), 2),
    "tile's gradient": back(lambda w: F.tile(w, (N, 1)), 2),
    "repeat's gradient": back(lambda w: F.repeat(w, N, 0), 1, 2),
    "cumsum's gradient": lambda x: back(lambda w: F.cumsum(w, 0), N, 2)(x)[0],
    "cumprod's gradient": lambda x: back(lambda w: F.cumprod(w + 1, 0), N, 2)(x)[0],
    "embed_id's gradient": back(lambda W: F.embed_id(FIRST, W), 1, 2),
    "linear's W": back(lambda W: F.linear(ones(W, N, 1), W), 2, 1),
    "linear's b": back(lambda b: F.linear(ones(b, N, 1), ones(b, 2, 1), b), 2),
    "convolution's W": back(lambda W: F.convolution_2d(ones(W, N, 1, 1, 1), W), 2, 1, 1, 1),
    "convolution's b": back(
        lambda b: F.convolution_2d(ones(b, N, 1, 1, 1), ones(b, 2, 1, 1, 1), b), 2
    ),
    "prelu's W": back(lambda W: -F.prelu(-ones(W, N, 2), W), 2),
    "prelu's W, with x": back(lambda W: -F.prelu(0 * W - ones(W, N, 2), W), 2),
    "prelu's W, in images": lambda x: (
        back(lambda W: -F.prelu(0 * W[:, None, None] - ones(W, 700, 2, 10, 10), W), 2)(
            x[1:].reshape(700, 100, 2).transpose(0, 2, 1)
        )
        + x[0]
    ),
    "normalization's beta": back(lambda b: F.layer_normalization(ones(b, N, 2), [1, 1], b), 2),
}
#: These give the means of the columns, or of the first.
MEANS = {
    "mean": lambda x: F.mean(x, 0),
    "weighted mean": lambda x: F.mean(x, 0, np.full(N, 3)),
    "average_pooling_2d": lambda x: F.average_pooling_2d(wide_image(x), (1, N)),
    "mean_squared_error": lambda x: F.mean_squared_error(F.sqrt(x[:, 0]), zeros(x, N)),
    "mean_absolute_error": lambda x: F.mean_absolute_error(x[:, 0], zeros(x, N)),
    "softmax_cross_entropy": lambda x: F.softmax_cross_entropy(surprise(x), FIRST),
    "soft targets": lambda x: F.softmax_cross_entropy(surprise(x), np.eye(2)[FIRST]),
    "sigmoid_cross_entropy": lambda x: F.sigmoid_cross_entropy(surprise(x)[:, 1], FIRST),
    "bernoulli_nll": lambda x: F.bernoulli_nll(zeros(x, N), surprise(x)[:, 1], "mean"),
    "gaussian_kl": lambda x: F.gaussian_kl_divergence(F.sqrt(2 * x[:, 0]), zeros(x, N), "mean"),
    "batch_normalization": running_mean,
    "logsumexp": lambda x: F.exp(F.logsumexp(F.log(x) - np.log(N), 0)),
}

every_dtype = pytest.mark.parametrize("dtype", ["e", "f", "d"])
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def assert_accurate(found, expected, dtype):
    assert found.dtype == dtype
    found = found.array.ravel().astype(float)
    np.testing.assert_allclose(found, expected, rtol=MULTIPLE * float(np.finfo(dtype).eps))


def long_array(dtype, layout):
    row = np.array([0.7, 0.3], dtype)
    return row.astype(float), Variable(LAYOUTS[layout](np.tile(row, (N, 1))))


@pytest.mark.sweep(56)
@every_dtype
@every_layout
@pytest.mark.parametrize("name", SUMS)
def test_sums(name, layout, dtype):
    row, x = long_array(dtype, layout)
    if dtype == "d" and name.startswith("einsum of"):  # "Nothing wider than float64"
        np.testing.assert_allclose(SUMS[name](x).array, N * row, N * np.finfo(dtype).eps)
    else:
        assert_accurate(SUMS[name](x), N * row, dtype)


@pytest.mark.sweep(24)
@every_dtype
@every_layout
@pytest.mark.parametrize("name", MEANS)
def test_means(name, layout, dtype):
    row, x = long_array(dtype, layout)
    found = MEANS[name](x)
    assert_accurate(found, row[: found.size], dtype)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("n", [32, 64, 65, 128, 129, 511, 513])
def test_lengths_at_which_the_method_changes(n, dtype):
    row = np.linspace(0.1, 1, 200, dtype=dtype)
    x = np.tile(row, (n, 1))
    scattered = F.scatter_add(0 * x[:1], FIRST[:n], x)
    for found in F.sum(x, 0), F.sum_to(x, 200), F.cumsum(x, 0)[-1], scattered:
        assert_accurate(found, n * row.astype(float), dtype)


@every_dtype
@every_layout
def test_what_divides_by_a_long_sum(layout, dtype):
    _, x = long_array(dtype, layout)
    logits = F.concat([x[:1] * 0 + 4, x * 0], 0)
    assert_accurate(F.softmax(logits, 0)[0], 1 / (1 + N * np.exp(-4)), dtype)
    assert_accurate(F.log_softmax(logits, 0)[0], -np.log1p(N * np.exp(-4)), dtype)
    assert_accurate(F.normalize(x, 0, 0)[-1], N**-0.5, dtype)
    signed = x[1:] * np.resize([1, -1], (N - 1))[:, None]
    assert_accurate(F.batch_normalization(signed, [1, 1], [0, 0], 0)[0], 1, dtype)
    one = np.ones(N - 1)
    assert_accurate(F.layer_normalization(signed.T, one, 0 * one, 0)[:, 0], 1, dtype)


@pytest.mark.parametrize("dtype", ["e", "f"])
@pytest.mark.parametrize("name", ["max", "average", "convolution"])
def test_a_pixel_that_is_in_thousands_of_windows(name, dtype):
    size = 60
    x = Variable(np.ones((1, 1, 1, 1), dtype))
    padded = F.pad(x, [(0, 0), (0, 0), (size - 1,) * 2, (size - 1,) * 2])
    y, share = {
        "max": lambda: (F.max_pooling_2d(padded, size, 1), 1),
        "average": lambda: (F.average_pooling_2d(padded, size, 1), size**-2),
        "convolution": lambda: (F.convolution_2d(padded, np.ones((1, 1, size, size))), 1),
    }[name]()
    gy = np.full(y.shape, 0.7, dtype)
    assert_accurate(minichain.grad([y], [x], [gy])[0], gy.item(0) * size**2 * share, dtype)


@pytest.mark.parametrize(
    "shape", [(1, 1), (33, 5), (129, 2, 3), (3, 517, 2), (0, 200), (40, 40, 9)]
)
def test_blocks_leave_out_no_term_and_count_none_twice(shape):
    x = np.random.randint(-99, 99, shape)
    for array in x, x.T, x[::-1].astype(float), x > 0:
        for axes in (), (0,), (1,), (0, x.ndim - 1), tuple(range(x.ndim)):
            for keepdims in False, True:
                expected = array.sum(axes, keepdims=keepdims)
                np.testing.assert_array_equal(total(array, axes, keepdims), expected, strict=True)
            np.testing.assert_array_equal(quick_total(array, axes), expected, strict=True)
            a, b = array * 1.0, np.random.randint(9, size=array.shape) * 1.0
            expected = (a * b).sum(axes, keepdims=True)
            np.testing.assert_array_equal(inner(a, b, axes), expected, strict=True)


@pytest.mark.parametrize("n", [0, 3, 65, 1025])
def test_the_parts_of_a_product_leave_out_no_term(n):
    a, b = np.random.randint(-9, 9, (2, 1, n, 1031)), np.random.randint(-9, 9, (1031, n + 1))
    np.testing.assert_array_equal(product(a * 1.0, b * 1.0), (a * 1.0) @ (b * 1.0))


@every_dtype
def test_many_repeats_are_added_at_their_own_places(dtype):
    rows, values = np.random.randint(-3, 3, 900), np.random.randint(-2, 3, (900, 2))
    expected = np.ones((4, 2))
    for row, value in zip(rows, values, strict=True):
        expected[row] += value
    found = F.scatter_add(Variable(np.ones((4, 2), dtype)), rows, values)
    np.testing.assert_array_equal(found.array, expected)
