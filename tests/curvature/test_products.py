"""H @ v is right, for every way of giving the params, the data and the vector."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen_der, rosen_hess_prod
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh, minres

import minichain
from minichain import Variable
from minichain import functions as F
from minichain import links as L
from minichain.curvature import GaussNewton, Hessian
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

MODES = [{}, {"replay": False}, {"memory_budget": 0}]


def test_rosenbrock():
    x, v = Variable(np.random.randn(9)), np.random.randn(9)
    H = Hessian(lambda: F.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), [x])
    assert_allclose(H @ v, rosen_hess_prod(x.array, v), rtol=1e-12)
    assert_allclose(H.gradient, rosen_der(x.array), rtol=1e-12)


@pytest.mark.parametrize("options", MODES)
def test_unequal_batches_give_the_whole_data_sets_matrix(options):
    model, (x, t) = network(), examples()
    batches = split(x, t, (2, 2, 9))  # one of them is empty
    for build, expected in zip(
        (hessian_of, gauss_newton_of), tanh_reference(model, x, t), strict=True
    ):
        H = build(model, batches, **options)
        assert H.keeps_graphs == ("memory_budget" not in options)
        assert_allclose(H.dense(), expected, atol=1e-13)
        loss = F.softmax_cross_entropy(model(x), t)
        assert H.loss == pytest.approx(loss.item())
        assert_allclose(H.gradient, H.flatten(minichain.grad([loss], H.params)), atol=1e-13)


def test_sum_reduction_adds_the_batches():
    model, (x, t) = network(), examples()

    def total(x, t):
        return F.sum(F.softmax_cross_entropy(model(x), t, reduce="no"))

    H = Hessian(total, model, split(x, t), reduction="sum")
    assert_allclose(H.dense(), len(x) * tanh_reference(model, x, t)[0], atol=1e-12)


@pytest.mark.parametrize("form", ["lists", "dicts", "variables", "function", "iterator"])
def test_forms_of_data(form):
    model, (x, t) = network(), examples()
    iterator = minichain.iterators.SerialIterator(minichain.datasets.TupleDataset(x, t), 5)
    data = {
        "lists": [list(batch) for batch in split(x, t)],
        "dicts": [{"t": t, "x": x} for x, t in split(x, t)],
        "variables": [(Variable(x), t) for x, t in split(x, t)],
        "function": lambda: iter(split(x, t)),
        "iterator": iterator,
    }[form]
    H = Hessian(lambda x, t: F.softmax_cross_entropy(model(x), t), model, data, memory_budget=0)
    v = np.random.randn(43)
    assert_allclose(H @ v, tanh_reference(model, x, t)[0] @ v, atol=1e-13)
    assert iterator.epoch_detail == 0


def test_a_batch_may_be_one_array():
    w = Variable(np.array(1.0))
    data = [np.array([1.0, 2.0, 3.0]), np.array([4.0])]
    assert_allclose(Hessian(lambda x: F.mean((w * x) ** 2), w, data).dense(), [[15]])
    assert_allclose(GaussNewton(lambda x: w * x, lambda y: F.mean(y**2), w, data).dense(), [[15]])


def test_one_layers_block():
    model, (x, t) = network(), examples()
    H, G = tanh_reference(model, x, t)
    assert_allclose(hessian_of(model, split(x, t), model[2]).dense(), H[25:, 25:], atol=1e-13)
    assert_allclose(gauss_newton_of(model, split(x, t), model[0]).dense(), G[:25, :25], atol=1e-13)


def test_with_respect_to_an_input_and_an_activation():
    model, (x, t) = network(), examples(2)
    for point, rest in (Variable(x), model), (model[0](x), model[1:]):
        rest = minichain.Sequential(*rest)
        loss = L.Classifier(rest)
        H = Hessian(lambda: loss(point, t), [point])  # noqa: B023
        expected = minichain.hessian(lambda p: loss(p, t), point.array)  # noqa: B023
        assert_allclose(H.dense(), expected.array.reshape(H.shape), atol=1e-13)


def test_unused_linear_empty_and_repeated_params():
    a, unused, linear = (Variable(np.array(2.0)) for _ in range(3))
    empty = Variable(np.zeros((0, 3)))
    H = Hessian(lambda: a**3 + 5 * linear + F.sum(empty), iter([a, unused, a, empty, linear]))
    assert_array_equal(H.dense(), np.diag([12.0, 0, 0]))
    assert_array_equal(H.gradient, [12, 0, 5])


def test_params_that_share_a_gradient():
    a, b = Variable(np.ones(1)), Variable(np.ones(1))
    assert_array_equal(Hessian(lambda: F.sum((a + b) ** 2), [a, b]).dense(), np.full((2, 2), 2))


def test_gauss_newton_with_several_outputs():
    w = Variable(np.array([1.0, 2.0]))

    def loss(outputs):
        squares, _, weights = outputs
        return F.sum(squares**2) / 2 + 5 * F.sum(weights**2)

    G = GaussNewton(lambda: (w**2, F.exp(w), w), loss, [w])
    assert_allclose(G.dense(), np.diag([14, 26]))
    assert G.check() < 1e-6


def test_builds_inside_no_backprop_mode():
    with minichain.no_backprop_mode():
        assert_allclose(quadratic(np.diag([1.0, 2.0])) @ np.ones(2), [1, 2])


def test_the_graph_is_built_once():
    w, calls = Variable(np.ones(3)), []
    H = Hessian(lambda x: calls.append(x) or F.mean(x * w**3), w, [np.ones(3)] * 2)
    calls.clear()
    H.dense(), H.trace(), H.eigs()
    assert not calls


@pytest.mark.parametrize(
    ("params", "vector", "result"),
    ["fff", "fdd", "dfd", "ddd", "fif", "f?f", "eef", "edd"],
)
def test_dtypes(params, vector, result):
    product = quadratic(np.diag([1.0, 2.0]), params) @ np.ones(2, vector)
    assert product.dtype == result
    assert_array_equal(product, [1, 2])


def test_params_of_mixed_dtypes():
    a, b = Variable(np.ones(1, np.float32)), Variable(np.ones(1))
    H = Hessian(lambda: F.sum(F.cast(a, np.float64) * b**2), [a, b])
    assert_array_equal(H.dense(), [[0, 2], [2, 2]])
    assert [part.dtype for part in H.unflatten([1, 2])] == [np.float32, np.float64]


def test_is_a_scipy_operator():
    A = with_spectrum(np.linspace(-1, 3, 30))
    H, V = quadratic(A), np.random.randn(30, 3)
    assert isinstance(H, LinearOperator) and H.T is H and H.H is H
    for v in V, V[:, 0], V[:, :1], V[:, :0]:
        for product in H @ v, H.dot(v), H * v, H(v), H.matvec(v), H.rmatvec(v), (v.T @ H).T:
            assert product.shape == v.shape
            assert_allclose(product, A @ v, atol=1e-13)
    assert_allclose(H @ V[:, 0].tolist(), A @ V[:, 0], atol=1e-13)
    assert_allclose(H @ scipy.sparse.eye_array(30), A, atol=1e-13)
    combined = 2 * H @ H - aslinearoperator(A)
    assert_allclose(combined @ V, (2 * A @ A - A) @ V, atol=1e-12)
    assert_allclose(eigsh(H, 1, which="LA")[0], 3)
    assert_allclose(A @ minres(H, V[:, 0], rtol=1e-12)[0], V[:, 0], atol=1e-8)


def test_flatten_and_unflatten():
    model = network()
    H, v = hessian_of(model, [examples()]), np.arange(43.0)
    parts = H.unflatten(v)
    assert [part.shape for part in parts] == [p.shape for p in model.params()]
    assert_array_equal(H.flatten(parts), v)
    assert not any(np.shares_memory(part, v) for part in parts)
    assert_array_equal(H.flatten(model.params())[:20], model[0].W.array.ravel())
    assert not H.flatten(p.grad for p in model.params()).any()


def test_program_and_fallback_reason():
    model, data = network(), split(*examples())
    H = hessian_of(model, data)
    assert "MatMul" in H.program() and H.fallback_reason is None
    assert gauss_newton_of(model, data).program().count("return") == 3
    for options, reason in ({"replay": False}, "turned off"), ({"memory_budget": 0}, "budget"):
        H = hessian_of(model, data, **options)
        assert reason in H.fallback_reason
        with pytest.raises(RuntimeError, match=reason):
            H.program()


def test_checkpointed_model():
    model, (x, t) = network(), examples()
    H = Hessian(lambda: F.softmax_cross_entropy(F.forget(model, x), t), model)
    assert_allclose(H.dense(), tanh_reference(model, x, t)[0], atol=1e-13)
    assert "Forget" in H.fallback_reason


def test_stacks_mean_what_they_mean_to_the_installed_scipy():
    A = with_spectrum(np.arange(4.0))
    H, theirs = quadratic(A), aslinearoperator(A)
    calls = [
        lambda M, x: M.matvec(x),
        lambda M, x: M.rmatvec(x),
        lambda M, x: M.matmat(x),
        lambda M, x: M @ x,
        lambda M, x: x @ M,
        lambda M, x: (2 * M - M / 2).matvec(x),
        lambda M, x: (M @ M + theirs).matvec(x),
        lambda M, x: (M @ M + theirs).T @ x,
    ]
    compared = 0
    for shape in (4,), (4, 4), (3, 4), (1, 4), (0, 4), (4, 3), (2, 4, 4), (2, 3, 4), (2, 4, 3):
        x = np.random.randn(*shape)
        for call in calls:
            try:
                expected = call(theirs, x)
            except ValueError:
                continue
            assert_allclose(call(H, x), expected, atol=1e-12, strict=True)
            compared += 1
    assert compared >= 15
