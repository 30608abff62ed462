"""A program is never silently stale: a change is noticed, or the function runs eagerly."""

import functools
import itertools
import linecache
import random
import types
from dataclasses import dataclass

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import FunctionNode, Variable, grad, jit
from minichain.tracing.stand_ins import ArrayArgument
from tests.transforms.support import assert_equal, compiles, falls_back, values, variable

RATE = 2.0
ONE = np.ones(1)


def scaled_by_global(x):
    return x * RATE


def test_a_closed_over_number():
    rate = 2.0
    f = jit(lambda x: x * rate)
    found = []
    for rate in 2.0, 2.0, 3.0, 3.0, 2.0, 0.5:  # noqa: B007
        found.append(f(ONE).item())
    assert found == [2, 2, 3, 3, 2, 0.5]


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x: f(x), functools.partial])
def test_a_global_number_even_of_a_function_that_is_called(wrap, monkeypatch):
    f = jit(wrap(scaled_by_global))
    assert f(ONE).item() == f(ONE).item() == f(ONE).item() == 2
    monkeypatch.setitem(globals(), "RATE", 7)
    assert f(ONE).item() == 7


@pytest.mark.parametrize("use", [lambda a: a, lambda a: a / 2 + 1, lambda a: a[::-1], np.sum])
def test_a_closed_over_array_that_is_rebound_or_written_into(use):
    data = np.arange(40.0)

    def f(x):
        return x * use(data)

    compiled, x = jit(f), Variable(np.ones(40, "f"))
    for change in range(6):
        assert_equal(compiled(x), f(x))
        if change == 3:
            data = data + 1
        elif change:
            data[[0, 1]] = data[[1, 0]] + change // 2


@dataclass
class Settings:
    rate: float = 2.0
    shared = 1.0

    @property
    def doubled(self):
        return 2 * self.rate

    def __call__(self, x):
        return x * self.rate


@dataclass(slots=True)
class Slotted:
    rate: float = 2.0


@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (Settings, lambda s: s.rate, lambda s: setattr(s, "rate", 5)),
        (Settings, lambda s: s.doubled, lambda s: setattr(s, "rate", 5)),
        (Settings, lambda s: s(1), lambda s: setattr(s, "rate", 5)),
        (Settings, lambda s: s.shared, lambda s: setattr(s, "shared", 5)),
        (Settings, lambda s: getattr(s, "RATE".lower()), lambda s: setattr(s, "rate", 5)),
        (Slotted, lambda s: s.rate, lambda s: setattr(s, "rate", 5)),
        (lambda: types.SimpleNamespace(n=2), lambda s: s.n, lambda s: setattr(s, "n", 5)),
        (lambda: {"a": [1, 2]}, lambda s: s["a"][1], lambda s: s["a"].reverse()),
        (lambda: {"a": 1}, lambda s: s.get("b", 1), lambda s: s.update(b=4)),
        (lambda: [1], lambda s: len(s), lambda s: s.append(1)),
        (lambda: {1}, lambda s: 1 + (2 in s), lambda s: s.add(2)),
        (lambda: [variable(2)], lambda s: s[0], lambda s: s.insert(0, variable(3))),
        (lambda: [variable(2), 1], lambda s: s[0] * s[1], lambda s: s.__setitem__(1, 4)),
        (minichain.optimizers.SGD, lambda s: s.lr, lambda s: setattr(s, "lr", 0.5)),
    ],
)
def test_what_a_closed_over_object_holds(make, read, change):
    thing = make()
    f = jit(lambda x: x * read(thing))
    before = [f(ONE).item() for _ in range(4)]
    change(thing)
    assert f(ONE).item() == (ONE * read(thing)).item() not in before


def test_a_switch_of_the_users_own(monkeypatch):
    monkeypatch.setattr(minichain.global_config, "gain", 2, raising=False)
    f = jit(lambda x: x * minichain.config.gain)
    f(ONE), f(ONE)
    with minichain.using_config("gain", 3):
        assert f(ONE).item() == 3


