"""Backpropagation: one walk through the graph, newest function first."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

from minichain.checks import backward as checks
from minichain.core.config import config
from minichain.core.debug import watching
from minichain.core.function_node import FunctionNode, Gradients, Indexes, Origin, clock
from minichain.core.passes import run_pass
from minichain.core.sums import Sums
from minichain.core.variable import Variable, VariableNode, twin
from minichain.core.writes import require_unwritten

Seeds: TypeAlias = Sequence[tuple[VariableNode, Variable]]
Table: TypeAlias = dict[VariableNode, Variable]
#: The functions to go back through, oldest first, each with the inputs that lead to a target.
Plan: TypeAlias = list[tuple[FunctionNode, Indexes]]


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
    for observer in config.observers:
        observer.before_gradient(targets)
    roots = [node for node, _ in seeds]
    plan, targets = _plan(roots, targets, newer_than)

    def carry(starts: list[Variable]) -> Table:
        return _walk(plan, zip(roots, starts, strict=True), targets, keep_all)

    # This calls carry, with config.enable_backprop set to record.
    return run_pass(carry, [seed for _, seed in seeds], roots, config.origin, record)


def _walk(plan: Plan, seeds: Iterable[Any], targets: set[VariableNode], keep_all: bool) -> Table:
    observers, outer_origin = watching(), config.origin
    order = _order(plan) if config.enable_backprop or observers else 0
    pending, results = Sums(observers), Table()
    for observer in observers:
        observer.before_pass(pending, targets)
    for node, seed in seeds:
        pending.add(node, seed)

    for function, indexes in reversed(plan):
        # Every user of these outputs is newer and has had its turn, so their sums are complete.
        grad_outputs, is_reached = [], False
        for reference in function.outputs:
            output: Any = reference()
            grad_outputs.append(gy := pending.take(output))
            is_reached = is_reached or gy is not None
            if gy is not None and (keep_all or output in targets):
                results[output] = gy
        if is_reached:
            _step_back(function, indexes, tuple(grad_outputs), pending, observers, order)

    results.update(pending.take_all(targets))
    vars(config)["origin"] = outer_origin
    for observer in observers:
        observer.after_pass(results)
    return results


def _step_back(
    function: FunctionNode, indexes: Indexes, gys: Any, pending: Sums, observers: Any, order: int
) -> None:
    """Run one function's backward, and add each result to its input's gradient."""
    if order:  # the nodes that backward applies will remember whose it was
        vars(config)["origin"] = Origin(function.label, function.serial, function.site, order)
    for observer in observers:
        observer.before_backward(function, gys)
    if function._is_users:  # whose `gy *= 2` says nothing of the other users of gy
        gys = tuple(gy if gy is None else twin(gy) for gy in gys)
    # Many x[i] are quicker to send back together, so those may wait in the sums.
    postponed = function._reads_a_part and pending.postpone(function, gys[0])
    gxs = postponed or call_backward(function, indexes, gys)
    for observer in observers:
        observer.after_backward(function, gys, gxs)
    for index in indexes:
        if (gx := gxs[index]) is not None:
            pending.add(function.inputs[index], gx)


def call_backward(function: FunctionNode, indexes: Indexes, gys: Any) -> Gradients:
    """Return what a function's backward gives, as a Variable or None for each of its inputs."""
    try:
        returned = function.backward(indexes, gys)
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        error.add_note(checks.place_in_backward(function))
        raise
    gxs = checks.one_for_each_input(function, indexes, returned)
    if function._is_users and config.enable_backprop:
        for gx in (gxs[index] for index in indexes):
            if gx is not None and _wraps_an_array(gx, gys):
                # This derivative is right. It is the next one that cannot be had.
                gx.node.severed_at, gx.node.name = next(clock), f"{function.label}.backward"
    return gxs


def _wraps_an_array(gx: Variable, gys: Gradients) -> bool:
    """Whether a backward computed on bare arrays. That is right only for a gradient of zero."""
    is_new = gx._node is None and not any(gx is gy for gy in gys)
    return is_new and bool(gx._array.any())


def _plan(
    roots: list[VariableNode], targets: set[VariableNode] | None, newer_than: int
) -> tuple[Plan, set[VariableNode]]:
    """List the functions between the targets and the roots, oldest first."""
    # Nothing older than the oldest target can depend on a target.
    oldest = min((n.creator.serial if n.creator else -1 for n in targets or ()), default=-1)
    oldest = max(oldest, newer_than)
    functions, leaves = reachable(roots, oldest)
    if targets is None:
        targets = checks.float_leaves(leaves)

    plan = []
    wanted = set(targets)  # and, as the loop goes, all that depends on them
    for function in functions:
        indexes = []
        for index, node in enumerate(function.inputs):
            if node in wanted:
                indexes.append(index)
        if indexes:
            plan.append((function, tuple(indexes)))
            if function._watched:
                require_unwritten(function)
            for reference in function.outputs:
                if (output := reference()) and output.dtype.kind == "f":
                    wanted.add(output)
    checks.refuse_severed(leaves - targets, oldest)
    return plan, targets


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


def _order(plan: Plan) -> int:
    """Return 1 for a pass through a forward graph, 2 for one through that pass, and so on."""
    if config.origin is not None:
        return config.origin.order  # a pass inside a backward, as in forget, is part of it
    return 1 + max((function.origin.order for function, _ in plan if function.origin), default=0)


def pull_back(seeds: Seeds, inputs: Sequence[VariableNode], start: int) -> list[Variable | None]:
    """Be the backward of a node that stands for a graph, which was built again since ``start``.

    The pass stops where that graph begins. Otherwise an input that depends on another would
    pass its gradient on here, and again in the outer pass.
    """
    gradients = backpropagate(seeds, set(inputs), config.enable_backprop, newer_than=start)
    return [gradients.pop(node, None) for node in inputs]  # once, for a repeated input
