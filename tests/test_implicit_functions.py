"""implicit and cg, against the same solutions written in closed form."""

import warnings

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from scipy.optimize import brentq, fsolve

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import InvalidType, Variable, cg, grad, hessian, implicit, jit, taylor, vjp, vmap
from minichain.curvature import Hessian
from tests.functions.orders import derivatives
from tests.functions.test_sweep import assert_same
from tests.transforms.test_transform_sweep import Count

pytestmark = pytest.mark.usefixtures("replays_at_once")

rng = np.random.default_rng(0)
M, B = rng.normal(size=(3, 3)) / 3, rng.normal(size=3)
every_method = pytest.mark.parametrize("method", ["dense", "gmres", "cg"])


def positive(m):
    return m @ m.T + np.eye(3)


def closed_form(m, b):
    return (F.log(F.solve(positive(m), F.exp(b) + 4)),)


def solved(method):
    def residual(x, params):
        m, b = params
        return F.exp(x) * (positive(m) @ F.exp(x) - F.exp(b) - 4)  # its Jacobian is symmetric

    def f(m, b):
        with minichain.no_backprop_mode():
            (x,) = closed_form(m, b)
        return (implicit(residual, x, (m, b), method=method),)

    return f


def by_cg(m, b):
    return (F.log(cg(lambda v: m @ (m.T @ v) + v, F.exp(b) + 4)),)


every_way = pytest.mark.parametrize(
    "f", [*map(solved, ["dense", "gmres", "cg"]), by_cg], ids=["dense", "gmres", "cg", "cg()"]
)


@every_way
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-5)])
def test_through_order_4(f, dtype, tolerance):
    found = derivatives(f, [M.astype(dtype), B.astype(dtype)], 4)
    assert {y.dtype for ys in found for y in ys} == {np.dtype(dtype)}
    assert_same(found, derivatives(closed_form, [M, B], 4), tolerance)


def scalar(f):
    return lambda b: F.sum(F.sin(f(Variable(M), b)[0]))


def without_a_graph(f):
    with minichain.no_backprop_mode():
        return [minichain.jvp(f, B, B)]


def operator(f):
    b = Variable(B)
    return [Variable((H := Hessian(lambda: f(b), [b])) @ v + H @ v) for v in M]


def compiled(f):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit runs this function eagerly.*uses implicit or cg")
        return [*map(jit(lambda b: minichain.hvp(f, b, B)), M)]


TRANSFORMS = {
    "taylor": lambda f: taylor(f, B, B, 5),
    "jvp": without_a_graph,
    "hessian": lambda f: [hessian(f, B)],
    "Hessian": operator,
    "vmap": lambda f: [vmap(lambda b: vjp(f, b))(M), vjp(lambda m: F.sum(vmap(f)(m)), M)],
    "jit": compiled,
    "forget": lambda f: [minichain.hvp(lambda b: F.forget(f, b), B, B)],
}


@every_way
@pytest.mark.parametrize("name", TRANSFORMS)
def test_under_each_transform(f, name):
    found, expected = ([y.array for y in TRANSFORMS[name](scalar(g))] for g in (f, closed_form))
    assert_same([found], [expected], 1e-10)


@pytest.mark.slow
@every_way
def test_taylor_modes_cost_is_polynomial(f):
    counts = []
    for order in 6, 12:
        with Count() as count, minichain.no_backprop_mode():
            taylor(scalar(f), B, B, order)
        counts.append(count.n)
    assert counts[1] <= 2**4 * counts[0]


def test_a_scalar_from_scipy():
    def kepler(e):
        root = brentq(lambda x: x - e.item() * np.sin(x) - 1, 0, 3, xtol=1e-15)
        return implicit(lambda x, e: x - e * F.sin(x) - 1, root, e)

    minichain.check_grad(kepler, np.array(0.3), order=4)


def test_containers_and_closures():
    a, b = Variable(np.array(2.0)), Variable(np.array([1.0, 3.0]))
    x = implicit(
        lambda x, p: (x["u"] - p["a"], x["v"] - x["u"] * b * b),
        {"u": 2.0, "v": np.array([2.0, 18.0])},
        {"a": a, "note": "unused"},
    )
    ga, gb = grad([F.sum(x["v"])], [a, b])
    assert (ga.item(), gb.array.tolist()) == (10, [4, 12])


def test_a_links_fixed_point_after_its_parameters_have_moved():
    layer = L.Linear(3, 3, initialW=M, initial_bias=B)
    found = fsolve(lambda x: np.tanh(M @ x + B) - x, np.zeros(3))
    x = implicit(lambda x, layer: F.tanh(layer(x)) - x, found[None], layer)
    assert x.dtype == np.float32
    unrolled = np.zeros((1, 3))
    for _ in range(100):
        unrolled = F.tanh(layer(unrolled))
    layer.W.array = layer.W.array + 1
    assert_same(*([[g.array for g in grad([y], [layer.W, layer.b])]] for y in (x, unrolled)), 1e-5)


def test_many_unknowns_need_no_jacobian():
    p = Variable(np.linspace(1, 2, 200_000))
    x = implicit(lambda x, p: x * x - p, np.sqrt(p.array), p)
    np.testing.assert_allclose(grad([x], [p])[0].array, 0.5 / x.array, rtol=1e-9)


