"""Optimizers and their hooks against mpmath, with tiny, huge and widely spread gradients."""

import mpmath
import numpy as np
import pytest
from mpmath import mpf, sqrt

from minichain import Link, optimizer_hooks, optimizers, serializers
from minichain.optimizers.optimizer import GradientMethod
from tests.functions.accuracy.test_sweep import MULTIPLE

every_dtype = pytest.mark.parametrize("dtype", ["e", "f", "d"])
FACTORS = 1, 0.5, 0.75, 0.125  # of the gradient, step by step


def sgd(hp, state, g, t):
    return -hp.lr * g


def momentum_sgd(hp, state, g, t):
    state["v"] = hp.momentum * state.get("v", 0) - hp.lr * g
    return state["v"]


def rmsprop(hp, state, g, t):
    ms = state["ms"] = hp.alpha * state.get("ms", 0) + (1 - mpf(hp.alpha)) * g * g
    return -hp.lr * g / (sqrt(ms + hp.eps) if hp.eps_inside_sqrt else sqrt(ms) + hp.eps)


def adam(hp, state, g, t):
    b1, b2 = mpf(hp.beta1), mpf(hp.beta2)
    m = state["m"] = b1 * state.get("m", 0) + (1 - b1) * g
    v = state["v"] = b2 * state.get("v", 0) + (1 - b2) * g * g
    if hp.amsgrad:
        v = state["vhat"] = max(v, state.get("vhat", 0))
    return -hp.alpha * sqrt(1 - b2**t) / (1 - b1**t) * m / (sqrt(v) + hp.eps)


def ada_grad(hp, state, g, t):
    h = state["h"] = state.get("h", 0) + g * g
    return -hp.lr * g / (sqrt(h) + hp.eps)


def graves(hp, state, g, t):
    n = state["n"] = hp.alpha * state.get("n", 0) + (1 - mpf(hp.alpha)) * g * g
    m = state["m"] = hp.alpha * state.get("m", 0) + (1 - mpf(hp.alpha)) * g
    state["delta"] = hp.momentum * state.get("delta", 0) - hp.lr * g / sqrt(n - m * m + hp.eps)
    return state["delta"]


RULES = [
    ("AdaGrad", {}, ada_grad),
    ("RMSpropGraves", {}, graves),
    ("SGD", {}, sgd),
    ("MomentumSGD", {}, momentum_sgd),
    ("RMSprop", {}, rmsprop),
    ("RMSprop", {"eps": 0}, rmsprop),
    ("RMSprop", {"eps_inside_sqrt": True}, rmsprop),
    ("Adam", {}, adam),
    ("Adam", {"eps": 0, "beta1": 0}, adam),
    ("Adam", {"amsgrad": True, "beta2": 0.99999}, adam),
    ("AdamW", {}, adam),
]


def sizes(dtype):
    limits = np.finfo(dtype)
    low, high = float(limits.tiny), float(limits.max)
    return [1.3 * low, low**0.6, 1e-3, 0.7, high**0.52, 0.9 * high]


def link_with(*gradients):
    link = Link()
    for i, g in enumerate(gradients):
        link.add_param(f"p{i}", g.shape, g.dtype, 0)
        getattr(link, f"p{i}").grad = g
    return link


def assert_accurate(found, exact):
    limits = np.finfo(found.dtype)
    rounding = float(limits.eps) * abs(exact) + float(limits.smallest_subnormal)
    assert abs(float(found) - exact) <= MULTIPLE * rounding, f"{found}, not {exact}"


def test_every_optimizer_and_hook_is_here():
    classes = {getattr(optimizers, name) for name in optimizers.__all__}
    ready = {cls.__name__ for cls in classes if GradientMethod in cls.__mro__[1:]}
    assert ready == {name for name, *_ in RULES}
    assert optimizer_hooks.__all__ == ["GradientClipping", "WeightDecay"]


@every_dtype
@pytest.mark.parametrize(("name", "options", "rule"), RULES)
@mpmath.workprec(200)
def test_steps(name, options, rule, dtype):
    for size in sizes(dtype):
        if rule in (adam, rmsprop, ada_grad, graves) and not 1e-150 < size < 1e150:
            continue  # "Nothing wider than float64", in docs/api/accuracy.md
        link, state, exact = link_with(np.zeros(1, dtype)), {}, 0
        optimizer = getattr(optimizers, name)(**options).setup(link)
        for t, factor in enumerate(FACTORS, 1):
            link.p0.grad = np.array([size * factor], dtype)
            exact += rule(optimizer.hyperparam, state, mpf(link.p0.grad.item()), t)
            optimizer.update()
            assert link.p0.dtype == dtype
            assert_accurate(link.p0.array[0], exact)


@pytest.mark.parametrize(("size", "state_dtype"), [(1, "f"), (1e30, "d")])
@pytest.mark.parametrize("name", ["Adam", "RMSprop"])
def test_a_widened_state_is_resumed(name, size, state_dtype, tmp_path):
    links = [link_with(np.float32([size, 0.3])) for _ in range(2)]
    first, second = (getattr(optimizers, name)().setup(link) for link in links)
    first.update()
    serializers.save_npz(tmp_path / "optimizer.npz", first)
    serializers.load_npz(tmp_path / "optimizer.npz", second)
    links[1].p0.array = links[0].p0.array
    for optimizer in first, second:
        optimizer.target.p0.grad = np.float32([2, 0.1])
        optimizer.update()
        assert {a.dtype.char for a in optimizer.target.p0.update_rule.state.values()} == {
            state_dtype
        }
    np.testing.assert_array_equal(links[0].p0.array, links[1].p0.array)


@every_dtype
@pytest.mark.parametrize("length", [0, 70_001])
@mpmath.workprec(200)
def test_gradient_clipping(length, dtype):
    for size in sizes(dtype):
        for threshold in 1e-3, 5, size / 2:
            link = link_with(np.array([size, -size / 3], dtype), np.full(length, 0.7 * size, dtype))
            a, b, c = map(mpf, [*link.p0.grad.tolist(), float(np.array(0.7 * size, dtype))])
            optimizer_hooks.GradientClipping(threshold)(optimizers.SGD().setup(link))
            factor = min(1, threshold / sqrt(a * a + b * b + length * c * c))
            assert link.p0.grad.dtype == link.p1.grad.dtype == dtype
            for found, given in zip([*link.p0.grad, *link.p1.grad[:1]], (a, b, c), strict=False):
                assert_accurate(found, given * factor)


@every_dtype
@pytest.mark.parametrize("rate", [1e-8, 1e-4, 0.5])
def test_weight_decay(rate, dtype):
    for size in sizes(dtype):
        param = link_with(np.zeros(1, dtype)).p0
        param.array = np.array([size], dtype)
        optimizer_hooks.WeightDecay(rate)(None, param)
        assert_accurate(param.grad[0], rate * mpf(param.item()))
