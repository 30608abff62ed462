"""Running a program.

:func:`apply_steps` is the plain way: a loop over the steps. :func:`runner` is the fast way. It
writes that loop out as one Python function with a line for each step, in which slots are local
variables, so that nothing is left between two array calls but a ``del``:

    def run(arguments):
        [s0, s1] = arguments
        [s2] = f0((s0, s1))     # Mul's forward
        del s0, s1
        [s3] = f1((s2,))        # Sum's forward
        del s2
        return [s3]
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from minichain.backend.arrays import Array
from minichain.core.access import private
from minichain.core.config import no_backprop_mode
from minichain.core.function_node import FunctionNode
from minichain.core.traits import unapplied
from minichain.core.variable import Variable
from minichain.programs.buffers import Buffers, Destinations, add_onto
from minichain.programs.program import Program, Step

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]
Filler: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], None]

# Python needs kilobytes to compile each line, so a long program is written in pieces.
_PIECE = 500


def apply_steps(program: Program, arguments: Sequence[Variable]) -> list[Any]:
    """Run a program through the engine, so that whoever watches sees each step."""
    slots = {slot: private(array) for slot, array in program.constants.items()}
    slots.update(zip(program.arguments, arguments, strict=True))
    for step, frees in zip(program.steps, program.last_uses(), strict=True):
        with no_backprop_mode(), np.errstate(**dict(step.errors)):
            outputs = unapplied(step.function).apply([slots[slot] for slot in step.reads])
        slots.update(zip(step.writes, outputs, strict=True))
        for slot in frees:
            del slots[slot]
    return [None if slot is None else slots[slot] for slot in program.results]


def runner(program: Program) -> Runner:
    """Return a function from the arguments' arrays to the results'. Threads may share it.

    A result may be a view of an argument, of a constant or of another result.
    """
    return _written_out(program, {}, [f"return [{_listed(program.results)}]"])


def filler(program: Program) -> Filler:
    """Like :func:`runner`, but the function writes the results into a second list of arrays.

    Those must have the results' shapes and dtypes, and be in C order. Each result is freed
    once it is written, so they never all take memory twice.
    """
    places: Destinations = {}
    for number, slot in enumerate(program.results):
        places.setdefault(slot, []).append(f"out[{number}]")
    last = [f"{place}[...] = 0" for place in places.pop(None, ())]
    given = [slot for slot in places if slot in program.arguments or slot in program.constants]
    last += [f"{place}[...] = s{slot}" for slot in given for place in places.pop(slot)]
    return _written_out(program, places, last)


def _written_out(program: Program, places: Destinations, last: list[str]) -> Any:
    """Write the steps and then the ``last`` lines as a function. ``names`` are its globals."""
    names: dict[str, Any] = {f"s{slot}": array for slot, array in program.constants.items()}
    names.update(asarray=np.asarray, errstate=np.errstate, add_onto=add_onto)
    buffers, returned = Buffers(program, places), [y for y in program.results if y not in places]
    steps = [*zip(program.steps, replace(program, results=returned).last_uses(), strict=True)]
    lines = [f"[{_listed(program.arguments)}] = arguments"]
    alive, pieces = set(program.arguments), []
    for start in range(0, len(steps), _PIECE):
        if start:  # the piece before hands on what is still needed
            pieces.append(_compiled([*lines, f"return [{_listed(alive)}]"], names))
            lines = [f"[{_listed(alive)}] = arguments", "arguments.clear()"]
        for errors, group in groupby(steps[start : start + _PIECE], lambda item: item[0].errors):
            lines += [f"with errstate(**{dict(errors)}):"] * bool(errors)
            for step, frees in group:
                own = _lines(program, step, buffers, names)
                # NumPy skips this copy if the step has computed its result right there.
                own += [
                    f"{place}[...] = s{slot}" for slot in frees for place in places.get(slot, ())
                ]
                own += [f"del {_listed(frees)}"] * bool(frees)
                lines += ["    " * bool(errors) + line for line in own]
                alive.update(step.writes)
                alive.difference_update(frees)
    pieces.append(_compiled([*lines, *last], names))
    return pieces[0] if len(pieces) == 1 else partial(_in_turn, pieces)


def _compiled(lines: list[str], names: dict[str, Any]) -> Any:
    source = "\n    ".join(["def run(arguments, out=None):", *lines])
    exec(compile(source, "<minichain program>", "exec"), names)
    return names.pop("run")


def _in_turn(pieces: list[Any], arrays: Any, out: Any = None) -> Any:
    for piece in pieces:
        arrays = piece(arrays, out)
    return arrays


def _lines(program: Program, step: Step, buffers: Buffers, names: dict[str, Any]) -> list[str]:
    reads, place = _listed(step.reads), buffers.place_for(step)
    if not place and (terms := buffers.sum_in_place(step)):
        return [f"s{step.writes[0]} = add_onto({_listed(terms)})"]
    name = f"f{len(names)}"
    names[name] = _bare_forward(step.function)
    lines = [f"[{_listed(step.writes)}] = {name}(({reads}), {place or ''})"]
    for slot in step.writes:
        if not program.types[slot].shape and not program.types[slot].on_gpu:
            lines.append(f"s{slot} = asarray(s{slot})")  # never a NumPy scalar
    return lines


def _listed(slots: Iterable[int | None]) -> str:
    return "".join("None, " if slot is None else f"s{slot}, " for slot in slots)


def _bare_forward(function: FunctionNode) -> Callable[..., Any]:
    node: Any = unapplied(function)
    # There is no graph to retain anything for, and type() is the quickest call to ignore.
    node.retain_inputs = node.retain_outputs = type
    return node.forward
