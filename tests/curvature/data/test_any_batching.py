"""A random spelling of a mean, in random batches, gives one batch's operator or is refused."""

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import (
    EKFAC,
    KFAC,
    EmpiricalFisher,
    Fisher,
    GaussNewton,
    Hessian,
    counted_mean,
)
from tests.curvature.networks import close

N, STEPS = 12, 3


def entropy(y, t, **options):
    return F.softmax_cross_entropy(F.reshape(y, (-1, 3)), t.reshape(-1), **options)


def each(y, t):
    """A convex loss for each token, ignored or not."""
    return F.sum((y - t[..., None]) ** 2, -1) + F.logsumexp(y, -1)


def own_count(y, t):
    return F.sum(each(y, t) * (t >= 0)) / np.maximum((t >= 0).sum(), 1)


STATED = {
    "plain": lambda y, t: F.mean(each(y, t)),
    "selected": lambda y, t: F.mean(each(y, t)[t >= 0]),
    "where": lambda y, t: np.mean(each(y, t), where=t >= 0),
    "nanmean": lambda y, t: np.nanmean(each(y, t) + np.where(t >= 0, 0, np.nan)),
    "average": lambda y, t: np.average(each(y, t), weights=t + 1.0),
    "weights": lambda y, t: F.mean(each(y, t), weights=t + 2.0),
    "squared error": lambda y, t: F.mean_squared_error(y[t >= 0], y[t >= 0] * 0 + 1),
    "ignored": entropy,
    "binary": lambda y, t: F.sigmoid_cross_entropy(y[..., 0], np.minimum(t, 1)),
    "declared": lambda y, t: counted_mean(own_count(y, t), (t >= 0).sum()),
}
UNSTATED = {
    "own count": own_count,
    "own shares": lambda y, t: F.sum(each(y, t) * ((t + 2) / (t + 2).sum())),
    "size": lambda y, t: F.sum(each(y, t)) / t.size,
    "length": lambda y, t: F.sum(each(y, t)) / len(t),
    "nested": lambda y, t: F.mean(F.mean(each(y, t), 0)),
    "loop": lambda y, t: sum(entropy(y[i], t[i]) for i in range(len(t))) / len(t),
    "sum": lambda y, t: F.sum(each(y, t)),
    "mean of sums": lambda y, t: F.mean(F.sum(each(y, t), 0)),
    "scaled back": lambda y, t: F.mean(each(y, t)) * t.size,
    "squared": lambda y, t: entropy(y, t) ** 2,
}
SPELLINGS = STATED | UNSTATED
# Time first, these are spelled just like a mean over examples that come first, and are read so.
BATCH_FIRST_ONLY = {"length", "loop"}


@pytest.mark.parametrize(
    "seed", [*range(150), *(pytest.param(i, marks=pytest.mark.slow) for i in range(150, 1500))]
)
def test_a_random_loss_in_random_batches(seed):
    rng = np.random.default_rng(seed)
    kind = rng.choice([Hessian, Hessian, GaussNewton, Fisher, EmpiricalFisher, KFAC, EKFAC])
    names = rng.choice([*STATED, *SPELLINGS], rng.integers(1, 3)).tolist()
    dtype, penalty = rng.choice(["float32", "float64"]), rng.choice([None, F.sum, F.mean])
    # These two define their matrix by the examples, which must therefore come first.
    may_turn = kind not in (Fisher, EmpiricalFisher) and BATCH_FIRST_ONLY.isdisjoint(names)
    axis = int(may_turn and rng.random() < 0.4)
    x, t = rng.standard_normal((N, STEPS, 2)).astype(dtype), rng.integers(3, size=(N, STEPS))
    t[rng.random((N, rng.choice([1, STEPS]))) < np.full(STEPS, 0.4)] = -1
    t[-1] = 0
    if axis and kind in (KFAC, EKFAC):
        t = abs(t)  # what they leave out of their input factor is a row along the first axis
    x, t = x.swapaxes(0, axis), t.swapaxes(0, axis)
    edges = [[6], [4, 8], range(1, N), np.sort(rng.choice(range(1, N), 3, False))][rng.integers(4)]
    with minichain.using_config("dtype", np.dtype(dtype)):
        layer = L.Linear(2, 3, initialW=rng.standard_normal((3, 2)) * rng.integers(2))

    def model(x):
        return F.tanh(layer(x, 2))

    def loss(y, t):
        return sum((i + 1) * SPELLINGS[name](y, t) for i, name in enumerate(names))

    def whole_loss(x, t):
        return loss(model(x), t) + (penalty(layer.W**2) if penalty else 0)

    def build(edges):
        data = list(zip(np.split(x, edges, axis), np.split(t, edges, axis), strict=True))
        functions = [whole_loss] if kind in (Hessian, EmpiricalFisher) else [model, loss]
        options = {"seed": 0} if kind is Fisher else {}
        return kind(*functions, layer, data, memory_budget=budget, **options)

    budget = rng.choice([0, 2**30])
    try:
        cut = build(edges)
    except ValueError as error:
        assert not set(names) <= set(STATED) and 'reduction="sum"' in str(error)
        return
    whole, tolerance = build([]), 1e-4 if dtype == "float32" else 1e-10
    close(np.r_[cut.loss, cut.gradient], np.r_[whole.loss, whole.gradient], tolerance)
    close(cut.dense(), whole.dense(), tolerance)
