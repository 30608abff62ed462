"""Whatever a function reads or changes, jit gives what it gives, and vmap what its loop gives."""

import array
import collections
import configparser
import dataclasses
import functools
import io
import itertools
import os
import queue
import random
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.stats import qmc

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable, grad, jit, vmap
from tests.transforms.support import falls_back, recordings, values, variable

ONE = np.ones(1)
quiet = pytest.mark.filterwarnings("ignore:jit runs this function eagerly")


class Plain:
    def __init__(self):
        self.k = 1.0

    def __getitem__(self, _):
        return self.k


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0


class Counting(minichain.Link):
    def __init__(self):
        super().__init__()
        self.add_persistent("k", 1.0)


def parser():
    found = configparser.ConfigParser()
    found["DEFAULT"]["k"] = "1"
    return found


def item(key):
    return lambda s: s[key], lambda s, k: s.__setitem__(key, k)


def attribute(s, k):
    s.k = k


def cached_dict(size):
    return lambda: functools.lru_cache(size)(lambda: {"k": 1.0})


def new_class():
    return type("Settings", (), {"k": 1.0})


#: How to make something that holds a number, read that, and write another.
HOLDERS = {
    "dict": (lambda: {"k": 1.0}, *item("k")),
    "list": (lambda: [1.0], *item(0)),
    "UserDict": (lambda: collections.UserDict(k=1.0), *item("k")),
    "ChainMap": (lambda: collections.ChainMap({}, {"k": 1.0}), *item("k")),
    "defaultdict": (lambda: collections.defaultdict(float), *item("k")),
    "deque": (lambda: collections.deque([1.0], 1), lambda s: s[0], collections.deque.append),
    "array.array": (lambda: array.array("d", [1]), *item(0)),
    "ndarray": (lambda: np.ones(3), *item(1)),
    "masked": (lambda: np.ma.ones(3), *item(1)),
    "objects": (lambda: np.array([1.0, None]), *item(0)),
    "bytearray": (lambda: bytearray(1), lambda s: s[0], lambda s, k: s.__setitem__(0, int(k) % 9)),
    "text": (lambda: io.StringIO("x"), lambda s: len(s.getvalue()), lambda s, k: s.write("xx")),
    "set": (lambda: {1.0}, sum, set.add),
    "parser": (
        parser,
        lambda s: s.getfloat("DEFAULT", "k"),
        lambda s, k: s.set("DEFAULT", "k", str(k)),
    ),
    "sparse": (
        lambda: scipy.sparse.csr_array([[1.0]]),
        lambda s: s.toarray().item(),
        lambda s, k: s.data.fill(k),
    ),
    "absent": (types.SimpleNamespace, lambda s: getattr(s, "k", 1.0), attribute),
    "module": (lambda: types.ModuleType("settings"), lambda s: getattr(s, "k", 1.0), attribute),
    "object": (Plain, lambda s: s[0], attribute),
    "slots": (Slotted, lambda s: dataclasses.astuple(s)[0], attribute),
    "class": (new_class, lambda s: s.k, attribute),
    "inherited": (lambda: new_class()(), lambda s: s.k, lambda s, k: attribute(type(s), k)),
    "function": (lambda: lambda: 0, lambda s: getattr(s, "k", 1.0), attribute),
    "local": (threading.local, lambda s: getattr(s, "k", 1.0), attribute),
    "Parameter": (
        lambda: minichain.Parameter(np.ones(1)),
        lambda s: getattr(s, "k", 1.0),
        attribute,
    ),
    "reclassed": (
        lambda: new_class()(),
        lambda s: s.k,
        lambda s, k: setattr(s, "__class__", type("Other", (), {"k": k})),
    ),
    "cache": (cached_dict(None), lambda s: s()["k"], lambda s, k: s().update(k=k)),
    "lru_cache": (cached_dict(8), lambda s: s()["k"], lambda s, k: s().update(k=k)),
    "persistent": (Counting, lambda s: s.k, attribute),
    "Variable": (lambda: variable(1), lambda s: s, lambda s, k: s.array.fill(k)),
    "state": (lambda: {"k": variable(1)}, lambda s: s["k"], lambda s, k: s.update(k=variable(k))),
}

