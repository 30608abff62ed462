"""The Fisher matrices, the exact diagonal and the Jacobian, against dense matrices."""

import numpy as np
import pytest
from scipy.sparse.linalg import lsqr, svds

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import (
    EmpiricalFisher,
    Fisher,
    GaussNewton,
    Hessian,
    Jacobian,
    StaleError,
    roots,
)
from tests.curvature.networks import (
    LOSSES,
    SEPARABLE,
    N,
    close,
    dense_gauss_newton,
    dense_jacobian,
    flat_gradient,
    network,
)
from tests.curvature.problems import split

# The exact diagonal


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


# Fisher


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


# The empirical Fisher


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


# The Jacobian


@pytest.mark.parametrize("name", ["plain", "groups", "words", "tied", "bare"])
@pytest.mark.parametrize("budget", [0, 2**30])
def test_jacobian(name, budget):
    net = network(name)
    expected = dense_jacobian(net.model(net.x), net.params)
    J = Jacobian(net.model, net.params, split(net.x, net.t), memory_budget=budget)
    u, V = np.random.randn(J.shape[0]), np.random.randn(J.shape[1], 2)
    assert J.shape == expected.shape
    close(J.dense(), expected)
    close(J @ V, expected @ V)
    close(J.T @ u, u @ expected)
    close(u @ J, u @ expected)
    close((J.T @ J) @ V[:, :1], expected.T @ expected @ V[:, :1])


def test_jacobian_of_several_outputs_and_other_batches():
    w, x = minichain.Variable(np.array([1.0, 2.0])), np.array([[1.0, 2.0], [3.0, 4.0]])
    J = Jacobian(lambda x: (x @ w, F.sum(w**2), minichain.Variable(x[0, :1])), w, [x, x[:1]])
    close(J.dense(), [[1, 2], [3, 4], [2, 4], [0, 0], [1, 2], [2, 4], [0, 0]])
    close(Jacobian(lambda a, b: a @ w * b, w, [{"a": x, "b": 2}]).dense(), 2 * x)
    close(lsqr(Jacobian(lambda: x @ w, w), x @ [5, 6])[0], [5, 6], 1e-6)


def test_jacobian_belongs_to_one_point_and_checks_its_vectors():
    w = minichain.Variable(np.array([1.0, 2.0]))
    J = Jacobian(lambda: F.concat([w**2, w[:1]], 0), [w])
    with pytest.raises(ValueError, match=r"shape \(3,\) or \(3, k\), one entry for each output"):
        J.rmatvec(np.ones(2))
    with pytest.raises(ValueError, match="max_size"):
        J.dense(max_size=2)
    w.array = w.array + 1
    with pytest.raises(StaleError):
        J @ np.ones(2)
    J.refresh()
    close(J @ np.ones(2), [4, 6, 1])
    with pytest.raises(ValueError, match="model_fn"):
        Jacobian(lambda: w * np.nan, [w])
    with pytest.raises(ValueError, match="model_fn"):
        Jacobian(lambda: minichain.Variable(w.array), [w])


def test_jacobian_in_scipys_arithmetic_and_solvers():
    w, x = minichain.Variable(np.ones(3)), np.random.randn(5, 3)
    J, U = Jacobian(lambda: x @ w, w), np.random.randn(5, 2)
    close(J.T @ U, x.T @ U)
    close(J.H @ U[:, 0], x.T @ U[:, 0])
    close(U.T @ J, U.T @ x)
    close((J @ J.T) @ U, x @ x.T @ U)
    close((2 * J - J) @ np.eye(3), x)
    close(np.sort(svds(J, 2, v0=np.ones(3))[1]), np.linalg.svd(x)[1][1::-1])
    close(J.T @ np.eye(5), x.T)
    close(J.matvec(np.ones((3, 1))), x.sum(1, keepdims=True))
