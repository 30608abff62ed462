"""A new operator is one small subclass, and the package keeps the shape that makes it so."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minichain import Variable, curvature
from minichain import functions as F
from minichain.curvature import KFAC, CurvatureOperator, Hessian
from tests.curvature import networks
from tests.curvature.problems import examples, hessian_of, network, split, tanh_reference

PACKAGE = Path(curvature.__file__).parent
N = 40


class Spring(CurvatureOperator):
    """The stiffness of a chain of springs, whose eigenvalues are known."""

    def multiply(self, v):
        return np.convolve(v, [-1, 2, -1], "same")


def test_a_subclass_that_multiplies_gets_every_method():
    S, b = Spring(Variable(np.zeros(N))), np.random.randn(N)
    A = 2 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)
    values = 2 + 2 * np.cos(np.arange(1, N + 1) * np.pi / (N + 1))
    assert_array_equal(S.dense(), A)
    assert_allclose(S.eigs(3).values, values[:3])
    assert_allclose((3 * S - S).eigs(1, "smallest").values, 2 * values[-1])
    assert_allclose(S.solve(b, 0.5, tol=1e-12), np.linalg.solve(A + 0.5 * np.eye(N), b))
    assert_allclose(S.solve(b, 0.5, preconditioner=S, maxiter=2), S.solve(b, 0.5), atol=1e-6)
    for (value, stderr), truth in [
        (S.trace(seed=0), 2 * N),
        (S.trace(20, seed=0, method="xtrace"), 2 * N),
        (S.diagonal(seed=0), 2),
        (S.density(20, seed=0).sum(np.square), np.sum(values**2)),
    ]:
        assert np.all(abs(value - truth) <= 4 * stderr) and np.all(stderr < 0.1 * truth)
    assert S.check() < 1e-14


def test_the_hessian_of_some_entries():
    class Minor(CurvatureOperator):
        def multiply(self, v):
            return mask * (H @ (mask * v))

    model, (x, t), mask = network(), examples(), np.arange(43) % 2
    H, A = hessian_of(model, split(x, t)), tanh_reference(model, x, t)[0]
    assert_allclose(Minor(model).eigs(2).values, np.linalg.eigvalsh(A[1::2, 1::2])[:-3:-1])


def test_multiply_may_work_in_place_and_in_another_dtype():
    class Frugal(CurvatureOperator):
        def multiply(self, v):
            v *= np.arange(N)
            buffer[:] = v
            return buffer

    for dtype in np.float32, np.float64:
        A, v, buffer = Frugal(Variable(np.zeros(N, dtype))), np.ones(N, dtype), np.empty(N)
        assert (A @ v).dtype == dtype and (v == 1).all()
        assert_allclose(A.eigs(2).values, [N - 1, N - 2], rtol=1e-5)
        assert_allclose(A.dense(), np.diag(np.arange(N)))


@pytest.mark.parametrize("parent", [Hessian, KFAC])
def test_a_subclass_that_multiplies_anew_is_not_answered_for_by_its_parent(parent):
    class Shifted(parent):
        def multiply(self, v):
            return super().multiply(v) + 10 * v

    net = networks.network("plain")
    functions = [net.loss_of] if parent is Hessian else [net.model, net.loss]
    plain, shifted = (kind(*functions, net.params, [(net.x, net.t)]) for kind in (parent, Shifted))
    assert_allclose(shifted.dense(), plain.dense() + 10 * np.eye(43), atol=1e-12)
    assert_allclose(shifted.eigs(2).values, plain.eigs(2).values + 10)


def test_mistakes_in_a_subclass_are_told():
    def operator(multiply):
        return type("Mine", (CurvatureOperator,), {"multiply": multiply})(Variable(np.zeros(N)))

    with pytest.raises(NotImplementedError, match="must define multiply"):
        CurvatureOperator(Variable(np.zeros(N))).eigs()
    for wrong in (lambda _, v: v[:, None]), (lambda _, v: F.sin(v)), (lambda _, v: None):
        with pytest.raises(TypeError, match=r"Mine.multiply must return an array like v, \(40,\)"):
            operator(wrong).eigs()
    lopsided = operator(lambda _, v: np.cumsum(v))
    with pytest.raises(AssertionError, match="not symmetric"):
        lopsided.check()
    with pytest.raises(AttributeError, match="has no gradient"):
        lopsided.solve(lopsided.gradient)
    with pytest.raises(ValueError, match="no exact log-determinant"):
        lopsided.logdet(1)


def test_no_class_is_more_than_three_deep():
    for name in curvature.__all__:
        bases = getattr(getattr(curvature, name), "__mro__", ())
        assert sum(x.__module__.startswith("minichain") for x in bases) <= 3, name


def test_the_solvers_know_nothing_of_where_a_matrix_comes_from():
    text = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.glob("solvers/*.py"))
    assert set(re.findall(r"minichain\.curvature\.(\w+)", text)) == {
        "solvers",
        "errors",
        "progress",
    }


def test_only_the_base_classes_and_the_pass_through_the_data_know_of_mpi():
    knowing = {
        path.relative_to(PACKAGE).with_suffix("").as_posix()
        for path in PACKAGE.rglob("*.py")
        if re.search(r"\._?ranks\b|\.mpi\b", path.read_text(encoding="utf-8"))
    }
    assert knowing == {"mpi", "operator", "over_batches", "objective", "data/graphs", "data/loss"}
