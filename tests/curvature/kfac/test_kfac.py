"""K-FAC and EKFAC, against dense matrices."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import EKFAC, KFAC, ConvergenceError, GaussNewton, NegativeCurvatureError
from tests.curvature.networks import (
    LOSSES,
    UNTIED,
    N,
    by_word,
    close,
    dense_gauss_newton,
    dense_jacobian,
    flat_gradient,
    network,
)
from tests.curvature.problems import split

both = pytest.mark.parametrize("kind", [KFAC, EKFAC])


def blocks_of(matrix, params):
    edges = np.cumsum([0, *(p.size for p in params)])
    return [matrix[a:b, a:b] for a, b in zip(edges, edges[1:], strict=False)]


@both
def test_the_scale_for_a_mean_and_for_a_sum(kind):
    layer, x, t = L.Linear(1, 2, nobias=True), np.float32([[1], [3]]), np.zeros((2, 2), "f")
    for data in [(x, t)], split(x, t, [1]):
        close(kind(layer, F.mean_squared_error, layer, data).dense(), 5 * np.eye(2), 1e-6)
        K = kind(layer, lambda y, t: F.sum((y - t) ** 2), layer, data, "sum")
        close(K.dense(), 20 * np.eye(2), 1e-6)


@pytest.mark.parametrize("layer", ["linear", "convolution", "embedding"])
def test_the_blocks_are_kronecker_products_of_factors_made_by_hand(layer):
    rng = np.random.default_rng(0)
    t, mix = rng.integers(3, size=(N, 4)), rng.standard_normal((4, 4))
    with minichain.using_config("dtype", np.float64):
        if layer == "linear":
            x = a = rng.standard_normal((N, 4, 2))
            link = L.Linear(2, 3)
        elif layer == "embedding":
            x, link = rng.integers(5, size=(N, 4)), L.EmbedID(6, 3)
            a = np.eye(6)[x]
        else:
            x, link = rng.standard_normal((N, 2, 3, 3)), L.Convolution2D(2, 3, 2)
            a = np.stack([x[:, :, i : i + 2, j : j + 2] for i in (0, 1) for j in (0, 1)], 1)

    def first(x):
        if layer == "convolution":
            return F.swapaxes(F.reshape(link(x), (-1, 3, 4)), 1, 2)
        return link(x, 2) if layer == "linear" else link(x)

    def rest(h):
        return F.einsum("st,ntc->nsc", mix, F.tanh(h))

    h = minichain.Variable(first(x).array)
    y = rest(h)
    J, inner = dense_jacobian(y, [h]), minichain.hessian(lambda y: by_word(y, t), y.array).array
    B = np.einsum("pipj->ij", (J.T @ inner.reshape(y.size, -1) @ J).reshape(4 * N, 3, 4 * N, 3))
    a = a.reshape(4 * N, -1)
    A = a.T @ a / len(a)
    expected = np.kron(A, B) if layer == "embedding" else block_diag(np.kron(B, A), B)
    close(KFAC(lambda x: rest(first(x)), by_word, link, split(x, t)).dense(), expected)


@both
@pytest.mark.parametrize("name", LOSSES)
def test_one_example_gives_the_true_blocks(kind, name):
    net = network(name)
    net = net._replace(x=net.x[1:2], t=net.t[1:2])
    expected = block_diag(*blocks_of(dense_gauss_newton(net), net.params))
    close(net.build(kind, [(net.x, net.t)]).dense(), expected)


@pytest.mark.parametrize("name", [*UNTIED, "repeated", "batch norm"])
def test_ekfac_is_the_true_diagonal_in_kfacs_basis(name):
    net, options = network(name), {"allow_tied": name == "repeated"}
    data = [(net.x, net.t)] if name == "batch norm" else None
    K, E = (net.build(kind, data, **options).dense() for kind in (KFAC, EKFAC))
    G = dense_gauss_newton(net)
    close(K @ E, E @ K)
    assert np.linalg.norm(E - G) <= np.linalg.norm(K - G)
    for k, e, g in zip(*(blocks_of(x, net.params) for x in (K, E, G)), strict=True):
        vectors = np.linalg.eigh(k + e * np.pi)[1]  # which both have
        diagonals = [np.einsum("ij,ik,kj->j", vectors, x, vectors) for x in (e, g)]
        np.testing.assert_allclose(*diagonals, atol=1e-7 * G.max())


@both
@pytest.mark.parametrize("name", [n for n in UNTIED if n != "positions"])
@pytest.mark.parametrize("samples", [None, 2])
def test_the_cut_does_not_matter(kind, name, samples):
    if name == "bare" and samples:
        samples = None  # its draws are squared a batch at a time
    net, v = network(name), np.random.randn(1000)
    cut, whole = (net.build(kind, d, samples=samples, seed=0) for d in (None, [(net.x, net.t)]))
    close(cut @ v[: cut.shape[0]], whole @ v[: cut.shape[0]], 1e-7)
    close(cut.gradient, flat_gradient(net.loss_of(net.x, net.t), net.params))
    close(cut.loss, net.loss_of(net.x, net.t).item())


@pytest.mark.parametrize("samples", [None, 2])
def test_ekfac_past_the_budget_sees_the_same_noise(samples):
    plain = network("ignored")
    net, results = plain._replace(model=lambda x: plain.model(F.dropout(x))), []
    for budget in 0, 2**30:
        minichain.seed(1)
        results.append(net.build(EKFAC, samples=samples, memory_budget=budget).dense())
    close(*results)


@both
def test_ignored_examples_do_not_count(kind):
    net = network("ignored")
    kept = [(net.x[net.t >= 0], net.t[net.t >= 0])]
    close(net.build(kind, split(net.x, net.t, (1, 3, 6))).dense(), net.build(kind, kept).dense())


@both
@pytest.mark.parametrize("name", ["plain", "squared", "by hand", "positions"])
def test_draws_tend_to_the_exact_factors(kind, name):
    net = network(name)
    data = [(net.x, net.t)]
    exact = net.build(kind, data).dense()
    few, many = (net.build(kind, data, samples=n, seed=0).dense() for n in (1, 400))
    error = np.linalg.norm(many - exact)
    assert error < 0.07 * np.linalg.norm(exact) and error < np.linalg.norm(few - exact) / 4


@both
def test_other_parameters_get_their_diagonal(kind):
    for name, others in ("scales", [2, 3, 4]), ("bare", [4, 5]):
        net = network(name)
        ours, true = (
            blocks_of(x, net.params) for x in (net.build(kind).dense(), dense_gauss_newton(net))
        )
        for i in others:
            close(ours[i], np.diag(true[i].diagonal()))


@both
def test_tied_weights(kind):
    with pytest.raises(ValueError, match=r"params\[2\] is tied.* 2 times.*allow_tied=True"):
        network("repeated").build(kind)
    with pytest.raises(ValueError, match="a Linear's weight and as an embedding"):
        network("tied").build(kind, allow_tied=True)

    # The steps of a loop are the positions of a sequence.
    net = network("sequence")
    W, b = net.params[:2]
    models = [
        lambda x: F.linear(x, W, b, 2),
        lambda x: F.stack([F.linear(x[:, i], W, b) for i in range(3)], 1),
    ]
    whole, steps = (kind(f, by_word, [W, b], split(net.x, net.t), allow_tied=True) for f in models)
    close(steps.dense(), whole.dense())


@both
@pytest.mark.parametrize("name", ["groups", "padded"])
def test_the_methods_use_the_factors(kind, name, monkeypatch):
    K = network(name).build(kind)
    dense, n = K.dense(), K.shape[0]
    values, b = np.linalg.eigvalsh(dense), np.random.randn(n, 2)
    for which, expected in ("largest", values[:-5:-1]), ("smallest", values[:4]):
        found = K.eigs(4, which)
        assert (abs(found.values - expected) <= found.residuals).all()
        assert found.residuals.max() < 1e-12
        close(found.vectors.T @ found.vectors, np.eye(4))
    close((K - 0.5 * K).eigs(1).values, values[-1] / 2)
    assert abs(K.density(seed=0).sum(np.abs).value - values.sum()) < values.sum() / 2
    assert K.check() < 1e-6 and not K.keeps_graphs and "left" in K.program()

    monkeypatch.setattr(kind, "multiply", None)
    close(K.solve(b, 0.01), np.linalg.solve(dense + 0.01 * np.eye(n), b))
    close(K.solve(b[:, 0], 0.01), K.solve(b, 0.01)[:, 0])
    close(K.logdet(0.01), np.linalg.slogdet(dense + 0.01 * np.eye(n))[1])
    close(K.diagonal().value, dense.diagonal())
    assert K.trace() == (pytest.approx(dense.trace()), 0) and K.logdet() == -np.inf
    for call in lambda: K.solve(b), lambda: K.solve(b, -1), lambda: K.logdet(-1):
        with pytest.raises(NegativeCurvatureError, match="positive damping"):
            call()


@both
def test_a_matrix_of_full_rank_needs_no_damping(kind):
    net = network("squared")
    K = net._replace(params=net.params[2:]).build(kind)
    close(K @ K.solve(K.gradient), K.gradient)
    close(K.logdet(), np.linalg.slogdet(K.dense())[1])


@both
def test_it_preconditions_a_solve(kind, monkeypatch):
    net = network("squared")
    net = net._replace(x=net.x * [1, 10, 100, 0.1], params=net.params[2:3])
    G, K = net.build(GaussNewton), net.build(kind)
    x = G.solve(G.gradient, 1e-6, preconditioner=K, maxiter=2)  # for the last layer it is exact
    close(x, np.linalg.solve(G.dense() + 1e-6 * np.eye(15), G.gradient), 1e-6)


@both
def test_it_outlives_a_step_and_leaves_no_trace(kind):
    net = network("plain")
    plain = net.model
    net = net._replace(model=lambda x: plain(F.dropout(x)))
    K = net.build(kind)
    before = K.dense()
    assert all(p.grad is None for p in net.params)
    net.params[0].array = net.params[0].array + 1
    assert (K.dense() == before).all()
    K.refresh()
    assert not np.allclose(K.dense(), before)


@both
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_dtypes(kind, dtype):
    net = network("convolution")
    expected = net.build(kind).dense()
    for p in net.params:
        p.array = p.array.astype(dtype)
    K = net.build(kind)
    assert K.solve(K.gradient, 1).dtype == K.dense().dtype == np.float32
    close(K.dense(), expected, 100 * np.finfo(dtype).eps)


def test_bad_input():
    net = network("plain")
    with pytest.raises(ValueError, match="convex"):
        net._replace(loss=lambda y, t: F.mean(F.sin(3 * y))).build(KFAC)
    with pytest.raises(ValueError, match="samples must be an integer"):
        net.build(KFAC, samples=0)
    K = net.build(KFAC)
    for call, message in [
        (lambda: K.eigs(44), "only 43"),
        (lambda: K.eigs(which="top"), "which must be"),
        (lambda: K.solve(np.ones(3), 1), r"shape \(43,\)"),
        (lambda: K.solve(np.full(43, np.nan), 1), "finite"),
        (lambda: K.logdet(np.nan), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="dampng"):
        K.solve(np.ones(43), dampng=1)


def test_a_factor_that_is_too_large_is_refused():
    layer, x = L.Linear(1, 20_000), np.ones((1, 1), np.float32)
    with pytest.raises(ValueError, match="/W needs a factor of 20,000 by 20,000.*1.6 GB"):
        KFAC(layer, F.softmax_cross_entropy, layer, [(x, np.array([0]))], samples=1)


def test_a_damping_that_is_lost_in_rounding_is_refused():
    K = network("plain").build(KFAC)
    with pytest.raises(ConvergenceError, match="lost in the rounding"):
        K.solve(K.gradient, 1e-20)


@both
def test_empty_batches_unused_params_and_no_label_that_counts(kind):
    net = network("plain")
    spare = [minichain.Variable(np.ones(2)), minichain.Variable(np.ones((0, 2)))]
    expected = block_diag(net.build(kind, reduction="sum").dense(), np.zeros((2, 2)))
    data = split(net.x, net.t, (0, 2, 9))
    K = net._replace(params=net.params + spare).build(kind, data, reduction="sum")
    close(K.dense(), expected)
    close(K.solve(K.gradient, 1), np.linalg.solve(expected + np.eye(45), K.gradient))
    assert not net.build(kind, [(net.x, np.full(N, -1))]).dense().any()


def test_an_lstm_needs_its_steps_to_be_allowed():
    with minichain.using_config("dtype", np.float64):
        lstm = L.LSTM(4, 3)
    net = network("sequence")

    def model(x):
        lstm.reset_state()
        return F.stack([lstm(x[:, i]) for i in range(3)], 1)

    net = net._replace(model=model, params=list(lstm.params()))
    with pytest.raises(ValueError, match="allow_tied"):
        net.build(EKFAC)
    close(net.build(EKFAC, allow_tied=True).trace().value, dense_gauss_newton(net).trace())
