"""The operators with fuse=True."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import curvature
from tests.native.support import needs_compiler, retreats

pytestmark = needs_compiler


def operator(name, classes=3, **options):
    minichain.seed(0)
    with minichain.using_config("dtype", np.float64):
        model = minichain.Sequential(L.Linear(4, 5), F.tanh, L.Linear(5, classes))
    data = [(np.random.randn(n, 4), np.random.randint(classes, size=n)) for n in (6, 6, 2)]

    def loss(x, t):
        return F.softmax_cross_entropy(model(x), t)

    functions = {"Hessian": [loss], "EmpiricalFisher": [loss], "Jacobian": [model]}.get(
        name, [model, F.softmax_cross_entropy]
    )
    seeded = {"samples": 2, "seed": 0} if name == "Fisher" else {}
    return getattr(curvature, name)(*functions, model, data, **seeded, **options)


def assert_same_products(found, expected, columns=()):
    with retreats() as again:
        for v in np.random.randn(4, expected.shape[1], *columns):
            np.testing.assert_allclose(found @ v, expected @ v, 0, 1e-13)
    assert again == []


@pytest.mark.parametrize("name", "Hessian GaussNewton Fisher EmpiricalFisher Jacobian".split())
def test_products(name):
    found = operator(name, fuse=True)
    assert_same_products(found, operator(name))
    assert name == "Jacobian" or ("Native" in found.program() and "MatMul(" not in found.program())


def test_many_vectors_at_once():
    assert_same_products(operator("Hessian", fuse=True), operator("Hessian"), [8])


def test_graphs_that_do_not_fit_the_budget():
    found = operator("Hessian", fuse=True, memory_budget=0)
    assert_same_products(found, operator("Hessian"))
    assert "Native" in found._loss.compiled_product.program()


@pytest.mark.parametrize("name", ["KFAC", "EKFAC"])
def test_the_passes_that_build_kronecker_factors(name):
    assert_same_products(operator(name, 40, fuse=True), operator(name, 40))


def test_fuse_needs_replay():
    with pytest.raises(ValueError, match="needs replay=True"):
        operator("Hessian", fuse=True, replay=False)
