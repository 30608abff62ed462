"""Trying a user's node on real arrays, before its C is trusted.

A forward is free to ask what no placeholder can answer truthfully, such as its own type. So at the
first call, each of the user's nodes is computed both ways, alone, and the results are compared.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minichain.backend.arrays import Array
from minichain.core.traits import settings_of
from minichain.programs.program import Program, Step
from minichain.programs.runner import runner


def needs_trial(step: Step) -> bool:
    return step.function._is_users or step.function._runs_other_nodes


def mistranslated(
    plain: Program, inputs: Sequence[Array], translate: Callable[[Program], Program]
) -> Step | None:
    """Run the steps on NumPy, and return the first of the user's that ``translate`` changes."""
    slots, tried = dict(zip(plain.arguments, inputs, strict=True)) | plain.constants, set[Any]()
    for step, frees in zip(plain.steps, plain.last_uses(), strict=True):
        reads = [*dict.fromkeys(step.reads)]
        alone = replace(plain, arguments=reads, constants={}, steps=[step], results=step.writes)
        arrays = [slots[slot] for slot in reads]
        key = settings_of(step.function), *(plain.types[slot] for slot in step.reads)
        with np.errstate(all="ignore"):
            expected = runner(alone)(arrays)
            if needs_trial(step) and key not in tried:
                tried.add(key)
                found = runner(translate(alone))(arrays)
                if not all(_agree(*pair, arrays) for pair in zip(found, expected, strict=True)):
                    return step
        slots.update(zip(step.writes, expected, strict=True))
        for slot in frees:
            del slots[slot]
    return None


def _agree(found: Array, expected: Array, inputs: list[Array]) -> bool:
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    # Half the digits must agree, but a result that cancels has the rounding errors of the inputs.
    eps = float(np.finfo(expected.dtype).eps)
    slack = eps**0.5 * _largest(expected) + 64 * eps * max(map(_largest, inputs), default=0)
    return np.allclose(found, expected, rtol=0, atol=slack, equal_nan=True)


def _largest(x: Array) -> float:
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))
