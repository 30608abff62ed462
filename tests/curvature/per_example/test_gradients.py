"""The exact diagonal, against dense matrices."""

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain.curvature import EmpiricalFisher, Fisher, GaussNewton, StaleError
from minichain.curvature.per_example import roots
from tests.curvature.networks import SEPARABLE, close, dense_gauss_newton, network
from tests.curvature.problems import split


@pytest.mark.parametrize("name", [*SEPARABLE, "batch norm"])
def test_exact_diagonal_of_gauss_newton(name):
    net = network(name)
    G = net.build(GaussNewton, [(net.x, net.t)] if name == "batch norm" else None)
    diagonal = G.diagonal(exact=True)
    close(diagonal.value, dense_gauss_newton(net).diagonal())
    assert not diagonal.stderr.any()


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, t: F.mean(F.sin(3 * y)),
        lambda y, t: F.mean(F.sin(F.sum(y**2, 1))),
        lambda y, t: F.sum(F.mean(y, 0) ** 2) + F.softmax_cross_entropy(y, t),
        lambda y, t: F.exp(F.softmax_cross_entropy(y, t)),
        lambda y, t: -F.softmax_cross_entropy(y, t),
        lambda y, t: F.softmax_cross_entropy(y[::-1] / 2, t),
        lambda y, t: F.softmax_cross_entropy(F.tanh(y), t),
        lambda y, t: F.softmax_cross_entropy(y, t) + F.softmax_cross_entropy(y[:, :2], t % 2),
        lambda y, t: -F.sum(F.log_softmax(y, 0)[0]),
        lambda y, t: F.sum(y),
    ],
)
def test_exact_diagonal_for_losses_that_are_not_convex_or_mix_the_examples(loss):
    net = network("plain")._replace(loss=loss)
    diagonal = net.build(GaussNewton, [(net.x, net.t)]).diagonal(exact=True)
    close(diagonal.value, dense_gauss_newton(net).diagonal())


def test_exact_diagonal_with_time_major_outputs_tuples_and_no_data():
    net = network("sequence")
    models = [
        lambda x: F.concat(F.separate(net.model(x), 1), 0),
        lambda x: (net.model(x)[:, 0], net.params[0]),
    ]
    losses = [
        lambda y, t: F.softmax_cross_entropy(y, t.T.ravel()),
        lambda y, t: F.softmax_cross_entropy(y[0], t[:, 0]) + F.sum(y[1] ** 2),
    ]
    for model, loss in zip(models, losses, strict=True):
        G = GaussNewton(model, loss, net.params, split(net.x, net.t))
        close(G.diagonal(exact=True).value, G.dense().diagonal())
    G = GaussNewton(lambda: net.model(net.x), lambda y: net.loss(y, net.t), net.params)
    close(G.diagonal(exact=True).value, G.dense().diagonal())


@pytest.mark.parametrize("kind", [GaussNewton, Fisher, EmpiricalFisher])
@pytest.mark.parametrize("budget", [0, 2**30])
def test_noise_is_drawn_once_and_a_new_point_is_noticed(kind, budget):
    plain = network("plain")
    net = plain._replace(model=lambda x: plain.model(F.dropout(x)))
    functions = [net.loss_of] if kind is EmpiricalFisher else [net.model, net.loss]
    A = kind(*functions, net.params, split(net.x, net.t), memory_budget=budget)
    dense = A.dense()
    assert A.keeps_graphs == bool(budget) and A.check() < 1e-6
    close(dense, dense.T)
    close(A.diagonal(exact=True).value, dense.diagonal())
    net.params[0].array = net.params[0].array + 1
    with pytest.raises(StaleError):
        A.diagonal(exact=True)


def test_exact_diagonal_notices_new_data():
    net = network("plain")
    G = net.build(GaussNewton)
    net.x[0] += 1
    with pytest.raises(StaleError, match="batch 0"):
        G.diagonal(exact=True)


@pytest.mark.parametrize("name", ["convolution", "groups", "padded", "scales", "forget"])
def test_the_usual_layers_need_no_pass_for_each_example(name, monkeypatch):
    net, passes, call = network(name), [], roots.Factor.__call__
    monkeypatch.setattr(roots.Factor, "__call__", lambda *a: passes.append(1) or call(*a))
    counts = []
    for n in 6, 12:
        net.build(GaussNewton, [(net.x[:n], net.t[:n])]).diagonal(exact=True)
        counts.append(len(passes))
    assert counts[1] == 2 * counts[0]


@pytest.mark.parametrize("kind", [GaussNewton, Fisher, EmpiricalFisher])
def test_a_sum_may_have_an_empty_batch(kind):
    net = network("squared")._replace(loss=lambda y, t: F.sum((y - t) ** 2))
    functions = [net.loss_of] if kind is EmpiricalFisher else [net.model, net.loss]
    options = {"seed": 0} if kind is Fisher else {}
    cut, whole = (
        kind(*functions, net.params, split(net.x, net.t, edges), "sum", **options)
        for edges in ((0, 5, 5), ())
    )
    close(cut.dense(), whole.dense())
    close(cut.diagonal(exact=True).value, whole.dense().diagonal())


def test_a_faint_head_is_not_hidden_by_a_loud_one():
    net = network("plain")
    w = minichain.Variable(np.ones(3))

    def loss(y, t):
        return F.softmax_cross_entropy(y[0], t) + 1e-20 * F.mean(F.sum(y[1], 1) ** 2)

    G = GaussNewton(lambda x: (net.model(x), x[:, :3] * w), loss, [w], [(net.x, net.t)])
    close(G.diagonal(exact=True).value, 2e-20 * np.mean(net.x[:, :3] ** 2, 0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_dtypes(dtype):
    net = network("groups")
    builders = [
        lambda: net.build(GaussNewton),
        lambda: net.build(Fisher, seed=0),
        lambda: EmpiricalFisher(net.loss_of, net.params, split(net.x, net.t)),
    ]
    expected = [build().dense() for build in builders]
    for p in net.params:
        p.array = p.array.astype(dtype)
    for build, dense in zip(builders, expected, strict=True):
        A, tolerance = build(), 30 * np.finfo(dtype).eps
        product = A @ np.ones(len(dense), np.float32)
        assert product.dtype == np.float32
        close(product, dense.sum(1), tolerance)
        close(A.diagonal(exact=True).value, dense.diagonal(), tolerance)
