"""Checkpointing: drop a function's graph now, and build it again in backward."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, describe, peek
from minichain.backend.memory import digest
from minichain.core.access import holding, is_given, node_if_any
from minichain.core.backprop import pull_back, reachable
from minichain.core.config import config
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables, clock
from minichain.core.observer import Observer, tracers
from minichain.core.variable import Variable, VariableNode, twin
from minichain.core.writes import to_keep
from minichain.functions.denominators import means_so_far
from minichain.functions.math.arithmetic import WithConstant
from minichain.functions.operands import Operand, operands
from minichain.parameter import Parameter
from minichain.tracing.fingerprint import may_draw
from minichain.tracing.function_recorder import FunctionRecorder
from minichain.tracing.recompute import ForgottenBlock
from minichain.tracing.repeating import Switches, interruptible, keeping_grads


class Constants(Observer):
    """Notes the arrays and numbers that a run computes with. Equal results may hide a change."""

    def __init__(self) -> None:
        self.constants: set[Any] = set()

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        if isinstance(function, WithConstant):
            self.constants.add(repr(function.value))
        for x in inputs:
            if is_given(x) and not x.requires_grad and x.xp is np and config.check_writes:
                self.constants.add(digest(peek(x)))


class Captures(Observer):
    """Notes the Variables that a function uses without being passed them: its parameters."""

    def __init__(self, arguments: Sequence[Variable]) -> None:
        self.start = next(clock)
        self.arguments = {id(x) for x in arguments}
        self.found: dict[int, Variable] = {}
        self.random_states: dict[int, Any] = {}

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        if config.enable_backprop:
            self.note(inputs)

    def note(self, variables: Variables) -> None:
        for x in variables:
            made_inside = x.creator is not None and x.creator.serial > self.start
            if x.requires_grad and not made_inside and id(x) not in self.arguments:
                if id(x) not in self.found and isinstance(x, Parameter):
                    self.random_states[id(x)] = np.random.get_state(legacy=False)
                self.found[id(x)] = x


class SkipInitialization(Observer):
    """Keeps the noise in step: a lazy link drew its weights in the first run, but not now."""

    def __init__(self) -> None:
        #: For each Parameter, by id, the random state at its first use.
        self.waiting: dict[int, Any] = {}

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        for x in inputs if config.enable_backprop else ():
            if id(x) in self.waiting:
                np.random.set_state(self.waiting.pop(id(x)))


class Forget(FunctionNode):
    """Stands in for the graph of ``func``. Its inputs are the arguments, then the captures."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = lambda *xs: func(*xs)  # so that a search for held arrays passes it by
        self.noise = random.Tape()
        self.switches = Switches()
        self.captures: list[Callable[[], Variable | None]] = []
        self.states_at_captures: list[Any] = []
        self.results: Arrays = ()
        self.constants: frozenset[Any] = frozenset()
        #: The nodes that the first run's graph started from.
        self.sources: set[VariableNode] = set()

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        self.retain_outputs(range(len(self.results)))
        return self.results

    @interruptible
    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        outputs, start = self.run_again(self.get_retained_inputs())
        seeds = [
            (y.node, gy) for y, gy in zip(outputs, grad_outputs, strict=True) if gy is not None
        ]
        return pull_back(seeds, [self.inputs[i] for i in indexes], start)

    def run_first(self, inputs: Sequence[Variable]) -> tuple[Any, list[Variable]]:
        """Return the function's result, and the Variables that it captured."""
        # Twins of the arguments, so that a closure over an argument counts as a capture.
        arguments = [twin(x) for x in inputs]
        with Captures(arguments) as captures, Constants() as seen, self.noise.recording():
            result = self.func(*arguments)
        outputs = _as_outputs(result)
        captures.note(outputs)
        self.results, self.constants = tuple(map(to_keep, outputs)), frozenset(seen.constants)
        self.sources = _sources(outputs, captures.start)
        self.captures = [weakref.ref(x) for x in captures.found.values()]
        self.states_at_captures = [captures.random_states.get(key) for key in captures.found]
        return result, list(captures.found.values())

    def run_again(self, inputs: Variables) -> tuple[Variables, int]:
        """Build the graph anew from the arguments and captures. Say when that began."""
        self.noise.settle(lambda: self._recompute(inputs), lambda: may_draw(self.func))
        start = next(clock)
        with self.noise.playing():
            outputs = self._recompute(inputs)
        self._require_same_sources(_sources(outputs, start))
        return outputs, start

    def _recompute(self, inputs: Variables) -> Variables:
        n_arguments = len(inputs) - len(self.captures)
        with ExitStack() as stack:
            stack.enter_context(self.switches.restored())
            stack.enter_context(keeping_grads())
            seen = stack.enter_context(Constants())
            skip = stack.enter_context(SkipInitialization())
            captured = self.captures, inputs[n_arguments:], self.states_at_captures
            for capture, then, state in zip(*captured, strict=True):
                if (x := capture()) is not None:
                    if node_if_any(x) is not then.node or peek(x) is not peek(then):
                        # As it was in the first run, before an optimizer's step.
                        stack.enter_context(holding([x], [peek(then)], [then.node]))
                    if state is not None and self.noise.rewinds:
                        skip.waiting[id(x)] = state
            outputs = _as_outputs(self.func(*inputs[:n_arguments]))
            outputs = tuple(map(twin, outputs))
        is_alike = len(outputs) == len(self.results) and seen.constants <= self.constants
        if not is_alike or not all(map(_agree, outputs, self.results)):
            raise RuntimeError(
                f"{self.label.lower()} ran its function again and got other values, so the "
                "gradient would be wrong. The function must keep no state, read nothing that "
                "has changed since, and draw noise only through minichain or np.random."
            )
        return outputs

    def _require_same_sources(self, sources: set[VariableNode]) -> None:
        """Equal values prove little: two layers may well start with equal weights."""
        for node in self.sources - sources:
            # A leaf that the function made for itself is gone, and needs no gradient.
            if node.creator is not None or node.variable() is not None:
                raise RuntimeError(
                    f"{self.label.lower()} ran its function again, and this time it did not use "
                    f"{node.name or 'a Variable'}, {describe(node)}, whose gradient would be "
                    "lost. A lambda in a loop sees the last value of the loop's variables: "
                    "bind them, as in lambda x, layer=layer: layer(x)."
                )


