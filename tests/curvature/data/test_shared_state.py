"""Whatever repeats a pass leaves other threads' noise alone, and survives Ctrl-C."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
from minichain import functions as F
from minichain.backend import random
from minichain.curvature import Hessian, Objective
from minichain.gradient_check.borrowing import in_float64
from minichain.tracing.repeating import interruptible


def through_forget(f, w):
    return minichain.grad([F.forget(f, w)], [w])[0].array * w.array / 2


def through_hessian(f, w):
    H = Hessian(lambda _: f(w), w, [np.ones(1)] * 2, memory_budget=0)
    assert_allclose(H @ w.array, H.gradient)
    return H.loss


def through_objective(f, w):
    obj = Objective(lambda: f(w), w)
    value = obj.value_and_grad(obj.x0)[0]
    assert_allclose(obj.value_and_grad(2 * obj.x0)[0], 4 * value)
    return value


def through_check_grad(f, w):
    minichain.check_grad(f, w, order=1)


@pytest.mark.parametrize(
    "repeat", [through_forget, through_hessian, through_objective, through_check_grad]
)
def test_another_thread_never_gets_a_number_twice(repeat):
    drawn = []

    def draw():
        drawn.append(np.random.rand())

    def f(w):
        pool.submit(draw).result()  # in the middle of every run, the first included
        return F.sum((w if repeat is through_check_grad else F.dropout(w)) ** 2)

    with ThreadPoolExecutor(1) as pool:
        repeat(f, minichain.Variable(np.ones(50)))
        for _ in range(9):
            draw()
    assert len(set(drawn)) == len(drawn) > 10


@pytest.mark.parametrize("repeat", [through_forget, through_hessian, through_objective])
@pytest.mark.parametrize("source", [lambda size: np.random.rand(size), np.random.laplace])
def test_noise_from_np_random_is_the_same_beside_an_idle_thread(repeat, source):
    def f(w):
        return F.sum(F.dropout(w * source(size=50)) ** 2)

    def run():
        minichain.seed(0)
        return repeat(f, minichain.Variable(np.ones(50))), np.random.rand()

    alone = run()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        for result, expected in zip(run(), alone, strict=True):
            assert_array_equal(result, expected)


def test_a_tape_goes_on_as_np_random_would():
    tape = random.Tape()
    with tape.recording():
        keys = [random.new_key()]
    keys += [random.new_key(), random.new_key()]
    with tape.playing():
        assert [random.new_key() for _ in keys] == keys


def interrupted(action, at):
    """Raise KeyboardInterrupt at one line of a call. Return it, or None if there are too few."""
    lines, tracer = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        if frame.f_globals["__name__"].startswith(("minichain", "contextlib")):
            if event == "line" and next(lines) == at:
                raise KeyboardInterrupt
            return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.settrace(tracer)


@interruptible
def widen(w):
    with in_float64(lambda: None, [w]):
        pass


@pytest.mark.parametrize(
    "name", ["forget", "backward", "objective", "product", "check_grad", "widen"]
)
def test_ctrl_c_at_any_line_changes_nothing(name):
    w = minichain.Parameter(np.ones(2))
    array, points = w.array, itertools.count()

    def f(x):
        return F.sum(F.dropout(w) * x)

    y, obj = F.forget(f, np.ones(2)), Objective(lambda: f(w), w)
    H = Hessian(f, w, [np.ones(2)] * 2, memory_budget=0, replay=False)
    action, stride = {
        "forget": (lambda: F.forget(f, np.ones(2)), 1),
        "backward": (lambda: y.creator.backward((1,), (minichain.Variable(np.ones(())),)), 1),
        "objective": (lambda: obj.value_and_grad([next(points), 0]), 3),
        "product": (lambda: H @ array, 5),
        "check_grad": (lambda: minichain.check_grad(lambda x: x * w, 1.0, order=1), 101),
        "widen": (lambda: widen(w), 1),
    }[name]

    def state():
        switches = {key: getattr(minichain.config, key) for key in dir(minichain.config)}
        noise = random.thread.playing, random.thread.recording
        return {k: v for k, v in switches.items() if k[0] != "_"}, noise, np.geterr()

    def interrupt_everywhere():
        before = state()
        for at in itertools.count(0, stride):
            interrupt = interrupted(action, at)  # kept, as a prompt keeps the last traceback
            assert state() == before and w.array is array and w.grad is None, at
            if interrupt is None:
                return at

    # In a thread of its own, since raising from a tracer can leave sys.exc_info() set.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(interrupt_everywhere).result() > 100
        assert obj.value_and_grad([0, 0])[0] + f(0).item() == 0  # nothing is left locked
