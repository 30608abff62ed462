"""A NaN is never a right answer, and an option is never passed over."""

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain.compat.computational_graph import build_computational_graph

pytestmark = pytest.mark.usefixtures("replays_at_once")

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("f", "y", "t", "expected"),
    [
        (F.accuracy, [[NAN, NAN], [NAN, 0], [0, NAN], [INF, -INF]], [0, 0, 0, 0], 0.25),
        (F.accuracy, [[[NAN, 1], [0, 0]]], [[0, 0]], 0.5),
        (F.accuracy, [[[NAN], [0]], [[1], [0]]], [0, 0], 0.5),
        (F.binary_accuracy, [NAN, NAN, NAN, -INF, 0], [0, 1, -1, 0, 1], 0.5),
    ],
)
def test_a_nan_is_wrong(f, y, t, expected):
    y, t, compiled = np.array(y), np.array(t), minichain.jit(f)
    for _ in range(3):
        compiled(np.zeros_like(y), t)
    assert f(y, t).item() == compiled(y, t).item() == expected
    both = minichain.vmap(f)(np.stack([np.full_like(y, NAN), y]), np.stack([t, t]))
    assert both.array.tolist() == [0, expected]


def test_one_value_leaves_the_running_statistics_alone():
    layer = L.BatchNormalization(2)
    with pytest.warns(RuntimeWarning, match="one value"):
        layer(np.ones((1, 2), np.float32), finetune=True)
    assert (layer.avg_mean.tolist(), layer.avg_var.tolist(), layer.N) == ([0, 0], [1, 1], 0)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda x: np.sort(x, kind="bogus"), "kind"),
        (lambda x: np.argsort(x, kind="bogus"), "kind"),
        (lambda x: np.einsum("i->", x, optimize="bogus"), "optimize"),
        (lambda x: x.copy(order="bogus"), "order"),
        (lambda x: np.pad(x, 1, "edge", constant_values=1), "constant_values"),
        (lambda x: build_computational_graph([x], rankdir="bogus"), "rankdir"),
        (lambda x: build_computational_graph([x], variable_style="bogus"), "style"),
        (lambda x: minichain.concat_examples([[1, 2], [1]], padding=NAN), "padded with nan"),
        (lambda x: minichain.concat_examples([[1, 2], [1]], padding=0.5), "padded with 0.5"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_an_error(call, named):
    with pytest.raises((ValueError, minichain.InvalidType), match=named):
        call(minichain.Variable(np.ones(3)))
