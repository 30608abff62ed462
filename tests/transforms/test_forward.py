"""Forward mode, Taylor mode, batched Jacobians, and Links as points."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import FunctionNode, Variable, functional_call, grad, jvp, taylor, vjp
from minichain.compat.function import Function
from minichain.core.observer import Observer
from minichain.curvature import Hessian
from tests.core.nodes import Product, SinCos
from tests.functions.test_hard_cases import BETWEEN
from tests.transforms.support import values

pytestmark = pytest.mark.usefixtures("replays_at_once")


def numbers(f, x, order):
    return [y.item() for y in taylor(lambda x: F.sum(f(x)), float(x), 1.0, order)]


def test_a_series_at_a_zero():
    assert numbers(lambda x: x**3, 0, 4) == [0, 0, 0, 6, 0]
    assert numbers(F.sin, 1, 0) == [math.sin(1)]


@pytest.mark.parametrize(
    ("f", "nth"),
    [
        (lambda x: F.exp(2 * x), lambda n: 2.0**n),
        (lambda x: 1 / (1 - x), math.factorial),
        (lambda x: -F.log(1 - x), lambda n: math.factorial(n - 1)),
        (lambda x: F.sin(x) + F.cos(x), lambda n: (-1) ** (n // 2)),
        (lambda x: F.inv((1 - x)[None, None]), math.factorial),
        (lambda x: F.exp(F.logsumexp(F.stack([x, 0 * x]))), lambda n: 1),
        (lambda x: F.prod(F.exp(F.stack([x, x, x]))), lambda n: 3.0**n),
        (lambda x: F.sqrt(F.exp(4 * x)), lambda n: 2.0**n),
        (lambda x: F.rsqrt(F.exp(-4 * x)), lambda n: 2.0**n),
        (lambda x: F.exp(3 * x) / F.exp(x), lambda n: 2.0**n),
        (lambda x: 1 / F.exp(-2 * x), lambda n: 2.0**n),
    ],
)
def test_order_20(f, nth):
    assert numbers(f, 0, 20)[1:] == pytest.approx([nth(n) for n in range(1, 21)], rel=1e-3)
    assert numbers(f, 0, 8)[1:] == pytest.approx([nth(n) for n in range(1, 9)], rel=1e-11)


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("root", [F.sqrt, lambda u: u**1.5, lambda u: F.sqrt(F.sqrt(u))])
def test_a_masked_infinite_slope(root, between):
    def f(x):
        return F.sum(x * root(BETWEEN[between](F.relu(x))))

    assert numbers(f, -1, 4) == [0] * 5
    assert minichain.vjp(lambda x: jvp(f, x, 1.0), -1.0).item() == 0
    assert jvp(lambda x: vjp(f, x), -1.0, 1.0).item() == 0
    with minichain.no_backprop_mode():
        assert jvp(f, -1.0, 1.0).item() == 0
    compiled = minichain.jit(lambda x: taylor(f, x, 1.0, 2))
    assert values([compiled(np.array(x)) for x in (1.0, -1.0)][1]) == [0, 0, 0]


@pytest.mark.filterwarnings("ignore:A derivative is NaN")
def test_a_zero_that_is_only_touched_is_not_guessed():
    assert np.isnan(numbers(lambda x: (x**3) ** (1 / 3), 0, 2)[1:]).all()


MODES = {
    "reverse": lambda f, x: vjp(f, x),
    "forward": lambda f, x: jvp(f, x, 1.0),
    "taylor": lambda f, x: taylor(f, x, 1.0, 2)[1],
    "jacobian": lambda f, x: minichain.jacobian(lambda z: F.stack([f(z)] * 2), x)[0],
    "batched": lambda f, x: minichain.vmap(lambda z: vjp(f, z))(F.stack([x, x]))[1],
}


@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("outer", MODES)
def test_nested_derivatives_keep_their_variables_apart(outer, inner, graph):
    one = Variable(np.array(1.0))
    with minichain.using_config("enable_backprop", graph):
        assert MODES[outer](lambda x: x * MODES[inner](lambda y: x + y, one), one).item() == 1
        assert MODES[outer](lambda x: x * MODES[inner](lambda y: x * y, x), one).item() == 2


def test_without_a_graph_memory_does_not_grow_with_depth():
    def peak(depth):
        def f(x):
            for _ in range(depth):
                x = F.softmax(F.sin(x) * x, 0)
            return x

        tracemalloc.start()
        with minichain.no_backprop_mode():
            jvp(f, np.ones(5000), np.ones(5000))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(300) < 1.2 * peak(3)


@pytest.mark.parametrize("graph", [True, False])
def test_what_stops_a_gradient_stops_a_tangent_and_an_inner_grad_works(graph):
    def stopped(x):
        with minichain.no_backprop_mode():
            frozen = x * 2
        return x * frozen

    def slope(x):
        return grad([x**3], [x], enable_double_backprop=True)[0]

    with minichain.using_config("enable_backprop", graph):
        assert [jvp(f, 3.0, 1.0).item() for f in (stopped, slope)] == [6, 18]
        with pytest.raises(RuntimeError, match="enable_double_backprop"):
            jvp(lambda x: grad([x**3], [x])[0], 3.0, 1.0)


def test_results_are_arrays_of_their_own():
    v = np.ones(2)
    for graph in True, False:
        with minichain.using_config("enable_backprop", graph):
            a, b = jvp(lambda x: (x + 1, x + 2), np.zeros(2), v)
        a.array *= 5
        assert (v.tolist(), b.array.tolist()) == ([1, 1], [1, 1])


@pytest.mark.parametrize(
    "f", [lambda x: SinCos().apply((x,))[1], lambda x: Product().apply((F.sin(x), F.cos(x)))[0]]
)
def test_a_node_with_only_forward_and_backward_under_each_transform(f):
    x = np.array([0.3, 0.7])
    ys, z = [], Variable(x)
    y = f(z)
    for _ in range(5):
        ys.append(y.array)
        (y,) = grad([y], [z], enable_double_backprop=True)
    assert_allclose(values(taylor(f, x, np.ones(2), 4)), ys)
    assert_allclose(minichain.vmap(lambda x: jvp(f, x, 1.0))(x).array, ys[1])
    assert_allclose(minichain.hessian(lambda x: F.sum(f(x)), x).array, np.diag(ys[2]))
    with minichain.no_backprop_mode():
        assert_allclose(jvp(f, x, np.ones(2)).array, ys[1])


def test_a_tall_jacobian_through_a_backward_on_arrays():
    class Spread(Function):
        def forward(self, inputs):
            return (np.repeat(inputs[0] ** 2, 3),)

        def backward(self, inputs, gys):
            return (2 * inputs[0] * gys[0].reshape(-1, 3).sum(1),)

    found = minichain.jacobian(Spread(), np.array([1.0, 2.0]))
    assert found.array.tolist() == [[2, 0]] * 3 + [[0, 4]] * 3


class Passes(Observer):
    n = 0

    def before_pass(self, pending, targets):
        self.n += 1


@pytest.mark.parametrize(("n_in", "n_out", "passes"), [(2, 500, 0), (500, 40, 1), (3000, 700, 3)])
def test_jacobian_picks_its_mode_and_works_in_chunks(n_in, n_out, passes):
    A = np.random.randn(n_out, n_in)
    with Passes() as seen:
        found = minichain.jacobian(lambda x: F.einsum("ij,j", A, F.sin(x)), np.zeros(n_in))
    assert_allclose(found.array, A)
    assert seen.n == passes


@pytest.fixture
def model():
    with minichain.using_config("dtype", np.float64):
        return minichain.Sequential(L.Linear(2, 3), F.tanh, L.Linear(3, 1))


def test_a_link_as_the_point(model):
    x, params = np.random.randn(4, 2), list(model.params())
    vs = [np.random.randn(*p.shape) for p in params]

    def loss(link):
        return F.sum(link(x) ** 2)

    H = Hessian(lambda: loss(model), model)
    v = H.flatten(vs)
    assert_allclose(H.flatten(vjp(loss, model)), H.gradient)
    assert_allclose(H.flatten(minichain.hvp(loss, model, vs)), H @ v)
    by_path = dict(zip(dict(model.namedparams()), vs, strict=True))
    assert jvp(loss, model, by_path).item() == pytest.approx(H.gradient @ v)
    blocks = minichain.hessian(loss, model)
    rows = [[b.array.reshape(p.size, -1) for b in row] for row, p in zip(blocks, params)]  # noqa: B905
    assert_allclose(np.block(rows), H.dense(), atol=1e-12)
    shapes = [J.shape for J in minichain.jacobian(lambda link: link(x), model)]
    assert shapes == [(4, 1, *p.shape) for p in params]
    assert all(p.grad is None for p in params)
    with pytest.raises(ValueError, match="through a closure"):
        vjp(lambda link: loss(model), model)


def test_functional_call_with_tied_and_aliased_parameters():
    class Tied(minichain.Chain):
        def __init__(self):
            super().__init__(a=L.Linear(1, 1, nobias=True), b=L.Linear(1, 1, nobias=True))
            self.b.W, self.steps = self.a.W, [self.a, self.b.forward]

        def forward(self, x, scale):
            return self.steps[1](self.steps[0](x)) * scale

    link, w = Tied(), Variable(np.full((1, 1), 3, "f"))
    before = link.a.W.array
    for params in [w], {"a/W": w}:
        y = functional_call(link, params, np.ones((1, 1)), scale=2)
        assert (y.item(), grad([y], [w])[0].item()) == (18, 12)
    assert link.a.W.array is before


def test_functional_call_from_many_threads_and_with_a_reporter(model):
    x = np.ones((1, 2))

    def work(value):
        return functional_call(model, {"/1/W": np.zeros((1, 3)), "/1/b": np.full(1, value)}, x)

    with ThreadPoolExecutor(8) as pool:
        assert [y.item() for y in pool.map(work, range(200))] == list(range(200))
    classifier, reporter = L.Classifier(model), minichain.Reporter()
    reporter.add_observer("main", classifier)
    with reporter:
        functional_call(classifier, {}, x, np.array([0]))
    assert "main/loss" in reporter.observation and classifier.loss is None


def test_an_ensemble_through_vmap_and_jit(model):
    x, params = np.random.randn(4, 2), [np.random.randn(3, *p.shape) for p in model.params()]
    ensemble = minichain.jit(minichain.vmap(lambda ps: functional_call(model, ps, x)))
    ensemble([2 * p for p in params])
    expected = [functional_call(model, [p[i] for p in params], x).array for i in range(3)]
    assert_allclose(ensemble(params).array, expected)
    assert ensemble.fallback_reason is None


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda m: functional_call(m, [np.ones(2)], 0), "1 parts, but the link has"),
        (lambda m: functional_call(m, {"/0/w": 1}, 0), "differ in .'/0/w'"),
        (lambda m: functional_call(m, {"/0/b": np.ones(2)}, 0), r"/0/b is float64 \(3,\)"),
        (lambda m: functional_call(F.sin, [], 0), "takes a Link"),
        (lambda m: jvp(F.sin, m, np.ones(2)), "entry for each Parameter"),
        (lambda m: vjp(F.sin, L.Linear(2)), "uninitialized"),
        (lambda m: taylor(F.sin, 1.0, 1.0, -1), "order must be"),
        (lambda m: taylor(F.sin, np.ones(2), np.ones(3), 2), "shaped like x"),
    ],
)
def test_bad_calls_are_explained(model, call, says):
    with pytest.raises((TypeError, ValueError, KeyError), match=says):
        call(model)


@pytest.mark.parametrize(
    ("kind", "function", "says"),
    [
        ("elementwise", lambda a, b: a * b.mean(), "not elementwise"),
        ("elementwise", lambda a, b: a + b[::-1], "not elementwise"),
        ("linear", lambda a, b: a * b, "not linear in all"),
        ("linear", lambda a, b: a + b + 1, "not linear in all"),
        ("multilinear", lambda a, b: a + b, "not linear in each"),
    ],
)
def test_check_grad_finds_a_false_claim(kind, function, says):
    class Claimant(FunctionNode, kind=kind):
        def forward(self, inputs):
            return (function(*inputs),)

    with pytest.raises(AssertionError, match=f'Claimant says kind="{kind}".*{says}'):
        minichain.check_grad(lambda *xs: Claimant().apply(xs), *np.random.randn(2, 7))


def test_check_grad_finds_a_mask_on_a_node_that_claims_to_be_pure():
    class Keeper(FunctionNode, kind="elementwise"):
        def forward(self, inputs):
            self.mask = inputs[0] > 0
            return (inputs[0] * self.mask,)

    with pytest.raises(AssertionError, match="not pure"):
        minichain.check_grad(lambda x: Keeper().apply((x,)), np.ones(2))
