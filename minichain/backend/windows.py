"""Windows that slide over images: im2col and col2im.

Images are (batch, channel, height, width) to the caller. In memory the batch goes
last, so that each copy moves long contiguous runs even when the images are small.
Results are transposed views of such arrays. Elementwise operations keep that layout,
so a network pays for the transposition once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import Array, Shape, get_array_module, on_gpu
from minichain.backend.memory import contiguous, strided
from minichain.backend.reduce import accumulator

Pair = tuple[int, int]


def pair(value: Any, name: str, least: int = 1) -> Pair:
    """Read an argument that is one integer for both directions, or one for each."""
    both = tuple(value) if isinstance(value, (tuple, list, np.ndarray)) else (value, value)
    if len(both) != 2 or not all(isinstance(n, (int, np.integer)) and n >= least for n in both):
        raise ValueError(f"{name} must be one or two integers of at least {least}, got {value!r}")
    return int(both[0]), int(both[1])


class Window(NamedTuple):
    """How a window slides over images of one size. Each field is (vertical, horizontal)."""

    in_size: Pair
    out_size: Pair
    ksize: Pair
    stride: Pair
    pad: Pair
    dilate: Pair

    @classmethod
    def over(
        cls,
        shape: Shape,
        ksize: Any,
        stride: Any,
        pad: Any,
        dilate: Any = 1,
        cover_all: bool = False,
    ) -> "Window":
        """Slide over images of ``shape``. With ``cover_all``, a last window may overhang."""
        if len(shape) != 4:
            raise ValueError(f"images must be (batch, channels, height, width), got shape {shape}")
        size = shape[2], shape[3]
        ksize, stride = pair(ksize, "ksize"), pair(stride, "stride")
        pad, dilate = pair(pad, "pad", least=0), pair(dilate, "dilate")
        height, width = (
            (n + 2 * p - d * (k - 1) - 1 + (s - 1 if cover_all else 0)) // s + 1
            for n, k, s, p, d in zip(size, ksize, stride, pad, dilate, strict=True)
        )
        if height < 1 or width < 1:
            raise ValueError(
                f"a window of {ksize} with dilate {dilate} does not fit "
                f"images of shape {shape} with pad {pad}"
            )
        return cls(size, (height, width), ksize, stride, pad, dilate)

    @property
    def padded_size(self) -> Pair:
        """The size that holds the padded image and every window."""
        height, width = (
            max(n + p, (m - 1) * s + (k - 1) * d + 1)
            for n, m, k, s, p, d in zip(*self, strict=True)
        )
        return height, width

    def inside(self, padded: Array) -> Array:
        """View the real images within a padded, batch-last array."""
        (top, left), (height, width) = self.pad, self.in_size
        return batch_first(padded[:, top : top + height, left : left + width])

    def padded(self, x: Array, fill: float = 0) -> Array:
        """Return the images padded and contiguous, as (channel, height, width, batch)."""
        if self.padded_size == self.in_size and self.pad == (0, 0):
            return contiguous(batch_last(x))
        shape = x.shape[1], *self.padded_size, len(x)
        padded = get_array_module(x).full_like(x, fill, order="C", shape=shape)
        self.inside(padded)[...] = x
        return padded

    def patches(self, padded: Array) -> Array:
        """im2col, as a view of shape (channel, *ksize, *out_size, batch)."""
        channel, row, column, image = padded.strides
        (dy, dx), (sy, sx) = self.dilate, self.stride
        return strided(
            padded,
            (len(padded), *self.ksize, *self.out_size, padded.shape[3]),
            (channel, row * dy, column * dx, row * sy, column * sx, image),
        )

    @property
    def overlaps(self) -> bool:
        """Whether two windows may share a pixel."""
        sizes = zip(self.ksize, self.dilate, self.stride, strict=True)
        return any((k - 1) * d >= s for k, d, s in sizes)

    def zeros(self, gy: Array, channels: int) -> Array:
        """Return padded images in which each pixel can add up what its windows send back."""
        dtype = accumulator(gy.dtype, self.area) if self.overlaps else gy.dtype
        shape = channels, *self.padded_size, len(gy)
        return get_array_module(gy).zeros_like(gy, dtype, order="C", shape=shape)

    @property
    def area(self) -> int:
        return math.prod(self.ksize)


def add_patches(patches: Array, values: Array) -> None:
    """col2im: add ``values`` through a view from :meth:`Window.patches`."""
    # Windows overlap, so one += over the whole view would lose terms. add.at loses none, but only
    # generated code does it quickly. The entries for one offset within the window never overlap.
    if type(patches) is not np.ndarray and not on_gpu(patches):
        return np.add.at(patches, ..., values)  # type: ignore[arg-type]
    for i in range(patches.shape[1]):
        for j in range(patches.shape[2]):
            target = patches[:, i, j]
            target += values[:, i, j]


def batch_last(x: Array) -> Array:
    return x.transpose(1, 2, 3, 0)


def batch_first(x: Array) -> Array:
    return x.transpose(3, 0, 1, 2)
