"""Small inputs on which autodiff systems have gone wrong, each widened to its kind.

Two kinds are swept over every operation elsewhere: dtype and shape drift in
functions/test_sweep.py, and reference cycles in core/test_memory.py.
"""

import math
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
import minichain.functions as F
from minichain import Variable, grad, hessian, jacobian

pytestmark = pytest.mark.usefixtures("replays_at_once")

INF = np.inf
# transforms/test_live_mask.py tests this warning.
TOLD_OF_NAN = pytest.mark.filterwarnings("ignore:A derivative is NaN")


def series(f, x, order, dtype=np.float64):
    """The value of a function of one number, and its derivatives up to ``order``."""
    x = Variable(np.array(x, dtype))
    y = F.sum(f(x))
    found = [y.item()]
    for _ in range(order):
        y = None if y is None else grad([y], [x], enable_double_backprop=True)[0]
        found.append(0.0 if y is None else y.item())
    return found


def row(*values):
    return F.stack(values)[None]


def labels(*values):
    return np.array(values, np.int32)


def at(*values, dtype=np.float64):
    return np.array(values, dtype)


# Saved values treated as constants


@pytest.mark.parametrize(
    "normalized",
    [
        lambda t: F.batch_normalization(row(t, -t).T, at(1), at(0), eps=1)[0, 0],
        lambda t: F.layer_normalization(row(t, -t), at(1, 1), at(0, 0), eps=1)[0, 0],
        lambda t: F.fixed_batch_normalization(row(t), at(1), at(0), at(0), t[None] ** 2, eps=1),
    ],
    ids=["batch", "layer", "fixed"],
)
def test_third_derivative_of_normalization(normalized):
    assert series(normalized, 1, 3)[3] == pytest.approx(0.7954951, abs=1e-7)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.softmax_cross_entropy(x[None], labels(0)),
        lambda x: -F.log_softmax(x[None])[0, 0],
        lambda x: -F.log(F.softmax(x[None])[0, 0]),
        lambda x: F.logsumexp(x) - x[0],
        lambda x: F.sigmoid_cross_entropy(x[:1] - x[1:], labels(1)),
        lambda x: F.bernoulli_nll(at(1), x[:1] - x[1:]),
    ],
)
def test_hessian_of_cross_entropy_needs_no_flag(loss):
    assert_allclose(hessian(loss, at(math.log(3), 0)).array, at([3, -3], [-3, 3]) / 16)


# Zeros and removable singularities


def test_prod_with_two_zeros():
    x, expected = at(3, 0, 5, 0), np.zeros((4, 4))
    expected[1, 3] = expected[3, 1] = 15
    assert jacobian(F.prod, x).array.tolist() == [0, 0, 0, 0]
    assert_array_equal(hessian(F.prod, x).array, expected)


def test_cumprod_with_a_zero():
    assert jacobian(lambda x: F.sum(F.cumprod(x)), at(2, 0, 3)).array.tolist() == [1, 8, 0]


@pytest.mark.parametrize("kind", [int, float, np.float64, at, lambda n: Variable(at(n))])
@pytest.mark.parametrize("n", [0, 1, 2, 3])
def test_whole_powers_at_zero(n, kind):
    expected = [math.factorial(n) * (order == n) for order in range(5)]
    assert series(lambda x: x ** kind(n), 0, 4) == expected


def test_mixed_exponents_at_zero():
    assert series(lambda x: x ** at(0, 1, 2), 0, 4) == [1, 1, 2, 0, 0]


@pytest.mark.parametrize("zero", [0, at(0), Variable(at(0))], ids=repr)
def test_zero_to_a_positive_power_is_flat(zero):
    assert series(lambda p: zero**p, 2, 3) == [0, 0, 0, 0]


def test_power_at_zero_in_both_arguments():
    found = hessian(lambda z: z[0] ** z[1], at(0, 2))
    assert found.array.tolist() == [[2, 0], [0, 0]]


