"""The tools around the engine, on a GPU's arrays."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import FunctionNode, Variable, demo, explain, gradient_check, initializers
from minichain.backend import to_cpu


class WrongSine(FunctionNode):
    def forward(self, inputs):
        return (minichain.get_array_module(*inputs).sin(inputs[0]),)

    def backward(self, indexes, grad_outputs):
        return grad_outputs


def test_the_gradient_checks_pass_what_is_right_and_fail_what_is_not(gpu):
    x, gy, ggx = (gpu.asarray(a) for a in np.random.randn(3, 4))
    gradient_check.check_backward(F.sin, x, gy)
    gradient_check.check_double_backward(F.sin, x, gy, ggx)
    (slope,) = gradient_check.numerical_grad(lambda: (x * x,), (x,), (gy,))
    np.testing.assert_allclose(slope.get(), (2 * x * gy).get())
    for check, arguments in (minichain.check_grad, [x]), (gradient_check.check_backward, [x, gy]):
        with pytest.raises(AssertionError):
            check(lambda x: WrongSine().apply((x,))[0], *arguments)


def test_debug_mode(gpu):
    x = Variable(gpu.asarray([1.0, -1.0]))
    with minichain.using_config("debug", True):
        with pytest.raises(RuntimeError, match="Log made the first NaN"):
            F.log(x)
        y = F.sum(F.sin(x))
        x.array += 1
        y.backward()
    np.testing.assert_allclose(x.grad.get(), np.cos([1, -1]))


def test_traces_and_drawings_read_as_on_the_cpu(gpu):
    def story(array):
        x = Variable(array, name="x")
        with explain.trace() as steps, explain.TimerHook():
            y = F.sum(F.relu(x) * x)
            y.backward()
        return str(steps), str(explain.draw(y)), str(explain.retained_bytes(y))

    with minichain.using_config("use_cudnn", "never"):
        assert story(gpu.asarray([1.0, -2.0])) == story(np.array([1.0, -2.0]))


def test_functions_that_have_no_derivative(gpu):
    x = gpu.asarray([[1.0, 3.0], [2.0, 0.0]])
    assert F.argmax(x, 1).array.tolist() == [1, 0]
    assert F.argmin(x).item() == 3
    assert F.accuracy(x, gpu.asarray([1, 1])).item() == 0.5


def test_initializers_fill_an_array_as_on_the_cpu(gpu):
    for initializer in initializers.HeNormal(), initializers.Orthogonal(), initializers.One():
        arrays = np.empty((2, 3)), gpu.empty((2, 3))
        for array in arrays:
            minichain.seed(0)
            initializer(array)
        np.testing.assert_array_equal(arrays[0], arrays[1].get())


def test_links_exchange_weights_and_gradients_across_devices(gpu):
    here, there = L.Linear(2, 2), L.Linear(2, 2).to_gpu()
    there.copyparams(here)
    F.sum(there(gpu.ones((1, 2), np.float32))).backward()
    here.addgrads(there)
    assert there.W.xp is there.copy("copy").W.xp is there.copy("init").W.xp is gpu
    np.testing.assert_array_equal(to_cpu(there.W.array), here.W.array)
    np.testing.assert_array_equal(here.W.grad, np.ones((2, 2), np.float32), strict=True)


@pytest.mark.slow
def test_the_demo(gpu, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(demo, "EPOCHS", 2)
    demo.run(0, minichain.get_device(0), tmp_path / "spectrum.png", fuse=False)
    accuracy = capsys.readouterr().out.split("accuracy: ")[1].split("%")[0]
    assert float(accuracy) > 80
