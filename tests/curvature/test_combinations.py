"""Sums, differences and multiples of operators keep the methods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import aslinearoperator

from minichain import Variable
from minichain import functions as F
from minichain.curvature import Hessian, StaleError
from tests.curvature.problems import (
    examples,
    gauss_newton_of,
    hessian_of,
    network,
    quadratic,
    split,
    tanh_reference,
)


@pytest.mark.parametrize(
    "combine",
    [
        lambda H, G: H - 0.5 * G,
        lambda H, G: -H,
        lambda H, G: H * 2 + G / 4,
        lambda H, G: np.float32(3) * (H + G) - H,
        lambda H, G: np.array(2.0) * G - (G - H).T * np.int64(2),
        lambda H, G: sum([H, G, G]),
    ],
)
def test_every_method(combine):
    model, (x, t) = network(), examples()
    H, G = hessian_of(model, split(x, t)), gauss_newton_of(model, split(x, t))
    S, A = combine(H, G), combine(*tanh_reference(model, x, t))
    v, reference = np.random.randn(43), quadratic(A)
    assert_allclose(S @ v, A @ v, atol=1e-12)
    assert_allclose(S.dense(), A, atol=1e-12)
    assert_allclose(S.eigs(2).values, np.linalg.eigvalsh(A)[:-3:-1])
    assert_allclose(S.solve(v, 20, tol=1e-12), np.linalg.solve(A + 20 * np.eye(43), v), atol=1e-11)
    assert_allclose(S.trace(9, seed=0), reference.trace(9, seed=0))
    assert_allclose(S.diagonal(9, seed=0), reference.diagonal(9, seed=0), atol=1e-12)
    assert_allclose(S.density(5, 2, 0).nodes, reference.density(5, 2, 0).nodes)
    assert_allclose(S.gradient, combine(H.gradient, G.gradient), atol=1e-14)
    assert S.loss == pytest.approx(combine(np.array(H.loss), np.array(G.loss)))
    assert S.check() < 1e-6 and S.params == H.params and "MatMul" in S.program()
    assert S.keeps_graphs and S.fallback_reason is None
    assert_array_equal(S.flatten(S.unflatten(v)), v)


def test_a_sum_goes_stale_and_is_refreshed():
    w = Variable(np.ones(1))
    S = Hessian(lambda: F.sum(w**3), w) + 2 * Hessian(lambda: F.sum(w**4), w)
    w.array = np.full(1, 2.0)
    with pytest.raises(StaleError):
        S.eigs()
    S.refresh()
    assert S.dense() == 12 + 2 * 48


def test_dtypes_and_the_rounding_of_terms_that_cancel():
    large, small = np.full(5, 1e6), np.linspace(1.1, 2.3, 5)
    A, B = (quadratic(np.diag(x), np.float32) for x in (large + small, large))
    assert (np.float64(2) * A @ np.ones(5, np.float32)).dtype == np.float32
    assert (A + quadratic(np.eye(5))).dtype == np.float64
    values, _, residuals = (A - B).eigs(2)
    assert (abs(values - small[:-3:-1]) <= residuals).all()


def test_exact_diagonals_add_up(monkeypatch):
    A, B = quadratic(np.diag([1.0, 2.0])), quadratic(np.diag([10.0, 30.0]))
    with pytest.raises(ValueError, match="Hessian has no exact diagonal"):
        (A - B).diagonal(exact=True)
    monkeypatch.setattr(Hessian, "exact_diagonal", lambda H: H.dense().diagonal())
    assert_array_equal((A - B / 10).diagonal(exact=True), [[0, -1], [0, 0]])


def test_what_may_not_be_symmetric_is_left_to_scipy():
    H, N = quadratic(np.diag([1.0, 2.0])), np.array([[0.0, 1.0], [0.0, 0.0]])
    for S, A in (H + aslinearoperator(N), np.diag([1, 2]) + N), (1j * H, np.diag([1j, 2j])):
        assert not hasattr(S, "eigs")
        assert_array_equal(S @ np.eye(2), A)


def test_bad_arithmetic():
    a, b = Variable(np.ones(1)), Variable(np.ones(1))
    H, reordered = (Hessian(lambda: F.sum(a * b**2), params) for params in ([a, b], [b, a]))
    with pytest.raises(ValueError, match="different orders"):
        H + reordered
    with pytest.raises(ValueError, match=r"shapes \(2, 2\) and \(3, 3\)"):
        H - quadratic(np.eye(3))
    with pytest.raises(ValueError, match="finite"):
        np.nan * H
    with pytest.raises(TypeError, match="damping"):
        H + 0.1
