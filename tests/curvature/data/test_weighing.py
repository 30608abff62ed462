"""However the data is cut into batches, the result is that of one batch of it all."""

import itertools
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minichain
from minichain import Variable
from minichain import functions as F
from minichain import links as L
from minichain.curvature import GaussNewton, Hessian, Objective, counted_mean
from tests.curvature.problems import examples, network, split

kept_or_rebuilt = pytest.mark.parametrize("budget", [2**30, 0])
X, LABELS = examples()
T = np.where([1, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0], -1, LABELS)  # all of the first batch is ignored
V = np.linspace(-1, 1, 43)
entropy = F.softmax_cross_entropy


def two_heads(y, t):
    return entropy(y, t) + 0.3 * entropy(y * y, t - (t == 0))


def weighted(y, t):
    w = (t + 1.0) ** 2
    return counted_mean(F.sum(w * F.tanh(y[:, 0])) / (w.sum() + (w.sum() == 0)), w.sum())


LOSSES = {
    "ignored": entropy,
    "class weights": lambda y, t: entropy(y, t, class_weight=np.array([1, 5, 0.2])),
    "not normalized": lambda y, t: entropy(y, t, normalize=False),
    "sigmoid": lambda y, t: F.sigmoid_cross_entropy(y[:, 0], t - (t == 2)),
    "beside a plain mean": lambda y, t: entropy(y, t) + F.mean(y**2),
    "two heads": two_heads,
    "compiled": minichain.jit(two_heads),
    "forgotten": lambda y, t: F.forget(lambda y: two_heads(y, t), y) + entropy(2 * y, t),
    "weighed by hand": lambda y, t: entropy(y, t) * (t != -1).sum() / len(t),
    "declared": weighted,
    "weighted mean": lambda y, t: F.mean(F.tanh(y[:, 0]), weights=(t + 2.0) ** 8),
}


def assert_same(H, whole):
    assert_allclose(H.loss, whole.loss, rtol=1e-13)
    assert_allclose(H.gradient, whole.gradient, atol=1e-13)
    v = V[: H.shape[0]]
    for _ in range(3):  # eagerly, while recording, and from the program
        assert_allclose(H @ v, whole @ v, atol=1e-13)


@kept_or_rebuilt
def test_the_worked_example(budget):
    w = Variable(np.zeros(1))
    data = [(np.array([1.0, 2]), np.array([0, -1])), (np.array([3.0, 1]), np.array([1, 1]))]
    H = Hessian(lambda k, t: entropy(w * k[:, None] * [1, 0], t), w, data, memory_budget=budget)
    assert_allclose(H.dense(), 11 / 12)


@kept_or_rebuilt
@pytest.mark.parametrize("name", LOSSES)
def test_batches_give_the_whole_data_sets_result(name, budget):
    model, loss = network(), LOSSES[name]

    def with_decay(x, t):
        return loss(model(x), t) + 0.1 * F.sum(model[0].W ** 2)

    for kind, functions in (GaussNewton, [model, loss]), (Hessian, [with_decay]):
        H = kind(*functions, model, split(X, T), memory_budget=budget)
        assert_same(H, kind(*functions, model, [(X, T)]))
        assert H.check() < 1e-6 and "eagerly" not in (H.fallback_reason or "")
    cut = Objective(with_decay, model, split(X, T), memory_budget=budget)
    whole = Objective(with_decay, model, [(X, T)])
    assert_allclose(np.r_[cut.value_and_grad(V)], np.r_[whole.value_and_grad(V)], atol=1e-13)
    assert_allclose(cut.hessp(V, V), whole.hessp(V, V), atol=1e-12)


