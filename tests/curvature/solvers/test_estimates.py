"""The trace and the diagonal are near, and their error bars hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
from tests.curvature.problems import (
    diagonal_matrix,
    examples,
    gauss_newton_of,
    hessian_of,
    network,
    quadratic,
    tanh_reference,
    with_spectrum,
)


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


RANKS = np.arange(1.0, 101)
SPECTRA = {
    "flat": np.linspace(1, 3, 100),
    "slow decay": 1 / RANKS,
    "fast decay": 0.8**RANKS,
    "indefinite": (-1) ** RANKS / RANKS,
    "a step": np.where(RANKS <= 5, 1, 1e-3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECTRA)
def test_two_standard_errors_of_xtrace_cover_the_trace_95_times_in_100(name):
    H, truth = diagonal_matrix(SPECTRA[name]), SPECTRA[name].sum()
    values, stderrs = np.array([H.trace(24, seed, method="xtrace") for seed in range(300)]).T
    assert np.mean(abs(values - truth) <= 2 * stderrs) >= 0.92  # 2.4 binomial deviations less
    assert np.mean(stderrs) < 1.5 * np.std(values)
    assert abs(values.mean() - truth) < 3.5 * np.std(values) / np.sqrt(300)


def test_xtrace_is_nearer_than_random_signs_on_a_classifier():
    G = gauss_newton_of(network(), [examples()])
    errors = [
        np.mean([abs(G.trace(36, seed, method=m).value - G.dense().trace()) for seed in range(10)])
        for m in ("xtrace", "hutchinson")
    ]
    assert errors[0] < errors[1] / 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [0, 1e-20, 1e20])
@pytest.mark.parametrize(
    ("spectrum", "samples"),
    [(np.r_[np.arange(1.0, 10), np.zeros(91)], 20), (np.ones(50), 9), (np.arange(6.0), 100)],
    ids=["low rank", "identity", "more products than rows"],
)
def test_where_xtrace_is_exact(spectrum, samples, scale, dtype):
    H, truth = quadratic(scale * with_spectrum(spectrum), dtype), scale * spectrum.sum()
    value, stderr = H.trace(samples, 0, method="xtrace")
    assert abs(value - truth) <= 2 * stderr <= 1000 * float(np.finfo(dtype).eps) * truth
