"""How the results of a program get a graph.

A skeleton is the graph that the recorded call built, without its arrays. The program also
returns the arrays that this graph retained, so the two together make the same graph again.
That is rarely needed. One node stands in for it, and its backward pass is a program too.
"""

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from minichain.backend.arrays import Array, Shape
from minichain.backend.memory import memory_id
from minichain.checks.writes import frozen
from minichain.core.backprop import backpropagate, reachable
from minichain.core.config import config
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables, clock
from minichain.core.variable import Variable, VariableNode, as_variable, gone, variable_at
from minichain.functions.constants import private
from minichain.transforms.program import Program, unapplied
from minichain.transforms.recorder import Recorder
from minichain.transforms.runner import Runner, apply_steps, runner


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
        #: What is done to a backward pass's program before it runs.
        self.optimized: Callable[[Program], Program] = lambda program: program
        #: Recorded backward passes, or None where a pass cannot be recorded.
        self.pullbacks: dict[Any, tuple[Runner, set[int]] | None] = {}

    def pull_back(
        self, inputs: Sequence[VariableNode], saved: Variables, indexes: Indexes, gys: Gradients
    ) -> list[Variable | None]:
        """Make the graph again, and send gradients through it from its outputs to its inputs."""
        start = next(clock)
        nodes = self.rebuild(inputs, saved, clock)
        seeds = [(nodes[n], gy) for n, gy in zip(self.outputs, gys, strict=True) if gy is not None]
        targets = [inputs[i] for i in indexes]
        gradients = backpropagate(seeds, set(targets), config.enable_backprop, newer_than=start)
        return [gradients.pop(node, None) for node in targets]  # once, for a repeated input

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
            function.retained_inputs = {i: saved[reads[i]]._array for i in template.retained_inputs}
            function.retained_outputs = {
                i: saved[writes[i]]._array  # type: ignore[index]
                for i in template.retained_outputs
            }
        if config.recorder is not None:
            for number, value in saved.items():
                config.recorder.made(variable_at(nodes[number], value._array), value)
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

    def connect(
        self,
        name: str,
        inputs: Sequence[Any],
        results: Sequence[Variable],
        saved: Sequence[Array],
        exposed: set[int],
    ) -> None:
        """Put the results of one call in the graph, behind a node for each stage.

        ``exposed`` has the :func:`memory_id` of each array that the caller may write into.
        """
        nodes = {number: self.blanks[number].node() for number in self.leaves}
        for position, number in self.sources:
            nodes[number] = inputs[position].node
        if exposed and config.check_writes:
            saved = [frozen(array) if memory_id(array) in exposed else array for array in saved]
        for stage in self.stages:
            call = Call(name, stage, tuple(saved[: len(stage.saved)]))
            saved = saved[len(stage.saved) :]
            call.serial, call.inputs = next(clock), tuple([nodes[n] for n in stage.inputs])
            call.outputs = []
            for number in stage.outputs:
                nodes[number] = self.blanks[number].node(call)
                call.outputs.append(weakref.ref(nodes[number]))
        for y, number in zip(results, self.results, strict=True):
            y._node = node = nodes[number]
            if node.variable is gone:
                node.variable = weakref.ref(y)


class Call(FunctionNode):
    """Stands in for one stage of the graph that a compiled function would have built."""

    _backward_is_pure = True

    def __init__(self, name: str, stage: Stage, saved: Arrays) -> None:
        self.name, self.saved = name, saved
        self._stage = lambda: stage  # callable, so that a search for held arrays passes it by

    @property
    def label(self) -> str:
        return f"jit({self.name})"

    def unfold(self) -> None:
        """Put the graph itself in this node's place, so that one result can be cut from it."""
        stage = self._stage()
        if len(stage.outputs) < 2:
            return
        # Between this node's serial number and the next, which keeps the graph's order.
        serials = (self.serial + i / len(stage.joints) for i in range(len(stage.joints)))
        nodes = stage.rebuild(self.inputs, tuple(map(private, self.saved)), serials)
        for number, reference in zip(stage.outputs, self.outputs, strict=True):
            if (node := reference()) is not None:
                node.creator = function = nodes[number].creator
                is_new = [other() is nodes[number] for other in function.outputs]
                function.outputs[is_new.index(True)] = reference

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        stage, key = self._stage(), (indexes, *[gy is None for gy in grad_outputs])
        wants_graph = config.enable_backprop or config.observers or config.debug
        if not wants_graph and (pullback := stage.pullbacks.get(key)):
            run, constants = pullback
            arrays = run([*self.saved, *[gy._array for gy in grad_outputs if gy is not None]])
            return [_gradient(gx, constants) for gx in arrays]
        saved = tuple(map(private, self.saved))
        if wants_graph or key in stage.pullbacks:
            return stage.pull_back(self.inputs, saved, indexes, grad_outputs)

        # New Variables, since the caller's may be one object in several places.
        gys = [None if gy is None else as_variable(gy._array) for gy in grad_outputs]
        with Recorder([*saved, *(gy for gy in gys if gy is not None)]) as recorder:
            gxs = stage.pull_back(self.inputs, saved, indexes, gys)
        stage.pullbacks[key], constants = None, set()
        if recorder.objection is None:
            program = recorder.program([None if gx is None else recorder.slot(gx) for gx in gxs])
            program = stage.optimized(program)
            constants = set(map(memory_id, program.constants.values()))
            stage.pullbacks[key] = runner(program), constants
        return [None if gx is None else _gradient(gx._array, constants) for gx in gxs]


def _gradient(array: Array, constants: set[int]) -> Variable | None:
    if array is None:
        return None
    gradient = Variable(array.copy() if memory_id(array) in constants else array)
    gradient._exposed = False
    return gradient


class Recompute(FunctionNode, kind="other"):
    """What :func:`forget` becomes in a program: a smaller program, which backward runs again."""

    def __init__(self, results: Program, saved: Program, stage: Stage) -> None:
        run = runner(results)
        self._parts = lambda: (run, saved, stage)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        return tuple(self._parts()[0](inputs))

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        _, program, stage = self._parts()
        saved = apply_steps(program, self.get_retained_inputs())
        return stage.pull_back(self.inputs, tuple(saved), indexes, grad_outputs)
