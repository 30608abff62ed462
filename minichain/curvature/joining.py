"""The ways in which two batches might be put together as one, the likeliest first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product
from typing import Any, TypeAlias

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import get_array_module
from minichain.backend.tree import flatten, unflatten
from minichain.core.variable import Variable
from minichain.curvature.batches import Batch

#: Makes one joined value. Most are never needed.
Way: TypeAlias = Callable[[], Any]

_MOST_WAYS = 32


def joins(a: Batch, b: Batch) -> Iterator[Batch]:
    """Yield batches that may hold the examples of both. Only the loss can tell which one does."""
    fields = _each([*a.args, a.kwargs], [*b.args, b.kwargs], a, _MOST_WAYS)
    for way in fields:
        with suppress(TypeError, ValueError):
            *args, kwargs = way()
            yield Batch(tuple(args), kwargs)


def differ_in_form(a: Batch, b: Batch) -> bool:
    """Whether the batches differ in more than their examples and how many those are."""

    def form(batch: Batch) -> set[Any]:
        leaves = flatten([batch.args, batch.kwargs])[0]
        return {x if np.isscalar(x) else getattr(x, "shape", ())[1:] for x in leaves}

    return form(a) != form(b)


def copied(batch: Batch) -> Batch:
    """Return a batch that stays as it is when a loader refills its buffers."""
    leaves, structure = flatten(batch)
    return unflatten(structure, [x.copy() if hasattr(x, "strides") else x for x in leaves])


def _ways(a: Any, b: Any, batch: Batch) -> list[Way]:
    """List the ways to join one field. ``batch`` is the one that ``a`` is part of."""
    if isinstance(a, Mapping):
        if not isinstance(b, Mapping) or a.keys() != b.keys():
            return []
        ways = _each([*a.values()], [b[key] for key in a], batch, _MOST_WAYS)
        return [partial(lambda way: dict(zip(a, way(), strict=True)), way) for way in ways]
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        make = getattr(a, "_make", type(a))
        fields: list[Way] = [partial(lambda way: make(way()), x) for x in _each(a, b, batch, 4)]
        examples: list[Way] = [lambda: make([*a, *b])]
        return examples + fields if batch.holds_examples(a) else fields + examples
    same: list[Way] = [lambda: a] if _are_equal(a, b) else []
    if not (getattr(a, "ndim", 0) and a.ndim == getattr(b, "ndim", 0)):
        # A number is a setting, or else tells how much the batch holds.
        is_count = isinstance(a, int | float | np.number) and (not same or a == batch.examples())
        return [lambda: a + b] * is_count + same
    differing = {i for i, n in enumerate(a.shape) if n != b.shape[i]}
    axes = [i for i in range(min(a.ndim, 2)) if differing <= {i}]
    along: list[Way] = [partial(_concatenate, a, b, axis) for axis in axes]
    return along if len(a) == batch.examples() else same + along


def _each(a: Sequence[Any], b: Sequence[Any], batch: Batch, most: int) -> list[Way]:
    """List the ways to join each item with the one in the same place."""
    if len(a) != len(b):
        return []
    choices = product(*(_ways(x, y, batch) for x, y in zip(a, b, strict=True)))
    return [partial(lambda ways: [way() for way in ways], x) for x in islice(choices, most)]


def _concatenate(a: Any, b: Any, axis: int) -> Any:
    if isinstance(a, Variable):
        return F.concat([a, b], axis)
    return get_array_module(a).concatenate([a, b], axis)


def _are_equal(a: Any, b: Any) -> bool:
    with suppress(TypeError, ValueError):
        return a is b or (np.shape(a) == np.shape(b) and bool(np.all(a == b)))
    return False
