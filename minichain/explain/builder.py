"""Turn the engine's nodes into the boxes of a diagram."""

import itertools
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from minichain.backend.arrays import Array, describe, unwrapped
from minichain.checks.held import attribute_arrays
from minichain.core.function_node import FunctionNode, Origin
from minichain.core.variable import VariableNode
from minichain.explain.diagram import Box, Diagram, Edge
from minichain.explain.text import printable, small_value

#: The most inputs of one operation that get a box each.
WIDEST = 12

#: A node with its array, or with None if that has been freed.
Value: TypeAlias = tuple[VariableNode, Array | None]


class Builder:
    """Grows a diagram, oldest operation first."""

    def __init__(self) -> None:
        self.diagram = Diagram()
        self.operations: dict[int, Box] = {}  # by serial
        self.values: dict[VariableNode, Box] = {}
        #: The Parameters' paths in their model, where those are known.
        self.paths: dict[VariableNode, str] = {}
        # Both by the id of an array. The first tells whether that id is still its own.
        self._arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self._holders: dict[int, Box] = {}
        self._nodes: dict[Box, VariableNode] = {}

    def add_graph(self, roots: dict[VariableNode, Array], limit: int) -> None:
        """Add the roots, and up to ``limit`` of the functions fewest steps behind them."""
        found: dict[int, FunctionNode] = {}
        queue = deque(roots)
        while queue and len(found) < limit:
            function = queue.popleft().creator
            if function and function.serial not in found and function.serial not in self.operations:
                found[function.serial] = function
                queue += function.inputs[:WIDEST]
        functions = [found[serial] for serial in sorted(found)]

        used = [*roots, *(node for function in functions for node in function.inputs[:WIDEST])]
        arrays: dict[Any, Array] = {node: unwrapped(node.variable()) for node in used}
        arrays.update((node, array) for node, array in roots.items() if array is not None)
        for function in functions:
            # What was retained is what forward saw, even if its Variable has moved on.
            arrays.update((function.inputs[i], a) for i, a in function.retained_inputs.items())
            arrays.update((function.outputs[i](), a) for i, a in function.retained_outputs.items())
        for function in functions:
            inputs = [(node, arrays.get(node)) for node in function.inputs]
            nodes = [reference() for reference in function.outputs]
            outputs = [(node, arrays[node]) if node and node in arrays else None for node in nodes]
            self.add_operation(function, function.origin, inputs, outputs)
        for node in roots:
            self.add_value(node, arrays[node], 0)

    def add_operation(
        self,
        function: FunctionNode,
        origin: Origin | None,
        inputs: Sequence[Value],
        outputs: Sequence[Value | None],
    ) -> tuple[Box, list[Box], list[Box]]:
        """Return the new box of an operation, and those of its inputs and its outputs."""
        order, edges = origin.order if origin else 0, self.diagram.edges
        sources = [self._source(node, array, order) for node, array in inputs[:WIDEST]]
        box = self.diagram.add_box("operation", order, printable(function.label))
        if origin:
            box.details.append(f"for {printable(origin.label)}")
            if origin.serial in self.operations:
                edges.append(Edge(self.operations[origin.serial], box, "tie"))
        for index, (source, kind) in enumerate(sources):
            edges.append(Edge(source, box, kind))
            if index in function.retained_inputs:
                source.keepers.append(box)

        recorded = function.serial >= 0
        for name, array in attribute_arrays(function)[:WIDEST]:
            if holder := self._holder(array):
                edges.append(Edge(holder, box, "array"))
                holder.keepers += [box] * recorded
            elif recorded:
                box.details.append(f"retains .{printable(name)}, {describe(array)}")

        targets = []
        for index, output in [(i, y) for i, y in enumerate(outputs) if y][:WIDEST]:
            targets.append(self.add_value(*output, order, creator=box))
            if index in function.retained_outputs:
                targets[-1].keepers.append(box)
        dropped = [(i, array) for i, array in function.retained_outputs.items() if not outputs[i]]
        box.details += [f"retains output {i}, {describe(array)}" for i, array in dropped[:WIDEST]]
        for side, shown, every in ("inputs", sources, inputs), ("outputs", targets, outputs):
            if len(shown) < len(every):
                box.details.append(f"{len(every):,} {side} in all")
        if recorded:
            self.operations[function.serial] = box
        else:
            box.details.append("not recorded")
        return box, [source for source, _ in sources], targets

    def add_value(
        self, node: VariableNode, array: Array | None, order: int, creator: Box | None = None
    ) -> Box:
        """Return the box of a value. It is new if the node is, or has other elements now."""
        value = "" if array is None else small_value(array)
        if node in self.values and (array is None or value == self.values[node].value):
            return self.values[node]
        if node.creator:
            creator = creator or self.operations.get(node.creator.serial)
            order = node.creator.origin.order if node.creator.origin else 0
        box = self.diagram.add_box("value" if node.requires_grad else "constant", order, "")
        self.values[node], self._nodes[box], box.value = box, node, value
        remarks = ", constant" * (not node.requires_grad) + ", freed" * (array is None)
        box.details.append(describe(node) + remarks)
        if node.severed_at is not None:
            box.details.append("a gradient with no graph")
        if creator:
            self.diagram.edges.append(Edge(creator, box))
        elif node.creator:
            box.details.append("its graph is not shown")
        if array is not None and not self._holder(array):
            self._arrays[id(array)], self._holders[id(array)] = array, box
        return box

    def name_values(self) -> None:
        """Title the values. This comes last, since a Variable can be named at any time."""
        numbers, uses = itertools.count(1), Counter[str]()
        for box, node in self._nodes.items():
            name = printable(node.name) if node.name else f"v{next(numbers)}"
            if path := self.paths.get(node):  # its end says most
                name = printable(path if len(path) <= 36 else "…" + path[-35:], 36)
            uses[name] += 1  # without a path, every Linear's weight is W
            box.title = name if uses[name] == 1 else f"{name} #{uses[name]}"

    def release(self) -> None:
        """Let go of the graph. The diagram stays."""
        self.values, self.paths, self._nodes = {}, {}, {}

    def _source(self, node: VariableNode, array: Array | None, order: int) -> tuple[Box, Any]:
        """Return the box that an input comes from, and the kind of its edge."""
        plain = not (node.requires_grad or node.creator or node.name or node in self.values)
        if plain and (holder := self._holder(array)):
            return holder, "flow" if holder.kind == "constant" else "array"
        return self.add_value(node, array, order), "flow"

    def _holder(self, array: Array | None) -> Box | None:
        """Return the box that shows this very array as it is now, if one does."""
        box = self._holders[id(array)] if id(array) in self._arrays else None
        return box if box and box.value == small_value(array) else None
