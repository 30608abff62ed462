"""Backpropagation: one walk through the graph, newest function first."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from minichain.backend.totals import Totals
from minichain.checks.backward import checked_backward, float_leaves, refuse_severed
from minichain.checks.writes import require_unwritten
from minichain.core.config import config
from minichain.core.function_node import FunctionNode, Indexes, Origin, clock
from minichain.core.observer import debugger
from minichain.core.parts import Parts
from minichain.core.variable import Variable, VariableNode, twin

Seeds: TypeAlias = Sequence[tuple[VariableNode, Variable]]
Step: TypeAlias = tuple[FunctionNode, Indexes]
Table: TypeAlias = dict[VariableNode, Variable]


def backpropagate(
    seeds: Seeds,
    targets: set[VariableNode] | None,
    record: bool,
    keep_all: bool = False,
    newer_than: int = -1,
) -> Table:
    """Carry the seeds back through the graph and return the targets' gradients.

    Args:
        seeds: The gradients to start from, each with its node.
        targets: The nodes whose gradients are wanted. None means every leaf.
        record: Whether this pass builds a graph of its own.
        keep_all: Also return the gradients of the nodes on the way.
        newer_than: Stop at the functions with this serial number or a lower one.
    """
    roots = [node for node, _ in seeds]
    steps, targets = _plan(roots, targets, newer_than)

    def run(starts: list[Variable]) -> Table:
        return Walk(steps, record).run(zip(roots, starts, strict=True), targets, keep_all)

    starts, is_inner = [seed for _, seed in seeds], config.in_pass
    with InPass(config.origin, record):
        return run(starts) if is_inner else Walk.supervise(run, starts, roots)


class InPass:
    """Carry derivatives in this block. An infinity may yet be masked, so NumPy must not warn."""

    def __init__(self, origin: Origin | None, record: bool) -> None:
        self._switches = {"origin": origin, "in_pass": True, "enable_backprop": record}
        self._quiet = np.errstate(divide="ignore", invalid="ignore")

    def __enter__(self) -> None:
        self._outer = {
            name: value for name, value in vars(config).items() if name in self._switches
        }
        self._quiet.__enter__()
        vars(config).update(self._switches)

    def __exit__(self, *exception: Any) -> None:
        own = vars(config)
        for name in self._switches:
            own.pop(name, None)
        own.update(self._outer)
        self._quiet.__exit__(*exception)


class Walk:
    """The state of one backward pass: above all, the gradients that wait for their turn."""

    #: Calls ``run`` with the seeds, and again if it ends in NaN: see transforms/live_mask.py.
    supervise: Callable[..., Table]

    def __init__(self, steps: list[Step], record: bool) -> None:
        self.pending, self.parts = Totals(), Parts()
        self.steps, self.record = steps, record
        self.observers = (*config.observers, debugger) if config.debug else config.observers
        self.order = _order(steps) if record or self.observers else 0

    def run(self, seeds: Iterable[Any], targets: set[VariableNode], keep_all: bool) -> Table:
        results: Table = {}
        pending, parts, origin = self.pending, self.parts, config.origin
        for observer in self.observers:
            observer.before_pass(pending, targets)
        for node, seed in seeds:
            self.accumulate(node, seed)
        for function, indexes in reversed(self.steps):
            # Every user of these outputs is newer and has run: their sums are complete.
            grad_outputs, reached = [], False
            for reference in function.outputs:
                output: Any = reference()
                if parts and output in parts:
                    self.accumulate(output, parts.joined(output))
                grad_outputs.append(gy := pending.take(output))
                reached = reached or gy is not None
                if gy is not None and (keep_all or output in targets):
                    results[output] = gy
            if reached:
                self.step_back(function, indexes, tuple(grad_outputs))
        for leaf in list(parts):
            self.accumulate(leaf, parts.joined(leaf))
        results.update((node, pending.take(node)) for node in list(pending) if node in targets)
        vars(config)["origin"] = origin
        for observer in self.observers:
            observer.after_pass(results)
        return results

    def step_back(self, function: FunctionNode, indexes: Indexes, grad_outputs: Any) -> None:
        """Run one function's backward, and send each result on to its input."""
        if self.order:
            vars(config)["origin"] = Origin(
                function.label, function.serial, function.site, self.order
            )
        for observer in self.observers:
            observer.before_backward(function, grad_outputs)
        if function._is_users:  # whose `gy *= 2` says nothing of the other users of gy
            grad_outputs = tuple(gy if gy is None else twin(gy) for gy in grad_outputs)
        if function._reads_a_part and self.parts.hold(function, grad_outputs[0]):
            whole = function.inputs[0]
            grad_inputs: Any = [None] * len(function.inputs)
            grad_inputs[0] = self.parts.joined(whole) if self.parts.is_full(whole) else None
        else:
            grad_inputs = checked_backward(function, indexes, grad_outputs, self.record and clock)
        for observer in self.observers:
            observer.after_backward(function, grad_outputs, grad_inputs)
        for index in indexes:
            if (gx := grad_inputs[index]) is not None:
                self.accumulate(function.inputs[index], gx)

    def accumulate(self, node: VariableNode, addend: Variable) -> None:
        """A value that was used twice gets the sum. Its + is a FunctionNode as well."""
        total = self.pending.add(node, addend)
        for observer in self.observers:
            observer.after_accumulate(node, addend, total)


def _plan(
    roots: list[VariableNode], targets: set[VariableNode] | None, newer_than: int
) -> tuple[list[Step], set[VariableNode]]:
    """List the functions between the targets and the roots, oldest first."""
    if config.recorder is not None:
        config.recorder.differentiates(targets)
    # Nothing older than the oldest target can depend on a target.
    oldest = min((n.creator.serial if n.creator else -1 for n in targets or ()), default=-1)
    oldest = max(oldest, newer_than)
    functions, leaves = reachable(roots, oldest)
    if targets is None:
        targets = float_leaves(leaves)

    steps = []
    wanted = set(targets)  # and, as the loop goes, all that depends on them
    for function in functions:
        indexes = []
        for index, node in enumerate(function.inputs):
            if node in wanted:
                indexes.append(index)
        if indexes:
            steps.append((function, tuple(indexes)))
            if function._watched:
                require_unwritten(function)
            for reference in function.outputs:
                if (output := reference()) and output.dtype.kind == "f":
                    wanted.add(output)
    refuse_severed(leaves - targets, oldest)
    return steps, targets


def _order(steps: list[Step]) -> int:
    """Return 1 for a pass through a forward graph, 2 for one through that pass, and so on."""
    if config.origin is not None:
        return config.origin.order  # a pass inside a backward, as in forget, is part of it
    return 1 + max((function.origin.order for function, _ in steps if function.origin), default=0)


def reachable(
    roots: Iterable[VariableNode], newer_than: int = -1
) -> tuple[list[FunctionNode], set[VariableNode]]:
    """Return the functions behind the roots, oldest first, and the nodes they start from."""
    functions: dict[int, FunctionNode] = {}
    leaves = set()
    stack = list(roots)  # not recursion: a graph can be millions of functions deep
    while stack:
        node = stack.pop()
        function = node.creator
        if function is None or function.serial <= newer_than:
            leaves.add(node)
        elif function.serial not in functions:
            functions[function.serial] = function
            stack += function.inputs
    return sorted(functions.values(), key=attrgetter("serial")), leaves
