"""What a compiled function takes, returns and caches."""

import copy
import gc
import pickle
import tracemalloc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable, explain, grad, jit
from minichain.transforms.jit.cache import MAX_SIGNATURES
from tests.transforms.support import assert_equal, compiles, recordings, values, variable

Pair = namedtuple("Pair", "a b")


def random_calls(*shapes, dtype=np.float64):
    return [[np.random.randn(*shape).astype(dtype) for shape in shapes] for _ in range(3)]


def test_nested_arguments_and_results():
    def f(pair, *, options):
        total = F.exp(pair.a) + options["x"][0] * options["scale"]
        return {"total": total, "rest": [Pair(F.sin(pair.b), None), ("text", 3, np.ones(2))]}

    compiled = jit(f)
    for a, b, c in random_calls([2], [3], [2]):
        arguments = {"pair": Pair(a, b), "options": {"x": [c], "scale": 2.5}}
        assert_equal(compiled(**arguments), f(**arguments))
    assert type(compiled(**arguments)["rest"][1][2]) is np.ndarray


def test_python_runs_twice_for_each_signature():
    f, a, b = jit(lambda x, y, n: F.identity(x * n + y)), np.ones(2), np.ones(2)
    calls = [(a, b, 1), (a, a, 1), (a, b, 1.0), (a, b, True), (a, b, 2), (a, b, 0.0), (a, b, -0.0)]
    calls += [(a.astype("f"), b, 1), (np.ones(1), b, 1), (Variable(a), b, 1), (a, b, float("nan"))]
    with recordings() as runs:
        for call in calls * 20:
            f(*call)
        assert len(runs) == 2 * len(calls)
        for name, value in ("train", False), ("enable_backprop", False), ("dtype", np.float64):
            with minichain.using_config(name, value):
                f(a, b, 1), f(a, b, 1), f(a, b, 1)
    assert (len(runs), f.fallback_reason) == (2 * len(calls) + 6, None)


def test_one_variable_in_two_places_gets_both_gradients():
    f = jit(lambda a, b: grad([F.sum(a * b)], [a])[0])
    x, y = variable(3), variable(5)
    assert [f(*xs).item() for xs in [(x, y), (x, x), (y, x), (y, y)]] == [5, 6, 3, 10]
    g = jit(lambda a: grad([F.sum(a * x)], [a])[0])
    assert [g(a).item() for a in (y, x, y, x)] == [3, 6, 3, 6]


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    f = jit(lambda x, n: x * n)
    with recordings() as runs:
        for n in range(1, 3 * MAX_SIGNATURES):
            f(np.ones(1), n), f(np.ones(1), 0)
    assert ([n for _, n in runs].count(0), len(f._cache._entries)) == (2, MAX_SIGNATURES)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, t: np.exp(x) / np.sqrt(np.sum(x * x, axis=1, keepdims=True)),
        lambda x, t: (x - x.mean(0)) / x.std(0),
        lambda x, t: np.concatenate([x.T, np.ones((1, 4))], axis=0) @ x,
        lambda x, t: x[np.arange(4), t % 3] + x[t[0] % 4, 1],
        lambda x, t: np.where((x > 0) & ~(x > 1), x, 0).astype(np.float32),
        lambda x, t: (t[:, None] == np.arange(3)) * 2 - t.sum() // 2,
        lambda x, t: np.split(np.clip(x, -1, x.max()), 2)[1].reshape(-1),
        lambda x, t: np.einsum("ij,i->j", x, t) + sum(row for row in x),
        lambda x, t: np.zeros_like(x) + len(x) + np.linalg.norm(x) + np.sort(x, axis=0),
    ],
)
def test_numpy_calls_on_array_arguments_are_recorded(f):
    compiles(f, *[(np.random.randn(4, 3), np.random.randint(9, size=4)) for _ in range(3)])


def test_an_array_argument_follows_the_dtype_rule_of_an_array():
    layer = L.Linear(3, 2)

    def f(x, t):
        assert isinstance(x, Variable | np.ndarray) and not getattr(x, "requires_grad", False)
        y = layer(x / 255)
        return F.mean_squared_error(y * (y > 0), t), F.where(y > 0, y, t), Variable(x) * 2

    compiles(f, *random_calls([4, 3], [4, 2]))