def test_cg_takes_a_matrix_and_any_shape():
    np.testing.assert_allclose(cg(positive(M), M).array, np.linalg.solve(positive(M), M))
    assert not cg(positive(M), np.zeros(3)).array.any()
    minichain.check_grad(lambda m, b: cg(positive(m), b), M, B, order=2)


def test_cg_solves_with_a_hessian():
    def newton_step(w):
        def loss(w):
            return F.sum(F.cosh(w @ M)) + F.sum(w * w)

        return cg(lambda v: minichain.hvp(loss, w, v), vjp(loss, w))

    minichain.check_grad(newton_step, B, order=2)


def square(x, p):
    return x * x - p


P = Variable(np.array([4.0, 9.0]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: implicit(square, [2.0, 3.1], P), ValueError, "no solution.*about 0.098"),
        (
            lambda: implicit(square, [1e-7] * 2, P * -1e-14),
            ValueError,
            "no solution",
        ),
        (lambda: implicit(square, [2.0, np.nan], P), ValueError, "no solution"),
        (lambda: implicit(lambda x, p: F.sum(x - p), P, P), InvalidType, "2 unknowns.*has 1"),
        (lambda: implicit(lambda x, p: x.array - 1, P, P), TypeError, "must return Variables"),
        (lambda: implicit(lambda x, p: x.array - p, P, P), ValueError, "does not depend on its x"),
        (lambda: implicit(square, P, P, method="lu"), ValueError, "method must be"),
        (lambda: cg(np.diag([1.0, -1]), np.ones(2)), LinAlgError, "not symmetric and definite"),
        (lambda: cg(positive(M), B, maxiter=1), LinAlgError, "in 1 products"),
        (lambda: cg(lambda v: v[:1], B), InvalidType, "b's shape"),
        (lambda: cg(M, B, tol=0), ValueError, "0 < tol < 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@every_method
def test_a_singular_jacobian_is_an_error(method):
    with pytest.raises(LinAlgError, match="singular|not symmetric and definite"):
        vjp(lambda p: F.sum(implicit(square, [0.0, 1], p, method=method)), np.array([0.0, 1]))


@every_method
def test_a_singular_jacobian_is_an_error_even_if_this_gradient_can_be_solved_for(method):
    def twice(x, p):
        return F.stack([x[0] + x[1] - p] * 2)

    with pytest.raises(LinAlgError, match="singular|not symmetric and definite"):
        vjp(lambda p: F.sum(implicit(twice, np.ones(2), p, method=method)), 2.0)


def test_an_ill_conditioned_problem_just_beyond_the_dense_limit():
    K = 2 * np.eye(501) - np.eye(501, k=1) - np.eye(501, k=-1)
    x = np.linalg.solve(K, np.ones(501))
    found = vjp(lambda p: F.sum(implicit(lambda x, p: K @ x - p, x, p)), np.ones(501))
    np.testing.assert_allclose(found.array, x, rtol=1e-8)


def test_plain_arrays_follow_float32_variables_in_a_closure():
    p = Variable(np.float32([4, 9]))
    for x in cg(lambda v: p * v, np.ones(2)), implicit(lambda x, _: x * x - p, [2.0, 3.0], None):
        assert x.dtype == grad([x], [p])[0].dtype == np.float32


@every_method
@pytest.mark.parametrize("guess", [1e-6, 1e-13, 1.1e-10])
def test_a_tiny_unknown_that_the_solver_left_wrong(method, guess):
    p = Variable(np.array([4.0, 1e-20]))
    x = implicit(square, [2.0, guess], p, method=method)
    np.testing.assert_allclose(x.array, [2, 1e-10], 1e-4)
    np.testing.assert_allclose(grad([F.sum(x)], [p])[0].array, [0.25, 5e9], 1e-4)


@every_method
def test_an_error_that_a_small_equation_hides(method):
    with pytest.raises(ValueError, match="no solution.*about 1 from"):
        implicit(lambda x, p: (x - p) * np.array([1, 1e-9]), [4 + 1e-6, 10], P, method=method)


@every_method
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unknowns_that_are_zero_but_for_rounding(method, dtype):
    rng = np.random.default_rng(0)
    m, root = rng.normal(size=(30, 30)), rng.normal(size=30) * (np.arange(30) % 2)
    a = m @ m.T / 30 + np.eye(30)
    p = Variable((a @ root).astype(dtype))
    x = implicit(lambda x, p: a @ x - p, root + 1e-7 * rng.normal(size=30), p, method=method)
    np.testing.assert_allclose(x.array, root, atol=1e-5)
    np.testing.assert_allclose(grad([F.sum(x)], [p])[0].array, np.linalg.inv(a).sum(0), atol=1e-4)


@pytest.mark.parametrize("method", ["gmres", "cg"])
def test_a_tiny_entry_of_a_gradient_is_right_too(method):
    d, weights = np.linspace(1, 9, 40), np.repeat([1, 1e-20], 20)
    found = vjp(
        lambda p: F.sum(weights * implicit(lambda x, p: d * x - p, 1 / d, p, method=method)),
        np.ones(40),
    )
    np.testing.assert_allclose(found.array, weights / d, 1e-7)
