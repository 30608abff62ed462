"""GPU kernels: declared beside the operations that use them, and built when first called.

Declaring one needs no CuPy. It enters ``REGISTRY``, through which the tests find and
compile every kernel. In a parameter list, ``T`` is the float type of the data, and
``A`` is the type to add up in: T, but at least float32.

Two habits keep a kernel right in float16 and for NaN. Both branches of ``?:`` are cast
to T. Comparisons are written out, because ``max(x, 0)`` would turn NaN into 0.
"""

from functools import cache
from typing import Any

from minichain.backend.arrays import get_array_module

REGISTRY: dict[str, "Kernel"] = {}


class Kernel:
    """The arguments of one of CuPy's kernel classes. Call it as one would call that kernel."""

    #: For the compiler.
    options: tuple[str, ...] = ()

    def __init__(self, kind: str, name: str, *arguments: str, preamble: str = "") -> None:
        self.kind, self.name, self.arguments, self.preamble = kind, name, arguments, preamble

    def __call__(self, *args: Any, **options: Any) -> Any:
        return build(self, get_array_module(*args))(*args, **options)


@cache
def build(kernel: Kernel, cupy: Any) -> Any:
    """Make CuPy's kernel object, once: it holds the compiled code for each dtype and GPU."""
    # The prefix keeps names such as tanh from clashing with CUDA's own functions.
    name = f"minichain_{kernel.name}"
    make = getattr(cupy, kernel.kind)
    return make(*kernel.arguments, name=name, preamble=kernel.preamble, options=kernel.options)


def formula(name: str, inputs: str, expression: str) -> Kernel:
    """Declare a kernel whose result is one expression of type T."""
    return elementwise(name, inputs, "T out", f"out = {expression}")


def elementwise(name: str, inputs: str, outputs: str, body: str, preamble: str = "") -> Kernel:
    """Declare a kernel that runs ``body`` for each element, whose flat index is ``i``."""
    return _registered(Kernel("ElementwiseKernel", name, inputs, outputs, body, preamble=preamble))


def summation(name: str, inputs: str, term: str) -> Kernel:
    """Declare a kernel that sums ``term`` along an axis, into an array of type A."""
    arguments = inputs, "A total", term, "a + b", "total = a", "0"
    return _registered(Kernel("ReductionKernel", name, *arguments))


def _registered(kernel: Kernel) -> Kernel:
    if REGISTRY.setdefault(kernel.name, kernel).arguments != kernel.arguments:
        raise ValueError(f"there already is another kernel named {kernel.name}")
    return kernel
