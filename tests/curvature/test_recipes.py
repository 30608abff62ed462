"""Each recipe runs, draws its picture, and shows what it claims."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import minichain

RECIPES = Path(__file__).parents[2] / "tutorials" / "recipes"
pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(request, tmp_path, monkeypatch):
    """The variables of the script that the test is named after, once it has run."""
    pytest.importorskip("matplotlib").use("Agg")
    name = request.node.name.removeprefix("test_")
    monkeypatch.chdir(tmp_path)
    with minichain.using_config("dtype", minichain.config.dtype):  # a recipe may set it
        variables = runpy.run_path(str(RECIPES / f"{name}.py"))
    variables["plt"].close("all")
    assert (tmp_path / f"recipe_{name}.png").stat().st_size > 10_000
    return SimpleNamespace(**variables)


def test_spectrum(recipe):
    assert recipe.outliers == {4: 3, 7: 6, 10: 9}
    assert recipe.ratios.max() > 2 and recipe.near_zero.value > 0.9 * recipe.H.shape[0]


def test_edge_of_stability(recipe):
    assert len(recipe.sharpness) == 3
    for rate, top in recipe.sharpness.items():
        assert top[0] < 0.6 * 2 / rate
        np.testing.assert_allclose(top[-len(top) // 3 :], 2 / rate, rtol=0.1)


def test_influence(recipe):
    assert recipe.correlation > 0.99 and 1 < recipe.slope < 1.3


def test_newton_cg(recipe):
    gap, passes = recipe.gaps.pop("Newton-CG"), recipe.passes_to_near.pop("Newton-CG")
    assert gap < 1e-10 and min(recipe.gaps.values()) > 1e-7
    assert min(recipe.passes_to_near.values()) < passes


def test_gradient_penalty(recipe):
    plain, penalized = recipe.accuracies[0], recipe.accuracies[1]
    assert recipe.norms[1] < 0.6 * recipe.norms[0]
    assert penalized[0] > 0.96 and penalized[4] > plain[4] + 0.15


def test_maml(recipe):
    second, first, plain = (errors.mean() for errors in recipe.errors.values())
    assert second < first < plain / 2


def test_beam(recipe):
    assert recipe.relative_error < 2e-3


def test_tangent_kernel(recipe):
    narrow, middle, wide = recipe.changes.values()
    assert wide < middle < narrow and recipe.gaps[1024] < recipe.gaps[16] / 4


def test_clipping(recipe):
    assert recipe.accuracies["clipped"] > recipe.accuracies["plain"] + 0.1
    assert np.median(recipe.norms[recipe.is_corrupt]) > 10 * np.median(
        recipe.norms[~recipe.is_corrupt]
    )


def test_gaussian_process(recipe):
    assert recipe.gradient_norms[-1] < 1e-8 and len(recipe.gradient_norms) < 12
    assert (abs(recipe.theta - np.log(recipe.TRUTH)) < 2 * recipe.errors).all()


def test_hyperparameter(recipe):
    assert recipe.slope == pytest.approx(recipe.by_differences, rel=1e-5)
    assert recipe.visited[-1][1] <= min(recipe.curve) and len(recipe.visited) < 10


def test_laplace(recipe):
    for among_the_data, in_the_gap, outside in recipe.means.values():
        assert among_the_data < recipe.NOISE and min(in_the_gap, outside) > 2 * among_the_data
    assert recipe.means["EKFAC"][1] < recipe.means["Gauss-Newton"][1] / 2


def test_wrong_labels(recipe):
    assert recipe.correlation > 0.99
    for name in "EKFAC", "exact solve":
        assert recipe.caught[name][recipe.PLANTED - 1] > 0.85 * recipe.PLANTED
