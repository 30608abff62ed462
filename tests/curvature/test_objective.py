import time
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, rosen, rosen_der, rosen_hess_prod

from minichain import Variable
from minichain import functions as F
from minichain import links as L
from minichain.curvature import Objective, StaleError
from tests.curvature.problems import examples, network, split, tanh_reference


def rosenbrock(calls):
    x = Variable(np.array([-1.2, 1.0, 0.5]))

    def loss():
        calls.append(x.array)
        return F.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return x, Objective(loss, [x])


def test_agrees_with_scipy_and_builds_once_for_each_point():
    calls = []
    _, obj = rosenbrock(calls)
    point, p = np.random.randn(2, 3)
    for n_points in 2, 3:
        value, gradient = obj.value_and_grad(point)
        assert value == pytest.approx(rosen(point))
        assert_allclose(gradient, rosen_der(point))
        for _ in range(3):
            assert_allclose(obj.hessp(point, p), rosen_hess_prod(point, p))
        assert len(calls) == n_points
        point += 0.5  # optimizers reuse their buffers
    assert_allclose(obj.hessp(obj.x0, p), rosen_hess_prod(obj.x0, p))


@pytest.mark.parametrize("method", ["trust-ncg", "Newton-CG", "trust-constr"])
def test_minimize_then_assign(method):
    x, obj = rosenbrock([])
    start = x.array
    found = minimize(obj.value_and_grad, obj.x0, jac=True, hessp=obj.hessp, method=method)
    assert x.array is start and x.grad is None
    assert_array_equal(obj.x0, [-1.2, 1.0, 0.5])
    obj.assign(found.x)
    assert_allclose(x.array, 1, atol=1e-3)
    assert not np.shares_memory(x.array, found.x)


@pytest.mark.parametrize("budget", [2**30, 0])
def test_a_noisy_float32_model_is_one_function(budget):
    model = network(F.tanh, F.dropout, dtype=np.float32)
    data = split(*examples(dtype=np.float32))
    obj = Objective(L.Classifier(model), model, data, memory_budget=budget)
    value, gradient = obj.value_and_grad(obj.x0)
    p = np.random.randn(43)
    ahead, behind = (obj.value_and_grad(obj.x0 + step * p)[1] for step in (1e-3, -1e-3))
    product = obj.hessp(obj.x0, p)
    assert obj.x0.dtype == gradient.dtype == product.dtype == np.float64
    assert_allclose(product, (ahead - behind) / 2e-3, atol=1e-3)
    assert obj.value_and_grad(obj.x0)[0] == value
    obj.assign(obj.x0)
    assert model[0].W.dtype == np.float32


def test_follows_a_layer_that_it_does_not_optimize():
    model = network()
    obj = Objective(L.Classifier(model), model[2], [examples()])
    obj.value_and_grad(obj.x0)
    model[0].W.array *= 0
    assert obj.value_and_grad(obj.x0)[0] == pytest.approx(np.log(3))


def test_steps_back_from_where_the_loss_is_not_finite():
    x = Variable(np.array([9.0]))
    obj = Objective(lambda: F.sum(x - F.log(x)), x)
    with np.errstate(invalid="ignore", divide="ignore"):
        assert obj.value_and_grad([-1.0])[0] == np.inf
        with pytest.raises(ValueError, match="loss is nan"):
            obj.hessp([-1.0], [1.0])
        options = {"initial_trust_radius": 50}
        found = minimize(
            obj.value_and_grad, obj.x0, (), "trust-ncg", True, hessp=obj.hessp, options=options
        )
    assert_allclose(found.x, 1, atol=1e-3)
    with pytest.raises(ValueError, match=r"x must have shape \(1,\)"):
        obj.value_and_grad(np.ones(2))


def test_steps_back_from_a_singular_matrix():
    a = Variable(np.eye(2))
    obj = Objective(lambda: F.sum(F.inv(a)), a)
    assert obj.value_and_grad(np.zeros(4))[0] == np.inf
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        obj.hessp(np.zeros(4), np.ones(4))
    assert obj.value_and_grad(obj.x0)[0] == 2


