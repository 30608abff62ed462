"""vmap: write a function for one example, and run it on a batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import describe, is_numeric_array
from minichain.backend.tree import flatten, unflatten
from minichain.core.access import unshared_variable
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.operands import constant, operands
from minichain.tracing.stand_ins import TracedArray
from minichain.transforms.batching import array_calls, folding, indexing  # noqa: F401  # more rules
from minichain.transforms.batching.batcher import Batcher
from minichain.transforms.batching.side_effects import Runs

_DIFFERS = "out_axes is None for a result that depends on the example"


def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, chunk_size: int | None = None
) -> "Vmap":
    """Return a function that applies f to each example of a batch, with no loop.

    f is written for one example. It may take gradients, also for Parameters that it closes
    over, which then get one for each example. The results and the side effects are those of a
    loop over the examples. Where that loop cannot be avoided,
    the result's ``fallback_reason`` says why.

    It loops over all of f if f:

    - reads a value that depends on the example, branches on one, or uses one as a boolean index;
    - calls ``backward()`` instead of :func:`grad`, or calls :func:`implicit` or :func:`cg`;
    - draws from ``np.random`` or from a generator of yours;
    - changes what the next example could see, such as a list, a counter or an LSTM's state;
    - reaches something that :func:`jit` could not check;
    - uses a FunctionNode that declares no kind.

    A node of yours with any kind but "elementwise" is looped over by itself. Otherwise f's Python
    runs on the first example only, and in a first call perhaps on the second, to compare the two.

    Each example gets its own noise from dropout and the like. A Variable that f stores or reports
    is the last example's. Updating batch normalization's statistics inside f is an error.

    Args:
        f: Takes and returns arrays and Variables, in tuples, lists and dicts.
        in_axes: The axis along which each positional argument holds the examples, or None for
            one that they share. An entry stands for everything nested at its place. Keyword
            arguments are mapped along axis 0.
        out_axes: Likewise, where each result is to hold them.
        chunk_size: The most examples to compute at once, to bound the memory.

    >>> w = minichain.Variable(np.array([1.0, 1.0]))
    >>> each = minichain.vmap(lambda x: minichain.grad([F.sum(w * x) ** 2], [w])[0])
    >>> each(np.array([[1.0, 0.0], [1.0, 2.0]]))
    variable([[ 2.,  0.],
              [ 6., 12.]])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function or a Link, not {type(f).__name__}")
    if chunk_size is not None and not (isinstance(chunk_size, int | np.integer) and chunk_size > 0):
        raise ValueError(f"chunk_size must be a positive integer or None, not {chunk_size!r}")
    return Vmap(f, in_axes, out_axes, chunk_size)


