"""The whole spectrum, and the sums and counts that are taken from it."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.curvature.problems import quadratic, with_spectrum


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