@pytest.mark.parametrize("shared", [True, False])
def test_threads_take_turns(shared):
    w = Variable(np.zeros(1))
    start = w.array

    def loss():
        time.sleep(0.001)  # which lets the other thread in
        return F.sum(w**3)

    objectives = [Objective(loss, w)] * 2 if shared else [Objective(loss, w) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda x: objectives[x % 2].value_and_grad([x])[0], range(20))
    assert list(found) == [x**3 for x in range(20)] and w.array is start


@pytest.mark.parametrize("budget", [2**30, 0])
def test_data_that_was_written_into_is_refused(budget):
    model, (x, t) = network(), examples()
    obj = Objective(L.Classifier(model), model, split(x, t), memory_budget=budget)
    value = obj.value_and_grad(obj.x0 + 1)[0]
    t[2:9] = t[8:1:-1].copy()  # no sum changes
    with pytest.raises(StaleError, match="data has changed"):
        obj.value_and_grad(obj.x0)
    t[2:9] = t[8:1:-1].copy()
    assert obj.value_and_grad(obj.x0 + 1)[0] == value


@pytest.mark.parametrize("through_loader", [True, False])
def test_a_change_to_what_the_loss_reads_is_refused(through_loader):
    w, x = Variable(np.ones(2)), np.ones(2)
    if through_loader:
        obj = Objective(lambda x: F.sum(w * x), w, lambda: [x])
    else:
        obj = Objective(lambda: F.sum(w * x), w)
    x[0] = 5
    with pytest.raises(StaleError, match="another function now"):
        obj.value_and_grad(np.zeros(2))


@pytest.mark.parametrize("holder", [dict, UserDict])
@pytest.mark.parametrize("wrap", [float, lambda x: Variable(np.array(x))])
def test_a_log_may_change_but_a_setting_may_not(holder, wrap):
    w, settings = Variable(np.ones(2)), holder(rate=wrap(2.0), log=[])
    obj = Objective(lambda: F.sum(w * w * settings["rate"]), w)
    for x in 1, 2, 3:
        settings["log"].append(x)
        assert obj.value_and_grad([x, 0])[0] == 2 * x * x
    settings["rate"] = wrap(3.0)
    with pytest.raises(StaleError, match="another function now"):
        obj.value_and_grad([4, 0])


def test_a_loader_may_shuffle():
    w, x, rng = Variable(np.ones(1)), np.arange(6.0), np.random.default_rng(0)
    obj = Objective(lambda x: F.mean((w * x) ** 2), w, lambda: np.split(rng.permutation(x), 2))
    assert_allclose([obj.value_and_grad([k])[0] for k in (1, 2)], [55 / 6, 220 / 6])


@pytest.mark.parametrize("options", [{}, {"memory_budget": 0}])
def test_hess_is_the_dense_hessian(options):
    model, data = network(), split(*examples())
    obj = Objective(L.Classifier(model), model, data, **options)
    x = obj.x0 + 0.25
    found = obj.hess(x)
    obj.assign(x)
    assert_allclose(found, tanh_reference(model, *examples())[0], atol=1e-13)
    assert (found == found.T).all()
    with pytest.raises(ValueError, match="max_size=43.*hessp"):
        obj.hess(x, max_size=42)


def test_trust_exact_steps_back_from_where_the_loss_has_no_value():
    w = Variable(np.array([5.0]))
    obj = Objective(lambda: F.sum(w - F.log(w)), w)
    with np.errstate(invalid="ignore"):
        assert not obj.hess([-1.0]).any()
        arguments = {"jac": True, "hess": obj.hess, "options": {"initial_trust_radius": 10}}
        found = minimize(obj.value_and_grad, obj.x0, method="trust-exact", **arguments)
    assert_allclose(found.x, 1, atol=1e-4)
