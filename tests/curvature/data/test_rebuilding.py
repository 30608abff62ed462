"""What counts towards memory_budget, and the compiled products that take over past it."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minichain
from minichain import functions as F
from minichain.curvature import GaussNewton, Hessian
from minichain.curvature.data.loss import BatchedLoss
from tests.curvature.problems import examples, network, split
from tests.transforms.support import recordings

V = np.linspace(-1, 1, 43)


def build(kind, model, loss, **options):
    minichain.seed(1)
    functions = [model, loss] if kind is GaussNewton else [lambda x, t: loss(model(x), t)]
    return kind(*functions, model, split(*examples()), **options)


@pytest.mark.parametrize("kind", [Hessian, GaussNewton])
@pytest.mark.parametrize("layers", [[F.tanh], [F.tanh, F.dropout]])
@pytest.mark.parametrize("replay", [True, False])
def test_the_loss_stops_running(kind, layers, replay):
    model, loss = network(*layers), F.softmax_cross_entropy
    kept, H = build(kind, model, loss), build(kind, model, loss, memory_budget=0, replay=replay)
    H @ V, H @ V
    with (
        recordings() as runs,
        mock.patch.object(
            BatchedLoss, "build", autospec=True, side_effect=BatchedLoss.build
        ) as built,
    ):
        assert_allclose(H @ V**2, kept @ V**2, atol=1e-13)
    assert len(runs) + built.call_count == (0 if replay else 3)
    assert not H.keeps_graphs and "eagerly" not in H.fallback_reason


def branches(y, t):
    return F.softmax_cross_entropy(y if y.array.max() < 100 else -y, t)


def insists_on_arrays(y, t):
    if not isinstance(t, np.ndarray):
        raise TypeError("labels must be an array")
    return F.softmax_cross_entropy(y, t)


@pytest.mark.parametrize("kind", [Hessian, GaussNewton])
@pytest.mark.parametrize(
    ("loss", "reason"), [(branches, "reads the value"), (insists_on_arrays, "must be an array")]
)
def test_a_loss_that_cannot_be_compiled_runs_eagerly_without_a_warning(kind, loss, reason):
    model = network(F.tanh, F.dropout)
    kept, H = build(kind, model, loss), build(kind, model, loss, memory_budget=0)
    for _ in range(3):
        assert_allclose(H @ V, kept @ V, atol=1e-13)
    assert "eagerly" in H.fallback_reason and reason in H.fallback_reason


class Slotted:
    __slots__ = ("array", "unset")

    def __init__(self, array):
        self.array = array


class Hoarder(minichain.FunctionNode):
    def __init__(self, hide):
        self.hide = hide

    def forward(self, inputs):
        self.hoard = self.hide(np.ones(100_000))
        return inputs

    def backward(self, indexes, grad_outputs):
        return grad_outputs


@pytest.mark.parametrize(
    ("hide", "fits"),
    [
        (lambda a: a.size, True),
        (lambda a: {"a": [(a,)]}, False),
        (lambda a: SimpleNamespace(a=minichain.Variable(a)), False),
        (Slotted, False),
        (lambda a: {Slotted(a)}, False),
        (lambda a: lambda: a, False),
        (lambda a: partial(np.add, a), False),
    ],
)
def test_arrays_nested_in_a_nodes_attributes_count(hide, fits):
    model = network(F.tanh, lambda h: Hoarder(hide).apply((h,))[0])
    assert build(Hessian, model, F.softmax_cross_entropy, memory_budget=2**20).keeps_graphs == fits
