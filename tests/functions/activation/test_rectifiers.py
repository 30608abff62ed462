"""ReLU, PReLU and RReLU: the graphs that they build, and their conventions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minichain
import minichain.functions as F
from minichain import Variable, grad
from minichain.checks.held import attribute_arrays
from minichain.core.backprop import reachable
from minichain.functions.activation.relu import ReLUGrad2
from tests.functions.orders import derivatives

X = np.array([[-2.0, 0.5, -1.0], [3.0, -4.0, 0.25]])
GY = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])


def classes_behind(y):
    return [type(function).__name__ for function in reachable([y.node])[0]]


def test_relu_retains_only_its_output():
    y = F.relu(Variable(X))
    assert type(y.creator).__name__ == "ReLU"
    assert not y.creator.retained_inputs
    assert y.creator.retained_outputs[0] is y._array


def test_relu_goes_back_through_relugrad2_and_then_heaviside():
    x, gy, ggx = Variable(X), Variable(GY), Variable(-GY)
    (gx,) = grad([F.relu(x)], [x], [gy], enable_double_backprop=True)
    assert classes_behind(gx) == ["ReLUGrad2"]
    y, given = gx.creator.inputs
    assert (y.requires_grad, y.creator, given) == (False, None, gy.node)
    to_x, ggy = grad([gx], [x, gy], [ggx], enable_double_backprop=True)
    assert to_x is None
    assert "Heaviside" in classes_behind(ggy)
    assert_array_equal(ggy.array, -GY * (X > 0))


def test_relugrad2_still_takes_y_as_chainers_does():
    node, gy = ReLUGrad2(np.maximum(X, 0)), Variable(GY)
    (gx,) = node.apply((gy,))
    assert_array_equal(gx.array, GY * (X > 0))
    assert_array_equal(grad([gx], [gy])[0].array, X > 0)
    assert attribute_arrays(node) == []


def test_heaviside_and_relu_are_zero_with_slope_zero_at_zero():
    for f, values in (F.heaviside, [0, 0, 1]), (F.relu, [0, 0, 2]):
        assert f(np.array([-1.0, 0.0, 2.0])).array.tolist() == values
        assert minichain.jacobian(f, np.array(0.0)).item() == 0


@pytest.mark.parametrize(
    ("x", "W", "axis", "aligned"),
    [
        ((), (), 1, ()),
        ((), (1,), 1, ()),
        ((5,), (1,), 1, ()),
        ((2, 3, 4), (), 1, ()),
        ((2, 3, 4), (3,), 1, (3, 1)),
        ((2, 3, 4), (3, 4), 1, (3, 4)),
        ((2, 3, 4), (4,), -1, (4,)),
        ((3, 3, 3), (3,), 1, (3, 1)),
        ((3, 3, 3), (3,), -1, (3,)),
    ],
)
def test_prelu_equals_the_form_composed_from_where(x, W, axis, aligned):
    arrays = [np.array(np.random.randn(*x) - 0.5), np.array(np.random.randn(*W))]
    fused = derivatives(lambda x, W: F.sin(F.prelu(x, W, axis)), arrays, 4)
    composed = derivatives(
        lambda x, W: F.sin(F.where(x.array > 0, x, F.reshape(W, aligned) * x)), arrays, 4
    )
    for a, b in zip(sum(fused, []), sum(composed, []), strict=True):
        assert_allclose(a, b, rtol=1e-10, atol=1e-12, strict=True)


def test_the_slopes_gradient_is_the_plain_sum_of_gy_times_x():
    x, W, gy = Variable(X), Variable(np.full(3, 0.25)), Variable(GY)
    gx, gW = grad([F.prelu(x, W)], [x, W], [gy], enable_double_backprop=True)
    assert gW.array.tolist() == [-2, -20, -3]
    assert gx.creator is gW.creator
    assert classes_behind(gx) == ["PReLUGrad"]
    assert set(gx.creator.inputs) == {x.node, W.node, gy.node}


def test_prelu_refuses_slopes_that_do_not_fit():
    with pytest.raises(minichain.InvalidType, match=r"\(2,\).*\(2, 3\)"):
        F.prelu(X, np.ones(2))


@pytest.mark.parametrize("dtype", ["e", "f", "d"])
def test_rrelu_draws_one_uniform_slope_for_each_element(dtype):
    x = -np.ones((100, 200), dtype)[:, ::2].T
    y, r = F.rrelu(x, 0.25, 0.5, return_r=True)
    assert (r.shape, r.dtype) == (x.shape, dtype)
    assert_array_equal(y.array, -r, strict=True)
    assert_allclose(
        np.quantile(r.astype("d"), [0, 0.2, 0.5, 1]), [0.25, 0.3, 0.375, 0.5], atol=5e-3
    )
    assert_array_equal(F.rrelu(x, r=r).array, y.array)


def test_rrelu_keeps_its_slopes_at_every_order():
    x = Variable(X)
    y, r = F.rrelu(x, return_r=True)
    slope, g = np.where(X > 0, 1, r), F.exp(y)
    for order in range(1, 5):
        (g,) = grad([g], [x], enable_double_backprop=True)
        assert_allclose(g.array, slope**order * np.exp(slope * X))


def test_rrelu_in_evaluation_is_leaky_relu_with_the_mean_slope():
    with minichain.using_config("train", False):
        assert_allclose(F.rrelu(X).array, F.leaky_relu(X, (1 / 8 + 1 / 3) / 2).array)
        assert_allclose(F.rrelu(X, 0.25, 0.75).array, np.maximum(X, X / 2))