GATES = {
    "relu": F.relu,
    "clipped_relu": F.clipped_relu,
    "clip": lambda x: F.clip(x, 0, 1),
    "maximum": lambda x: F.maximum(x, 0),
    "minimum": lambda x: -F.minimum(-x, 0),
    "where": lambda x: F.where(x.array > 0, x, 0),
    "max": lambda x: F.max(F.pad(x[None], (0, 1), "constant")),
    "min": lambda x: -F.min(F.pad(-x[None], (0, 1), "constant")),
    "max_pooling": lambda x: F.max_pooling_2d(F.pad(row(x), (0, 1), "constant")[None, None], 2),
    "leaky_relu": lambda x: F.leaky_relu(x, 0),
    "heaviside": F.heaviside,
    "get_item": lambda x: F.pad(x[None], (0, 1), "constant")[1],
    "dropout": lambda x: F.dropout(x, 0.999999),
    "embed_id": lambda x: F.embed_id(labels(-1), row(x), ignore_label=-1),
}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("steep", [F.sqrt, F.log, lambda x: x**0.5], ids=["sqrt", "log", "pow"])
def test_a_closed_gate_stops_an_infinite_gradient(gate, steep):
    with np.errstate(all="ignore"):
        assert series(lambda x: steep(GATES[gate](x)), -1, 4)[1:] == [0, 0, 0, 0]


@pytest.mark.sweep(14)
@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(
    "steep",
    [F.sqrt, lambda x: x**0.25, lambda x: x**1.5, lambda x: F.sqrt(F.sqrt(x))],
    ids=["sqrt", "0.25", "1.5", "twice"],
)
def test_a_closed_gate_protects_the_weights_that_come_after_it(gate, steep):
    def f(z):
        return F.sum(z[0] * steep(GATES[gate](z[1]))) + z[0] ** 3

    z = at(2, -1)
    third = jacobian(lambda z: hessian(f, z), z)
    results = minichain.jvp(f, z, at(1, 1)), hessian(f, z), third
    found = np.concatenate([result.array.ravel() for result in results])
    assert found.tolist() == [12, 12, 0, 0, 0, 6, 0, 0, 0, 0, 0, 0, 0]


BETWEEN = {
    "twice": lambda h: 2 * h,
    "moved": lambda h: F.concat([h[None], h[None]], 0).reshape(2, 1).T,
    "sum": lambda h: h + h,
    "norm": lambda h: F.sum(h**2),
    "sin": F.sin,
    "tanh": F.tanh,
    "expm1": lambda h: F.exp(h) - 1,
    "matmul": lambda h: F.linear(h[None, None], at([2], [3])),
    "forget": lambda h: F.forget(lambda h: h / 3, h),
    "cast": lambda h: F.cast(F.cast(h, "f"), "d"),
}


@pytest.mark.sweep(30)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize(
    "root",
    [F.sqrt, lambda u: u**0.5, lambda u: u**1.5, lambda u: u ** at(0.5), partial(F.forget, F.sqrt)],
    ids=["sqrt", "0.5", "1.5", "array", "forget"],
)
def test_a_masked_infinite_slope_is_zero_whatever_stands_between(root, between, compiled):
    def f(x):
        return x * root(BETWEEN[between](F.relu(x)))

    if compiled:
        f = minichain.jit(f)
        series(f, 2, 1)
    assert series(f, -1, 4) == [0, 0, 0, 0, 0]


@TOLD_OF_NAN
@pytest.mark.parametrize("compiled", [False, True])
def test_a_slope_that_is_zero_only_here_does_not_pass_for_a_mask(compiled):
    def f(w, x):  # w * x, written so that a slope of 0 meets an infinite one at x = 0
        return w * (x**3) ** (1 / 3)

    f = minichain.jit(f) if compiled else f
    for x in 1.0, 0.0:
        w, x = Variable(np.array(2.0)), Variable(np.array(x))
        (gx,) = grad([f(w, x)], [x], enable_double_backprop=True)
        mixed = grad([gx], [w])[0].item()
        assert mixed == pytest.approx(1) if x.item() else math.isnan(mixed)


