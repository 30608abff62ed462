"""How the results of a program get a graph, so that they can be differentiated.

A recording keeps the *skeleton* of the graph that the function built: its nodes without their
arrays. The whole graph could be made again from that, but this is rarely needed. One node stands
in for it, and that node's backward pass is recorded as a program too.

If one result depends on another, the skeleton is cut there into *stages*, with a node for each.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from minichain.backend.arrays import Array, peek
from minichain.backend.memory import memory_id
from minichain.core.access import new_result, private, put_at
from minichain.core.config import config
from minichain.core.debug import watching
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables, clock
from minichain.core.variable import Variable
from minichain.core.writes import frozen
from minichain.tracing.replay import Replay
from minichain.tracing.skeleton import Skeleton, Stage


class CompiledGraph(FunctionNode):
    """Stands in for one stage of the graph that a compiled function would have built."""

    _backward_is_pure = True

    def __init__(self, name: str, stage: Stage, saved: Arrays) -> None:
        self.name, self.saved = name, saved
        self._stage = lambda: stage  # callable, so that a search for held arrays passes it by

    @property
    def label(self) -> str:
        return f"jit({self.name})"

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        stage, count = self._stage(), len(self.saved)
        if config.enable_backprop or watching():
            saved = tuple(map(private, self.saved))
            return stage.pull_back(self.inputs, saved, indexes, grad_outputs)

        def compute(arguments: list[Variable]) -> Gradients:
            rest = iter(arguments[count:])
            gys = [None if gy is None else next(rest) for gy in grad_outputs]
            return stage.pull_back(self.inputs, tuple(arguments[:count]), indexes, gys)

        key = indexes, *[gy is None for gy in grad_outputs]
        replay = stage.replays.get(key) or stage.replays.setdefault(key, Replay(stage.optimized))
        gxs = replay(compute, [*self.saved, *[peek(gy) for gy in grad_outputs if gy is not None]])
        shared = replay.recorded.constant_memory if replay.recorded else ()
        return [
            None if gx is None else new_result(gx.copy() if memory_id(gx) in shared else gx)
            for gx in gxs
        ]

    def _unfold(self) -> None:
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


def connect(
    skeleton: Skeleton,
    name: str,
    inputs: Sequence[Any],
    results: Iterable[Variable],
    saved: Sequence[Array],
    exposed: Sequence[Array],
) -> None:
    """Put the results of one call in the graph, behind a node for each stage.

    ``exposed`` has each array that the caller may write into.
    """
    nodes, blanks = {}, skeleton.blanks
    for number in skeleton.leaves:
        nodes[number] = blanks[number].node()
    for position, number in skeleton.sources:
        nodes[number] = inputs[position].node
    if saved and exposed and config.check_writes:
        at_risk = set(map(memory_id, exposed))
        saved = [frozen(array) if memory_id(array) in at_risk else array for array in saved]
    for stage in skeleton.stages:
        call = CompiledGraph(name, stage, tuple(saved[: len(stage.saved)]))
        saved = saved[len(stage.saved) :]
        call.serial, call.inputs = next(clock), tuple([nodes[n] for n in stage.inputs])
        call.outputs = []
        for number in stage.outputs:
            nodes[number] = blanks[number].node(call)
            call.outputs.append(weakref.ref(nodes[number]))
    put_at(results, map(nodes.__getitem__, skeleton.results))
