"""Replay gives what eager mode gives, or steps aside and says why."""

import tracemalloc

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import FunctionNode, Variable
from minichain.core.observer import Observer
from minichain.curvature.term import BackwardMap
from minichain.functions.math.exponential import Exp
from tests.functions.cases import CASES


def gradients_of(loss, xs):
    found = minichain.grad([loss], xs, enable_double_backprop=True)
    return [gx for gx in found if gx is not None]


def noise(rng, variables):
    return [np.array(rng.standard_normal(x.shape), x.dtype) for x in variables]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_every_operation_replays_as_it_runs_eagerly(case):
    rng = np.random.default_rng(0)
    xs = [Variable(array) for array in case.inputs()]
    # Curved on both sides, so that the second pass runs through the operation both ways.
    ys = case.bind()(*[x + 1e-4 * F.sin(x) * x for x in xs])
    gradients = gradients_of(sum(F.sum(F.sin(y)) for y in ys), xs)
    replayed, eager = BackwardMap(gradients, xs), BackwardMap(gradients, xs, replay=False)

    replayed([np.zeros_like(g.array) for g in gradients])  # the least telling recording
    assert (replayed.fallback_reason is not None) == (case.function == "forget")
    for _ in range(2):
        vs = noise(rng, gradients)
        for v in vs:
            v.flags.writeable = False
        for got, expected in zip(replayed(vs), eager(vs), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
            assert type(got) is type(expected)


class Backwards(Observer):
    count = 0

    def before_backward(self, function, grad_outputs):
        self.count += 1


class Counted(FunctionNode, kind="other"):
    """A square that breaks its promise only to count the runs of its backward."""

    runs = 0

    def forward(self, inputs):
        self.retain_inputs((0,))
        return (inputs[0] ** 2,)

    def backward(self, indexes, grad_outputs):
        self.runs += 1
        return (2 * self.get_retained_inputs()[0] * grad_outputs[0],)


def test_later_calls_skip_backward_unless_someone_watches():
    x, node = Variable(np.array([3.0])), Counted()
    pull_back = BackwardMap(node.apply((x,)), [x])
    assert [pull_back([np.array([v])])[0].item() for v in (1.0, 2.0, 5.0)] == [6, 12, 30]
    assert node.runs == 1
    with Backwards() as seen:
        assert pull_back([np.array([1.0])])[0].item() == 6
    assert seen.count == 1


class ClipCotangent(FunctionNode):
    def forward(self, inputs):
        return inputs

    def backward(self, indexes, grad_outputs):
        (gy,) = grad_outputs
        return (gy if abs(gy.array).max() <= 1 else gy * 0.5,)


class HalfExp(Exp):
    def backward(self, indexes, grad_outputs):
        (gy,) = grad_outputs
        return (gy if gy.array.max() <= 1 else gy * 0.5,)


@pytest.mark.parametrize("node_class", [ClipCotangent, HalfExp])
def test_a_node_that_branches_on_its_cotangent_stays_eager(node_class):
    x = Variable(np.array([0.0]))
    pull_back = BackwardMap(node_class().apply((x,)), [x])
    assert [pull_back([np.array([v])])[0].item() for v in (1.0, 8.0)] == [1, 4]
    assert node_class.__name__ in pull_back.fallback_reason
    with pytest.raises(RuntimeError, match=node_class.__name__):
        pull_back.program()


def test_a_node_that_only_a_backward_applies_must_promise_too():
    class Noisy(FunctionNode):
        def forward(self, inputs):
            return (inputs[0] + np.random.rand(),)

    class Outer(FunctionNode, kind="other"):
        def forward(self, inputs):
            return inputs

        def backward(self, indexes, grad_outputs):
            return Noisy().apply(grad_outputs)

    x = Variable(np.array([0.0]))
    pull_back = BackwardMap(Outer().apply((x,)), [x])
    pull_back([np.ones(1)])
    assert pull_back.fallback_reason.startswith("a backward uses Noisy")


def test_the_program_folds_what_does_not_depend_on_the_cotangent():
    x = Variable(np.array([1.0, 2.0]))
    pull_back = BackwardMap([F.sin(x)], [x, Variable(np.ones(1))])
    with pytest.raises(RuntimeError, match="no product"):
        pull_back.program()
    pull_back([np.ones(2)])
    assert [" ".join(line.split()) for line in pull_back.program().splitlines()] == [
        "given v0: float64 (2,)",
        "constant c0: float64 (2,)",
        "t0 = Mul(v0, c0) # float64 (2,); free v0",
        "return t0, 0",
    ]


def test_slots_are_freed_after_their_last_use():
    y = x = Variable(np.ones(50_000))
    for _ in range(40):
        y = y * 1.01
    pull_back, v = BackwardMap([y], [x]), np.ones(x.shape)
    for _ in "record", "replay":
        tracemalloc.start()
        pull_back([v])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 * v.nbytes