@TOLD_OF_NAN
@pytest.mark.parametrize("root", [F.sqrt, lambda x: x**0.5], ids=["sqrt", "pow"])
def test_a_zero_that_is_only_touched_gives_nan_rather_than_a_wrong_number(root):
    def slope(x):
        return minichain.jvp(lambda x: root(x**4), x, 1.0)

    # The function is x**2, so 0 would be wrong.
    assert math.isnan(minichain.jvp(slope, 0.0, 1.0).item())


@TOLD_OF_NAN
def test_an_infinite_slope_is_not_passed_off_as_zero():
    assert series(F.sqrt, 0, 2) == [0, INF, -INF]
    assert math.isnan(series(lambda x: F.sqrt(x) ** 2, 0, 1)[1])


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_normalize_squares_nothing_out_of_range(scale):
    x = at([3 * scale, 4 * scale], dtype="f")
    assert_allclose(F.normalize(x, eps=0).array, [[0.6, 0.8]], 1e-6)
    gx = jacobian(lambda x: F.normalize(x, eps=0)[0, 0], x)
    assert_allclose(gx.array * scale, [[0.128, -0.096]], 1e-5)


def test_normalize_at_the_zero_vector_has_slope_one_over_eps():
    found = jacobian(lambda x: F.normalize(x[None], eps=0.5)[0], at(0, 0))
    assert found.array.tolist() == [[2, 0], [0, 2]]


# Extremes, infinities, tails

TAILS = {  # the value and slope far to the left, then far to the right, given that x
    "softplus": (F.softplus, lambda x: [(0, 0), (x, 1)]),
    "sigmoid": (F.sigmoid, lambda x: [(0, 0), (1, 0)]),
    "tanh": (F.tanh, lambda x: [(-1, 0), (1, 0)]),
    "erf": (F.erf, lambda x: [(-1, 0), (1, 0)]),
    "elu": (F.elu, lambda x: [(-1, 0), (x, 1)]),
    "selu": (lambda x: F.selu(x, 1, 1), lambda x: [(-1, 0), (x, 1)]),
    "gelu": (F.gelu, lambda x: [(0, 0), (x, 1)]),
    "logsumexp": (lambda x: F.logsumexp(row(x, 0 * x)), lambda x: [(0, 0), (x, 1)]),
    "softmax": (lambda x: F.softmax(row(x, 0 * x))[0, 0], lambda x: [(0, 0), (1, 0)]),
    "log_softmax": (lambda x: F.log_softmax(row(x, 0 * x))[0, 0], lambda x: [(-x, 1), (0, 0)]),
    "softmax_cross_entropy": (
        lambda x: F.softmax_cross_entropy(row(x, 0 * x), labels(1)),
        lambda x: [(0, 0), (x, 1)],
    ),
    "sigmoid_cross_entropy": (
        lambda x: F.sigmoid_cross_entropy(x[None], labels(0)),
        lambda x: [(0, 0), (x, 1)],
    ),
    "bernoulli_nll": (lambda x: F.bernoulli_nll(at(0), x[None]), lambda x: [(0, 0), (x, 1)]),
    "huber_loss": (lambda x: F.huber_loss(row(x), at([0]), 1), lambda x: [(x, -1), (x, 1)]),
    "lstm": (lambda x: F.lstm(at([0]), row(x, x, x, x))[0], lambda x: [(0, 0), (1, 0)]),
}


@pytest.mark.parametrize("name", TAILS)
@pytest.mark.parametrize(("dtype", "x"), [("d", 900), ("d", 1e300), ("f", 1e30), ("e", 3e4)])
def test_tails_are_finite_at_every_order_and_raise_no_warning(name, dtype, x):
    f, expected = TAILS[name]
    for sign, (value, slope) in zip((-1, 1), expected(x), strict=True):
        found = series(f, sign * x, 4, dtype)
        assert found == pytest.approx([value, slope, 0, 0, 0], rel=1e-3, abs=0)


@pytest.mark.parametrize(
    "name", ["softplus", "logsumexp", "sigmoid_cross_entropy", "bernoulli_nll"]
)
def test_softplus_is_smooth_at_zero(name):
    assert series(TAILS[name][0], 0, 4) == pytest.approx([math.log(2), 1 / 2, 1 / 4, 0, -1 / 8])


