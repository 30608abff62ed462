"""Three things that can play the GPU. A test that asks for ``gpu`` runs on each of them.

- "strict": the stand-in for CuPy, with NumPy formulas for the kernels and for cuDNN.
- "host" (``-m kernels``): that stand-in, with the kernels' real source built for this CPU,
  and the real ctypes binding over ``cudnn_on_host.cpp``.
- "cupy" (``-m gpu``): the real thing.
"""

import contextlib
import importlib
import importlib.metadata
import shutil
import warnings
from pathlib import Path
from unittest import mock

import pytest

import minichain
from minichain.backend import cudnn, cudnn_binding
from minichain.backend.device import load_cupy
from tests.gpu import stand_ins, strict_cupy

# It imports CuPy, so the search for doctests must pass it by.
collect_ignore = ["toolchain.py"]

STAND_INS = ["strict", pytest.param("host", marks=pytest.mark.kernels)]


@pytest.fixture(scope="session")
def toolchain():
    try:
        pinned = importlib.metadata.version("cupy-cuda13x") == "14.2.0"
    except importlib.metadata.PackageNotFoundError:
        pinned = False
    if not pinned or not shutil.which("g++"):
        pytest.skip('needs g++ and the kernel-test extra: pip install ".[kernel-test]"')
    return importlib.import_module("tests.gpu.toolchain")


@pytest.fixture(scope="session")
def host(toolchain, tmp_path_factory):
    return toolchain.Host(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="session")
def cudnn_folder(toolchain):
    return Path(cudnn_binding.load_library()._name).parents[1]


@pytest.fixture(scope="session")
def cudnn_on_host(host, cudnn_folder):
    text = (Path(__file__).parent / "cudnn_on_host.cpp").read_text()
    real = cudnn_folder / "lib" / "libcudnn.so.9"
    return host.library(text, f"-I{cudnn_folder / 'include'}", str(real))


def install(request, monkeypatch, kind):
    if kind == "strict":
        return stand_ins.install(monkeypatch)
    provider = cudnn_binding.Binding(request.getfixturevalue("cudnn_on_host"))
    return stand_ins.install(monkeypatch, request.getfixturevalue("host").launch, provider)


@pytest.fixture
def strict(request, monkeypatch):
    """The stand-in alone, for tests of logic that needs no real kernel."""
    return install(request, monkeypatch, "strict")


@pytest.fixture(params=STAND_INS)
def stand_in(request, monkeypatch):
    return install(request, monkeypatch, request.param)


@pytest.fixture(params=[*STAND_INS, pytest.param("cupy", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """The module ``cupy``, real or not."""
    if request.param != "cupy":
        return install(request, monkeypatch, request.param)
    try:
        return load_cupy()
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")


@pytest.fixture(params=["never", "always"])
def use_cudnn(request, gpu):
    if request.param == "always" and isinstance(reason := cudnn.find_provider(), str):
        pytest.skip(reason)
    with minichain.using_config("use_cudnn", request.param):
        yield request.param


@pytest.fixture
def no_host_copies(gpu):
    """A context in which fetching a value from the GPU is an error, but for a pass's NaN check."""
    if gpu.ndarray is strict_cupy.ndarray:
        return strict_cupy.no_host_copies

    def read(verdict):
        cupyx = importlib.import_module("cupyx")
        with warnings.catch_warnings(action="ignore"), cupyx.allow_synchronize(True):
            return bool(verdict)

    @contextlib.contextmanager
    def forbid():
        with contextlib.ExitStack() as stack:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # CuPy has deprecated it, for missing some
                stack.enter_context(importlib.import_module("cupyx").allow_synchronize(False))
            stack.enter_context(mock.patch("minichain.backend.select.bool", read, create=True))
            yield

    return forbid
