"""Views as index arithmetic. To transpose, slice or broadcast moves no data.

The element (i, j) of a view lies at ``offset + i * strides[0] + j * strides[1]`` of its array.
That is NumPy's own model, but counted in elements and not in bytes.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from minichain.backend.arrays import Shape
from minichain.backend.memory import memory_order

#: Elements at equal distances: how many, and the stride.
Run: TypeAlias = tuple[int, int]


class View(NamedTuple):
    """A way to read the result of a primitive. An axis of length 1 has the stride 0."""

    array: Any
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, array: Any) -> "View":
        return cls(array, array.shape, dense_strides(array.shape))

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        return memory_order(self.strides)

    @property
    def is_flat(self) -> bool:
        """Whether it goes through its whole array, from the first element to the last."""
        is_dense = self.strides == dense_strides(self.shape) and not self.offset
        return is_dense and self.size == self.array.size

    @property
    def is_whole(self) -> bool:
        """Whether it has each element of its array once, in any order of the axes."""
        return self.transposed(self.order).is_flat

    def runs(self) -> list[Run]:
        """Describe it with as few axes as possible."""
        runs: list[Run] = []
        for length, stride in zip(self.shape, self.strides, strict=True):
            if runs and length > 1 and runs[-1][1] == length * stride:
                runs[-1] = runs[-1][0] * length, stride
            elif length > 1:
                runs.append((length, stride))
        return runs

    def with_axes(self, axes: Iterable[Run], shift: int = 0) -> "View":
        axes = [(length, stride if length > 1 else 0) for length, stride in axes]
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return View(self.array, shape, strides, self.offset + shift)

    def transposed(self, axes: Iterable[int]) -> "View":
        return self.with_axes((self.shape[i], self.strides[i]) for i in axes)

    def untransposed(self, axes: Sequence[int]) -> "View":
        return self.transposed(map(axes.index, range(len(axes))))

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        lead = len(shape) - len(self.shape)
        if lead < 0 or any(n not in (1, m) for n, m in zip(self.shape, shape[lead:], strict=True)):
            raise ValueError(f"{self.shape} does not broadcast to {shape}")
        return View(self.array, shape, (0,) * lead + self.strides, self.offset)

    def without_repeats(self) -> "View":
        """Undo broadcasting."""
        return self.with_axes((n if s else 1, s) for n, s in zip(self.shape, self.strides))  # noqa: B905

    def sliced(self, axis: int, part: slice) -> "View":
        axes, picked = [*zip(self.shape, self.strides, strict=True)], range(self.shape[axis])[part]
        axes[axis] = len(picked), picked.step * self.strides[axis]
        return self.with_axes(axes, picked.start * self.strides[axis] if picked else 0)

    def reshaped(self, shape: Shape) -> "View | None":
        """Return the same elements in another shape, or None if that takes a copy."""
        if not self.size:
            return View(self.array, shape, dense_strides(shape))
        axes = regrouped(self.runs(), shape)
        if axes is None or any(len(runs) > 1 for runs in axes):
            return None
        return self.with_axes(runs[0] if runs else (1, 0) for runs in axes)


def dense_strides(shape: Shape) -> Shape:
    """Return the strides of an array in C order."""
    return tuple(math.prod(shape[i + 1 :]) if n > 1 else 0 for i, n in enumerate(shape))


def regrouped(runs: Sequence[Run], shape: Shape) -> list[list[Run]] | None:
    """Share runs out among the axes of a shape, or return None if their lengths do not divide.

    >>> from minichain.native.views import regrouped
    >>> regrouped([(2, 100), (6, 1)], (4, 3))
    [[(2, 100), (2, 3)], [(3, 1)]]
    """
    left, axes = list(runs), list[list[Run]]()
    for length in reversed(shape):
        axes.insert(0, [])
        while length > 1:
            count, stride = left.pop()
            if count > length and count % length == 0:
                left.append((count // length, stride * length))
                count = length
            elif length % count:
                return None
            axes[0].insert(0, (count, stride))
            length //= count
    return axes
