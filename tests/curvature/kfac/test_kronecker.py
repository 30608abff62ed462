"""What the factors answer for features of unlike sizes, for multiples, and for bad input."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain.curvature import EKFAC, KFAC, ConvergenceError, EmpiricalFisher, Fisher, GaussNewton
from tests.curvature.networks import network

both = pytest.mark.parametrize("kind", [KFAC, EKFAC])


def regression(kind, x):
    """Return the operator of a linear regression in float32, and its true matrix."""
    x, W = x.astype(np.float32), minichain.Parameter(np.ones((1, x.shape[1]), np.float32))
    K = kind(lambda x: F.linear(x, W), F.mean_squared_error, [W], [(x, 0 * x[:, :1])])
    return K, 2 * x.T.astype(np.float64) @ x / len(x)


def features(*scales):
    return np.random.default_rng(0).normal(size=(50, len(scales))) * scales


@both
@pytest.mark.parametrize("scales", [(3e3, 1, 1), (1, 1e4, 1), (1, 1, 1e-4)])
def test_a_small_feature_is_not_taken_for_rounding(kind, scales):
    K, G = regression(kind, features(*scales))
    np.testing.assert_allclose(K.diagonal().value, G.diagonal(), rtol=1e-4)
    np.testing.assert_allclose(K.eigs(3, "smallest").values, np.linalg.eigvalsh(G), rtol=1e-4)
    assert K.logdet() == pytest.approx(np.linalg.slogdet(G)[1], abs=1e-4)
    expected = np.linalg.solve(G + 1.5 * np.eye(3), np.ones(3))
    np.testing.assert_allclose(K.solve(np.ones(3), 1.5), expected, rtol=1e-3)


@both
def test_a_singular_factor_of_unlike_features_keeps_its_zeros(kind):
    x = features(1e3, 1, 1e-2)
    K, _ = regression(kind, np.c_[x, 3 * x, x[:, 0] + x[:, 1], 0 * x])
    assert np.count_nonzero(K.eigs(10).values) == 3


@both
def test_solve_and_logdet_refuse_a_spread_that_the_mean_has_drowned(kind):
    K, _ = regression(kind, 1000 + features(1, 1, 1))
    for call in lambda: K.solve(np.ones(3), 1.5), lambda: K.logdet(1.5):
        with pytest.raises(ConvergenceError, match="lost in the rounding.*Raise damping to"):
            call()


@both
def test_solve_is_near_the_truth_or_refused_at_any_scales(kind):
    rng, solved = np.random.default_rng(0), 0
    for _ in range(100):
        x = features(*10 ** rng.uniform(-3, 3, 4)) + rng.integers(2) * 10 ** rng.uniform(-2, 3, 4)
        (K, G), b, damping = regression(kind, x), rng.normal(size=4), 10 ** rng.uniform(-6, 2)
        with suppress(ConvergenceError):
            found, expected = K.solve(b, damping), np.linalg.solve(G + damping * np.eye(4), b)
            assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)
            solved += 1
    assert solved > 80


@both
def test_a_positive_multiple_answers_from_the_factors(kind):
    K = network("plain").build(kind)
    M = 6 * K / 2
    for _ in range(2):
        dense = 3 * K.dense()
        damped = dense + 0.1 * np.eye(len(dense))
        assert M.logdet(0.1) == pytest.approx(np.linalg.slogdet(damped)[1])
        assert M.trace() == (pytest.approx(dense.trace()), 0)
        np.testing.assert_allclose(M.diagonal().value, dense.diagonal())
        np.testing.assert_allclose(damped @ M.solve(K.gradient, 0.1), K.gradient, atol=1e-12)
        top = M.eigs(2)
        np.testing.assert_allclose(top.values, np.linalg.eigvalsh(dense)[:-3:-1])
        assert top.residuals.max() < 1e-12
        K.params[0].array *= 2
        K.refresh()
    assert (-K).eigs(1, "smallest").values == pytest.approx(-K.eigs().values)


def test_sums_and_multiples_show_their_operands_as_scipys_do():
    G, K = map(network("plain").build, (GaussNewton, KFAC))
    assert (G + K).args == (G, K)
    assert (2 * G).args == (G, 2)


def test_a_singular_preconditioner_takes_the_blame():
    G, K = map(network("plain").build, (GaussNewton, KFAC))
    for preconditioner in K, 2 * K:
        with pytest.raises(ValueError, match="damping=-0.5, the preconditioner is not positive"):
            G.solve(G.gradient, -0.5, preconditioner=preconditioner)


def test_damping_is_one_number():
    G, K = map(network("plain").build, (GaussNewton, KFAC))
    v = G.gradient
    for call in lambda: G.solve(v, v), lambda: K.solve(v, v), lambda: K.logdet(v):
        with pytest.raises(ValueError, match="damping must be one number"):
            call()


def test_a_log_softmax_in_the_model_is_told():
    W, data = minichain.Parameter(np.eye(2)), [(features(1, 1), np.arange(50) % 2)]
    functions = lambda x: F.log_softmax(F.linear(x, W)), lambda y, t: -F.mean(F.select_item(y, t))
    with pytest.raises(ValueError, match="move that into loss_fn"):
        Fisher(*functions, [W], data)
    for kind in KFAC, EKFAC:
        with pytest.warns(RuntimeWarning, match="move that into loss_fn"):
            K = kind(*functions, [W], data)
        assert not K.dense().any() and not GaussNewton(*functions, [W], data).dense().any()


@pytest.mark.parametrize("kind", [GaussNewton, KFAC, EKFAC])
def test_an_option_that_makes_no_sense_is_refused_even_where_it_is_not_needed(kind):
    K = network("plain").build(kind)
    for M in K, 2 * K:
        for method, options in [
            (M.trace, {"method": "best"}),
            (M.trace, {"samples": -1}),
            (M.diagonal, {"samples": "all"}),
            (M.eigs, {"tol": 2}),
            (M.eigs, {"memory_budget": "1 GB"}),
            (partial(M.solve, K.gradient, 1), {"maxiter": 0}),
        ]:
            with pytest.raises(ValueError, match=next(iter(options))):
                method(**options)
            with pytest.raises(TypeError, match="colour"):
                method(colour=1)
        assert M.trace(100, 0, method="xtrace").value == pytest.approx(M.dense().trace())


def test_weight_decay_in_a_summed_empirical_fisher():
    w, x = minichain.Variable(np.ones(2)), features(1, 1)
    with pytest.raises(ValueError, match="multiply weight decay by the number of examples"):
        EmpiricalFisher(lambda x: F.sum(x @ w) + F.sum(w**2), [w], [x], "sum")
    E = EmpiricalFisher(lambda x: F.sum(x @ w) + len(x) * F.sum(w**2), [w], [x], "sum")
    np.testing.assert_allclose(E.dense(), (x + 2).T @ (x + 2))
