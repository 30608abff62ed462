"""Batching rules for reading and adding at indices."""

from typing import Any

import numpy as np

from minichain import functions as F
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.indexing import ARRAY, GetItem, Index, ScatterAdd
from minichain.transforms.batching.application import Application
from minichain.transforms.batching.rules import rule


@rule.register
def _get_item(node: GetItem, call: Application) -> Any:
    index, arrays, order = _with_batch(node.index, call, 1, call.shadows[0] is not None)
    (picked,) = call.apply([call.given(0), *arrays], index=index)
    return [picked if order == sorted(order) else F.transpose(picked, order)]


@rule.register
def _scatter_add(node: ScatterAdd, call: Application) -> Any:
    index, arrays, order = _with_batch(node.index, call, 2, True)
    addends = F.transpose(call.whole(1, len(order) - 1), np.argsort(order).tolist())
    return call.apply([call.whole(0), addends, *arrays], index=index)


def _with_batch(
    index: Index, call: Application, first: int, is_batched: bool
) -> tuple[Index, list[Variable], list[int]]:
    """Return the index for a whole batch, its arrays, and how to transpose what it picks.

    NumPy joins the axes of all index arrays into one block. That stands where the arrays
    did if they are neighbours in the index, and otherwise first.
    """
    places, arrays = range(first, len(call.inputs)), call.inputs[first:]
    block = max((1 if a.dtype == bool else a.ndim for a in arrays), default=0)
    used = sum(a.ndim if a.dtype == bool else 1 for a in arrays)
    used += sum(part is not ARRAY and part is not None and part is not ... for part in index)
    skipped = call.inputs[0].ndim - used
    rank = block + skipped + sum(part is None or isinstance(part, slice) for part in index)
    joined = [i for i, p in enumerate(index) if not (p is None or p is ... or type(p) is slice)]
    together = not arrays or joined[-1] - joined[0] < len(joined)
    before = index[: joined[0]] if arrays and together else ()
    start = sum(skipped if part is ... else 1 for part in before)

    axes = list(range(rank + 1))
    if all(call.shadows[i] is None for i in places):
        axes.insert(0, axes.pop(0 if together else block))
        return (slice(None), *index), [*map(call.given, places)], axes
    given = [call.given(i) if call.shadows[i] is None else call.given(i, block) for i in places]
    if not is_batched:
        axes.insert(0, axes.pop(start))
        return index, given, axes
    examples = call.inputs[0].xp.arange(call.size).reshape(-1, *(1,) * block)
    rest = axes[block + 1 :]
    order = [0, *rest[:start], *axes[1 : block + 1], *rest[start:]]
    return (ARRAY, *index), [as_variable(examples), *given], order