@pytest.mark.parametrize("name", ["vjp", "jvp", "hvp", "jacobian", "hessian"])
def test_the_derivatives_of_functions_compile(name):
    def loss(z):
        return F.sum(F.relu(z) ** 3 * F.sin(z))

    def f(x, v):
        return getattr(minichain, name)(loss, x, *[v][: name in ("jvp", "hvp")])

    compiles(f, *random_calls([3], [3]))


def test_a_gradient_can_be_taken_at_a_result_that_another_depends_on():
    def f(x):
        h = F.tanh(x)
        z = Variable(np.ones(2))
        return h, z, F.sum(h * h * x * z)

    compiled = jit(f)
    for (array,) in random_calls([2]):
        found = []
        for g in f, compiled:
            x = Variable(array)
            h, z, y = g(x)
            y.backward(retain_grad=True)
            found.append([grad([y], [h, z, x]), h.grad, z.grad, x.grad])
        np.testing.assert_allclose(*map(values, found), rtol=1e-14)


def test_what_has_no_graph_in_eager_mode_has_none():
    def f(x):
        with minichain.no_backprop_mode():
            frozen = F.exp(x)
        cut = F.sin(x)
        y = F.sum(x * frozen * cut)
        cut.unchain()
        return y, grad([F.sum(x**3)], [x])[0]

    compiled = jit(f)
    for value in 1.0, 2.0, 3.0:
        x = variable(value)
        y, gx = compiled(x)
        assert grad([y], [x])[0].item() == pytest.approx(np.exp(value) * np.sin(value))
        with pytest.raises(RuntimeError, match="enable_double_backprop"):
            grad([gx], [x])


def test_a_gradient_without_a_graph_inside_a_result_is_reported():
    compiled = jit(lambda x: F.sum(x + grad([F.sum(x**3)], [x])[0] ** 2))
    for _ in range(3):
        with pytest.raises(RuntimeError, match="enable_double_backprop"):
            compiled(variable(2)).backward()


def test_labels_and_unretained_inputs_may_be_overwritten_after_the_call():
    def f(x, t, shift):
        return F.softmax_cross_entropy(x + shift, t)

    compiled = jit(f)
    for _ in range(3):
        x, t, shift = Variable(np.random.randn(2, 3)), np.array([2, 1]), np.random.randn(3)
        expected, y = f(x, t, shift), compiled(x, t, shift)
        t[:], shift[:] = 0, 0
        for record in False, True:
            assert_equal(*(grad([z], [x], enable_double_backprop=record) for z in (y, expected)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2,
        lambda x: F.reshape(x, (2, 1)),
        lambda x: F.identity(x),
        lambda x: F.exp(np.zeros(2)),
        lambda x: np.ones(2),
        lambda x: (F.sin(x), F.sin(x)),
        lambda x: grad([F.sum(x)], [x]),
        lambda x: grad([F.sum(F.sign(x))], [x]),
    ],
)
def test_results_never_share_storage(f):
    compiled, x = jit(f), variable(1, 2)
    compiled(x), compiled(x)
    results = minichain.backend.tree.flatten([compiled(x) for _ in range(5)])[0]
    arrays = [x.array] + [getattr(y, "array", y) for y in results]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    for array in arrays[1:]:
        array[...] = 99
    assert_equal(compiled(x), f(x))


def test_changing_a_result_or_a_gradient_leaves_the_backward_pass_right():
    compiled = jit(lambda x: (F.exp(x), F.sign(x)))
    compiled(variable(1))
    for _ in range(3):
        x = variable(0)
        y, sign = compiled(x)
        total = F.sum(y)
        y.array[...] = 5
        gradients = grad([total], [x]) + grad([sign], [x])
        assert values(gradients) == [1, 0]
        for gradient in gradients:
            gradient.array[...] = 7


def test_a_buffer_that_the_function_refills_is_recorded_as_it_was():
    def f(x):
        buffer = np.zeros(100)
        for i in range(3):
            buffer[:] = i
            x = F.identity(x) + buffer
        return x

    compiles(f, *random_calls([100]))


