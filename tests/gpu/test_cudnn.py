"""When cuDNN is used, and by which provider."""

import itertools
import re
import sys
from types import ModuleType

import numpy as np
import pytest

import minichain
import minichain.functions as F
from minichain import Variable, grad, using_config
from minichain.backend import cudnn, cudnn_binding
from minichain.backend.cudnn import find_provider
from tests.functions.orders import derivatives
from tests.functions.test_sweep import assert_same
from tests.gpu import formulas, strict_cupy
from tests.transforms.jit.test_jit_sweep import on_cpu

every_mode = pytest.mark.parametrize("mode", cudnn.MODES)
ON = {"relu": "ReLUGrad3", "clipped_relu": "ClippedReLUGradCudnn", "elu": "ELUGradCudnn"}
ON |= {"sigmoid": "SigmoidGradCudnn", "tanh": "TanhGradCudnn"}
OFF = {mode: name.removesuffix("Cudnn").replace("3", "2") for mode, name in ON.items()}


def gradient(y, x, gy=None):
    return grad([y], [x], [gy], enable_double_backprop=True)[0]


@every_mode
@pytest.mark.parametrize("later", ["always", "never"])
def test_backward_follows_what_forward_saw(gpu, use_cudnn, mode, later):
    x = Variable(gpu.asarray([-1.0, 2.0]))
    y = getattr(F, mode)(x)
    with using_config("use_cudnn", later):
        assert gradient(y, x).creator.label == (ON if use_cudnn == "always" else OFF)[mode]


@every_mode
def test_cudnn_does_both_passes_and_no_kernel_runs(strict, mode):
    x = Variable(strict.asarray([-1.0, 2.0]))
    with using_config("use_cudnn", "always"):
        gradient(getattr(F, mode)(x), x)
    assert cudnn.find_provider().calls == [("forward", mode), ("backward", mode)]
    assert strict.launched == []


@every_mode
@pytest.mark.parametrize("use_cudnn", ["always"], indirect=True)
def test_cudnns_grad_nodes_through_order_4(gpu, use_cudnn, mode):
    # The cubes make every cotangent depend on x, so that each rule is differentiated too.
    x = gpu.asarray([-1.25, -0.5, 0.25, 0.75])
    minichain.check_grad(lambda x: getattr(F, mode)(x**3 + x) ** 3, x, order=4)


@every_mode
@pytest.mark.parametrize("kind", ["strided", "empty", "oversized"])
def test_what_cudnn_cannot_take_goes_to_the_kernel(strict, monkeypatch, mode, kind):
    monkeypatch.setattr(cudnn, "MAX_SIZE", 5)
    arrays = {"strided": strict.ones(4)[::2], "empty": strict.ones(0), "oversized": strict.ones(6)}
    x = Variable(arrays[kind])
    with using_config("use_cudnn", "auto" if kind == "strided" else "always"):
        assert gradient(getattr(F, mode)(x), x).creator.label == OFF[mode]
    assert cudnn.find_provider().calls == []


@every_mode
@pytest.mark.parametrize("policy", ["auto", "always"])
def test_a_strided_cotangent_is_copied_for_cudnn_only_if_the_user_insists(strict, mode, policy):
    x, on_cpu = Variable(strict.asarray([-1.0, 2.0])), Variable(np.array([-1.0, 2.0]))
    with using_config("use_cudnn", policy):
        y = getattr(F, mode)(x)
    gx = gradient(y, x, strict.arange(1.0, 5.0)[::2])
    assert strict.launched == [f"{mode}_grad"] * (policy == "auto")
    expected = gradient(getattr(F, mode)(on_cpu), on_cpu, np.array([1.0, 3.0]))
    np.testing.assert_allclose(gx.array.get(), expected.array)


@every_mode
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0)], ids=str)
def test_any_dense_layout_goes_to_cudnn_with_no_copy(strict, mode, axes):
    x, gy = (strict.asarray(a).transpose(axes) for a in np.random.randn(2, 2, 3, 4))
    getattr(F, mode)(x)  # the trial
    calls, before, x = cudnn.find_provider().calls, strict_cupy.state.launches, Variable(x)
    calls.clear()
    with using_config("check_writes", False):  # which copies what the user may write into
        y = getattr(F, mode)(x)
        (gx,) = y.creator.backward((0,), (Variable(gy),))
        assert y.array.strides == gx.array.strides == gy.strides
    assert calls == [("forward", mode), ("backward", mode)]
    assert strict_cupy.state.launches == before


