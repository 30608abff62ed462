"""How arrays sit in memory: sharing, the CPU's caches, and malloc."""

import hashlib
from collections.abc import Iterator

import numpy as np

from minichain.backend.arrays import Array, Shape, get_array_module, on_gpu
from minichain.backend.device import beside

# A few temporaries of this size fit the second-level cache of any recent CPU.
_BLOCK_BYTES = 2**18


def in_blocks(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """Yield matching views of arrays that broadcast to the first one.

    A formula of several passes runs faster on one cache-sized block after another than
    on whole arrays. Arrays that are small or on a GPU come whole.
    """
    first = arrays[0]
    if first.nbytes <= _BLOCK_BYTES or type(first) is not np.ndarray:
        yield arrays
        return
    # Counted from the right, as broadcasting does; the outermost axis in memory.
    axis = max(range(-first.ndim, 0), key=lambda i: abs(first.strides[i]) * (first.shape[i] > 1))
    length, after = first.shape[axis], (slice(None),) * (-axis - 1)
    step = max(1, length * _BLOCK_BYTES // first.nbytes)
    is_cut = [array.ndim >= -axis and array.shape[axis] > 1 for array in arrays]
    # NumPy copies a broadcast operand into a buffer, to lengthen its inner loop. For runs
    # of hundreds that costs more than it saves. errstate restores the size afterwards.
    with np.errstate():
        np.setbufsize(1024)
        for start in range(0, length, step):
            block = (..., slice(start, start + step), *after)
            yield tuple(a[block] if cut else a for a, cut in zip(arrays, is_cut, strict=True))


def broadcast(array: Array, shape: Shape) -> Array:
    """Return ``xp.broadcast_to(array, shape)``, which for NumPy is slow to set up."""
    lead = len(shape) - array.ndim
    is_easy = type(array) is np.ndarray and array.flags.c_contiguous and array.size and lead >= 0
    if not is_easy or shape[lead:] != array.shape:
        return get_array_module(array).broadcast_to(array, shape)
    view = np.ndarray(shape, array.dtype, array, 0, (0,) * lead + array.strides)
    view.flags.writeable = False
    return view


def strided(array: Array, shape: Shape, strides: Shape) -> Array:
    """Do ``as_strided``, which NumPy does not hand to other kinds of array as it does the rest."""
    if hasattr(array, "as_strided"):
        return array.as_strided(shape, strides)
    return get_array_module(array).lib.stride_tricks.as_strided(array, shape, strides)


def contiguous(array: Array) -> Array:
    """Return an array in C order, copied only if it is not."""
    return array.astype(array.dtype, order="C", copy=False)


def memory_order(strides: Shape) -> Shape:
    """List the axes, outermost in memory first. An axis of stride 0 keeps its place."""
    moving = iter(sorted((i for i, s in enumerate(strides) if s), key=lambda i: -abs(strides[i])))
    return tuple(next(moving) if stride else i for i, stride in enumerate(strides))


def without_repeats(array: Array) -> Array:
    """Undo broadcasting: give length 1 to each axis along which an array only repeats."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def memory_id(array: Array) -> int:
    """Return a number that views of the same memory have in common."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array)


def memory_size(array: Array) -> int:
    """Return the bytes that an array keeps alive: for a view, those of the whole array."""
    size = array.nbytes
    while (array := getattr(array, "base", None)) is not None:
        size = getattr(array, "nbytes", size)
    return size


def bytes_of(array: Array) -> Array:
    """Return an array's elements as one row of bytes."""
    return get_array_module(array).ascontiguousarray(array).ravel().view(np.uint8)


def copy_of(array: Array) -> Array:
    """Copy an array in its own layout, but not the repeats of a broadcast one."""
    if 0 not in array.strides or not array.size:
        return full_copy(array)
    return get_array_module(array).broadcast_to(full_copy(without_repeats(array)), array.shape)


def full_copy(array: Array) -> Array:
    """Copy an array in its own layout, and on its own GPU."""
    if type(array) is np.ndarray:
        return array.copy("K")
    with beside(array):
        return array.copy(order="K")


def same_bytes(a: Array, b: Array) -> bool:
    """Whether two arrays are alike to the last bit. Unlike ==, this can compare NaNs."""
    if a is b:
        return True
    if a.shape != b.shape or a.dtype != b.dtype or on_gpu(a) != on_gpu(b):
        return False
    if a.nbytes <= 2**14 and not on_gpu(a):
        return a.tobytes() == b.tobytes()
    if [*map(bool, a.strides)] == [*map(bool, b.strides)]:
        a, b = without_repeats(a), without_repeats(b)
    if a.itemsize not in (1, 2, 4, 8) or a.dtype.hasobject:
        a, b = bytes_of(a), bytes_of(b)
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())


def digest(array: Array) -> bytes:
    """Return a few bytes that no other array has, for where a copy would take too much memory."""
    found = hashlib.sha1(f"{array.shape} {array.dtype.str}".encode(), usedforsecurity=False)
    if type(array) is np.ndarray and array.flags.c_contiguous:
        found.update(array.data)
        return found.digest()
    rows = array.reshape(1) if not array.ndim else array
    step = max(1, 2**22 * len(rows) // max(1, array.nbytes))
    for start in range(0, len(rows), step):
        block = bytes_of(rows[start : start + step])
        found.update(block.get() if on_gpu(block) else block)
    return found.digest()


def claim(array: Array, taken: set[int]) -> bool:
    """Add an array's memory to ``taken``, if it is as good as new: unshared, dense and writable."""
    memory, flags = memory_id(array), array.flags
    if memory in taken or not (flags.c_contiguous and getattr(flags, "writeable", True)):
        return False
    taken.add(memory)
    return True


def keep_freed_memory() -> None:
    """Have glibc's malloc reuse freed memory, rather than return it to the system at once.

    Otherwise each pass faults in every page of its temporaries anew, which can take a
    third of its time. malloc adapts by itself to the largest block freed so far, up to
    32 MiB, and then keeps up to twice that. So freeing one untouched block is enough. It
    takes microseconds, and with another allocator it does nothing.
    """
    np.empty(31 * 2**20, np.uint8)


keep_freed_memory()