def test_a_second_pass_is_made_only_when_needed_and_draws_no_new_noise():
    model, calls, after = network(F.dropout), [], []

    def loss(x, t):
        calls.append(len(x))
        return entropy(model(x), t)

    for t, passes in (LABELS, 1), (T, 2):
        minichain.seed(1)
        calls.clear()
        obj = Objective(loss, model, split(X, t))
        after.append(np.random.rand())
        obj.value_and_grad(V)
        assert len(calls) == 3 * (passes + 1) + 5  # three batches and two joined pairs, once
    assert after[0] == after[1]


def test_refresh_counts_again():
    model, t = network(), T.copy()
    H = GaussNewton(model, entropy, model, split(X, t))
    for t[:] in T[::-1], LABELS, -1:
        H.refresh()
        assert_same(H, GaussNewton(model, entropy, model, [(X, t)]))


def test_a_loader_may_shuffle_between_the_passes():
    model, rng = network(), np.random.default_rng(0)

    def loader():
        order = rng.permutation(12)
        return split(X[order], T[order])

    whole = GaussNewton(model, entropy, model, [(X, T)])
    assert_same(GaussNewton(model, entropy, model, loader), whole)


def test_a_mean_for_each_example_keeps_its_weight():
    model = network()

    def loss(x, t):
        return sum(entropy(model(x[i : i + 1]), t[i : i + 1]) for i in range(len(x))) / len(x)

    whole = Hessian(loss, model, [(X, T)])
    assert_same(Hessian(loss, model, split(X, T)), whole)
    assert_same(Hessian(loss, model, split(X, T, (4, 8))), whole)


def test_a_mean_over_something_else_keeps_its_weight():
    def loss(y, t):
        return F.mean(F.stack([F.mean(y**2), entropy(y, t)]), weights=np.array([1.0, 2]))

    model = network()
    assert_same(*(GaussNewton(model, loss, model, data) for data in (split(X, T), [(X, T)])))


@pytest.mark.parametrize("edges", [(2, 9), (4, 8), range(1, 12)])
@pytest.mark.parametrize(
    "loss",
    [
        lambda y, t: F.exp(entropy(y, t)),
        lambda y, t: entropy(y, t) * (1 + t.max()),
        lambda y, t: two_heads(y, t) if (t == 2).any() else entropy(y, t),
        lambda y, t: counted_mean(F.sum(y) / F.sum(y**2), F.sum(y**2)),
        lambda y, t: F.mean(y**2, weights=F.exp(y)),
        lambda y, t: F.mean((y - F.mean(y, 0)) ** 2),
        lambda y, t: F.max(y**2),
    ],
)
def test_what_cannot_be_weighed_is_refused(loss, edges):
    model = network()
    with pytest.raises(ValueError, match="counted_mean.*one batch"):
        GaussNewton(model, loss, model, split(X, T, edges))


@pytest.mark.parametrize("at", [0.0, 1.0])
def test_a_mean_of_selected_losses(at):
    w, x = Variable(np.array(at)), np.arange(1.0, 9)
    H = Hessian(lambda x, keep: F.mean(((w * x) ** 2)[keep]), w, split(x, x <= 5, [4]))
    assert_allclose(H.dense(), 22)


@pytest.mark.parametrize("at", [0.0, 1.0])
def test_a_mean_over_tokens(at):
    w, sentences = Variable(np.array(at)), [np.array(x) for x in ([1.0], [2.0] * 3, [5.0], [1.0])]

    def loss(*sentences):
        return F.mean((w * np.concatenate(sentences)) ** 2)

    batches = [sentences[:2], sentences[2:]]
    assert_allclose(Hessian(loss, w, batches).dense(), 13)
    assert_allclose(Hessian(lambda xs: loss(*xs), w, [(xs,) for xs in batches]).dense(), 13)


@pytest.mark.parametrize("at", [0.0, 1.0])
@pytest.mark.parametrize("batches", [2, 8])
def test_a_summed_loss_needs_its_reduction(at, batches):
    w, data = Variable(np.array(at)), np.split(np.arange(1.0, 9), batches)
    with pytest.raises(ValueError, match='not a mean. Pass reduction="sum"'):
        Hessian(lambda x: F.sum((w * x) ** 2), w, data)
    assert_allclose(Hessian(lambda x: F.sum((w * x) ** 2), w, data, "sum").dense(), 408)


