"""python -m minichain info"""

import sys

import numpy as np
import pytest

import minichain
from minichain.backend import cudnn
from minichain.info import report


def facts():
    return {line[:15].strip(): line[15:] for line in report().splitlines()}


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    found = facts()
    assert (found["minichain"], found["NumPy"]) == (minichain.__version__, np.__version__)
    assert found["CuPy"] == "not available"
    assert 'pip install ".[cuda13]"' in found["GPU"]
    assert found["Activations"].startswith("NumPy on the CPU, because")


def test_without_a_driver(strict):
    def count():
        raise RuntimeError("cudaErrorInsufficientDriver")

    strict.cuda.runtime.getDeviceCount = count
    found = facts()
    assert found["CuPy"] == strict.__version__
    assert "cudaErrorInsufficientDriver" in found["GPU"]


def test_the_card_and_the_libraries(strict):
    found = facts()
    assert found["CUDA"] == "13.0, on a driver for 13.1"
    assert (found["GPU 1"], found["cuDNN"]) == ("Stand-in, 1 GiB", "a fake cuDNN")


@pytest.mark.parametrize("policy", ["auto", "never"])
@pytest.mark.parametrize("mode", cudnn.MODES)
def test_the_path_that_is_reported_is_the_one_taken(gpu, policy, mode):
    with minichain.using_config("use_cudnn", policy):
        y = getattr(minichain.functions, mode)(minichain.Variable(gpu.ones(2, np.float32)))
        path = facts()[mode]
    assert path.startswith("cuDNN, because" if y.creator.by_cudnn else "our own kernel, because")


@pytest.mark.parametrize(
    "policy, path",
    [
        ("auto", "our own kernel, because cuDNN cannot be loaded"),
        ("never", "our own kernel, because config.use_cudnn is 'never'"),
        ("always", "an error: config.use_cudnn is 'always', but it is missing"),
    ],
)
def test_without_cudnn(strict, monkeypatch, policy, path):
    monkeypatch.setattr(cudnn, "find_provider", lambda: "it is missing")
    monkeypatch.setattr(minichain.global_config, "use_cudnn", policy)
    assert facts()["relu"].startswith(path)
    assert facts()["cuDNN"] == "none: it is missing"