@pytest.mark.parametrize(
    ("f", "good", "bad"),
    [
        (lambda t: F.softmax_cross_entropy(np.ones((2, 3)), t), [0, 1], [0, 3]),
        (lambda t: [F.softmax_cross_entropy(np.ones((2, 3)), t), 1][1], [0, 1], [0, 3]),
        (lambda t: [F.accuracy(np.ones((2, 3)), t), 1][1], [0, 1], [0, 3]),
        (lambda t: F.embed_id(t, np.ones((2, 3))), [0, 1], [0, -1]),
        (lambda t: [F.get_item(np.ones(2), t), 1][1], [0, 1], [0, 5]),
        (lambda a: F.inv(a), [[1.0]], [[0.0]]),
        (lambda t: F.softmax_cross_entropy(np.ones((1, 2)), t), [[0.5, 0.5]], [[0.5, 2.0]]),
        (lambda x: F.log(x), [1.0], [0.0]),
    ],
)
def test_a_bad_value_gets_eager_modes_error(f, good, bad):
    with pytest.raises(Exception) as eager:  # noqa: B017, PT011
        f(np.array(bad))
    compiled = jit(f)
    for _ in "while recording", "from the program":
        with pytest.raises(eager.type) as caught:
            compiled(np.array(bad))
        assert str(caught.value) == str(eager.value)
        assert_equal(compiled(np.array(good)), f(np.array(good)))
    assert compiled.fallback_reason is None and minichain.config.observers == ()


def test_threads_share_one_function():
    layer = L.Linear(3, 3)

    @jit
    def f(x):
        return F.sum(F.relu(layer(x)) ** 2), F.dropout(x)

    def work(seed):
        x = Variable(np.random.default_rng(seed).standard_normal((5, 3), "f"))
        expected = F.sum(F.relu(layer(x)) ** 2)
        y = f(x)[0]
        assert_equal([y, grad([y], [x, layer.W])], [expected, grad([expected], [x, layer.W])])

    with recordings() as runs, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(400)))
    assert (len(runs), f.fallback_reason) == (2, None)


class Scaled(minichain.Chain):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        with self.init_scope():
            self.layer = L.Linear(1, 1, initialW=1)

    @jit
    def forward(self, x):
        """Scale."""
        return self.layer(x) * self.scale


def test_a_method_has_programs_for_each_object_and_its_copies():
    a, b, x = Scaled(2), Scaled(3), np.ones((1, 1), "f")
    assert [model(x).item() for model in (a, b, a, b)] == [2, 3, 2, 3]
    assert "MulConstant(2)" in a.forward.program() and a.forward.__doc__ == "Scale."
    for twin in a.copy("share"), a.copy("copy"), pickle.loads(pickle.dumps(a)):
        twin.scale = 5
        assert [model(x).item() for model in (twin, a, twin)] == [5, 2, 5]
    reference = weakref.ref(a)
    del a
    gc.collect()
    assert reference() is None


def test_a_link_can_be_compiled_passed_and_copied_whole():
    x, layer = np.ones((1, 2), "f"), L.Linear(2, 2)
    compiled = compiles(layer, [x], [2 * x])
    assert_equal(copy.deepcopy(compiled)(x), layer(x))
    compiles(lambda link, x: link(x), (layer, x), (L.Linear(2, 2), x), (layer, 2 * x))


def test_an_inner_jit_becomes_part_of_the_outer_program():
    state = {"scale": 2}
    inner = jit(lambda x, c: F.sin(x) * c * state["scale"])
    outer = compiles(lambda x: inner(x, np.arange(2.0)) + 1, *random_calls([2]))
    assert "Sin" in outer.program()
    state["scale"] = 0
    assert values(outer(np.ones(2)))[0].tolist() == [1, 1]


def test_whoever_watches_the_engine_sees_eager_mode():
    f = compiles(F.sin, *random_calls([2]))
    with explain.TimerHook() as timer:
        f(np.ones(2))
    assert list(timer.summary()) == ["Sin"]


def test_what_is_not_a_function_is_refused():
    with pytest.raises(TypeError, match="function or a Link, not int"):
        jit(3)


@pytest.mark.parametrize("block", [lambda f, h: f(h), F.forget], ids=["plain", "forget"])
@pytest.mark.parametrize("inside", [True, False])
def test_peak_memory_is_at_most_eager_modes(block, inside):
    def loss(h):
        for _ in range(5):
            h = block(lambda h: F.sin(F.tanh(F.sin(h * 2) + 1) * h), h)
        return F.sum(h)

    def peak(wrap):
        f = wrap(lambda x: grad([loss(x)], [x])) if inside else wrap(loss)
        x = Variable(np.ones(200_000))
        tracemalloc.start()
        for _ in range(3):
            f(x) if inside else grad([f(x)], [x])
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return round(most / x.array.nbytes)

    assert peak(jit) <= peak(lambda f: f)
