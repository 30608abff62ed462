"""check passes a right product, and catches a wrong one."""

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain.curvature import Hessian
from tests.curvature.problems import examples, gauss_newton_of, hessian_of, network, split


@pytest.mark.parametrize("build", [hessian_of, gauss_newton_of])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", [F.tanh, F.relu])
def test_check_passes_a_right_product(build, dtype, activation):
    model = network(activation, dtype=dtype)
    H = build(model, split(*examples(5000, dtype)))
    assert 0 < H.check() < np.finfo(dtype).eps ** (1 / 3)
    assert model[0].W.dtype == dtype and (H @ H.gradient).any()


class SavesAConstant(minichain.FunctionNode):
    def forward(self, inputs):
        self.y = np.exp(inputs[0])
        return (self.y,)

    def backward(self, indexes, grad_outputs):
        return (grad_outputs[0] * self.y,)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("power", [1, 2])  # the wrong Hessian is zero, or half the right one
def test_check_catches_a_wrong_second_derivative(dtype, power):
    x = minichain.Variable(np.ones(3, dtype))
    H = Hessian(lambda: F.sum(SavesAConstant().apply((x,))[0] ** power), x)
    with pytest.raises(AssertionError, match="finite differences"):
        H.check()


def test_check_passes_a_linear_loss():
    x = minichain.Variable(np.zeros(3))
    assert Hessian(lambda: F.sum(3 * x), x).check() == 0