def test_batches_that_are_padded_to_different_lengths():
    w, data = Variable(np.array(1.0)), [np.full((2, 1), 3.0), np.ones((3, 2)), np.ones((2, 5))]
    for loss, expected in [
        (lambda x: F.mean((w * x) ** 2) + F.mean(w**2), 2 * 34 / 18 + 2),
        (lambda x: F.mean(F.sum((w * x) ** 2, 1)), 2 * 34 / 7),
        (lambda x: counted_mean(F.sum((w * x) ** 2) / x.size, x.size), 2 * 34 / 18),
    ]:
        assert_allclose(Hessian(loss, w, data).dense(), expected)
    for loss in [
        lambda x: F.sum((w * x) ** 2) / x.size,
        lambda x: F.mean((w * x) ** 2) ** 2,
        lambda x: F.mean((w * x) ** 2) * x.max(),
        lambda x: F.mean((w * x) ** 2) * x.shape[1],
    ]:
        with pytest.raises(ValueError, match="counted_mean"):
            Hessian(loss, w, data)
    with pytest.raises(ValueError, match="If that axis is time"):
        Hessian(lambda x: F.mean(F.sum((w * x) ** 2, 0)), w, data)


def test_a_loss_that_takes_one_batch_size_only():
    w, data = Variable(np.array(1.0)), np.split(np.arange(1.0, 9), 2)
    assert_allclose(Hessian(lambda x: F.mean((w * x.reshape(4)) ** 2), w, data).dense(), 51)
    with pytest.raises(ValueError, match='reduction="sum"'):
        Hessian(lambda x: F.sum((w * x.reshape(4)) ** 2), w, data)


def test_a_mean_of_nothing_weighs_nothing_unless_it_is_all_there_is():
    w, x = Variable(np.array(1.0)), np.arange(1.0, 9)

    def loss(x, keep):
        return F.mean(((w * x) ** 2)[keep])

    assert_allclose(Hessian(loss, w, split(x, x <= 2, [4])).dense(), 5)
    for edges in [4], []:
        with pytest.raises(ValueError, match="The loss is nan"):
            Hessian(loss, w, split(x, x < 0, edges))


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_not_taken_for_a_wrong_weight_and_hides_no_sum(seed):
    minichain.seed(seed)
    model = network(
        L.BatchNormalization(5, dtype=np.float64), F.dropout, lambda h: F.gaussian(h, h * 0)
    )

    def losses(x, t):
        return entropy(model(x + np.random.randn() / 10), t, reduce="no")

    data = split(*examples(60), range(6, 60, 6))
    assert Hessian(lambda x, t: F.sum(losses(x, t)) / len(x), model, data).dense().any()
    with pytest.raises(ValueError, match='reduction="sum"'):
        Hessian(lambda x, t: F.sum(losses(x, t)), model, data)


def test_counts_that_change_from_pass_to_pass_are_refused():
    model, ignored = network(), itertools.count(1)

    def loader():
        return split(X, np.where(np.arange(12) < next(ignored), -1, LABELS))

    with pytest.raises(minichain.curvature.StaleError, match="other counts"):
        GaussNewton(model, entropy, model, loader)


def test_a_recurrent_network_whose_time_comes_first():
    w, x = Variable(np.array([0.5, 2.0])), np.random.default_rng(0).standard_normal((3, 12))

    def loss(x):
        states = itertools.accumulate(x, lambda h, x: F.tanh(w[0] * h + w[1] * x), initial=0)
        return np.mean(F.stack([*states][1:]) ** 2, where=x > -0.5)

    for edges in [4, 8], [2, 9]:
        assert_same(Hessian(loss, w, np.split(x, edges, 1)), Hessian(loss, w, [x]))


