"""Making a program shorter. Constants were folded while it was recorded."""

from dataclasses import replace
from typing import Any

from minichain.backend.tree import flatten
from minichain.checks.frames import is_ours
from minichain.core.function_node import FunctionNode
from minichain.tracing.signature import identity_of
from minichain.transforms.program import NoNans, Program, Step


def simplified(program: Program) -> Program:
    return without_repeated_steps(without_dead_steps(program))


def without_dead_steps(program: Program) -> Program:
    """Drop what no result needs, such as each weight's first gradient in a Hessian product."""
    needed, steps = set(program.results), []
    for step in reversed(program.steps):
        if type(step.function) is NoNans:
            if reads := tuple(slot for slot in step.reads if slot in needed):
                steps.append(step._replace(reads=reads))
        elif not needed.isdisjoint(step.writes) or _may_raise(step.function):
            steps.append(step)
            needed.update(step.reads)
    needed.difference_update(program.arguments)
    constants = {slot: array for slot, array in program.constants.items() if slot in needed}
    return replace(program, steps=steps[::-1], constants=constants)


def without_repeated_steps(program: Program) -> Program:
    """Compute equal steps once: the same node, with the same settings, on the same slots."""
    first: dict[Any, Step] = {}
    renamed: dict[Any, int] = {}
    for step in program.steps:
        reads = tuple([renamed.get(slot, slot) for slot in step.reads])
        key = settings_of(step.function), reads
        if key in first:
            renamed.update(zip(step.writes, first[key].writes, strict=True))
        else:
            first[key] = step if reads == step.reads else step._replace(reads=reads)
    results = [renamed.get(slot, slot) for slot in program.results]
    return replace(program, steps=list(first.values()), results=results)


def _may_raise(function: FunctionNode) -> bool:
    """Whether forward may refuse a value, as it does a wrong label. A user's node always may."""
    return getattr(function, "_checks_values", not is_ours(function))


def settings_of(function: FunctionNode) -> Any:
    """Return a key that unapplied nodes share if they compute the same function."""
    if not vars(function):
        return type(function)
    leaves, structure = flatten(vars(function))
    return type(function), structure, *map(identity_of, leaves)