def _sources(outputs: Variables, start: int) -> set[VariableNode]:
    leaves = reachable([y.node for y in outputs], newer_than=start)[1]
    return {node for node in leaves if node.requires_grad}


def _agree(y: Variable, first: Array) -> bool:
    if y.shape != first.shape or y.dtype != first.dtype:
        return False
    if y.xp is not np and not config.debug:
        return True  # looking at the values would stall the GPU
    slack = 100 * np.finfo(y.dtype).eps if y.dtype.kind == "f" else 0
    return bool(y.xp.allclose(peek(y), first, rtol=slack, atol=0, equal_nan=True))


def _as_outputs(result: Any) -> Variables:
    outputs = result if isinstance(result, tuple) else (result,)
    for y in outputs:
        if not isinstance(y, Variable):
            raise TypeError(f"forget's function must return Variables, not {type(y).__name__}")
    return outputs


@interruptible
def forget(func: Callable[..., Any], *xs: Operand) -> Any:
    """Return ``func(*xs)``, but keep only its inputs and outputs for backward.

    Backward runs ``func`` again, with the same noise and the same ``config.train``, and
    without updating running statistics. Parameters that ``func`` uses get their
    gradients, and the result can be differentiated to any order. If the second run
    gives other values, as a stateful link's does, or uses other Variables, backward
    raises an error.

    Several threads may use it at once, unless ``func`` calls ``np.random`` itself. A transform has
    to see every operation, so inside one, ``forget`` keeps its graph and saves no memory.

    >>> x = minichain.Variable(np.array(2.0))
    >>> minichain.grad([F.forget(lambda x: x * x * x, x)], [x])
    [variable(12.)]
    """
    inputs = [operands(x)[0] for x in xs]
    if not config.enable_backprop or any(other.sees_everything for other in config.observers):
        return func(*inputs)
    if (listeners := tracers()) and isinstance(listeners[-1], FunctionRecorder):
        with ForgottenBlock(listeners[-1]) as block:
            result = func(*inputs)
            outputs = block.folded(_as_outputs(result))
        return outputs if isinstance(result, tuple) else outputs[0]
    node, means = Forget(func), means_so_far()
    result, captured = node.run_first(inputs)
    if means_so_far() != means:
        return result  # a Hessian weighs these means, and its gradient keeps their graph anyway
    outputs = node.apply((*inputs, *captured))
    return outputs if isinstance(result, tuple) else outputs[0]
