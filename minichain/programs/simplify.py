"""Making a program shorter. Its constants were already folded while it was recorded.

A *pass* is a function from a program to one that gives the same results. To add one, write it
here and list it in ``PASSES``, below. Every recorded program goes through them all, in order. So a
pass that leaves steps unused belongs before ``without_dead_steps``.
"""

from dataclasses import replace
from typing import Any

from minichain.core.function_node import FunctionNode
from minichain.core.traits import settings_of
from minichain.programs.nan_check import NoNans
from minichain.programs.program import Program, Step


def simplified(program: Program) -> Program:
    for rewrite in PASSES:
        program = rewrite(program)
    return program


def without_dead_steps(program: Program) -> Program:
    """Drop what no result needs, such as each weight's first gradient in a Hessian product."""
    needed, steps = set(program.results), []
    for step in reversed(program.steps):
        if type(step.function) is NoNans:  # it checks only what is computed anyway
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
    renamed: dict[Any, int] = {}  # from a dropped step's slots to those of the first like it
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
    return function._checks_values or function._is_users


PASSES = [without_dead_steps, without_repeated_steps]
