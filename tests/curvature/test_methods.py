"""Each method is right, and so is the accuracy that it states."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.curvature import ConvergenceError, Hessian, NegativeCurvatureError, progress
from tests.curvature.problems import (
    examples,
    gauss_newton_of,
    hessian_of,
    network,
    quadratic,
    split,
    tanh_reference,
    with_spectrum,
)

SPECTRA = {
    "small": np.array([3, -7, 0.5, 1, -2]),
    "indefinite": np.linspace(-3.01, 2.9, 100),
    "repeated": np.r_[5, 5, 5, -6, -6, np.linspace(-1, 4, 95)],
    "rank two": np.r_[3, -5, np.zeros(98)],
    "rank one": np.r_[1, np.zeros(99)],
    "minus identity": -np.ones(100),
    "zero": np.zeros(100),
    "tiny": 1e-20 * np.linspace(-1, 2, 100),
}
ORDERS = {"largest": np.negative, "smallest": np.positive, "magnitude": lambda x: -abs(x)}


@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize("matrix_of", [np.diag, with_spectrum])
@pytest.mark.parametrize("which", ORDERS)
@pytest.mark.parametrize("name", SPECTRA)
def test_eigs(name, which, matrix_of, dtype, tol):
    spectrum = SPECTRA[name]
    A, slack = matrix_of(spectrum), tol * abs(spectrum).max()
    values, vectors, residuals = quadratic(A, dtype).eigs(4, which)
    assert values.dtype == vectors.dtype == dtype
    assert_allclose(values, sorted(spectrum, key=ORDERS[which])[:4], rtol=0, atol=slack)
    assert_allclose(vectors.T @ vectors, np.eye(4), atol=tol)
    assert np.linalg.norm(A @ vectors - vectors * values, axis=0).max() <= slack
    assert residuals.max() <= slack


def test_residuals_are_measured_and_bound_the_error():
    spectrum = np.linspace(0, 1, 300)
    values, vectors, residuals = quadratic(np.diag(spectrum)).eigs(2, tol=1e-2)
    expected = np.linalg.norm((spectrum[:, None] - values) * vectors, axis=0)
    assert_allclose(residuals, expected)
    assert residuals.min() > 1e-6
    assert (abs(spectrum[:, None] - values).min(axis=0) <= residuals).all()


def test_eigs_finds_every_copy_in_softmax_regression():
    # At W = 0, the Hessian is (I / C - 1 / C^2) times the inputs' second moment.
    x = np.random.rand(40, 20)
    model = L.Linear(20, 6, nobias=True, initialW=np.zeros((6, 20)))
    model.W.array = model.W.array.astype(np.float64)
    second, first = np.linalg.eigvalsh(x.T @ x / 40)[-2:] / 6
    H = hessian_of(model, [(x, np.zeros(40, int))])
    assert_allclose(H.eigs(6).values, [first] * 5 + [second])


def test_eigs_of_all_and_out_of_products():
    H = quadratic(np.diag(np.arange(70.0)))
    assert_allclose(H.eigs(70, "smallest").values, np.arange(70), atol=1e-12)
    with pytest.raises(ConvergenceError, match="in 10 products"):
        H.eigs(2, maxiter=10)


def test_two_standard_errors_cover_the_trace_95_times_in_100():
    model, (x, t) = network(), examples()
    truth = np.trace(tanh_reference(model, x, t)[0])
    H = hessian_of(model, [(x, t)])
    estimates = [H.trace(samples=100, seed=seed) for seed in range(200)]
    covered = sum(abs(value - truth) <= 2 * stderr for value, stderr in estimates)
    assert 182 <= covered <= 198  # 190, give or take 2.6 binomial deviations


def test_diagonal_and_its_errors():
    A = with_spectrum(np.linspace(-1, 3, 200))
    value, stderr = quadratic(A).diagonal(samples=200, seed=0)
    assert 0.9 <= np.mean(abs(value - np.diag(A)) <= 2 * stderr) <= 0.99
    expected = np.sqrt(((A**2).sum(axis=1) - np.diag(A) ** 2) / 200)
    assert_allclose(stderr, expected, rtol=0.2)


def test_a_diagonal_matrix_is_estimated_exactly():
    H = quadratic(np.diag([1.0, -2.0, 5.0]))
    assert H.trace(2) == (4, 0) and str(H.trace(2)) == "4 +/- 0"
    assert_array_equal(H.diagonal(2), [[1, -2, 5], [0, 0, 0]])


def test_seeds():
    H = quadratic(with_spectrum(np.arange(9.0)))
    assert H.trace(5, seed=1) == H.trace(5, seed=1) != H.trace(5, seed=2)
    minichain.seed(4)
    first, second = H.trace(5), H.trace(5)
    minichain.seed(4)
    assert H.trace(5) == first != second


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_density_of_a_diagonal_matrix_has_its_moments_and_outliers(dtype):
    # Random signs weigh each axis alike, so only the quadrature can be in error.
    spectrum = np.r_[np.linspace(0.1, 1, 297), 5, 7, 7]
    density = quadratic(np.diag(spectrum), dtype).density(steps=60, samples=2, seed=0)
    for f in np.ones_like, np.square, np.log:
        assert density.sum(f).value == pytest.approx(f(spectrum).sum(), rel=1e-4)
    assert density.count(2).value == pytest.approx(3, rel=1e-3)
    assert density.count(2, 6).value == pytest.approx(1, rel=1e-3)
    grid = np.linspace(-1, 8, 200)
    bumps = np.exp(-0.5 * ((grid[:, None] - spectrum) / 0.2) ** 2) / (0.2 * np.sqrt(2 * np.pi))
    assert_allclose(density(grid, width=0.2).value, bumps.mean(axis=1), atol=1e-4)


def test_density_errors_cover_the_truth():
    spectrum = np.r_[np.linspace(-1, 1, 45), 3, 4, 5, 6, 7]
    H = quadratic(with_spectrum(spectrum))
    counts = [H.density(12, 20, seed=seed).count(2) for seed in range(30)]
    assert sum(abs(value - 5) <= 2 * stderr for value, stderr in counts) >= 25
    assert 0.6 < np.std([c.value for c in counts]) / np.mean([c.stderr for c in counts]) < 1.4


@pytest.mark.parametrize("spectrum", [[0.0, 0.0], [2.0, 2.0], [1.0, 3.0]])
def test_density_with_more_steps_than_eigenvalues(spectrum):
    density = quadratic(np.diag(spectrum)).density(steps=10, samples=1)
    assert density.sum(np.exp).value == pytest.approx(np.exp(spectrum).sum())
    assert np.isnan(density.count().stderr) and density(spectrum[0]).value > 0


def test_plot(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    density = quadratic(np.diag([1.0, 1.0, 1.0, 3.0])).density(4, 2)
    ax = density.plot(figure.subplots(), label="mine")
    grid, value = ax.lines[0].get_data()
    assert grid[value.argmax()] == pytest.approx(1, abs=0.01)
    assert value.sum() * (grid[1] - grid[0]) == pytest.approx(1, abs=1e-3)
    figure.savefig(tmp_path / "spectrum.png")


def test_plot_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        quadratic(np.eye(2)).density().plot()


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


@pytest.mark.parametrize("build", [hessian_of, gauss_newton_of])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", [F.tanh, F.relu])
def test_check_passes_a_right_product(build, dtype, activation):
    model = network(activation, dtype=dtype)
    H = build(model, split(*examples(5000, dtype)))
    assert 0 < H.check() < np.finfo(dtype).eps ** (1 / 3)
    assert model[0].W.dtype == dtype and (H @ H.gradient).any()


class SavesAConstant(minichain.FunctionNode):
    def forward(self, inputs):
        self.y = np.exp(inputs[0])
        return (self.y,)

    def backward(self, indexes, grad_outputs):
        return (grad_outputs[0] * self.y,)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("power", [1, 2])  # the wrong Hessian is zero, or half the right one
def test_check_catches_a_wrong_second_derivative(dtype, power):
    x = minichain.Variable(np.ones(3, dtype))
    H = Hessian(lambda: F.sum(SavesAConstant().apply((x,))[0] ** power), x)
    with pytest.raises(AssertionError, match="finite differences"):
        H.check()


def test_check_passes_a_linear_loss():
    x = minichain.Variable(np.zeros(3))
    assert Hessian(lambda: F.sum(3 * x), x).check() == 0


def test_progress_bar(monkeypatch, capsys):
    H = quadratic(np.eye(3))
    monkeypatch.setattr(progress, "DELAY", 0)
    H.trace()
    assert not capsys.readouterr().err  # which is no terminal
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(progress, "DELAY", np.inf)
    H.trace()
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY", 0)
    H.trace()
    hessian_of(network(), split(*examples())) @ np.ones(43)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("trace", "/100", "building", "product"))
    hessian_of(network(), split(*examples()), progress=False).trace()
    assert not capsys.readouterr().err
