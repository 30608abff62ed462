"""Batching rules for the steps that have no derivative: see ``functions/constants.py``."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minichain import functions as F
from minichain.core.variable import Variable, detached
from minichain.functions.constants import ArrayCall, as_constant, on_arrays
from minichain.functions.loss.accuracy import _accuracy
from minichain.functions.loss.softmax_cross_entropy import _targets
from minichain.functions.math.reduction import _first_place
from minichain.functions.operands import check_range
from minichain.functions.pooling.max_pooling import _winning_places
from minichain.functions.traced_numpy import Nested
from minichain.transforms.batching.application import Application
from minichain.transforms.batching.folding import example_starts, into_channels, into_first
from minichain.transforms.batching.rules import rule

_ELEMENTWISE = "astype around clip conj copy isclose nan_to_num round where".split()


@rule.register
def _array_call(node: ArrayCall, call: Application) -> Any:
    function = node.function
    if function in OWN_RULES:
        return OWN_RULES[function](call, *node.arguments(call.inputs))
    if isinstance(function, Nested) and function.__name__ not in _ELEMENTWISE:
        return lambda *inputs: _on_variables(function, node.arguments(map(detached, inputs)))
    # The others work element by element, but for an argument that names axes or a noise's shape.
    names = [] if isinstance(function, Nested) else _argument_names(function)
    others = dict(node.others)
    if "key" in names:
        position = names.index("shape")
        others[position] = (call.size, *others[position])
        return call.apply([call.given(0)], others=tuple(others.items()))
    if "axes" in names:
        position, rank = names.index("axes"), call.inputs[0].ndim
        others[position] = tuple(axis % rank + 1 for axis in others[position])
    rank = max(x.ndim for x in call.inputs)
    results = call.apply(call.all_whole(rank), others=tuple(others.items()))
    fits = [z.shape[1:] for z in results] == [y.shape for y in call.outputs]
    return results if fits else None


def _argument_names(function: Callable[..., Any]) -> list[str]:
    code = inspect.unwrap(function).__code__ if inspect.isfunction(function) else None
    return list(code.co_varnames[: code.co_argcount]) if code else []


def _on_variables(function: Nested, leaves: list[Any]) -> Any:
    """Make a NumPy call with Variables in the arrays' places, so that it applies nodes."""
    name = function.function
    if isinstance(name, str) and not hasattr(Variable, name):
        function = Nested(np.ravel if name == "flatten" else getattr(np, name), function.structure)
    elif name is operator.getitem:
        function = Nested(F.get_item, function.structure)
    return function(*leaves)


def _batched_targets(call: Application, labels: Any, class_weight: Any, *settings: Any) -> Any:
    shape, dtype, ignore, divisor = settings
    folded = (call.size * shape[0], *shape[1:])
    targets = on_arrays(_targets, into_first(call.whole(0)), None, folded, dtype, ignore, 1)
    chosen, weights, counted = call.like_outputs([*map(as_constant, targets)])
    if class_weight is not None:
        each = F.reshape(call.whole(1), (call.size, 1, shape[1], *(1,) * (len(shape) - 2)))
        weights = weights * F.cast(F.sum(F.where(chosen, each, 0), 2, keepdims=True), weights.dtype)
    if divisor is None:
        count = F.sum(F.cast(counted, weights.dtype), range(1, counted.ndim), keepdims=True)
        divisor = F.maximum(count, 1)
    return chosen, weights / divisor, counted


def _batched_accuracy(call: Application, y: Any, labels: Any, ignore_label: int | None) -> Any:
    def accuracy(y: Variable, labels: Variable) -> Variable:
        has_no_nan = F.reshape(F.sum(F.cast(y != y, np.float64), 1), labels.shape) == 0
        right = (F.reshape(F.argmax(y, 1), labels.shape) == labels) & has_no_nan
        counted = labels == labels if ignore_label is None else labels != ignore_label
        check_range(labels * (counted & (labels != -1)), y.shape[1], f"labels for scores {y.shape}")
        count = F.maximum(F.sum(F.cast(counted, np.float64)), 1)
        return F.sum(F.cast(right & counted, np.float64)) / count

    return accuracy


def _batched_first_place(call: Application, x: Any, method: str, axis: int | None) -> Any:
    if axis is None:
        return [getattr(F, method)(F.reshape(call.given(0), (call.size, math.prod(x.shape))), 1)]
    return [getattr(F, method)(call.given(0), axis % x.ndim + 1)]


def _batched_winning_places(call: Application, offsets: Any, window: Any) -> Any:
    places = as_constant(on_arrays(_winning_places, into_channels(call.given(0)), window))
    n, channels, *_ = offsets.shape
    return [call.like_outputs([places])[0] - example_starts(call, channels, n, window)]


OWN_RULES: dict[Any, Callable[..., Any]] = {
    _targets: _batched_targets,
    _accuracy: _batched_accuracy,
    _first_place: _batched_first_place,
    _winning_places: _batched_winning_places,
}