def test_a_batch_may_carry_its_size():
    w, data = Variable(np.array(1.0)), [(x, len(x)) for x in np.split(np.arange(1.0, 9), [2, 4])]
    assert_allclose(Hessian(lambda x, n: F.sum((w * x) ** 2) / n, w, data).dense(), 51)


def test_a_small_term_with_a_count_of_its_own_is_noticed_in_float32():
    model, x = network(dtype=np.float32), X.astype(np.float32)

    def loss(y, t):
        return F.mean(y**2) + 1e-3 * F.sum(y[t >= 0] ** 2) / max((t >= 0).sum(), 1)

    with pytest.raises(ValueError, match="counted_mean"):
        GaussNewton(model, loss, model, split(x, T, [6]))


def test_a_count_that_is_rounded_to_float32_is_accepted_in_float64():
    w, x = Variable(np.array(1.0)), np.random.default_rng(0).random(40, np.float32)
    H = Hessian(lambda x: counted_mean(F.sum(w**2 * x * x) / x.sum(), x.sum()), w, np.split(x, 4))
    assert_allclose(H.dense(), 2 * x @ x / x.sum(), rtol=1e-6)


def test_other_threads_never_see_the_weights_that_are_tried():
    w, own, others = Variable(np.ones(1, np.float32)), set(), set()

    def look():
        return w.dtype.name, w.array.item()

    with ThreadPoolExecutor(1) as pool:

        def loss(x):
            own.add(look()), others.add(pool.submit(look).result())
            return F.mean(x * w**4)

        Hessian(loss, w, [np.ones(2), np.ones(3)]).trace(2)
    assert others == {("float32", 1)} and ("float64", 1) in own and len(own) > 2
    assert type(w) is Variable


def test_a_count_is_one_number():
    w = Variable(np.ones(2))
    with pytest.raises(ValueError, match="one number"):
        Hessian(lambda: counted_mean(F.sum(w), np.ones(2)), w)


Pair = namedtuple("Pair", "x y")
NESTS = {
    "dict": lambda x, t: ({"x": x, "t": t},),
    "dict of dicts": lambda x, t: {"batch": {"inputs": {"x": x}, "t": t}},
    "tuple": lambda x, t: ((x, t),),
    "tuples": lambda x, t: ((x, x), (t, t)),
    "tuple beside an array": lambda x, t: ((x, np.eye(5)), t),
    "list beside an array": lambda x, t: ([x, x], t),
    "named": lambda x, t: (Pair(x, {"t": t}),),
}


@kept_or_rebuilt
@pytest.mark.parametrize("name", NESTS)
def test_nested_batches(name, budget):
    model, nest = network(), NESTS[name]

    def loss(*args, **kwargs):
        x, *_, t = minichain.backend.tree.flatten((args, kwargs))[0]
        return entropy(model(x), t) + F.mean(model(x) ** 2)

    data = [nest(x, t) for x, t in split(X.copy(), T)]
    assert_same(Hessian(loss, model, data, memory_budget=budget), Hessian(loss, model, [(X, T)]))


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_sequence_of_examples_weighs_by_its_length(kind):
    def loss(xs, t):
        return F.mean((model(np.stack(xs))[:, 0] - t) ** 2)

    model = network()
    data = [(kind(x), t) for x, t in split(X, T, (3, 7))]
    assert_same(Hessian(loss, model, data), Hessian(loss, model, [(X, T)]))


def test_a_change_in_a_nested_array_is_seen():
    w, data = Variable(np.zeros(2)), [({"x": [np.ones(2)]},) for _ in range(2)]
    H = Hessian(lambda batch: F.mean((w * batch["x"][0]) ** 2), w, data, memory_budget=0)
    data[1][0]["x"][0] *= 2
    with pytest.raises(minichain.curvature.StaleError, match="batch 1"):
        H @ np.ones(2)
