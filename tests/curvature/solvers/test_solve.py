"""solve is right or raises. A preconditioner saves steps and leaves the answer as it is."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from minichain.curvature import ConvergenceError, Estimate, NegativeCurvatureError
from tests.curvature.problems import quadratic, with_spectrum


@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 3.5e-4), (np.float64, 1.5e-8)])
@pytest.mark.parametrize("scale", [1, 1e-25, 0])
def test_solve(dtype, tol, scale):
    A = with_spectrum(np.linspace(-1, 30, 80))
    H, B = quadratic(A, dtype), (scale * np.random.randn(80, 2)).astype(dtype)
    for b in B, B[:, 0], B[:, :1]:
        x = H.solve(b, damping=1.1)
        assert (x.shape, x.dtype) == (b.shape, dtype)
        assert np.linalg.norm(A @ x + 1.1 * x - b) <= tol * np.linalg.norm(b.astype(float))


def test_solve_raises_rather_than_guess():
    b = np.random.randn(80)
    with pytest.raises(NegativeCurvatureError, match="damping=0.5"):
        quadratic(with_spectrum(np.linspace(-1, 30, 80))).solve(b, damping=0.5)
    with pytest.raises(NegativeCurvatureError):
        quadratic(np.zeros((80, 80))).solve(b)
    A = with_spectrum(np.logspace(-3, 0, 80))
    with pytest.raises(ConvergenceError, match="in 5 steps.*maxiter"):
        quadratic(A).solve(b, maxiter=5)
    with pytest.raises(ConvergenceError, match="not 1e-10"):  # beyond float32's products
        quadratic(A, np.float32).solve(b, tol=1e-10)


SCALES = np.logspace(-2, 1, 60)
A = SCALES[:, None] * with_spectrum(np.linspace(1, 2, 60)) * SCALES
D, DAMPING = A.diagonal(), 1e-3


def with_own_inverse(diagonal):
    K = quadratic(np.zeros((60, 60)))  # whose products would be of no use
    K.inverse_product = lambda b, damping: b / (diagonal + damping)
    return K


@pytest.mark.parametrize(
    "make",
    [
        lambda: D,
        lambda: D.tolist(),
        lambda: Estimate(D, 0 * D),
        lambda: np.diag(D),
        lambda: csr_array(np.diag(D)),
        lambda: quadratic(np.diag(D)),
        lambda: with_own_inverse(D),
        lambda: 1000 * with_own_inverse(D / 1000),
        lambda: aslinearoperator(np.diag(1 / (D + DAMPING))),
        lambda: lambda r: np.divide(r, D + DAMPING, out=r),
    ],
)
def test_each_kind_saves_steps(make):
    H, b = quadratic(A), np.random.randn(60, 2)
    x = H.solve(b, DAMPING, maxiter=15, preconditioner=make())
    assert np.linalg.norm(A @ x + DAMPING * x - b) <= 1.5e-8 * np.linalg.norm(b)
    with pytest.raises(ConvergenceError):
        H.solve(b, DAMPING, maxiter=150)


@pytest.mark.parametrize(
    ("K", "error", "message"),
    [
        (np.ones(3), ValueError, r"shape \(60, 60\) or \(60,\), but has \(3,\)"),
        (aslinearoperator(np.eye(3)), ValueError, "but has"),
        (lambda r: r[1:], ValueError, "must return shape"),
        ("kfac", TypeError, "curvature operator"),
        (2.0, TypeError, "curvature operator"),
        (D * np.nan, ValueError, "finite"),
        (D - 1, ValueError, "not positive definite"),
        (-A, ValueError, "not positive definite"),
        (csr_array((60, 60)), ValueError, "not positive definite"),
        (np.negative, ValueError, "not positive definite"),
    ],
)
def test_bad_preconditioner(K, error, message):
    with pytest.raises(error, match=message):
        quadratic(A).solve(np.ones(60), preconditioner=K)


def test_an_indefinite_operator_is_named_as_the_preconditioner():
    with pytest.raises(ValueError, match="preconditioner is not positive definite"):
        quadratic(A).solve(np.ones(60), preconditioner=quadratic(-A))