LAYERS = {
    "convolution": lambda x, W: F.convolution_2d(x, W, pad=1),
    "deconvolution": lambda x, W: F.deconvolution_2d(x, W, pad=1),
    "max pooling": lambda x, W: F.max_pooling_2d(x, 2),
    "average pooling": lambda x, W: F.average_pooling_2d(x, 2),
    "flatten": lambda x, W: F.flatten(x) * 2,
}


@every_mode
@pytest.mark.parametrize("use_cudnn", ["always"], indirect=True)
def test_cudnn_does_both_passes_between_the_layers_of_a_cnn(gpu, use_cudnn, monkeypatch, mode):
    arrays, calls = (np.random.randn(3, 2, 4, 6), np.random.randn(2, 2, 3, 3)), []
    provider = cudnn.find_provider()
    for name in "forward", "backward":
        real = getattr(provider, name)
        monkeypatch.setattr(provider, name, lambda *a, n=name, f=real: calls.append(n) or f(*a))
    for before, after in itertools.product([*LAYERS.values()][:-1], LAYERS.values()):

        def f(x, W, before=before, after=after):
            return after(getattr(F, mode)(before(x, W)), W)

        calls.clear()
        found = derivatives(f, [gpu.asarray(a) for a in arrays], 1, gpu.asarray)
        assert calls == ["forward", "backward"]
        assert_same(on_cpu(found), derivatives(f, arrays, 1), 1e-11)


@pytest.mark.parametrize("policy", ["yes", "Always", True, None])
def test_a_bad_policy_is_an_error(policy):
    with pytest.raises(ValueError, match="use_cudnn must be 'always', 'auto' or 'never', not"):
        minichain.global_config.use_cudnn = policy
    with pytest.raises(ValueError, match="use_cudnn must be"), using_config("use_cudnn", policy):
        pass


def test_without_cudnn_auto_falls_back_and_always_says_why(strict, monkeypatch):
    monkeypatch.setattr(cudnn, "find_provider", lambda: "it is not installed")
    F.relu(strict.ones(2))
    assert strict.launched == ["relu"]
    with using_config("use_cudnn", "always"):
        with pytest.raises(RuntimeError, match="but it is not installed.*pip install"):
            F.relu(strict.ones(2))
        assert F.relu(np.ones(2)).array.tolist() == [1, 1]


def test_never_does_not_even_load_cudnn(strict, monkeypatch):
    monkeypatch.setattr(cudnn, "find_provider", lambda: pytest.fail("cuDNN was looked for"))
    with using_config("use_cudnn", "never"):
        F.tanh(strict.ones(2))
    assert strict.launched == ["tanh"]


@every_mode
def test_the_conventions_are_the_cpus(mode):
    x, gy, y, gx = np.array(cudnn.CONVENTIONS[mode]).T
    x = Variable(x)
    found = getattr(F, mode)(x, *[2.0][: mode in ("clipped_relu", "elu")])
    np.testing.assert_array_equal(found.array, y)
    np.testing.assert_array_equal(gradient(found, x, gy).array, gx)


@every_mode
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_auto_uses_a_cudnn_that_keeps_the_conventions(stand_in, mode, dtype):
    x = Variable(stand_in.ones(2, dtype))
    assert gradient(getattr(F, mode)(x), x).creator.label == ON[mode]


def test_auto_tries_each_activation_once(strict):
    for _ in range(3):
        F.tanh(strict.ones(2))
    assert cudnn.find_provider().calls.count(("backward", "tanh")) == 1


class DropsNan(formulas.FakeCudnn):
    def forward(self, mode, coef, x):
        return super().forward(mode, coef, np.where(x != x, 0.0, x) if mode == "relu" else x)


class MultipliesByTheMask(formulas.FakeCudnn):
    def backward(self, mode, coef, x, y, gy):
        return gy * (y > 0) if mode == "relu" else super().backward(mode, coef, x, y, gy)


class Fails(formulas.FakeCudnn):
    def forward(self, mode, coef, x):
        if mode == "relu":
            raise cudnn.CudnnError("CUDNN_STATUS_NOT_SUPPORTED")
        return super().forward(mode, coef, x)


