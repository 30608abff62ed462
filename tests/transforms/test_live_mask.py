"""What is masked out stays out, at every order, in every mode, under jit and vmap."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable, grad, jit, vmap
from minichain.curvature import GaussNewton, Hessian
from tests.native.support import needs_compiler

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|divide by zero|overflow) enc")

D = np.array([1.0, np.nan, 3.0])
ROOT = [1 / 4, -1 / 32, 3 / 256, -15 / 2048]


def root(x):
    return F.where(x > 0, F.sqrt(x), 0)


def entropy(p):
    return F.where(p > 0, p * F.log(p), 0)


#: A function of one number, a point, and the derivatives from order 1 to 4.
CASES = [
    (root, -1, [0] * 4),
    (root, 0, [0] * 4),
    (root, 4, ROOT),
    (entropy, 0, [0] * 4),
    (entropy, 0.5, [1 - math.log(2), 2, -4, 16]),
    (lambda x: F.where(x > 30, x, F.log1p(F.exp(x))), 1000, [1, 0, 0, 0]),
    (lambda w: F.sum(F.where(np.isnan(D), 0, (w * D - 1) ** 2)), 2, [32, 20, 0, 0]),
    (lambda w: np.nansum(w * D), 2, [4, 0, 0, 0]),
    (lambda w: np.nanmean((w * D) ** 2), 2, [20, 10, 0, 0]),
    (lambda w: F.sqrt(w * F.relu(np.array(-1.0))), 2, [0] * 4),
    (lambda w: F.sqrt(w * F.relu(Variable(np.array(-1.0)))), 2, [0] * 4),
    (lambda x: F.sqrt(x * F.relu(-x)), 2, [0] * 4),
    (lambda x: x * F.sqrt(2 * F.relu(x)), -1, [0] * 4),
    (lambda x: F.sqrt(x - np.array([4.0, 9, 0]))[2], 4, ROOT),
    (lambda x: F.sum(F.sqrt(x - np.array([4.0, 0])) * np.array([False, True])), 4, ROOT),
    (lambda x: F.sqrt(x - np.array([4.0, 0])) @ np.array([0.0, 1]), 4, ROOT),
    (lambda x: F.max(F.sqrt(x - np.array([4.0, 0]))), 4, ROOT),
    (lambda x: F.maximum(F.log(x), -5.0), 0, [0] * 4),
    (lambda x: F.clip(1 / x, -3.0, 3.0), 0, [0] * 4),
    (lambda x: x + 0 * F.sqrt(x), 0, [1, 0, 0, 0]),
    (lambda x: F.where(x > 0, 1 / (1 + x**1.5), x), 0, [1, 0, 0, 0]),
    (lambda x: F.where(x > 0, F.tanh(x**1.5), x), 0, [1, 0, 0, 0]),
    (lambda x: F.sum(F.where(D == 1, x * x / (D - 3) * -2, 0)), 3, [6, 2, 0, 0]),
    (lambda x: F.where(x != 0, F.norm(x * np.ones(2)), x * x), 0, [0, 2, 0, 0]),
    (lambda x: F.logsumexp(x * np.array([[1, 1], [np.nan, np.inf]]), 1)[0], 2, [1, 0, 0, 0]),
    (lambda x: F.inv(x * np.array([[[1.0]], [[np.nan]]]))[0, 0, 0], 1, [-1, 2, -6, 24]),
    (lambda x: F.forget(F.sqrt, x - np.array([9.0, 0]))[1], 4, ROOT),
    (lambda x: jit(F.sqrt)(x - np.array([9.0, 0]))[1], 4, ROOT),
]


def nested(step):
    def derivatives(f, x):
        found = []
        for _ in range(4):
            f = step(f)
            found.append(f(x))
        return found

    return derivatives


def reverse(f):
    return lambda x: minichain.vjp(f, x)


def forward(f):
    return lambda x: minichain.jvp(f, x, 1.0)


MODES = {
    "reverse": nested(reverse),
    "forward": nested(forward),
    "taylor": lambda f, x: minichain.taylor(f, x, 1.0, 4)[1:],
    "mixed": lambda f, x: [forward(f)(x), reverse(forward(f))(x), forward(reverse(reverse(f)))(x)],
}


@pytest.mark.sweep(100)
@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("f", "x", "expected"), CASES)
def test_every_order_in_every_mode(f, x, expected, mode, record):
    with minichain.using_config("enable_backprop", record):
        found = [y.item() for y in MODES[mode](f, np.array(float(x)))]
    assert_allclose(found, expected[: len(found)], 1e-12)


@pytest.mark.sweep(18)
@pytest.mark.parametrize("mode", ["reverse", "taylor"])
@pytest.mark.parametrize(("f", "x", "expected"), CASES[:-1])
def test_under_jit_and_vmap(f, x, expected, mode):
    def derivatives(x):
        if mode == "reverse":
            return F.stack([reverse(f)(x), reverse(reverse(f))(x)])
        return F.stack(minichain.taylor(f, x, 1.0, 2)[1:])

    compiled, batched, x = jit(derivatives), vmap(derivatives), np.array(float(x))
    for _ in range(5):
        assert_allclose(compiled(x).array, expected[:2], 1e-12)
    assert_allclose(batched(np.stack([x, x])).array, [expected[:2]] * 2, 1e-12)
    assert compiled.fallback_reason is None and "once for each" not in str(batched.fallback_reason)


@needs_compiler
@pytest.mark.sweep(4)
@pytest.mark.parametrize(("f", "x", "expected"), CASES[:-1])
def test_in_native_code(f, x, expected):
    compiled = jit(lambda x: F.stack([reverse(f)(x), reverse(reverse(f))(x)]), fuse=True)
    for _ in range(5):
        assert_allclose(compiled(np.array(float(x))).array, expected[:2], 1e-12)
    assert compiled.fallback_reason is None and "Native" in compiled.program()


@pytest.mark.parametrize("inside", [False, True])
def test_a_program_that_was_recorded_on_harmless_numbers(inside):
    compiled = jit(
        lambda x: minichain.vjp(lambda z: F.sum(F.dropout(root(z))), x) if inside else root(x)
    )
    eager = compiled.__wrapped__
    for seed, first in enumerate([1.0, 1.0, 1.0, -1.0, 0.0, 1.0, -1.0, -2.0, 9.0]):
        x, found = Variable(np.array([first, *[4.0] * 9])), []
        for f in compiled, eager:
            minichain.seed(seed)
            found.append(f(x) if inside else grad([f(x)], [x])[0])
        assert_array_equal(*(y.array for y in found))
        assert np.isfinite(found[0].array).all() and compiled.fallback_reason is None


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_only_a_later_example_is_masked(wrap):
    batched = wrap(vmap(reverse(root)))
    for last in 1.0, 1.0, 1.0, -1.0, 0.0, -1.0, -3.0:
        assert batched(np.array([4.0, last])).array.tolist() == [0.25, 0.5 * (last > 0)]


@pytest.mark.parametrize(
    "f", [F.sqrt, lambda x: F.concat([F.sqrt(x), x], 0)], ids=["rows", "columns"]
)
def test_the_other_entries_of_a_jacobian(f):
    J = minichain.jacobian(f, np.array([0.0, 1.0, 4.0])).array
    assert_array_equal(J[:3], np.diag([np.inf, 0.5, 0.25]))


def test_the_zeros_of_a_seed_in_grad():
    x = Variable(np.array([0.0, 4.0]))
    y = F.sqrt(x)
    y.grad = np.array([0.0, 1.0])
    y.backward()
    assert x.grad.tolist() == [0, 0.25]


def test_jvp_refuses_a_second_run_that_differs():
    rng = np.random.default_rng(0)
    with minichain.no_backprop_mode(), pytest.raises(RuntimeError, match="outside no_backprop"):
        minichain.jvp(lambda z: F.sqrt(F.relu(z)) * rng.normal(), [-1.0, 1], np.ones(2))


def test_the_other_entries_of_a_hessian():
    H = minichain.hessian(lambda x: F.sum(F.sqrt(x)), np.array([0.0, 4.0])).array
    assert_array_equal(H, np.diag([-np.inf, -1 / 32]))


@pytest.mark.parametrize("filler", [np.nan, np.inf])
@pytest.mark.parametrize("way", ["where", "index", "label"])
def test_a_padded_row_is_as_good_as_none(way, filler, monkeypatch):
    monkeypatch.setattr(minichain.global_config, "dtype", np.dtype(np.float64))
    layers = L.Convolution2D(1, 2, 2), L.PReLU(2), F.tanh, L.Linear(8, 4), L.LayerNormalization(4)
    model = minichain.Sequential(*layers, F.gelu, L.Linear(4, 3))
    x, t, params = np.random.randn(3, 1, 3, 3), np.array([0, 2, 1]), list(model.params())
    padded, is_real = np.concatenate([x, x[:1] * 0 + filler]), np.arange(4) < 3

    def loss():
        y, labels = model(padded), np.append(t, -1 if way == "label" else 0)
        losses = F.softmax_cross_entropy(y, labels, reduce="no")
        kept = {"where": F.where(is_real, losses, 0), "index": losses[:3], "label": losses}
        return F.sum(kept[way]) / 3

    def clean():
        return F.softmax_cross_entropy(model(x), t)

    for a, b in zip(grad([loss()], params), grad([clean()], params), strict=True):
        assert_allclose(a.array, b.array, 1e-9, 1e-12)
    H, expected = Hessian(loss, params), Hessian(clean, params)
    for v in np.random.randn(3, H.shape[0]):
        assert_allclose(H @ v, expected @ v, 1e-8, 1e-11)


def test_gauss_newton_with_missing_targets():
    w, x = Variable(np.array([2.0])), np.array([1.0, np.nan, 3.0])
    G = GaussNewton(
        lambda _: F.where(np.isnan(x), 0, w * x), lambda y, _: F.sum(y * y), w, [(x, x)]
    )
    assert_allclose([G @ np.ones(1) for _ in range(3)], 20)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, jit, lambda f: lambda x: vmap(f)(F.stack([x + 1, x]))[1]]
)
@pytest.mark.parametrize("mode", [reverse, forward])
@pytest.mark.parametrize("inner", [lambda x: x**4, lambda x: x * x, abs, lambda x: x - F.sin(x)])
def test_a_zero_of_arithmetic_is_not_a_mask(inner, mode, wrap):
    f = wrap(mode(lambda x: F.sqrt(inner(x))))
    for _ in range(5):
        with pytest.warns(RuntimeWarning, match="began in Sqrt") as caught:
            assert np.isnan(f(np.array(0.0)).item())
        assert [w.filename for w in caught if "Sqrt" in str(w.message)] == [__file__]


def test_a_value_that_is_nan_needs_no_second_warning():
    assert np.isnan(minichain.vjp(F.sqrt, -1.0).item())


def test_debug_mode_lets_a_masked_slope_pass():
    with minichain.using_config("debug", True):
        assert reverse(root)(np.array(0.0)).item() == 0
        with pytest.raises(RuntimeError, match="first NaN"):
            minichain.vjp(lambda x: F.sqrt(x**4), 0.0)


STEPS = [
    *(F.sqrt, F.log, F.exp, F.tanh, F.sigmoid, F.softplus, F.relu, F.elu, F.gelu, F.arctan),
    *(lambda x: 1 / x, lambda x: x**1.5, lambda x: x**x, lambda x: x * x, lambda x: x / (1 + x)),
    lambda x: F.softmax(x, 1) + x,
    lambda x: x @ np.array([[1.0, 0.5], [0.25, 2.0]]),
    lambda x: x * F.sum(x, 1, keepdims=True),
    lambda x: x / F.norm(x, axis=1, keepdims=True),
    lambda x: F.cumprod(x, 1),
    lambda x: x * F.prod(x, 1, keepdims=True),
]


@pytest.mark.sweep(20)
@pytest.mark.parametrize("seed", range(400))
def test_random_programs_on_rows_that_are_left_out(seed):
    rng = np.random.default_rng(seed)
    steps, good = rng.choice(STEPS, 3), rng.uniform(1.5, 2, (1, 2))
    bad = rng.choice([0, -1, np.nan, np.inf, -np.inf], (2, 2))

    def f(data):
        def total(w):
            h = w * data
            for step in steps:
                h = step(h)
                h = h * h + 0.5 if step in (F.log, F.tanh) else h
            return F.sum(h[0] if seed % 2 else F.where(np.arange(len(data))[:, None] == 0, h, 0))

        return total

    for mode in "mixed", "taylor":
        found, expected = (MODES[mode](f(d), np.array(0.9)) for d in (np.vstack([good, bad]), good))
        assert_allclose(F.stack(found).array, F.stack(expected).array, 1e-9, 1e-12)
