"""From examples to batches. A data set is anything with ``len`` and integer indexing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.device import Device, get_device
from minichain.download import cached_download

__all__ = ["cached_download", "DatasetMixin", "concat_examples", "to_device"]


class DatasetMixin:
    """Adds slices and lists of indexes to a class with ``__len__`` and ``get_example``."""

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def get_example(self, i: int) -> Any:
        """Return example ``i``."""
        raise NotImplementedError(f"{type(self).__name__} must define get_example")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            index = range(len(self))[index]
        elif not isinstance(index, list) and getattr(index, "ndim", 0) == 0:
            return self.get_example(index)
        elif np.asarray(index).dtype == bool:
            index = np.arange(len(self))[index]
        return [self.get_example(i) for i in index]


def to_device(device: Device | int | str | None, x: Array) -> Array:
    """Return the array ``x`` on ``device``, or as it is if that is None."""
    return x if device is None else get_device(device).send(x)


def concat_examples(
    batch: Any, device: Device | int | str | None = None, padding: Any = None
) -> Any:
    """Stack examples into arrays whose first axis is the batch.

    Args:
        batch: A list of examples, or a whole data set. Tuples give a tuple of arrays,
            and dicts a dict.
        device: Where to send the result. None leaves it where the examples are.
        padding: What fills up examples smaller than the largest: one value, or a
            tuple or dict with one for each field.

    >>> minichain.dataset.concat_examples([([1, 2], 0), ([3], 1)], padding=-1)
    (array([[ 1,  2], [ 3, -1]]), array([0, 1]))
    """
    examples = [batch[i] for i in range(len(batch))]
    if not examples:
        raise ValueError("concat_examples got an empty batch")
    first = examples[0]
    if not isinstance(first, tuple | dict):
        return to_device(device, _stack(examples, padding))
    if any(len(example) != len(first) for example in examples):
        raise ValueError("the examples of a batch must all have the same number of fields")
    fields = {}
    for key in first if isinstance(first, dict) else range(len(first)):
        fill = padding[key] if isinstance(padding, tuple | dict) else padding
        fields[key] = to_device(device, _stack([example[key] for example in examples], fill))
    return fields if isinstance(first, dict) else tuple(fields.values())


def _stack(values: Sequence[Any], padding: Any) -> Array:
    xp = get_array_module(values[0])
    arrays = [xp.asarray(value) for value in values]
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1:
        return np.array(arrays) if xp is np else xp.stack(arrays)
    if padding is None or len({len(shape) for shape in shapes}) > 1:
        advice = ": pass padding= to fill them up" if padding is None else ""
        raise ValueError(f"examples of shapes {sorted(shapes)[:4]} cannot be stacked{advice}")
    # An empty list has no dtype of its own.
    dtype = np.result_type(*{array.dtype for array in arrays if array.size} or {arrays[0].dtype})
    if dtype.kind in "iub" and not float(padding).is_integer():
        raise ValueError(f"examples of dtype {dtype} cannot be padded with {padding}")
    stacked = xp.full((len(arrays), *map(max, *shapes)), padding, dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stacked
