"""Putting stand-ins where CuPy and cuDNN would be.

``python -m tests.gpu.stand_ins MODULE ARGUMENTS`` runs a module with them in place.
"""

import runpy
import sys

import pytest

from minichain.backend import cudnn, kernels
from minichain.tracing.fingerprint.search import Search
from tests.gpu import formulas, strict_cupy

BUILD, IS_USERS = kernels.build, Search._is_users


def is_users(search, thing):
    """To jit, the stand-in is an installed package, as CuPy is."""
    home = getattr(thing, "__module__", None) or getattr(thing, "__name__", "")
    return "cupy" not in home and IS_USERS(search, thing)


def install(monkeypatch, launch=formulas.launch, provider=None):
    """Return the new ``cupy``. Its ``launched`` lists our own kernels by name, as they run."""
    launched, by_name, provider = [], {}, provider or formulas.FakeCudnn()

    def build(kernel, cupy):
        by_name[kernel.name] = kernel
        return BUILD(kernel, cupy)

    def logged(name, *arguments):
        launched.append(name)
        launch(by_name[name], *arguments)

    for name, module in strict_cupy.modules(logged).items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(kernels, "build", build)
    monkeypatch.setattr(Search, "_is_users", is_users)
    monkeypatch.setattr(cudnn, "find_provider", lambda: provider)
    monkeypatch.setattr(strict_cupy, "state", strict_cupy.State())
    sys.modules["cupy"].launched = launched
    return sys.modules["cupy"]


if __name__ == "__main__":
    install(pytest.MonkeyPatch())
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