#: How to make something that gives another number each time, and take one.
SOURCES = {
    "Generator": (lambda: np.random.default_rng(0), lambda s: s.integers(2)),
    "Random": (lambda: random.Random(0), lambda s: s.random()),
    "Sobol": (lambda: qmc.Sobol(1, seed=0), lambda s: s.random(1).item()),
    "iterator": (lambda: itertools.cycle([1, 1, 1, 2]), next),
    "generator": (lambda: (i // 3 for i in itertools.count()), next),
    "stack": (lambda: [2.0, 1.0, 1.0] * 99, list.pop),
    "queue": (queue.SimpleQueue, lambda s: s.put(0) or s.qsize() // 4),
}

#: The ways in which a function comes by such a thing.
ROUTES = [
    lambda use, s: lambda x: use(s, x),
    lambda use, s: lambda x, s=s: use(s, x),
    lambda use, s: functools.partial(use, s),
    lambda use, s: types.MethodType(use, s),
    lambda use, s: eval("lambda x: use(s, x)", {"use": use, "s": s}),
    lambda use, s: (lambda box: lambda x: use(box.inner[0]["s"], x))(
        types.SimpleNamespace(inner=[{"s": s}])
    ),
    lambda use, s: minichain.Sequential(lambda x: use(s, x)),
]


def random_part(rng):
    """Return a function of x, a way to change its surroundings, and a way to look at them."""
    route = ROUTES[rng.integers(len(ROUTES))]
    if rng.random() < 0.2:
        make, take = SOURCES[rng.choice(list(SOURCES))]
        source = make()
        return route(lambda s, x: x + take(s), source), lambda k: take(source), lambda: take(source)
    make, read, write = HOLDERS[rng.choice(list(HOLDERS))]
    holder = make()

    def counts(s, x):
        write(s, values(read(s))[0].item() + 1)
        return x

    uses = [
        lambda s, x: F.sin(x * read(s)),
        lambda s, x: x * (1 + (values(read(s))[0].item() > 3)),
        counts,
    ]
    use = uses[rng.choice(3, p=[0.7, 0.15, 0.15])]
    return route(use, holder), functools.partial(write, holder), lambda: read(holder)


def history(seed, wrap, shape):
    rng = np.random.default_rng(seed)
    (first, *_), (second, *_) = parts = [random_part(rng) for _ in range(2)]
    f, found = wrap(lambda x: second(F.tanh(first(x)))), []
    for _ in range(12):
        if rng.random() < 0.2:
            parts[rng.integers(2)][1](float(rng.integers(2, 6)))
        x = Variable(rng.normal(size=shape))
        found += values([y := f(x), grad([y], [x])])
    return found + values([look() for *_, look in parts])


def loop(f):
    return lambda xs: F.stack([f(x) for x in xs])


@pytest.mark.sweep(50)
@quiet
@pytest.mark.parametrize("seed", range(1000))
def test_random_functions_over_random_state(seed):
    for ours, plain, shape in (
        (jit, lambda f: f, 2),
        (vmap, loop, (3, 2)),
        (lambda f: jit(vmap(f)), loop, (3, 2)),
    ):
        for a, b in zip(history(seed, ours, shape), history(seed, plain, shape), strict=True):
            assert_allclose(a, b, 1e-12, 1e-15)


@pytest.mark.parametrize("name", sorted(HOLDERS.keys() - {"local", "text", "Parameter"}))
def test_each_kind_of_holder_compiles_and_is_watched(name):
    make, read, write = HOLDERS[name]
    holder = make()
    f = jit(lambda x: x * read(holder))
    with recordings() as runs:
        for k in None, 5.0:
            k and write(holder, k)
            assert [f(ONE).item() for _ in range(6)] == [(ONE * read(holder)).item()] * 6
    assert len(runs) <= 6 and f.fallback_reason is None


def test_a_setting_that_is_imported_or_in_the_environment(monkeypatch):
    def f(x):
        from outside_settings import scale

        return x * scale * float(os.getenv("OUTSIDE_SCALE", "1"))

    monkeypatch.setitem(
        sys.modules, "outside_settings", module := types.ModuleType("outside_settings")
    )
    compiled, module.scale = jit(f), 2
    assert [compiled(ONE).item() for _ in range(3)] == [2] * 3
    module.scale = 3
    assert [compiled(ONE).item() for _ in range(3)] == [3] * 3
    monkeypatch.setenv("OUTSIDE_SCALE", "5")
    assert (compiled(ONE).item(), compiled.fallback_reason) == (15, None)


@pytest.mark.parametrize(
    ("draw", "reason"),
    [
        (lambda: np.random.default_rng(None).random(), "new random numbers"),
        (lambda: qmc.Sobol(1).random(1).item(), "hidden random generator"),
        (lambda: time.perf_counter_ns(), "clock"),
    ],
)
def test_a_source_that_the_function_makes_itself(draw, reason):
    results, _ = falls_back(lambda x: x * draw(), reason, *[[ONE]] * 5)
    assert len({y.item() for y in results}) == 5
    batched = vmap(lambda x: x * draw())
    for _ in range(3):
        assert len(set(batched(np.ones(4)).array)) == 4 and reason in batched.fallback_reason


@pytest.mark.parametrize("wrap", [np.asarray, Variable])
def test_the_caller_sees_what_is_done_to_its_arguments(wrap):
    def step(state, log, total, x):
        state["h"] = state["h"] + x
        log.append(len(log))
        total += x

    for transform, x in (
        (jit, ONE),
        (lambda f: vmap(f, (None, None, None, 0)), np.full((2, 1), 0.5)),
    ):
        state, log, total, f = {"h": wrap(np.zeros(1))}, [], np.zeros(1), transform(step)
        with pytest.warns(RuntimeWarning) if transform is jit else np.errstate():
            for _ in range(4):
                f(state, log, total, x)
        assert (state["h"].item(), total.item(), log) == (4, 4, [*range(4 * len(x))])
        assert type(state["h"]) is type(wrap(ONE))


def test_a_variable_argument_that_is_added_to():
    def push(force):
        force += 1

    f = jit(push)
    with pytest.warns(RuntimeWarning, match=r"uses \+="):
        for _ in range(4):
            f(force := variable(1) * 2)
            with pytest.raises(RuntimeError, match="out of date"):
                F.sum(force)


def test_a_trainer_may_hold_its_optimizer():
    class Trainer:
        def __init__(self):
            self.model = L.Linear(1, 1)
            self.optimizer = minichain.optimizers.Adam().setup(self.model)

        @jit
        def loss(self, x):
            return F.sum(self.model(x) ** 2)

    trainer = Trainer()
    with recordings() as runs:
        for _ in range(20):
            trainer.optimizer.update(trainer.loss, ONE[None])
    assert (len(runs), trainer.loss.fallback_reason) == (2, None)


def test_how_a_variable_was_made():
    f = jit(lambda x: x * (2 if x.name == "a" else 3))
    assert [f(Variable(ONE, name=name)).item() for name in "aaab"] == [2, 2, 2, 3]
    calls = [[variable(1)]] * 3 + [[variable(1) * 1]]
    results, _ = falls_back(lambda x: x * (2 if x.creator else 3), "creator", *calls)
    assert values(results) == [3, 3, 3, 2]


def test_unchaining_one_result_leaves_the_others_graph():
    f = jit(lambda x, w: (x * w, x * x * w))
    for _ in range(4):
        x, w = variable(2), variable(3)
        a, b = f(x, w)
        a.unchain_backward()
        assert values(grad([b + w + a], [w, x])) == [5, 12]


def test_recording_that_does_not_pay_stops():
    f = jit(lambda x, k: x * k)
    with recordings() as runs, pytest.warns(RuntimeWarning, match="recorded again too often"):
        assert [f(ONE, k).item() for k in range(300)] == [*range(300)]
    assert len(runs) <= 4
    for _ in range(20):
        f(ONE, 0.5)
    assert f.fallback_reason is None


@pytest.mark.parametrize("big", [list(range(50_000)), np.zeros(10**7)], ids=["list", "array"])
def test_a_check_that_costs_more_than_it_saves(big):
    class Holder:
        @jit
        def f(self, x):
            return x * self.log[1]

    holder = Holder()
    holder.log = big
    with (
        recordings() as runs,
        pytest.warns(RuntimeWarning, match="`self.log`.*longer than it saves"),
    ):
        assert [holder.f(ONE).item() for _ in range(5)] == [big[1]] * 5
    assert len(runs) == 1


def test_work_in_another_thread():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(F.sin, x).result()

    results, _ = falls_back(f, "another thread", [ONE], [ONE], [2 * ONE])
    assert_allclose(values(results), np.sin([[1], [1], [2]]))
    with ThreadPoolExecutor(1) as pool:
        for g in f, lambda x: pool.submit(F.sin, x).result():
            assert_allclose(vmap(g)(np.arange(3.0)).array, np.sin(np.arange(3.0)))


def test_side_losses_of_every_example_count():
    w, losses = Variable(np.array(1.0)), []

    def f(x):
        losses.append((w * x) ** 2)
        return w * x

    ys = vmap(f)(np.array([1.0, 2.0, 3.0]))
    assert grad([F.sum(ys) + sum(losses)], [w])[0].item() == 34


@pytest.mark.parametrize("resets", [False, True])
def test_vmap_leaves_the_state_that_a_loop_would(resets):
    def run(wrap):
        minichain.seed(0)
        lstm, reporter = L.LSTM(None, 2), minichain.Reporter()

        def f(x):
            resets and lstm.reset_state()
            minichain.report({"h": lstm(x)})
            return lstm.h

        batched, found = wrap(f), []
        for xs in np.random.default_rng(0).standard_normal((3, 4, 1, 2), "f"):
            with reporter.scope(observation := {}):
                found += values([batched(xs), lstm.c, observation])
        return found, getattr(batched, "fallback_reason", None)

    (found, reason), (expected, _) = run(vmap), run(loop)
    assert (reason is None) == resets
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, 1e-5, 1e-7)