def test_small_values_keep_their_digits():
    assert series(F.softplus, -50, 2) == pytest.approx([math.exp(-50)] * 3, rel=1e-12, abs=0)
    assert series(F.expm1, -50, 2)[1:] == pytest.approx([math.exp(-50)] * 2, rel=1e-12, abs=0)
    for f in F.expm1, F.log1p, F.elu:
        assert series(f, -1e-20, 1) == pytest.approx([-1e-20, 1], rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("x", "expected"), [([-INF, -INF], -INF), ([INF, 0], INF), ([INF, -INF], INF), ([], -INF)]
)
def test_logsumexp_of_infinities(x, expected):
    assert F.logsumexp(at(*x)).item() == expected


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.softmax_cross_entropy(x[None], labels(0)),
        lambda x: -F.log_softmax(x[None])[0, 0],
        lambda x: -F.log(F.softmax(x[None])[0, 0]),
        lambda x: F.logsumexp(x - x[0]),
    ],
)
def test_cross_entropy_of_huge_and_of_masked_logits(loss):
    for x in np.full(4, 3e8, "f"), at(0, 0, 0, 0, -INF, dtype="f"):
        p = np.isfinite(x) / 4
        assert loss(Variable(x)).item() == pytest.approx(math.log(4))
        assert_allclose(jacobian(loss, x).array, p - np.eye(len(x))[0], atol=1e-7)
        assert_allclose(hessian(loss, x).array, np.diag(p) - np.outer(p, p), atol=1e-7)


def test_logsumexp_over_a_row_that_is_wholly_masked():
    def f(x):
        return F.logsumexp(F.logsumexp(x + at([-INF, -INF], [0, 0]), axis=1))

    assert jacobian(f, at(0, 0)).array.tolist() == [0.5, 0.5]
    assert hessian(f, at(0, 0)).array.tolist() == [[0.25, -0.25], [-0.25, 0.25]]
    assert jacobian(F.logsumexp, at(INF, 0)).array.tolist() == [1, 0]


def test_what_has_no_weight_adds_nothing_even_if_infinite():
    loss = F.softmax_cross_entropy(at([0, -INF], [0, 0]), labels(1, 0), class_weight=at(2, 0))
    assert loss.item() == pytest.approx(math.log(2))
    assert series(lambda y: F.bernoulli_nll(at(1, 0), row(y, -y)[0]), INF, 2) == [0, 0, 0]


def test_softmax_of_logits_whose_difference_overflows():
    assert F.softmax(at([3e38, -3e38], dtype="f")).array.tolist() == [[1, 0]]


def test_the_gradient_of_logsumexp_sums_to_one_at_huge_logits():
    assert jacobian(F.logsumexp, np.full(4, 3e8, "f")).array.tolist() == [0.25] * 4


@pytest.mark.parametrize("junk", [INF, -INF, np.nan])
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.softmax_cross_entropy(x, labels(0, -1)),
        lambda x: F.sigmoid_cross_entropy(x, labels([0, 1], [-1, -1])),
    ],
    ids=["softmax", "sigmoid"],
)
def test_an_ignored_row_may_hold_anything(loss, junk):
    x, clean = at([1, 2], [junk, junk]), at([1, 2], [0, 0])
    assert loss(x).item() == loss(clean).item()
    assert_array_equal(jacobian(loss, x).array, jacobian(loss, clean).array)
    assert_array_equal(hessian(loss, x).array, hessian(loss, clean).array)


def test_arctan_far_out():
    assert series(F.arctan, 1e200, 3) == [math.pi / 2, 0, 0, 0]
    assert series(F.arctan, 300, 1, np.float16)[1] == pytest.approx(1 / 90_001, rel=1e-2)


def test_a_quotient_does_not_square_its_divisor():
    assert series(lambda x: 1e200 / x, 1e200, 1) == pytest.approx([1, -1e-200], rel=1e-12, abs=0)
    assert series(lambda x: 1e-200 / x, 1e-200, 1) == pytest.approx([1, -1e200])


