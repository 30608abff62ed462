"""What is installed and what will run: the text of ``python -m minichain info``."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from minichain import __version__
from minichain.backend import cudnn
from minichain.backend.device import load_cupy
from minichain.core.config import config
from minichain.native.c.cache import private_folder
from minichain.native.c.compiler import NoCompiler, find_compiler

__all__ = ["report"]


def report() -> str:
    """Return the versions, the C compiler, the GPUs, and how and why each activation would run.

    >>> from minichain.info import report
    >>> print(report())
    minichain ...
    """
    return "\n".join(f"{name:<15}{text}" for name, text in _facts())


def _facts() -> Iterator[tuple[str, str]]:
    yield "minichain", __version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "NumPy", np.__version__
    yield "SciPy", version("scipy")
    yield from _compiler_facts()
    yield "CuPy", _cupy_version()
    try:
        cupy = load_cupy()
    except RuntimeError as error:
        yield "GPU", f"none. {error}"
        yield "Activations", "NumPy on the CPU, because there is no GPU to use"
    else:
        yield from _gpu_facts(cupy)


def _compiler_facts() -> Iterator[tuple[str, str]]:
    try:
        compiler = find_compiler()
    except NoCompiler as error:
        yield "C compiler", f"none, so fuse=True runs on NumPy: {error}."
        return
    bits = 8 * compiler.processor.vector_bytes
    yield "C compiler", f"{compiler.name} (`{compiler.command[0]}`), with {bits}-bit vectors"
    yield "Built code", str(private_folder() or "not kept: the cache's folder is not yours alone")


def _cupy_version() -> str:
    try:
        import cupy
    except ImportError:
        return "not available"
    return str(cupy.__version__)


def _gpu_facts(cupy: Any) -> Iterator[tuple[str, str]]:
    runtime = cupy.cuda.runtime
    used, offered = (
        f"{n // 1000}.{n % 1000 // 10}"
        for n in (runtime.runtimeGetVersion(), runtime.driverGetVersion())
    )
    yield "CUDA", f"{used}, on a driver for {offered}"
    for gpu in range(runtime.getDeviceCount()):
        card = runtime.getDeviceProperties(gpu)
        yield f"GPU {gpu}", f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB"
    provider = cudnn.find_provider()
    yield "cuDNN", f"none: {provider}" if isinstance(provider, str) else provider.name
    yield "Activations", f"NumPy on the CPU. On a GPU, for dense {np.dtype(config.dtype)}:"
    for mode in sorted(cudnn.MODES):
        yield f"  {mode}", _path(mode, cupy)
    yield "  the others", "our own kernels or CuPy's functions, because cuDNN does not have them"


def _path(mode: str, cupy: Any) -> str:
    policy = config.use_cudnn
    try:
        objection = cudnn.objection(mode, np.dtype(config.dtype), policy, cupy)
    except RuntimeError as error:
        return f"an error: {error}"
    if objection:
        return f"our own kernel, because {objection}"
    tried = " and cuDNN agreed with the CPU when tried" if policy == "auto" else ""
    return f"cuDNN, because config.use_cudnn is {policy!r}{tried}"
