"""The graph that a recorded run built, without its arrays.

A program can also return the arrays that this graph retained. The skeleton and those arrays
together make the same graph again, which is how a program's results are differentiated.
"""

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from minichain.backend.arrays import Shape, peek
from minichain.core.backprop import pull_back, reachable
from minichain.core.config import config
from minichain.core.function_node import FunctionNode, Gradients, Indexes, Variables, clock
from minichain.core.traits import unapplied
from minichain.core.variable import Variable, VariableNode, gone, variable_at
from minichain.programs.program import Program
from minichain.tracing.recorder import Recorder
from minichain.tracing.replay import Replay


class Blank(NamedTuple):
    """A VariableNode that is yet to be made."""

    shape: Shape
    dtype: Any
    requires_grad: bool
    name: str | None
    severed: bool

    @classmethod
    def of(cls, node: VariableNode) -> "Blank":
        severed = node.severed_at is not None
        return cls(node.shape, node.dtype, node.requires_grad, node.name, severed)

    def node(self, creator: FunctionNode | None = None) -> VariableNode:
        node = object.__new__(VariableNode)
        node.shape, node.dtype, node.requires_grad, node.name, severed = self
        node.creator, node.variable = creator, gone
        node.severed_at = next(clock) if severed else None
        return node


class Joint(NamedTuple):
    """A function of the graph, with the numbers of its nodes. A dropped output has None."""

    function: FunctionNode
    inputs: tuple[int, ...]
    outputs: tuple[int | None, ...]


class Stage:
    """A part of a skeleton that one node can stand in for. Nodes are known by number."""

    def __init__(self, blanks: list[Blank]) -> None:
        self.blanks = blanks
        self.joints: list[Joint] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        #: For each node whose array is retained, the slot that holds it.
        self.saved: dict[int, int] = {}
        #: Its recorded backward passes: see transforms/jit/graph.py.
        self.replays: dict[Any, Replay] = {}
        #: What is done to the program of such a pass before it runs.
        self.optimized: Callable[[Program], Program] | None = None

    def pull_back(
        self, inputs: Sequence[VariableNode], saved: Variables, indexes: Indexes, gys: Gradients
    ) -> list[Variable | None]:
        """Make the graph again, and send gradients through it from its outputs to its inputs."""
        start = next(clock)
        nodes = self.rebuild(inputs, saved, clock)
        seeds = [(nodes[n], gy) for n, gy in zip(self.outputs, gys, strict=True) if gy is not None]
        return pull_back(seeds, [inputs[i] for i in indexes], start)

    def rebuild(
        self, inputs: Sequence[VariableNode], values: Variables, serials: Iterator[Any]
    ) -> dict[int, VariableNode]:
        """Make the graph from its inputs and its retained values, and return the nodes."""
        nodes = dict(zip(self.inputs, inputs, strict=False))
        saved = dict(zip(self.saved, values, strict=True))
        for template, reads, writes in self.joints:
            function = copy.copy(template)
            function.serial = next(serials)
            nodes.update((n, self.blanks[n].node()) for n in reads if n not in nodes)
            nodes.update((n, self.blanks[n].node(function)) for n in writes if n is not None)
            function.inputs = tuple(nodes[n] for n in reads)
            function.outputs = [gone if n is None else weakref.ref(nodes[n]) for n in writes]
            function.retained_inputs = {i: peek(saved[reads[i]]) for i in template.retained_inputs}
            function.retained_outputs = {
                i: peek(saved[writes[i]])  # type: ignore[index]
                for i in template.retained_outputs
            }
        for observer in config.observers:
            for number, value in saved.items():
                observer.after_wrap(variable_at(nodes[number], peek(value)), value)
        return nodes


class Skeleton:
    """The graph between ``sources`` and ``results``, which ``recorder`` has just seen built.

    With ``staged``, a result that depends on another is in a later stage, so that a
    gradient can be asked for at either.
    """

    def __init__(
        self,
        recorder: Recorder,
        sources: Sequence[VariableNode],
        results: Sequence[VariableNode],
        start: int,
        staged: bool,
    ) -> None:
        self.blanks: list[Blank] = []
        self.numbers: dict[VariableNode, int] = {}
        functions, leaves = reachable(results, newer_than=start)
        ends = set(map(self._number, results))
        self.sources = [(i, self._number(n)) for i, n in enumerate(sources) if n in leaves]
        #: The leaves made by the function itself that the caller can reach.
        self.leaves = [
            self._number(node)
            for node in leaves.difference(sources)
            if self._number(node) in ends or (staged and node.severed_at is not None)
        ]
        stages: dict[int, Stage] = defaultdict(lambda: Stage(self.blanks))
        level_of = dict.fromkeys((*self.leaves, *(n for _, n in self.sources)), -1)
        for function in functions:
            if any(node.requires_grad for node in function.inputs):
                reads = tuple(map(self._number, function.inputs))
                earlier = [level_of[n] + (staged and n in ends) for n in reads if n in level_of]
                level = max([0, *earlier])
                joint = self._add(stages[level], function, reads, recorder)
                level_of.update((n, level) for n in joint.outputs if n is not None)

        self.stages = [stages[level] for level in sorted(stages)]
        for level, stage in stages.items():
            reads = tuple(n for joint in stage.joints for n in joint.inputs)
            crossing = (n for n in reads if level_of.get(n, level) < level)
            stage.inputs = [n for n in dict.fromkeys(crossing) if self.blanks[n].requires_grad]
            ends.update(stage.inputs)
        for level, stage in stages.items():
            stage.outputs = sorted(n for n in ends if level_of.get(n) == level)
        self.results = [self.numbers[node] for node in results]
        del self.numbers  # which would keep the recorded graph alive

    def _number(self, node: VariableNode) -> int:
        if node not in self.numbers:
            self.numbers[node] = len(self.blanks)
            self.blanks.append(Blank.of(node))
        return self.numbers[node]

    def _add(
        self, stage: Stage, function: FunctionNode, reads: tuple[int, ...], recorder: Recorder
    ) -> Joint:
        # Asking for the retained outputs gives a node to each that has lost its own.
        retained = function.get_retained_outputs() if function.retained_outputs else ()
        nodes = [reference() for reference in function.outputs]
        writes = tuple(node and self._number(node) for node in nodes)
        step = recorder.in_graph.get(function.serial)
        for i, array in function.retained_inputs.items():
            x = variable_at(function.inputs[i], array)
            stage.saved[reads[i]] = step.reads[i] if step else recorder.slot(x)
        for y in retained:
            stage.saved[self._number(y.node)] = recorder.slot(y)

        template = unapplied(function)
        for name in "origin", "_inputs_to_retain", "_outputs_to_retain":
            setattr(template, name, getattr(function, name))
        template.retained_inputs = dict.fromkeys(function.retained_inputs)
        template.retained_outputs = dict.fromkeys(function.retained_outputs)
        stage.joints.append(Joint(template, reads, writes))  # type: ignore[arg-type]
        return stage.joints[-1]

    def saved_slots(self) -> list[int]:
        return [slot for stage in self.stages for slot in stage.saved.values()]
