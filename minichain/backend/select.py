"""Choosing between arrays element by element, without branches.

``np.where`` branches, and is several times slower on a mask that the processor cannot
predict. Multiplying by the mask is fast, but turns 0 * inf into NaN. Multiplying the
*bits*, viewed as integers, is both fast and exact.
"""

import numpy as np

from minichain.backend.arrays import Array, get_array_module, on_gpu

BITS = {np.dtype(f"f{size}"): np.dtype(f"i{size}") for size in (2, 4, 8)}


def has_nan(*arrays: Array) -> bool:
    """Whether any element is NaN. On a GPU this waits for the answer, once."""
    on_device = []
    for array in arrays:
        if type(array) is not np.ndarray:
            if on_gpu(array):
                on_device.append((array != array).any())
            elif (array != array).any():
                return True
        elif array.size:
            # A sum of squares is NaN only if a term is, and BLAS finds it faster than isnan.
            flat = array if array.flags.c_contiguous else array.ravel("K")
            if (total := np.vdot(flat, flat)) != total:
                return True
    return len(on_device) > 0 and bool(get_array_module(*on_device).stack(on_device).any())


def keep(values: Array, mask: Array) -> Array:
    """Return ``values`` where the boolean ``mask`` holds, and exactly 0 elsewhere."""
    bits = BITS.get(values.dtype)
    if bits is None or type(values) is not np.ndarray:
        return get_array_module(values).where(mask, values, values.dtype.type(0))
    return (values.view(bits) * mask).view(values.dtype)


def select(mask: Array, a: Array, b: Array) -> Array:
    """Return ``a`` where the boolean ``mask`` holds and ``b`` elsewhere; both have one dtype."""
    bits = BITS.get(a.dtype)
    if bits is None or type(mask) is not np.ndarray:
        return get_array_module(mask, a, b).where(mask, a, b)
    chosen = (a.view(bits) ^ b.view(bits)) * mask
    chosen ^= b.view(bits)
    return chosen.view(a.dtype)
