"""The gradient of each example, from backward passes through the graph of a whole batch.

The sum of their squares is the exact diagonal of a Gauss-Newton or Fisher matrix.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.device import to_cpu
from minichain.backend.reduce import added_at, widened
from minichain.core.variable import Variable, variable_at
from minichain.curvature.data.graphs import Graphs
from minichain.curvature.per_example.parameter_uses import (
    EmbeddingTable,
    Entrywise,
    InPlainSight,
    ParameterUse,
    uses_of,
)
from minichain.curvature.per_example.roots import Columns
from minichain.curvature.per_example.rows import Rows, agree, divides
from minichain.curvature.term import Factor, Replaying
from minichain.tracing.repeating import interruptible

# The examples' gradients for one weight are formed a few at a time, up to this many numbers.
_ELEMENTS = 2**20
# Fewer passes than this do not repay recording them.
_WORTH_REPLAYING = 32


@interruptible
def squared_gradients(graphs: Graphs, progress: bool) -> Array:
    """Return the diagonal of a sum of g g^T, from one more pass through the data."""
    layout, first, total = graphs.layout, graphs.first_pass, None
    graphs.point.verify(wait=True)
    with graphs.bar("diagonal", progress) as bar, first.repeating():
        for term, weight in first.terms(InPlainSight()):
            outputs, root = term.outer_products()  # type: ignore[misc]
            params, replay = layout.variables, graphs.loss.replay
            gradients = ExampleGradients(outputs, root.rows, params, root.width, replay)
            total = layout.added(total, weight, gradients.squares(root.columns()))
            del term, outputs, root, gradients  # before the next batch is built
            bar.step()
    return graphs.total(total)


class Layer:
    """All the uses of one parameter in a batch. Further uses count as further positions."""

    def __init__(self, param: Variable, uses: Sequence[ParameterUse], examples: int) -> None:
        self.param, self.all_uses = param, uses
        self.is_factored = uses[0].is_factored and len({use.kind for use in uses}) == 1
        self.is_embedding = self.is_factored and isinstance(uses[0], EmbeddingTable)
        is_known = self.is_factored or all(isinstance(use, Entrywise) for use in uses)
        is_cut = is_known and all(divides(examples, use.node.shape) for use in uses)
        #: 1 where a pass cannot tell the examples apart, and so must hold only one of them.
        self.examples = examples if is_cut else 1
        self.uses = uses if self.is_factored or self.examples > 1 else [ParameterUse(param.node)]
        #: Layers that have this in common have the same cotangents.
        self.place = (self.examples, *((use.node, use.groups) for use in self.uses))

    def inputs(self) -> Array | None:
        return _joined([use.inputs(self.examples) for use in self.uses])

    def cotangents(self, gradients: dict[Any, Array]) -> Array:
        parts = []
        for use in self.uses:
            gy = gradients[use.node]
            gy = self.param.xp.zeros(use.node.shape, use.node.dtype) if gy is None else gy
            parts.append(use.cotangents(widened(gy), self.examples))
        return _joined(parts)


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    return get_array_module(*parts).concatenate(parts, axis=2)


class ExampleGradients:
    """One batch's layers, by the index of their parameter. An unused parameter has none.

    Args:
        passes: About how many cotangents will be sent back.
        replay: How to repeat them, if they are many.
        are_random: Whether those are random. The products between two examples' gradients are
            then zero on average, so no example needs a pass of its own.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        rows: Rows,
        params: Sequence[Variable],
        passes: int,
        replay: Replaying,
        are_random: bool = False,
    ) -> None:
        self._outputs, self.rows, self._passes, self.are_random = outputs, rows, passes, are_random
        self._count, self._is_tested, self._replay = len(params), False, replay
        uses = uses_of(outputs, params)
        self.layers = {i: Layer(params[i], own, rows.count) for i, own in enumerate(uses) if own}

    def tell_examples_apart(self) -> None:
        """Test the guess that each layer holds the examples in order, and apart from each other.

        Batch normalization mixes them, and all of them share one table of positions.
        """
        rows, apart = self.rows, {i: x for i, x in self.layers.items() if x.examples > 1}
        if self._is_tested or not apart:
            return
        back, u, scales = self._backward(apart, 0), rows.probe(), rows.scales()
        plain, scaled = back(u), back(scales * u)
        verdicts: dict[Any, bool] = {}
        for i, layer in apart.items():
            if (key := layer.place if layer.is_factored else i) not in verdicts:
                expected = scales[..., None] * layer.cotangents(plain)
                verdicts[key] = agree(expected, layer.cotangents(scaled), rows.eps ** (2 / 3))
            if not verdicts[key]:
                self.layers[i] = Layer(layer.param, layer.all_uses, 1)
        self._is_tested = True

    def cotangents(
        self, columns: Columns, skip: Container[int] = ()
    ) -> Iterator[tuple[int, int, Array]]:
        """Send each column back. Yield each parameter's index, the column's sign, and its g."""
        rows, passes = self.rows, self._passes
        layers = {i: layer for i, layer in self.layers.items() if i not in skip}
        most = 1 if self.are_random else rows.count
        mixed = {i: layer for i, layer in layers.items() if layer.examples < most}
        together = {i: layer for i, layer in layers.items() if i not in mixed}
        back = self._backward(together, passes)
        back_alone = self._backward(mixed, passes * rows.count)
        for sign, column in columns:
            gradients = back(column) if together else {}
            yield from ((i, sign, layer.cotangents(gradients)) for i, layer in together.items())
            for example in np.flatnonzero(to_cpu(column.any(axis=1))) if mixed else ():
                alone = rows.xp.zeros_like(column)
                alone[example] = column[example]
                gradients = back_alone(alone)
                yield from ((i, sign, layer.cotangents(gradients)) for i, layer in mixed.items())

    def squares(self, columns: Columns, bases: Sequence[Any] = ()) -> list[Array]:
        """Return the sum of the squared gradients of each parameter, each in its basis."""
        self.tell_examples_apart()
        sums = {i: Squares(x, *(bases[i] if bases else ())) for i, x in self.layers.items()}
        for i, sign, g in self.cotangents(columns):
            sums[i].add(sign, g)
        return [sums[i].total() if i in sums else None for i in range(self._count)]

    def _backward(self, layers: dict[int, Layer], passes: int) -> Any:
        nodes = list({use.node: None for layer in layers.values() for use in layer.uses})
        targets = [variable_at(node, None) for node in nodes]
        factor = Factor(self._outputs, targets, passes >= _WORTH_REPLAYING and self._replay)
        return lambda column: dict(zip(nodes, factor(self.rows.split(column)), strict=True))