def test_dropout_recorded_in_training_and_called_in_evaluation():
    f, x = jit(F.dropout), Variable(np.ones(50))
    assert not np.array_equal(f(x).array, f(x).array)
    with minichain.using_config("train", False):
        assert f(x) is x and f(x) is x


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.__setitem__(0, L.Linear(2, 2)),
        lambda m: m.__setitem__(1, F.tanh),
        lambda m: m.append(F.exp),
        lambda m: setattr(m[0], "W", minichain.Parameter(np.eye(2, dtype="f"))),
        lambda m: setattr(m[0].W, "array", np.eye(2, dtype="f")),
        lambda m: m[0].W.array.fill(3),
        lambda m: setattr(m[2], "eps", 1.0),
        lambda m: setattr(m[2], "beta", None),
        lambda m: m[2].avg_mean.fill(3),
        lambda m: setattr(m[2], "avg_var", np.full(2, 9, "f")),
    ],
)
def test_a_changed_link(change):
    model = minichain.Sequential(L.Linear(2, 2), F.sigmoid, L.BatchNormalization(2, initial_beta=1))
    f, x = jit(lambda x: model(x)), np.ones((1, 2), "f")
    with minichain.using_config("train", False):
        before = f(x), f(x)
        change(model)
        assert_equal(f(x), model(x))
        assert not np.array_equal(f(x).array, before[0].array)


def test_statistics_that_the_users_own_code_reads():
    layer = L.BatchNormalization(1)
    f = jit(lambda x: x * (layer.avg_mean + 1))
    for _ in range(3):
        assert f(ONE).item() == (layer.avg_mean + 1).item()
        layer(np.array([[1], [3]], "f"))


def line_of(warning):
    assert warning.filename == __file__
    return linecache.getline(__file__, warning.lineno).strip()


def test_a_branch_on_a_value():
    def f(x):
        y = x * 3
        if F.sum(x) > 0:
            y = x * 2
        return y

    results, warning = falls_back(f, "f reads the value", [ONE], [-ONE], [ONE])
    assert values(results) == [2, -3, 2]
    assert line_of(warning) == "if F.sum(x) > 0:"


@pytest.mark.parametrize(
    "read",
    [
        lambda x, w: F.sum(x).item(),
        lambda x, w: x.array,
        lambda x, w: w.data * x.shape[0],
        lambda x, w: float(x.sum()),
        lambda x, w: np.asarray(x),
        lambda x, w: np.unique(x),
        lambda x, w: x.tolist()[0],
        lambda x, w: np.arange(9.0)[x.astype(int)],
        lambda x, w: len(range(x.astype(int)[0])),
        lambda x, w: len(str(w)),
        lambda x, w: float(f"{w[0]:.1f}"),
        lambda x, w: np.allclose(w, 1),
        lambda x, w: x[x > 1.5].size,
        lambda x, w: w[w > 1.5].size,
        lambda x, w: np.where(x > 1.5)[0].size,
    ],
)
def test_each_way_to_read_a_value(read):
    w = variable(1)
    compiled = jit(lambda x: w * read(x, w))
    with pytest.warns(RuntimeWarning, match="reads the value|boolean mask") as caught:
        for value in 1.0, 2.25, 3.0:
            w.array, x = np.array([value]), np.array([value])
            expected = w * read(ArrayArgument(x), w)
            assert_equal(compiled(x), expected)
    assert [line_of(warning).startswith("lambda x, w") for warning in caught] == [True]


def test_asking_for_a_shape_or_for_none_reads_no_value():
    w = variable(2)

    def f(x):
        is_lazy = w.array is None
        if w.data is not None and not is_lazy:
            return F.reshape(x * w, w.array.shape + (1,) * w.data.ndim)

    compiles(f, [ONE], [2 * ONE])


def test_each_way_to_draw():
    rng, legacy, rand = np.random.default_rng(0), np.random.RandomState(0), np.random.rand
    stream = itertools.count()
    for draw, reason, text in (
        (lambda x: x * np.random.rand(), "np.random itself", "np.random.rand()"),
        (lambda x: F.dropout(x * np.random.rand(), 0), "np.random itself", "np.random.rand()"),
        (lambda x: x * rand(), "np.random itself", "x * rand()"),
        (lambda x: x * rng.random(), "changes `rng`", "rng.random()"),
        (lambda x: x * legacy.rand(), "changes `legacy`", "legacy.rand()"),
        (lambda x: x * random.random(), "changes `random.random`", "x * random.random()"),
        (lambda x: x * np.random.default_rng().random(), "new random numbers", "default_rng()"),
        (lambda x: x * next(stream), "`stream`, a count whose", "next(stream)"),
    ):
        results, warning = falls_back(draw, reason, [ONE], [ONE], [ONE])
        assert len({y.item() for y in results}) == 3
        assert text in line_of(warning)