@pytest.mark.parametrize(
    ("f", "value"),
    [
        (F.mean, 2),
        (lambda x: F.mean(F.reshape(x, (-1, 2)), axis=0)[0], 2),
        (lambda x: F.mean_squared_error(x, np.zeros(x.shape)), 4),
        (lambda x: F.mean_absolute_error(x, np.zeros(x.shape)), 2),
        (lambda x: F.gaussian_kl_divergence(x, np.zeros(x.shape), "mean"), 2),
        (lambda x: F.bernoulli_nll(np.zeros(x.shape), x, "mean"), math.log1p(math.e**2)),
        (lambda x: F.sigmoid_cross_entropy(x, np.zeros(x.shape, "i")), math.log1p(math.e**2)),
        (lambda x: F.softmax_cross_entropy(x[:, None] * at(0, 1), np.zeros(x.shape, "i")), 2.127),
        (lambda x: F.softmax_cross_entropy(x[None], labels(0)), math.log(100_000)),
        (F.logsumexp, 2 + math.log(100_000)),
        (F.max, 2),
        (lambda x: F.batch_normalization(x[:, None], at(1), at(3))[0, 0] + x[0], 5),
        (lambda x: F.normalize(x[None])[0, 0], 100_000**-0.5),
    ],
)
def test_float16_sums_and_counts_beyond_its_range(f, value):
    x = Variable(np.full(100_000, 2, np.float16))
    y = f(x)
    assert (y.dtype, y.item()) == (np.float16, pytest.approx(value, rel=2e-3))
    (gx,) = grad([y], [x])
    assert np.isfinite(gx.array).all()
    assert gx.array.any()


def test_a_float16_bias_gets_every_rows_gradient():
    b = Variable(np.zeros(2, np.float16))
    assert grad([np.zeros((5000, 2)) + b], [b])[0].array.tolist() == [5000, 5000]
    assert grad([b[np.zeros(5000, int)]], [b])[0].array.tolist() == [5000, 0]


def test_normalization_far_from_zero():
    x = at([1e4 - 1], [1e4 + 1], dtype="f")
    assert_allclose(F.batch_normalization(Variable(x), at(1), at(0)).array, [[-1], [1]], 1e-4)
    assert_allclose(F.layer_normalization(Variable(x.T), at(1, 1), at(0, 0)).array, [[-1, 1]], 1e-4)


# Contributions lost or counted twice


@pytest.mark.parametrize(
    "f",
    [
        lambda t: F.max(F.stack([t, t, t])),
        lambda t: F.min(F.stack([t, t, t])),
        lambda t: F.max(F.broadcast_to(t, (2, 3, 2)), axis=(0, 2))[1],
        lambda t: F.maximum(t, t),
        lambda t: F.minimum(t, t),
        lambda t: F.max_pooling_2d(F.broadcast_to(t, (1, 1, 2, 2)), 2),
    ],
)
def test_ties_pass_the_gradient_on_exactly_once(f):
    assert series(lambda t: f(t) ** 2, 3, 3) == pytest.approx([9, 6, 2, 0])


def test_ties_share_the_gradient():
    assert jacobian(F.max, at(2, 1, 2)).array.tolist() == [0.5, 0, 0.5]
    assert jacobian(F.min, at(1, 1, 2)).array.tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: x[[0, 2, 0, -3]],
        lambda x: x[None][0, labels(0, 2, 0, -3)],
        lambda x: F.embed_id(labels(0, 2, 0, 0), x[:, None]),
        lambda x: F.repeat(x, (3, 0, 1)),
        lambda x: F.concat([x[:1], x[::2], x[:1]], 0),
        lambda x: F.select_item(F.broadcast_to(x, (4, 3)), labels(0, 2, 0, 0)),
    ],
)
def test_repeated_indices_all_count(pick):
    def f(x):
        return F.sum(pick(x) ** 3)

    assert jacobian(f, at(1, 2, 3)).array.tolist() == [9, 0, 27]
    assert_array_equal(hessian(f, at(1, 2, 3)).array, np.diag([18, 0, 18]))


def test_a_repeated_output_counts_twice():
    x = Variable(np.array(3.0))
    y = x * x
    assert grad([y, y], [x], [1, 10])[0].item() == 66


