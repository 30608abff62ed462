"""A write into an array gives the right gradient or an error, with debug off and under jit too."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable, grad
from tests.core.nodes import Returns


@pytest.fixture(params=["eager", "jit"])
def call(request):
    """Calls a function as it is, or through its program."""

    def compiled(f, *args):
        g = minichain.jit(f)
        g(*args), g(*args)
        result = g(*args)
        assert g.fallback_reason is None
        return result

    return compiled if request.param == "jit" else lambda f, *args: f(*args)


def slope(y, x):
    return grad([y], [x])[0].array.tolist()


@pytest.mark.parametrize("taken_early", [False, True])
@pytest.mark.parametrize("victim", ["leaf", "argument", "closure"])
def test_a_leaf_or_a_constant(call, victim, taken_early):
    w, data, scale = Variable(np.array([3.0])), np.array([2.0]), np.ones(4000)
    early = w.array if taken_early else None
    y = call(lambda data: F.mean(w * w * data * scale), data)
    {"leaf": w.array if early is None else early, "argument": data, "closure": scale}[victim][
        0
    ] -= 1
    assert_allclose(slope(y, w), [12])
    assert w.item() == (2 if victim == "leaf" else 3)


def test_an_operations_result(call):
    x = Variable(np.array([0.0, 1.0]))
    y = call(F.exp, x)
    loss = F.sum(y)
    r = y.array
    r -= 1
    assert slope(loss, x) == [1, np.e] and y.array[0] == 0
    with pytest.raises(RuntimeError, match=f"taken at {__file__}.*written into"):
        y * 2
    with minichain.no_backprop_mode():
        assert (y * 2).array[0] == 0


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x.reshape(-1)[1:],
        lambda x: F.broadcast_to(x, (5000, 2, 3)),
        lambda x: F.split_axis(x, 2, 0)[1],
        lambda x: F.identity(Variable(np.ones(1)), x)[1],
        lambda x: F.forget(F.sin, x),
    ],
)
def test_a_view_of_a_leaf(call, view):
    x, twin = Variable(array := np.ones((2, 3))), Variable(np.ones((2, 3)))
    y = call(lambda x: F.sum(F.sin(view(x))), x)
    array[1, 1] = 5
    assert slope(y, x) == slope(F.sum(F.sin(view(twin))), twin)


@pytest.mark.parametrize("factor", [np.sqrt, np.sum], ids=["array", "number"])
def test_a_closure_of_forget_whose_change_leaves_the_value_alone(factor):
    w, scale = Variable(np.zeros(2)), np.ones(2)
    y = F.forget(lambda w: F.sum(w * factor(scale)), w)
    scale[0] += 1
    with pytest.raises(RuntimeError, match="other values"):
        y.backward()


def test_a_leaf_that_a_users_node_passes_on():
    x = Variable(np.zeros(2))
    y = F.sum(F.sin(*Returns(lambda gy: (-gy,)).apply((x,))))
    x.array[0] = 5
    assert slope(y, x) == [-1, -1]


def test_a_forward_that_writes_into_its_input():
    class Doubling(minichain.FunctionNode):
        def forward(self, inputs):
            return (np.multiply(inputs[0], 2, out=inputs[0]),)

    with pytest.raises(ValueError, match="must not write into its inputs"):
        Doubling().apply((F.exp(Variable(np.ones(2))),))


def test_a_batch_buffer_that_is_refilled(call):
    model, batch = L.Linear(4, 1), np.ones((3, 2, 2), "f")
    loss = F.sum(call(model, batch))
    batch += 1
    assert slope(loss, model.W) == [[3] * 4]


@pytest.mark.parametrize("write", [np.random.shuffle, lambda a: a.put([7, 516], -a[[7, 516]])])
def test_no_changes_cancel_in_a_large_array(write):
    w, data = Variable(np.ones(100_000)), np.random.randn(100_000)
    first, before = F.sum(w * data), data.copy()
    write(data)
    second = F.sum(w * data)
    assert_array_equal([slope(first, w), slope(second, w)], [before, data])


def test_a_gradient_that_has_a_graph(call):
    x = Variable(np.array([1.0, 2.0]))
    (gx,) = call(lambda: grad([F.sum(x**3)], [x], enable_double_backprop=True))
    z = F.sum(gx * gx)
    gx.array[0] = 0
    assert slope(z, x) == [36, 288]
    with pytest.raises(RuntimeError, match="written into"):
        grad([gx], [x])


def test_a_weight_that_is_used_again_and_again_is_copied_once():
    W, h = Variable(array := np.eye(60)), np.ones(60)
    tracemalloc.start()
    for _ in range(300):
        h = W @ h
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 100 * array.nbytes


@pytest.mark.parametrize("seed", range(100))
def test_random_writes_never_give_a_wrong_gradient(seed):
    steps = [F.exp, F.tanh, F.relu, lambda h: h * h, lambda h: h.T, lambda h: h[::-1], F.softmax]

    def run(writes):
        rng, arrays = np.random.default_rng(seed), []
        values = [Variable(array := rng.normal(size=(3, 3)))]
        for step in rng.choice(steps, 5):
            values.append(step(values[rng.integers(len(values))]))
            if rng.random() < 0.5:
                arrays.append(values[rng.integers(len(values))].array)
        loss = F.sum(values[-1] * values[-2])
        for victim in [array, *arrays, *(y.array for y in values)] if writes else ():
            victim *= -2
        return slope(loss, values[0])

    assert run(True) == run(False)


# a += b


def test_an_old_value_that_numpy_would_have_changed():
    def add_friction(force, x):
        force += -2 * x

    x = Variable(np.array([1.0, 3.0]))
    force = x * x
    add_friction(force, x)
    line = add_friction.__code__.co_firstlineno + 1
    for use in F.sum, lambda y: y.array, lambda y: y[0] * 1, minichain.jit(F.sin):
        with pytest.raises(RuntimeError, match=rf"line {line} .*Write `a = a \+ b`"):
            use(force)


def test_only_the_part_that_a_view_covers_is_out_of_date():
    h = Variable(np.ones((2, 2))) * 2
    row = h[0]
    row *= 3
    assert (F.sum(row).item(), F.sum(h[1]).item()) == (12, 4)
    with pytest.raises(RuntimeError, match=r"`a \*= b`"):
        F.sum(h.T)


def test_a_step_on_a_parameter_is_refused_and_changes_nothing():
    model = L.Linear(1, 1, initialW=1)
    F.sum(model(np.ones((1, 1), "f"))).backward()
    optimizer = minichain.optimizers.SGD().setup(model)
    for use in lambda: model(np.ones((1, 1), "f")), optimizer.update, lambda: model.b.array:
        for p in model.params():
            p -= 0.25 * p.grad
        with pytest.raises(RuntimeError, match="a.array = a.array - b"):
            use()
    assert model(np.ones((1, 1), "f")).item() == 1


def test_what_means_the_same_in_numpy_runs(call):
    def f(x):
        loss, h = 0, F.tanh(x)
        for _ in range(3):
            h += x
            h *= 0.5
            loss += F.sum(h * h)
        return loss

    x = Variable(np.array([0.3, 0.5]))
    minichain.check_grad(f, x)
    assert_allclose(slope(call(f, x), x), slope(f(x), x))


@pytest.mark.parametrize("layer", [L.LSTM, L.GRU])
def test_a_residual_connection_around_a_recurrent_link(layer):
    link, x = layer(2, 2), np.ones((1, 2), "f")
    for _ in range(2):
        h = link(x)
        h += x
    assert_array_equal(h.array, link.h.array + x)


def test_the_gradient_checks_take_a_function_that_adds_to_its_argument():
    def f(z):
        z += F.sin(z)
        return z

    minichain.check_grad(f, np.ones(2))
    minichain.gradient_check.check_backward(f, np.ones(2), np.ones(2))


def test_a_write_through_a_view_of_a_weight_is_never_lost():
    layer = L.Linear(2, 2)
    with pytest.raises(ValueError, match="read-only"):
        layer.W[0].array[:] = 7
    held = layer.W.array
    layer.W[0].array[:] = 7
    assert held[0].tolist() == [7, 7]


# Copies and closures


@pytest.mark.parametrize("duplicate", [lambda link: link, copy.deepcopy])
def test_the_params_of_the_link_that_a_transform_gives(duplicate):
    def penalty(link):
        return sum(F.sum(p * p) for p in duplicate(link).params())

    model = minichain.Sequential(L.Linear(1, 1, initialW=3, initial_bias=2))
    second = minichain.jvp(lambda link: minichain.vjp(penalty, link), model, [[[1.0]], [1.0]])
    assert [g.item() for g in (*minichain.vjp(penalty, model), *second)] == [6, 4, 2, 2]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda y: copy.deepcopy([y])[0]])
def test_a_copy_of_a_result_keeps_its_graph(duplicate):
    x = Variable(np.array(3.0))
    assert slope(duplicate(x * x) + x, x) == 7


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_model_has_no_tie_to_it(duplicate):
    model, x = L.LSTM(1, 1), np.ones((1, 1), "f")
    model(x)
    F.sum(duplicate(model)(x)).backward()
    assert all(p.grad is None for p in model.params())


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        lambda model, x: minichain.vjp(lambda link: F.sum(link(x)), model),
        lambda model, x: minichain.jvp(lambda link: link(x), model, [x]),
        lambda model, x: minichain.functional_call(model, [x], x),
    ],
)
@pytest.mark.parametrize("is_view", [False, True])
def test_a_weight_that_is_reached_through_a_closure(transform, record, is_view):
    first, x = L.Linear(1, 1, nobias=True, initialW=2), np.ones((1, 1), "f")
    W = first.W.T if is_view else first.W
    model = minichain.Sequential(first, lambda h: h @ W)
    told = pytest.raises(ValueError, match="/0/W is reached through a closure")
    with told, minichain.using_config("enable_backprop", record):
        transform(model, x)
    assert model(x).item() == 4