def test_a_parameter_that_is_read_after_its_update():
    model = L.Linear(1, 1, nobias=True, initialW=1)
    optimizer = minichain.optimizers.SGD(1).setup(model)

    def step(x):
        model.cleargrads()
        F.sum(model(x)).backward()
        optimizer.update()
        return model(x)

    results, warning = falls_back(step, "uses W after an opt", *[[np.ones((1, 1), "f")]] * 3)
    assert ([y.item() for y in results], line_of(warning)) == ([0, -1, -2], "return model(x)")


def square(**promise):
    class Square(FunctionNode, **promise):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (inputs[0] ** 2,)

        def backward(self, indexes, grad_outputs):
            return (2 * self.get_retained_inputs()[0] * grad_outputs[0],)

    return Square


def test_a_node_that_has_not_promised_to_be_pure():
    node = square()
    results, _ = falls_back(lambda x: node().apply((x,)), "Square.*kind=", [ONE], [3 * ONE])
    assert values(results) == [1, 9]


def test_a_node_that_has():
    node = square(kind="elementwise")
    f = compiles(lambda x: grad(node().apply((x,)), [x]), [variable(1)], [variable(4)])
    assert values(f(variable(5))) == [10]


def test_a_backward_that_reads_a_value_is_not_compiled_outside_either():
    class Cheat(FunctionNode, kind="elementwise"):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (abs(inputs[0]),)

        def backward(self, indexes, grad_outputs):
            return (grad_outputs[0] * np.sign(self.get_retained_inputs()[0].array),)

    f = jit(lambda x: Cheat().apply((x,)))
    xs = [variable(value) for value in (1, 2, -3, 4)]
    assert values([grad(f(x), [x]) for x in xs]) == [1, 1, -1, 1]


def test_a_number_that_the_function_itself_changes():
    step = 0

    def f(x):
        nonlocal step
        step += 1
        return x * (step > 3)

    results, _ = falls_back(f, "changes `step`", *[[ONE]] * 5)
    assert values(results) == [0, 0, 0, 1, 1]


def test_a_counter_that_nothing_reads_counts_every_call():
    count, table, holder = 0, {"n": 0}, types.SimpleNamespace(calls=0)

    def f(x):
        nonlocal count
        count += 1
        table["n"] += 1
        holder.calls += 1
        return F.sin(x)

    falls_back(f, "changes", *[[ONE]] * 4)
    assert (count, table["n"], holder.calls) == (4, 4, 4)


def test_results_that_are_collected_in_a_list():
    history = []
    falls_back(lambda x: history.append(F.sin(x)), "changes `history`", *[[ONE]] * 3)
    assert len(history) == 3


def test_an_object_that_cannot_be_built_again():
    results, _ = falls_back(lambda x: Settings(x * 2), "returns a Settings", [ONE], [2 * ONE])
    assert [result.rate.item() for result in results] == [2, 4]


def test_an_error_that_the_function_catches():
    def f(a):
        try:
            return F.inv(a)
        except np.linalg.LinAlgError:
            return F.identity(a)

    results, _ = falls_back(f, "catches", [np.zeros((1, 1))], [np.full((1, 1), 2.0)])
    assert values(results) == [0, 0.5]


def test_a_variable_that_cannot_be_found(monkeypatch):
    monkeypatch.setattr(np, "hidden", variable(2), raising=False)
    falls_back(lambda x: x * vars(np)["hidden"], "cannot find", [ONE])


def test_a_gradient_that_flows_on_into_an_older_graph():
    w = variable(3)
    f = jit(lambda h: grad([F.sum(h * w)], [w])[0])
    assert f(variable(5) * 1).item() == f(variable(5) * 1).item() == 5
    with pytest.warns(RuntimeWarning, match="built before the call"):
        assert f(w * w).item() == 27


def test_debug_mode_compares_each_call_with_eager_mode(tmp_path):
    path = tmp_path / "rate"
    path.write_text("2")
    name = str(path)
    f = jit(lambda x: F.dropout(x, 0.1) * float(np.loadtxt(name)))
    with minichain.using_config("debug", True):
        assert [f(np.ones(30)).array.max() for _ in range(3)] == [2 / 0.9] * 3
        path.write_text("3")
        with pytest.raises(RuntimeError, match=r"stale: its result 0, float64 \(30,\), differs"):
            f(np.ones(30))