class Vmap:
    """A batched function, as :func:`vmap` returns.

    Attributes:
        fallback_reason: Why the latest call had to loop over the examples, or None.
    """

    _is_pure = False
    # What the latest call found f to reach, which the next one may only need to compare.
    _checked: Any = None

    def __init__(
        self, f: Callable[..., Any], in_axes: Any, out_axes: Any, chunk_size: int | None
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._name = f, getattr(f, "__name__", type(f).__name__)
        self._in_axes, self._out_axes, self._chunk_size = in_axes, out_axes, chunk_size
        self.fallback_reason: str | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return Vmap(self._f.__get__(instance), self._in_axes, self._out_axes, self._chunk_size)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        in_axes = tuple(self._in_axes) if isinstance(self._in_axes, list) else self._in_axes
        axes = _axis_of_each((in_axes, 0), (args, kwargs), "in_axes", "the arguments")
        batches = {i: _batch_first(leaves[i], a) for i, a in enumerate(axes) if a is not None}
        size = _common_size(batches)
        runs = Runs(self._f, (args, kwargs), list(batches), size, self._checked, self._is_pure)
        step, chunks = self._chunk_size or size or 1, []
        for start in range(0, size or 1, step):
            part = [x if step >= size else x[start : start + step] for x in batches.values()]
            batcher, results = runs.over(part)  # which calls f, under a Batcher if it can
            if batcher is not None:
                chunks.append(self._at_once(batcher, results[0], part))
            elif size:
                chunks.append(self._stacked(results, part))
            else:
                raise ValueError(f"vmap needs at least one example, since {self._name} {runs.why}")
        self._checked = runs.checked
        looped = next((chunk.reason for chunk in chunks if chunk.reason), None)
        reason = f"{runs.why}, so it runs once for each example" if runs.why else looped
        self.fallback_reason = reason and f"{self._name} {reason}"
        return self._joined(chunks)

    def __reduce__(self) -> Any:
        return Vmap, (self._f, self._in_axes, self._out_axes, self._chunk_size)

    def _at_once(self, batcher: Batcher, result: Any, batches: list[Variable]) -> "Chunk":
        values = []
        for y, axis in zip(flatten(result)[0], self._axes_of(result), strict=True):
            shadow = batcher.tag_of(y) if isinstance(y, Variable) else None
            if axis is None and shadow is not None:
                raise ValueError(_DIFFERS)
            if axis is not None and shadow is None:
                y = _as_result(y, batches)
                shadow = F.broadcast_to(y, (batcher.size, *y.shape))
            values.append(shadow)
        return Chunk(result, values, batcher.looped)

    def _stacked(self, results: list[Any], batches: list[Variable]) -> "Chunk":
        values = []
        leaves = zip(*(flatten(result)[0] for result in results), strict=True)
        for ys, axis in zip(leaves, self._axes_of(results[0]), strict=True):
            if axis is None and not all(y is ys[0] or np.array_equal(y, ys[0]) for y in ys):
                raise ValueError(_DIFFERS)
            values.append(None if axis is None else F.stack([_as_result(y, batches) for y in ys]))
        return Chunk(results[0], values, None)

    def _axes_of(self, result: Any) -> list[int | None]:
        return _axis_of_each(self._out_axes, result, "out_axes", "the result")

    def _joined(self, chunks: list["Chunk"]) -> Any:
        leaves, structure = flatten(chunks[0].result)
        taken: set[int] = set()
        for i, axis in enumerate(self._axes_of(chunks[0].result)):
            if axis is not None:
                parts = [chunk.values[i] for chunk in chunks]
                y = parts[0] if len(parts) == 1 else F.concat(parts, 0)
                y = unshared_variable(F.moveaxis(y, 0, axis) if axis else y, taken)
                is_plain = type(leaves[i]) is TracedArray or not isinstance(leaves[i], Variable)
                leaves[i] = constant(y, like=y) if is_plain else y
        return unflatten(structure, leaves)


class PureVmap(Vmap):
    """For minichain's own functions of one batch, which need no fingerprint."""

    _is_pure = True

    def __init__(self, f: Callable[..., Any]) -> None:
        super().__init__(f, 0, 0, None)


class Chunk(NamedTuple):
    #: What the function returned for the chunk's first example.
    result: Any
    #: For each leaf of that, its values for all the examples.
    values: list[Any]
    reason: str | None


def _axis_of_each(axes: Any, tree: Any, name: str, what: str) -> list[int | None]:
    """Give each leaf its axis. One number or None in ``axes`` stands for a whole subtree."""
    if axes is None or isinstance(axes, int | np.integer):
        return [None if leaf is None else axes for leaf in flatten(tree)[0]]  # type: ignore[misc]
    lists = (tuple, list)
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        pairs = [(axes[key], tree[key]) for key in tree]
    elif isinstance(axes, lists) and isinstance(tree, lists) and len(axes) == len(tree):
        pairs = list(zip(axes, tree, strict=True))
    else:
        found = type(tree).__name__
        found += f" of {len(tree)}" if isinstance(tree, (*lists, dict)) else ""
        raise ValueError(f"{name} has {axes!r} for a {found} in {what}. They must nest alike.")
    return [axis for part, item in pairs for axis in _axis_of_each(part, item, name, what)]


def _batch_first(x: Any, axis: int) -> Variable:
    if not (isinstance(x, Variable) or is_numeric_array(x)):
        raise TypeError(
            f"vmap cannot map over a {type(x).__name__}: give it in_axes=None, "
            "or pass the examples as one array"
        )
    (x,) = operands(x)
    if not -x.ndim <= axis < x.ndim:
        raise InvalidType(f"vmap cannot map over axis {axis} of an argument that is {describe(x)}")
    return F.moveaxis(x, axis, 0) if axis else x


def _common_size(batches: dict[int, Variable]) -> int:
    sizes = [len(x) for x in batches.values()]
    if not sizes:
        raise ValueError("vmap needs an argument to map over, but in_axes is None for them all")
    if len(set(sizes)) > 1:
        raise InvalidType(f"vmap got batches of different sizes along their in_axes: {sizes}")
    return sizes[0]


def _as_result(y: Any, batches: list[Variable]) -> Variable:
    if isinstance(y, int | float | np.generic):
        y = batches[0].xp.asarray(y)
    if not (isinstance(y, Variable) or is_numeric_array(y)):
        raise TypeError(f"vmap cannot stack a {type(y).__name__}: give it out_axes=None")
    return operands(y)[0]
