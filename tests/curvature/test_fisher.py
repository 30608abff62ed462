"""The Fisher matrix, against dense matrices."""

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import Fisher
from minichain.curvature.per_example import roots
from tests.curvature.networks import LOSSES, close, dense_gauss_newton, flat_gradient, network


@pytest.mark.parametrize("name", [*LOSSES, "padded"])
def test_fisher_tends_to_gauss_newton(name):
    net = network(name)
    G = dense_gauss_newton(net)
    errors = [
        np.linalg.norm(net.build(Fisher, [(net.x, net.t)], samples=n, seed=0).dense() - G)
        for n in (1, 900)
    ]
    assert errors[1] < 0.05 * np.linalg.norm(G) < errors[0]


def test_fisher_is_made_of_gradients_at_drawn_labels():
    net = network("plain")
    x, seen = net.x[:1], []
    gradients = [flat_gradient(net.loss_of(x, np.array([c])), net.params) for c in range(3)]
    for seed in range(12):
        dense = net.build(Fisher, [(x, net.t[:1])], seed=seed).dense()
        seen += [c for c, g in enumerate(gradients) if np.allclose(dense, np.outer(g, g))]
    assert len(seen) == 12 and len(set(seen)) > 1


@pytest.mark.parametrize("name", [*LOSSES, "padded", "groups", "positions"])
def test_fisher_does_not_depend_on_how_the_data_is_cut(name):
    net = network(name)
    cut, whole = (net.build(Fisher, d, samples=2, seed=5) for d in (None, [(net.x, net.t)]))
    close(cut.dense(), dense := whole.dense())
    close(cut.diagonal(exact=True).value, dense.diagonal())
    close(cut.gradient, flat_gradient(net.loss_of(net.x, net.t), net.params))


def test_fishers_seed():
    net, v = network("plain"), np.ones(43)
    state = np.random.get_state()[1:3]
    first, same, other = (net.build(Fisher, seed=seed) @ v for seed in (1, 1, 2))
    np.testing.assert_equal(np.random.get_state()[1:3], state)
    assert (first == same).all() and not np.allclose(first, other)
    minichain.seed(3)
    unseeded = net.build(Fisher)
    before = unseeded @ v
    unseeded.refresh()
    assert not np.allclose(unseeded @ v, before)
    minichain.seed(3)
    assert (net.build(Fisher) @ v == before).all()


@pytest.mark.parametrize("loss", ["labels", "probabilities", "squares"])
def test_draws_among_many_classes_store_no_block(loss, monkeypatch):
    monkeypatch.setattr(roots, "_MOST_BYTES", 0)
    layer, x = L.Linear(2, 5000), np.random.randn(4, 3, 2).astype(np.float32)
    t = np.random.randint(5000, size=(4, 2))
    targets = np.full((4, 5000, 2), 1 / 5000, np.float32)

    def loss_fn(y, t):
        y = F.swapaxes(y[:, :-1], 1, 2)
        if loss == "squares":
            return F.mean_squared_error(y, targets)
        return F.softmax_cross_entropy(y, t if loss == "labels" else targets)

    assert Fisher(lambda x: layer(x, 2), loss_fn, layer, [(x, t)]).diagonal(exact=True).value.all()
    with pytest.raises(ValueError, match="ties 15,000 outputs together"):
        Fisher(lambda x: layer(x, 2), lambda y, t: F.sum(F.sum(y, (1, 2)) ** 2), layer, [(x, t)])


def test_fisher_refuses_bad_input():
    net = network("plain")
    for options in {"samples": 0}, {"samples": 1.5}, {"seed": -1}, {"seed": "a"}:
        with pytest.raises(ValueError, match=f"{[*options][0]} must be an integer"):
            net.build(Fisher, **options)
    with pytest.raises(ValueError, match="convex"):
        net._replace(loss=lambda y, t: F.mean(F.sin(3 * y))).build(Fisher)
    net.x[3] = np.nan
    with pytest.raises(ValueError, match="nan on batch 1"):
        net.build(Fisher)
