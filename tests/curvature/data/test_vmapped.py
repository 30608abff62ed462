"""Blocks of vectors give what one vector at a time gives."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable
from minichain.curvature import GaussNewton, Hessian, StaleError
from minichain.curvature.data import vmapped
from tests.core.nodes import SinCos


def operator(kind):
    minichain.seed(0)
    with minichain.using_config("dtype", np.float64):
        model = minichain.Sequential(L.Convolution2D(1, 2, 2), L.PReLU(), L.Linear(8, 3))
    data = [(np.random.randn(n, 1, 3, 3), np.random.randint(3, size=n)) for n in (4, 2)]
    if kind is GaussNewton:
        return GaussNewton(model, F.softmax_cross_entropy, model, data)
    return Hessian(lambda x, t: F.softmax_cross_entropy(model(x), t), model, data)


@pytest.mark.parametrize("kind", [Hessian, GaussNewton])
@pytest.mark.parametrize(
    "method",
    [
        lambda H: H @ np.random.default_rng(0).normal(size=(H.shape[0], 75)),
        lambda H: H.dense(),
        lambda H: H.trace(20, seed=1),
        lambda H: H.diagonal(20, seed=1),
        lambda H: H.density(5, 10, seed=1).nodes,
    ],
    ids=["matmat", "dense", "trace", "diagonal", "density"],
)
def test_each_method_uses_blocks_and_agrees(kind, method, monkeypatch):
    H = operator(kind)
    found = method(H)
    replays = [replay for each in H._vmapped._replays.values() for replay in each]
    assert replays and all(replay.program for replay in replays)
    monkeypatch.setattr(vmapped, "_MOST", 1)
    np.testing.assert_allclose(found, method(operator(kind)), rtol=1e-7, atol=1e-12)


def test_large_arrays_and_nodes_without_a_promise_go_one_at_a_time():
    x = Variable(np.ones(10))
    for loss, diagonal in [
        (lambda: F.sum(F.sin(F.tile(x, 5000))), -5000 * np.sin(1)),
        (lambda: F.sum(SinCos().apply((x,))[0]), -np.sin(1)),
    ]:
        H = Hessian(loss, [x])
        np.testing.assert_allclose(H.dense(), diagonal * np.eye(10))
        assert not H._vmapped._replays


def test_a_block_notices_changed_parameters():
    x = Variable(np.ones(10))
    H = Hessian(lambda: F.sum(x**3), [x])
    H.dense()
    x.array[0] = 2
    with pytest.raises(StaleError):
        H.dense()


def test_data_that_identity_hands_on_beside_a_parameter_is_copied_too():
    w, buffer = Variable(np.ones(1)), np.empty(1)

    def batches():
        for value in 1.0, 3.0:
            buffer[:] = value
            yield (buffer,)

    def loss(x):
        a, b = F.identity(w, x)
        return F.mean(a**2 * b)

    assert Hessian(loss, [w], batches).dense().item() == 4
