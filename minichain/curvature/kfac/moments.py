"""The sums over the data that make K-FAC's two factors.

For each layer, A is the mean of a a^T over its inputs a. B is the sum of g g^T, where g is what
arrives at the layer's output when a column of S is sent back from the model's outputs. S is the
*root*: S S^T is the loss's Hessian in those outputs.

``_add_outputs`` and ``_add_inputs`` make the two sums. The rest is for ignored examples, biases,
embeddings and the layers that are refused.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.device import to_cpu
from minichain.core.variable import Variable
from minichain.curvature.data.batches import Batch
from minichain.curvature.data.graphs import Graphs
from minichain.curvature.data.loss import MEMORY_BUDGET
from minichain.curvature.data.model_pass import ModelPass
from minichain.curvature.kfac.kronecker import Kronecker, is_finite
from minichain.curvature.layout import FlatLayout
from minichain.curvature.per_example.gradients import ExampleGradients, Layer, Squares
from minichain.curvature.per_example.parameter_uses import EmbeddingTable
from minichain.curvature.per_example.roots import Columns, Draws, Root, require_convex, root_of
from minichain.curvature.term import Factor, Replaying, Term, arrays_of


class Moments:
    """For each layer, the sums of a a^T and of g g^T. For any other parameter, its diagonal."""

    def __init__(self, layout: FlatLayout, allow_tied: bool, memory_budget: float) -> None:
        self._most_bytes = max(memory_budget, MEMORY_BUDGET)
        self._layout, self._allow_tied = layout, allow_tied
        self.clear()

    def clear(self) -> None:
        #: By the parameter's index, and then by "inputs", "positions", "outputs" or "diagonal".
        self._sums: dict[tuple[int, str], Any] = defaultdict(int)
        #: Each parameter's index, with each kind of use that it has.
        self._kinds: set[tuple[int, str]] = set()

    def add(self, term: Term, batch: Batch, size: int) -> None:
        """Add one batch to the sums."""
        (backward,) = cast(list[LayerwiseBackward], term.factors)
        gradients = backward.gradients
        for i, layer in gradients.layers.items():
            self._note_kind(i, layer)
            self._require_room(i, layer)
        # An example that the loss ignores has no slope and no curvature, and must not count.
        counts = gradients.rows.join(arrays_of(term.slopes)).any(axis=1)
        are_factored = all(layer.is_factored for layer in gradients.layers.values())
        if not (gradients.are_random and are_factored and to_cpu(counts.all())):
            gradients.tell_examples_apart()

        def columns() -> Columns:
            for sign, column in backward.columns():
                counts[...] |= column.any(axis=1)
                yield sign, column

        self._add_outputs(gradients, columns(), size)
        for i, layer in gradients.layers.items():
            if layer.is_factored:
                self._add_inputs(i, layer, to_cpu(counts))

    def _add_outputs(self, gradients: ExampleGradients, columns: Columns, size: int) -> None:
        """Send each column back. Add g g^T for a layer, and squares for any other parameter."""
        layers = gradients.layers
        squares = {i: Squares(layer) for i, layer in layers.items() if not layer.is_factored}
        # A weight and its bias have the same g, so only the first at each place adds it up.
        first: dict[Any, int] = {}
        source = {i: first.setdefault(x.place, i) for i, x in layers.items() if x.is_factored}
        outputs: dict[int, Any] = defaultdict(int)
        for i, sign, g in gradients.cotangents(columns, skip={i for i in source if source[i] != i}):
            if i in squares:
                squares[i].add(sign, g)
            else:
                outputs[i] += _gram(g)
        for i, each in squares.items():
            self._sums[i, "diagonal"] += size * each.total().reshape(1, -1)
        for i in source:
            if source[i] in outputs:
                self._sums[i, "outputs"] += size * outputs[source[i]]

    def _add_inputs(self, i: int, layer: Layer, counts: np.ndarray) -> None:
        """Add a a^T for the examples that count. A bias has no a."""
        xp = self._layout.xp
        if (a := layer.inputs()) is None:
            return
        if layer.examples != len(counts):
            counts = np.array([counts.any()])
        if not counts.all():
            a = a[:, xp.asarray(np.flatnonzero(counts))]
        if layer.is_embedding:
            ids = to_cpu(a).ravel()
            positions = int((ids >= 0).sum())
            total = np.bincount(ids[ids >= 0], minlength=len(layer.param))
            total = xp.asarray(total.astype(self._layout.dtype)[None])
        else:
            positions, total = a.shape[1] * a.shape[2], _gram(a)
        self._sums[i, "inputs"] += total
        self._sums[i, "positions"] += xp.full(1, positions)

    def blocks(self, graphs: Graphs) -> list[Kronecker]:
        """Once the pass is over, turn the sums into a block for each parameter."""
        layout, xp, sums = self._layout, self._layout.xp, graphs.totals(self._sums)
        kinds = set(graphs.loss.from_all_shards("comparing layers", [*self._kinds]))
        self._require_one_kind(kinds)
        blocks, one = list[Kronecker](), xp.ones((1, 1), layout.dtype)
        for i, x in enumerate(layout.variables):
            B = sums.get((i, "outputs"), sums.get((i, "diagonal")))
            B = xp.zeros((1, x.size), layout.dtype) if B is None else B / graphs.first_pass.divisor
            A = one
            if B.ndim == 3 and (i, "inputs") in sums:
                A = sums[i, "inputs"] / sums[i, "positions"].clip(1)
            if blocks and B.shape == blocks[-1].left.shape and to_cpu((blocks[-1].left == B).all()):
                B = blocks[-1].left  # a bias shares its weight's
            is_embedding = B.ndim == 3 and (i, EmbeddingTable.kind) in kinds
            blocks.append(Kronecker(A, B) if is_embedding else Kronecker(B, A))
            if not is_finite(blocks[-1]):
                raise FloatingPointError(f"The factors of {layout.names[i]} are infinite or NaN.")
        return blocks

    # Layers that K-FAC refuses

    def _note_kind(self, i: int, layer: Layer) -> None:
        name = self._layout.names[i]
        self._kinds.update((i, use.kind) for use in layer.all_uses)
        self._require_one_kind(self._kinds)
        if layer.is_factored and len(layer.uses) > 1 and not self._allow_tied:
            raise ValueError(
                f"{name} is tied: one forward pass uses it {len(layer.uses)} times. To count each "
                "use as a further position, as for the steps of an RNN, pass allow_tied=True."
            )

    def _require_room(self, i: int, layer: Layer) -> None:
        if not layer.is_factored:
            return
        rows, size = len(layer.param), layer.param.size
        side = max(size // rows, 0 if layer.is_embedding else rows // layer.uses[0].groups)
        if (nbytes := side**2 * self._layout.dtype.itemsize) > self._most_bytes:
            raise ValueError(
                f"{self._layout.names[i]} needs a factor of {side:,} by {side:,}, which takes "
                f"{nbytes / 1e9:,.3g} GB. Leave it out of params, or raise memory_budget."
            )

    def _require_one_kind(self, kinds: set[tuple[int, str]]) -> None:
        seen: dict[int, str] = {}
        for i, kind in sorted(kinds):
            if seen.setdefault(i, kind) != kind:
                raise ValueError(
                    f"{self._layout.names[i]} is tied: it serves as {seen[i]} and as {kind}, which "
                    "no one Kronecker product describes. Leave it out of params, or use "
                    "GaussNewton or Fisher."
                )


def _gram(x: Array) -> Array:
    """Return the sum of x x^T over the examples and positions, for each group."""
    # Whichever order is that of the memory spares a copy.
    x = x.swapaxes(1, 2) if x.strides[1] < x.strides[2] else x
    x = x.reshape(len(x), -1, x.shape[3])
    return x.swapaxes(1, 2) @ x


class LayerwiseBackward(Factor):
    """A batch's backward pass, which is also asked for the gradient at each layer."""

    def __init__(
        self, model: ModelPass, params: Sequence[Variable], draws: Draws | None, replay: Replaying
    ) -> None:
        super().__init__(model.outputs, params, False)
        self._model, self._params, self._draws, self._replay = model, params, draws, replay

    @cached_property
    def _root(self) -> Root:
        require_convex(root := root_of(self._model), "K-FAC")
        return root

    @cached_property
    def gradients(self) -> ExampleGradients:
        root, draws = self._root, self._draws
        passes, outputs = draws.samples if draws else root.width, self._model.outputs
        return ExampleGradients(outputs, root.rows, self._params, passes, self._replay, bool(draws))

    def columns(self) -> Columns:
        """Return the cotangents to send back: all the root's columns, or some draws."""
        if self._draws is None:
            return self._root.columns()
        return ((1, s) for s in self._draws.columns(self._root, self._model.batch))
