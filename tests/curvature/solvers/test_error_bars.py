"""Error bars count rounding, few samples and few steps."""

import numpy as np
import pytest

from minichain import Variable
from minichain import functions as F
from minichain.curvature import ConvergenceError, Hessian
from minichain.curvature.data import accuracy
from tests.curvature.problems import examples, hessian_of, network, quadratic, with_spectrum


def cancelling(n, large, noise=lambda w: w):
    """Return a float32 operator whose true eigenvalues are the small terms, and those."""
    w, small = Variable(np.ones(n, np.float32)), np.linspace(1.1, 2.3, n)

    def loss():
        return F.sum((large + small) * w * w) / 2 - F.sum(large * w * w) / 2 + F.sum(noise(w))

    return Hessian(loss, w), small


@pytest.mark.parametrize("n", [5, 100])
@pytest.mark.parametrize("large", [1e4, 1e6, 1e9])
@pytest.mark.parametrize("noise", [F.identity, F.dropout])
def test_cancellation_shows_in_every_error_bar(n, large, noise):
    H, truth = cancelling(n, large, noise)
    values, _, residuals = H.eigs(2)
    assert (abs(truth[:, None] - values).min(axis=0) <= residuals).all()
    assert residuals.max() < 20 * large * np.finfo(np.float32).eps
    for (value, stderr), expected in (H.trace(5), truth.sum()), (H.diagonal(5), truth):
        assert np.all(abs(value - expected) <= 2 * stderr)
    assert H.params[0].dtype == np.float32


def test_rounding_is_estimated_where_float64_is_not_to_be_had(monkeypatch):
    monkeypatch.setattr(accuracy, "_MOST_TO_WIDEN", 0)
    w, B = Variable(np.ones(30, np.float32)), with_spectrum(np.linspace(1e5, 2e5, 30))
    truth = np.linspace(1, 30, 30)
    values, _, residuals = Hessian(
        lambda: (w @ ((B + np.diag(truth)) @ w) - w @ (B @ w)) / 2, w
    ).eigs(3)
    assert (abs(truth[:-4:-1] - values) <= residuals).all() and residuals.max() < 1


def test_solve_refuses_a_tolerance_below_the_rounding():
    with pytest.raises(ConvergenceError, match="Rounding in the products"):
        cancelling(1, 1e6)[0].solve(np.ones(1, np.float32), tol=1e-3)


def test_noise_and_later_changes_are_not_taken_for_rounding():
    model = network(F.rrelu, F.dropout, lambda h: F.gaussian(h, h * 0), dtype=np.float32)
    x, t = examples(dtype=np.float32)
    H = hessian_of(model, [(x, t)])
    for _ in range(2):
        values, _, residuals = H.eigs(2, tol=1e-6)
        assert (residuals < 1e-5 * values).all()
        x *= 2


def coverage(estimates, truth):
    return np.mean([abs(value - truth) <= 2 * stderr for value, stderr in estimates])


def test_two_standard_errors_cover_a_count_95_times_in_100():
    spectrum = np.r_[np.linspace(-1, 1, 95), 3, 4, 5, 6, 7]
    H = quadratic(with_spectrum(spectrum))
    densities = [H.density(20, 10, seed) for seed in range(150)]
    for low in 0.5, 2, 6.5:  # in the bulk, in a gap, and below one outlier
        counts = [density.count(low) for density in densities]
        assert coverage(counts, np.sum(spectrum >= low)) >= 0.92
        assert np.mean([c.stderr for c in counts]) < 2.5 * np.std([c.value for c in counts])


def test_a_count_has_the_error_that_all_starts_share():
    # Every start sees a diagonal matrix alike, so there is no spread at all.
    value, stderr = quadratic(np.diag(np.linspace(0, 1, 300))).density(20, 4).count(0.3, 0.7)
    assert abs(value - 120) <= 2 * stderr < 20


def test_few_samples_are_allowed_for():
    A = with_spectrum(np.linspace(-1, 3, 50))
    H = quadratic(A)
    assert 0.92 <= coverage([H.trace(4, seed) for seed in range(400)], np.trace(A)) <= 0.98
    assert 0.92 <= coverage([H.diagonal(4, seed) for seed in range(40)], np.diag(A)) <= 0.98


@pytest.mark.parametrize("steps", [4, 8, 16])
def test_a_sum_over_the_spectrum_counts_the_error_of_few_steps(steps):
    values = np.geomspace(1e-2, 1, 300)  # random signs see a diagonal matrix with no spread
    value, stderr = quadratic(np.diag(values)).density(steps, 4, seed=0).sum(np.log)
    assert 1e-3 < abs(value - np.log(values).sum()) <= 2 * stderr
