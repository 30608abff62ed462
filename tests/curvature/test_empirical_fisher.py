"""The empirical Fisher matrix, against each example's own gradient."""

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import EmpiricalFisher, Hessian
from tests.curvature.networks import SEPARABLE, N, close, flat_gradient, network
from tests.curvature.problems import split


def outer_products(loss_fn, params, x, t, weights):
    losses = [loss_fn(x[i : i + 1], t[i : i + 1]) for i in range(len(t))]
    gradients = np.array([flat_gradient(loss, params) for loss in losses])
    return gradients.T * weights @ gradients


@pytest.mark.parametrize("name", SEPARABLE)
def test_empirical_fisher(name):
    net = network(name)
    counts = (net.t != -1).reshape(N, -1).sum(1)
    expected = outer_products(net.loss_of, net.params, net.x, net.t, counts / counts.sum())
    for data in split(net.x, net.t), [(net.x, net.t)]:
        E = EmpiricalFisher(net.loss_of, net.params, data)
        close(E.dense(), expected)
        close(E.diagonal(exact=True).value, expected.diagonal())
        close(E.gradient, flat_gradient(net.loss_of(net.x, net.t), net.params))


@pytest.mark.parametrize("budget", [0, 2**30])
def test_empirical_fisher_with_two_heads_and_weight_decay_is_the_same_for_any_cut(budget):
    net = network("ignored")

    def loss(x, t):
        decay = F.sum(net.params[0] ** 2)
        return net.loss_of(x, t) + net.loss_of(-x, (t + 1) % 3 - 1) + decay

    cut = EmpiricalFisher(loss, net.params, split(net.x, net.t, (1, 9)), memory_budget=budget)
    close(cut.dense(), EmpiricalFisher(loss, net.params, [(net.x, net.t)]).dense())
    close(cut.loss, Hessian(loss, net.params, [(net.x, net.t)]).loss)


def test_empirical_fisher_takes_sums_dicts_lists_and_losses_that_branch():
    net = network("plain")
    x, t = net.x, net.t
    expected = outer_products(net.loss_of, net.params, x, t, 1 / N)

    def branching(x, t):
        return net.loss_of(x, t) if float(F.sum(x).array) < 1e9 else None

    cases = [
        (lambda x, t: net.loss_of(x, t) * len(x), split(x, t), "sum", N),
        (net.loss_of, [{"x": x, "t": t}], "mean", 1),
        (lambda x, t: net.loss_of(np.stack(x), t), [(list(x), t)], "mean", 1),
        (
            lambda x, s, t: net.loss_of(x[0] + x[1]["b"] * s, t),
            [((x / 2, {"b": x}), 0.5, t)],
            "mean",
            1,
        ),
        (branching, split(x, t), "mean", 1),
        (
            net.loss_of,
            minichain.iterators.SerialIterator(list(zip(x, t, strict=True)), 5),
            "mean",
            1,
        ),
    ]
    for loss, data, reduction, scale in cases:
        close(EmpiricalFisher(loss, net.params, data, reduction).dense(), scale * expected)


def test_empirical_fisher_refuses_a_loss_that_is_not_made_of_its_examples():
    net = network("plain")
    data = split(net.x, net.t)
    with pytest.raises(ValueError, match="Is reduction right"):
        EmpiricalFisher(net.loss_of, net.params, data, "sum")
    with pytest.raises(ValueError, match="mean of its examples' losses"):
        EmpiricalFisher(lambda x, t: net.loss_of(x - F.mean(x, 0), t), net.params, data)
    with pytest.raises(ValueError, match=r"Pass data=\[\(x, t\)\]"):
        EmpiricalFisher(lambda: net.loss_of(net.x, net.t), net.params)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("ratio", [0, 0.5])
def test_empirical_fisher_refuses_batch_normalization_even_beside_dropout(heads, ratio):
    def build(net):
        def loss(x, t):
            return sum(net.loss_of(F.dropout(x, ratio), t) for _ in range(heads))

        return EmpiricalFisher(loss, net.params, [(net.x, net.t)])

    with pytest.raises(ValueError, match="Batch normalization"):
        build(network("batch norm"))
    with minichain.using_config("train", False):
        assert build(network("batch norm")).dense().any()
    assert build(network("ignored")).dense().any()


def test_empirical_fisher_needs_a_count_of_the_users_own_declared():
    net = network("ignored")

    def build(declare):
        def loss(x, t):
            return net.loss_of(x, t) + declare(F.sum(net.model(x) ** 2) / len(x), len(x))

        return EmpiricalFisher(loss, net.params, split(net.x, net.t)), loss

    with pytest.raises(ValueError, match="counted_mean"):
        build(lambda mean, count: mean)
    E, loss = build(minichain.curvature.counted_mean)
    shares = ((net.t >= 0) / (net.t >= 0).sum() + 1 / N) / 2
    close(E.dense(), outer_products(loss, net.params, net.x, net.t, shares))


def test_empirical_fisher_refuses_batch_normalization_under_means_that_ignore_other_labels():
    net = network("batch norm")

    def loss(x, t):
        return net.loss_of(x, t - (t == 0)) + net.loss_of(x, t - 2 * (t == 1))

    with pytest.raises(ValueError, match="Batch normalization"):
        EmpiricalFisher(loss, net.params, [(net.x, net.t)])


def test_empirical_fisher_of_a_classifier_and_of_a_weighted_mean():
    net = network("plain")
    x, t, w = net.x, net.t, np.arange(N) % 4 / 2
    E = EmpiricalFisher(L.Classifier(net.model), net.params, split(x, t))
    close(E.dense(), outer_products(net.loss_of, net.params, x, t, 1 / N))

    def loss(x, t, w):
        return F.mean(F.softmax_cross_entropy(net.model(x), t, reduce="no"), weights=w + 1)

    E = EmpiricalFisher(loss, net.params, [(x[a:b], t[a:b], w[a:b]) for a, b in [(0, 5), (5, N)]])
    close(E.dense(), outer_products(net.loss_of, net.params, x, t, (w + 1) / (w + 1).sum()))
