"""Reading from a graph how each parameter is used.

The weight of a Linear, a convolution or an embedding multiplies an input a at each of several
positions: words, pixels, or only one. If g is the gradient at the output there, an example's
gradient for the weight is the sum of g a^T over its positions. So one backward pass, which gives
g for the whole batch, holds the gradient of every example.

Both a and g are arranged as (groups, examples, positions, features). Only a grouped convolution
has more than one group.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.reduce import widened
from minichain.core.backprop import backpropagate, reachable
from minichain.core.observer import Observer
from minichain.core.variable import Variable, VariableNode, as_variable
from minichain.functions.activation.prelu import PReLU
from minichain.functions.array.broadcast import BroadcastTo
from minichain.functions.array.indexing import ARRAY, GetItem
from minichain.functions.array.reshape import Reshape
from minichain.functions.array.where import Mask
from minichain.functions.connection.convolution import Convolution2DFunction
from minichain.functions.connection.linear import LinearFunction

#: For each node, the functions that take it, each with the place among its inputs.
Takers: TypeAlias = dict[VariableNode, list[tuple[Any, int]]]


class InPlainSight(Observer):
    """Inside its block, ``F.forget`` leaves its layers in the graph."""

    sees_everything = True


class ParameterUse:
    """Any use at all. It takes the whole gradient at the parameter, as that of one example."""

    #: Whether K-FAC factors a parameter that is used in this way.
    is_factored = False
    groups = 1
    kind = "the input of some other function"

    def __init__(self, node: VariableNode) -> None:
        #: Where g is taken.
        self.node = node

    def inputs(self, examples: int) -> Array | None:
        """Return a, or None if it is the number 1 at each position."""
        return None

    def cotangents(self, gy: Array, examples: int) -> Array:
        """Return g, given the gradient at :attr:`node`."""
        return gy.reshape(1, examples, 1, -1)


class LayerUse(ParameterUse):
    is_factored = True

    def __init__(self, function: Any, groups: int = 1) -> None:
        super().__init__(function.outputs[0]())
        self.function, self.groups = function, groups

    def cotangents(self, gy: Array, examples: int) -> Array:
        if isinstance(self.function, Convolution2DFunction):
            return _by_pixel(gy.transpose(1, 2, 3, 0), self.groups, gy.shape[1], examples)
        return gy.reshape(1, examples, -1, gy.shape[-1])


class Bias(LayerUse):
    """Of a Linear or a convolution."""

    kind = "a bias"


class LinearWeight(LayerUse):
    kind = "a Linear's weight"

    def inputs(self, examples: int) -> Array:
        x = widened(self.function.retained_inputs[0])
        return x.reshape(1, examples, -1, x.shape[1])


class ConvolutionWeight(LayerUse):
    """A Linear that is applied to the patch under each window."""

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "a convolution's weight" + f" in {self.groups} groups" * (self.groups > 1)

    def inputs(self, examples: int) -> Array:
        x, window = widened(self.function.retained_inputs[0]), self.function.window
        patches = window.patches(window.padded(x))
        return _by_pixel(patches, self.groups, x.shape[1] * window.area, examples)


class EmbeddingTable(LayerUse):
    """A Linear whose inputs are one-hot, and are given by their IDs. Padding has the ID -1."""

    kind = "an embedding"

    def __init__(self, function: Any, takers: Takers) -> None:
        super().__init__(function)
        self.words = function.inputs[0].shape[0]
        self._ids = function.retained_inputs[1].astype("int64") % self.words
        (after, _), *others = takers[self.node] or [(None, 0)]
        if type(after) is Mask and not others:
            used = after.retained_inputs[1]
            if used.shape == (*self._ids.shape, 1):
                self._ids = get_array_module(used).where(used[..., 0], self._ids, -1)

    def inputs(self, examples: int) -> Array:
        return self._ids.reshape(1, examples, -1, 1)


class Entrywise(ParameterUse):
    """Each entry of the output depends on one entry of the parameter, as with a scale or a slope.

    Args:
        shape: The parameter's, as it is broadcast to the output's.
    """

    def __init__(self, function: Any, source: VariableNode, shape: tuple[int, ...]) -> None:
        super().__init__(function.outputs[0]())
        self._function, self._source = function, source
        self._slopes: Array = None
        shape = (1,) * (len(self.node.shape) - len(shape)) + shape
        self._axes = tuple(i + 1 for i, n in enumerate(shape) if n == 1)

    def cotangents(self, gy: Array, examples: int) -> Array:
        if self._slopes is None:
            self._slopes = self._find_slopes(get_array_module(gy))
        terms = (gy * self._slopes).reshape(examples, -1, *gy.shape[1:])
        return terms.sum(self._axes).reshape(1, examples, 1, -1)

    def _find_slopes(self, xp: Any) -> Array:
        """Return the derivative of each output entry, by a backward pass through backward."""
        u, source = Variable(xp.zeros(self.node.shape, self.node.dtype)), self._source
        before = self._function.serial - 1
        found = backpropagate([(self.node, u)], {source}, record=True, newer_than=before)
        ones = as_variable(xp.ones(source.shape, source.dtype))
        seeds = [(gx.node, ones) for gx in found.values()]
        slopes = backpropagate(seeds, {u.node}, record=False)
        return slopes[u.node].array if slopes else 0


def _by_pixel(array: Array, groups: int, features: int, examples: int) -> Array:
    """Arrange an array that holds the features, then the pixels, then the images."""
    images = array.shape[-1] // examples  # for each example
    array = array.reshape(groups, features // groups, -1, examples, images)
    return (
        array.swapaxes(3, 4).reshape(groups, features // groups, -1, examples).transpose(0, 3, 2, 1)
    )


def uses_of(outputs: Sequence[Variable], params: Sequence[Variable]) -> list[list[ParameterUse]]:
    """List the uses of each parameter on the way to the outputs."""
    takers: Takers = defaultdict(list)
    for y in outputs:
        takers[y.node].append((None, 0))
    for function in reachable([y.node for y in outputs])[0]:
        for index, node in enumerate(function.inputs):
            takers[node].append((function, index))
    return [list(_uses(x.node, x.node, takers)) if x.size else [] for x in params]


def _uses(node: VariableNode, param: VariableNode, takers: Takers) -> Iterator[ParameterUse]:
    """``node`` is the parameter, perhaps reshaped."""
    for function, index in takers[node]:
        kind, is_plain = type(function), node is param
        if function is None or len(function.outputs) != 1:
            yield ParameterUse(param)
        elif 0 in (output := function.outputs[0]()).shape:
            continue
        elif kind is Reshape:
            yield from _uses(output, param, takers)
        elif kind in (LinearFunction, Convolution2DFunction) and is_plain and index == 2:
            yield Bias(function)
        elif kind is LinearFunction and is_plain and index == 1:
            yield LinearWeight(function)
        elif kind is Convolution2DFunction and is_plain and index == 1:
            yield ConvolutionWeight(function, function.groups)
        elif kind is GetItem and is_plain and _looks_up_rows(function):
            yield EmbeddingTable(function, takers)
        elif (shape := _broadcast_shape(function, index)) is not None:
            yield Entrywise(function, node, shape)
        else:
            yield ParameterUse(param)


def _looks_up_rows(function: Any) -> bool:
    is_one_array = len(function.index) == 1 and function.index[0] is ARRAY
    table, *ids = function.inputs
    return is_one_array and len(table.shape) == 2 and ids[0].dtype.kind in "iu"


def _broadcast_shape(function: Any, index: int) -> tuple[int, ...] | None:
    """Return the shape in which an input is spread over the examples, if it is."""
    node, output = function.inputs[index], function.outputs[0]()
    if type(function) is PReLU and index == 1:
        shape = function.slope_shape
    elif function._kind == "elementwise" or type(function) is BroadcastTo:
        shape = node.shape
    else:
        return None
    is_spread = len(shape) < len(output.shape) or shape[:1] == (1,)
    return tuple(shape) if is_spread and function.inputs.count(node) == 1 else None