class Squares:
    """Adds up the squared entries of ``left.T @ gradient @ right``, for each example's gradient."""

    def __init__(self, layer: Layer, left: Array = None, right: Array = None) -> None:
        self._layer, self._xp, self._sum = layer, layer.param.xp, 0
        self._a: Array = layer.inputs()
        self._basis = right if layer.is_embedding else left
        if layer.is_embedding:
            # An example's gradient has a row for each ID that it holds, however often.
            ids = to_cpu(self._a)[0, :, :, 0].clip(0)  # padding has no gradient
            pairs = ids * len(ids) + np.arange(len(ids))[:, None]
            pairs, places = np.unique(pairs.ravel(), return_inverse=True)
            self._ids, self._places = map(self._xp.asarray, (pairs // len(ids), places))
        elif self._a is not None:
            self._a = self._turned(self._a, right)

    def add(self, sign: int, g: Array) -> None:
        xp, a = self._xp, self._a
        if self._layer.is_embedding:
            g = self._turned(g, self._basis).reshape(-1, g.shape[3])
            rows = xp.zeros((len(self._ids), g.shape[1]), g.dtype)
            squares = added_at(rows, self._places, g, a.shape[2]) ** 2
        elif a is None:
            squares = (self._turned(g.sum(2, keepdims=True), self._basis) ** 2).sum((1, 2))
        elif a.shape[2] == 1:
            squares = self._turned(g, self._basis)[:, :, 0] ** 2  # (g a^T)^2 is g^2 (a^2)^T
        else:
            squares, g = 0, self._turned(g, self._basis).swapaxes(2, 3)
            step = max(1, _ELEMENTS // self._layer.param.size)
            for i in range(0, a.shape[1], step):
                gradients = g[:, i : i + step] @ a[:, i : i + step]
                squares = squares + xp.einsum("gnij,gnij->gij", gradients, gradients)
        self._sum = self._sum + squares if sign > 0 else self._sum - squares

    def total(self) -> Array:
        """Return the sum, in the parameter's shape."""
        param, total = self._layer.param, self._sum
        if isinstance(total, int):  # no column was sent back
            return self._xp.zeros(param.shape, np.result_type(np.float32, param.dtype))
        if self._layer.is_embedding:
            table = self._xp.zeros(param.shape, total.dtype)
            total = added_at(table, self._ids, total, self._a.shape[1])
        elif self._a is not None and self._a.shape[2] == 1:
            total = total.swapaxes(1, 2) @ self._a[:, :, 0] ** 2
        return total.reshape(param.shape)

    def _turned(self, x: Array, basis: Array) -> Array:
        """Return the features in the basis, each example's together in memory."""
        x = self._xp.ascontiguousarray(x)
        return x if basis is None else (x.reshape(len(x), -1, x.shape[3]) @ basis).reshape(x.shape)
