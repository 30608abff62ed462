"""The way to ``native/``, which few programs need, and which takes time to import."""

import numpy as np

from minichain.backend.device import load_cupy
from minichain.programs.program import Program


def fused(program: Program, as_kernels: bool = False) -> Program:
    """Turn a program's steps into C, or into kernels if it runs on a GPU or if asked to."""
    is_on_gpu = any(slot.on_gpu for slot in program.types)
    if is_on_gpu or as_kernels:
        from minichain.native.gpu import with_kernels

        return with_kernels(program, load_cupy() if is_on_gpu else np)
    from minichain.native.stretches import native

    return native(program)
