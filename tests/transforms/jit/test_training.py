"""Training through jit gives the numbers of training without it."""

from functools import partial

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import jit
from tests.transforms.support import assert_equal, falls_back, recordings, values


def network(block=lambda f, h: f(h)):
    class Network(minichain.Chain):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.conv, self.head = L.Convolution2D(None, 3, 3), L.Linear(None, 4)
                self.norm = L.BatchNormalization(axis=(0, 2, 3))

        def forward(self, x):
            h = block(lambda x: F.dropout(F.rrelu(self.norm(self.conv(x))), 0.2), x)
            return self.head(F.max_pooling_2d(F.where(h > 0, h, F.tanh(h)), 2))

    return Network()


def train(wrap, make, backward_inside=False):
    minichain.seed(3)
    model, rng = L.Classifier(make()), np.random.default_rng(0)
    optimizer, reporter = minichain.optimizers.Adam().setup(model), minichain.Reporter()
    reporter.add_observer("main", model)
    log = []

    def loss_of(x, t):
        if backward_inside:
            model.cleargrads()
            model(x, t).backward()
            return model.loss
        return model(x, t)

    step = wrap(loss_of)
    for size in [6, 6, 6, 3] * 6:
        x, t = rng.standard_normal((size, 1, 6, 6), "f"), rng.integers(-1, 4, size)
        with reporter.scope(observation := {}):
            loss = step(x, t)
        if not backward_inside:
            model.cleargrads()
            loss.backward()
        optimizer.update()
        log += [loss, observation, model.y, model.accuracy, model.predictor.norm.avg_var]
        with minichain.using_config("train", False):
            log.append(step(x, t))
    assert getattr(step, "fallback_reason", None) is None
    return values([log, list(model.params()), np.random.rand()])


@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("make", [network, partial(network, F.forget)], ids=["plain", "forget"])
def test_lazy_links_noise_statistics_ignored_labels_and_reports(make, backward_inside):
    expected = train(lambda f: f, make, backward_inside)
    with recordings() as runs:
        found = train(jit, make, backward_inside)
    assert len(runs) <= (15 if backward_inside else 10)  # of 48 calls
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_an_lstm_carries_its_state_from_call_to_call():
    def run(wrap):
        minichain.seed(0)
        lstm, results = L.LSTM(2, 3), []
        step = wrap(lambda x: F.sum(lstm(x) ** 2))
        for _ in range(3):
            lstm.reset_state()
            loss = sum(step(x) for x in np.random.randn(4, 2, 2))
            results += [loss, lstm.c, *minichain.grad([loss], list(lstm.params()))]
        return values(results)

    with recordings() as runs:
        found, expected = run(jit), run(lambda f: f)
    assert len(runs) <= 5
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-7)


def test_state_of_the_users_own_is_stored_again_at_each_call():
    total, state = minichain.Variable(np.zeros(1)), {"h": minichain.Variable(np.ones(1))}

    @jit
    def f(x):
        nonlocal total
        total = total + x
        state["h"] = state["h"] * x

    with recordings() as runs:
        for value in 2.0, 3.0, 4.0, 5.0:
            f(np.array([value]))
    assert (total.item(), state["h"].item(), len(runs)) == (14, 120, 2)


@pytest.mark.parametrize("passed", [False, True])
def test_running_statistics_in_plain_arrays_move_once_for_each_call(passed):
    def run(wrap):
        mean, one = np.zeros(2), np.ones(2)
        if passed:
            f = wrap(lambda x, m: F.batch_normalization(x, one, one, running_mean=m))
        else:
            f = wrap(lambda x: F.batch_normalization(x, one, one, running_mean=mean))
        for x in np.arange(24.0).reshape(4, 3, 2):
            f(*[x, mean][: 1 + passed])
        return mean

    assert_equal(run(jit), run(lambda f: f))


def test_fine_tuning_counts_its_batches():
    layer = L.BatchNormalization(1)
    f = jit(lambda x: layer(x, finetune=True))
    for _ in range(2):
        layer.start_finetuning()
        for value in 1, 2, 6:
            f(np.full((2, 1), value, "f"))
        assert (layer.N, layer.avg_mean.item()) == (3, pytest.approx(3))


def test_statistics_that_are_read_after_their_update():
    layer = L.BatchNormalization(1, eps=0)

    def f(x):
        layer(x)
        with minichain.using_config("train", False):
            return layer(x)

    falls_back(f, "state after changing it", [np.array([[1], [3]], "f")])