# Branch taken from the output


@pytest.mark.parametrize("slope", [0, -3])
@pytest.mark.parametrize(
    "f",
    [
        F.leaky_relu,
        lambda x, slope: F.prelu(x, np.array(float(slope))),
        lambda x, slope: F.rrelu(x, r=np.array(float(slope))),
    ],
    ids=["leaky_relu", "prelu", "rrelu"],
)
def test_the_branch_comes_from_the_input(f, slope):
    assert series(lambda x: f(x, slope), -2, 2) == [-2 * slope, slope, 0]


@pytest.mark.parametrize("alpha", [0, -3])
def test_elus_branch_comes_from_the_input(alpha):
    assert series(lambda x: F.elu(x, alpha), -2, 2)[1:] == pytest.approx([alpha / math.e**2] * 2)


def test_a_slope_of_zero_can_still_learn():
    assert series(lambda W: F.prelu(at(-2, 5), W), 0, 1) == [5, -2]


# Depth


@pytest.mark.parametrize("depth", [20_000, pytest.param(200_000, marks=pytest.mark.slow)])
def test_a_long_chain_of_operations(depth):
    x = Variable(np.array(3.0))
    y = x * x
    first = weakref.ref(y.creator)
    for _ in range(depth):
        y = -y
    (gx,) = grad([y * y], [x], enable_double_backprop=True)
    assert (gx.item(), grad([gx], [x])[0].item()) == (108, 108)
    del y, gx
    assert first() is None


# State replayed wrongly


@pytest.mark.parametrize(
    "noisy",
    [F.dropout, F.rrelu, lambda x: F.gaussian(x, x), lambda x: x * np.random.rand(50)],
    ids=["dropout", "rrelu", "gaussian", "np.random"],
)
def test_forget_replays_the_same_noise_and_draws_no_more(noisy):
    def run(wrap):
        minichain.seed(0)
        x = Variable(np.linspace(-1, 1, 50))
        y, found = wrap(lambda h: F.sin(noisy(h)), x), []
        for _ in range(3):
            found += [y.array, np.random.rand(50)]
            (y,) = grad([y], [x], enable_double_backprop=True)
        return [*found, y.array]

    assert_allclose(run(F.forget), run(lambda f, x: f(x)), atol=1e-12)


def test_forget_updates_running_statistics_once():
    mean, var = at(0), at(1)

    def f(x):
        return F.batch_normalization(x, at(1), at(0), running_mean=mean, running_var=var, decay=0.5)

    hessian(lambda x: F.sum(F.forget(f, x) ** 3), at([1], [3]))
    assert (mean.tolist(), var.tolist()) == ([1], [1.5])


def test_forget_reaches_the_parameters_that_it_closes_over():
    x, w = Variable(at(2)), Variable(at(3))
    F.forget(lambda h: h * w * w, x).backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([9], [12])
    found = hessian(lambda w: F.sum(F.forget(lambda h: h * w**3, at(2))), at(3))
    assert found.item() == 36


def test_forget_recomputes_from_the_parameters_as_they_were():
    w = Variable(at(3))
    y = F.forget(lambda h: h * w * w, at(1))
    w.array = at(100)
    assert grad([y], [w])[0].item() == 6


# dtype and shape drift


@pytest.mark.parametrize("shape", [(), (0,), (2,)])
@pytest.mark.parametrize(
    "f", [lambda x: x**3, lambda x: x * np.sqrt(2.0), lambda x: F.mean(x[None], 0)]
)
def test_float32_stays_float32(f, shape):
    x = Variable(np.ones(shape, "f"))
    y = F.sin(f(x))
    for _ in range(5):
        assert (type(y.array), y.dtype, y.shape) == (np.ndarray, np.float32, shape)
        (y,) = grad([y], [x], enable_double_backprop=True)


def test_a_learned_softplus_beta_has_its_gradient_at_one():
    beta = minichain.Variable(np.array(1.0))
    F.softplus(np.array(0.0), beta).backward()
    assert beta.grad == pytest.approx(-np.log(2))