@pytest.mark.parametrize(
    "faulty, reason",
    [(DropsNan, "x = nan"), (MultipliesByTheMask, "gy = inf"), (Fails, "NOT_SUPPORTED")],
)
def test_auto_avoids_just_the_activation_that_cudnn_gets_wrong(strict, monkeypatch, faulty, reason):
    provider = faulty()
    monkeypatch.setattr(cudnn, "find_provider", lambda: provider)
    x = Variable(strict.ones(2))
    assert gradient(F.relu(x), x).creator.label == "ReLUGrad2"
    assert gradient(F.tanh(x), x).creator.label == "TanhGradCudnn"
    assert reason in cudnn.objection("relu", x.dtype, "auto", strict)
    assert cudnn.objection("relu", x.dtype, "always", strict) is None


def old_cupy(cupy, monkeypatch, available):
    """Add the modules that CuPy 13 has. Return the log of the calls to them."""
    log, fake, modes = [], formulas.FakeCudnn(), {n: mode for mode, n in cudnn.MODES.items()}
    library, calls, cupyx = (ModuleType(name) for name in ("cudnn", "cudnn", "cupyx"))
    library.available, library.getVersion = available, lambda: 8900

    def activation_forward(x, mode, coef=0.0):
        log.append(mode)  # NaN is not propagated here, and backward's coef is a C float
        return fake.forward(modes[mode], coef, np.where(x != x, 0.0, x))

    def activation_backward(x, y, gy, mode, coef=0.0):
        log.append(mode)
        return fake.backward(modes[mode], np.float32(coef), x, y, gy)

    calls.activation_forward, calls.activation_backward = activation_forward, activation_backward
    cupy.cuda.cudnn, cupyx.cudnn = library, calls
    for name, module in {"cupy.cuda.cudnn": library, "cupyx": cupyx, "cupyx.cudnn": calls}.items():
        monkeypatch.setitem(sys.modules, name, module)
    return log


def no_library():
    raise OSError("libcudnn.so.9: cannot open shared object file")


@every_mode
def test_cupys_own_cudnn_comes_first(strict, monkeypatch, mode):
    log = old_cupy(strict, monkeypatch, available=True)
    provider = find_provider.__wrapped__()
    assert provider.name == "cuDNN 8900 through cupy.cuda.cudnn"
    monkeypatch.setattr(cudnn, "find_provider", lambda: provider)
    assert cudnn.objection(mode, np.dtype("f"), "auto", strict) is None
    assert log == [cudnn.MODES[mode]] * 2


@every_mode
@pytest.mark.parametrize("coef", [0.5, 0.1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cupys_own_cudnn_keeps_nan_and_the_digits_of_coef(strict, monkeypatch, mode, coef, dtype):
    log, has_coef = old_cupy(strict, monkeypatch, available=True), mode in ("clipped_relu", "elu")
    provider = find_provider.__wrapped__()
    monkeypatch.setattr(cudnn, "find_provider", lambda: provider)
    x, f = np.array([np.nan, -1, 0.05, 3], dtype), lambda x: getattr(F, mode)(x, *[coef] * has_coef)
    with using_config("use_cudnn", "always"):
        found = derivatives(f, [strict.asarray(x)], 1, strict.asarray)
    np.testing.assert_allclose(on_cpu(found), derivatives(f, [x], 1), 0, 8 * np.finfo(dtype).eps)
    assert (len(log) >= 2) != (has_coef and (coef, dtype) == (0.1, np.float64))


def test_on_windows_the_hint_does_not_send_the_user_to_cudnn_9(strict, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(cudnn, "find_provider", find_provider.__wrapped__)
    with using_config("use_cudnn", "always"), pytest.raises(RuntimeError) as caught:
        F.relu(strict.ones(2))
    assert re.search("only on Linux.*On Windows.*install_library", str(caught.value))
    assert "pip install" not in str(caught.value) and ".so" not in str(caught.value)


@pytest.mark.parametrize("present", [True, False])
def test_with_no_provider_the_reason_names_both(strict, monkeypatch, present):
    if present:
        old_cupy(strict, monkeypatch, available=False)
    monkeypatch.setattr(cudnn_binding, "load_library", no_library)
    reason = find_provider.__wrapped__()
    assert "libcudnn.so.9: cannot open" in reason
    assert ("without its cuDNN" in reason) == present
