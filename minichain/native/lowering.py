"""Lowering: one step of a program becomes primitives, by running its forward on placeholders."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from minichain.core.traits import unapplied
from minichain.native.operations import constant
from minichain.native.placeholders import Placeholder, Trace
from minichain.native.primitives import (
    Check,
    Given,
    NotLowered,
    Primitive,
    latest_serial,
    needed_by,
)
from minichain.native.views import View
from minichain.programs.program import SlotType, Step

# A Python loop in a forward is unrolled, and each turn takes the compiler some time.
_MOST_PRIMITIVES, _FOR_EACH_INPUT = 1000, 32


class Lowered(NamedTuple):
    outputs: list[View]
    checks: list[Check]
    #: All that the step added, in order. It is empty if the step only makes views.
    primitives: list[Primitive]


def given(slot: int, kind: SlotType) -> View:
    """Return a view of the array in a slot, as it lay in memory when it was recorded."""
    order = kind.order or range(len(kind.shape))
    array = Given(tuple(kind.shape[i] for i in order), kind.dtype, slot)
    return View.of(array).untransposed(order)


def lower(
    step: Step, inputs: Sequence[View], types: Sequence[SlotType], unwanted: Collection[Any] = ()
) -> Lowered:
    """Return a step's primitives, or raise NotLowered. The target lacks the ``unwanted`` dtypes."""
    trace, start = Trace(), latest_serial()
    if step.function._kind is None:
        raise NotLowered("declares no kind")
    try:
        with np.errstate(all="ignore"), np.errstate(**dict(step.errors)):
            arrays = tuple(trace.new(view, is_writable=False) for view in inputs)
            results = unapplied(step.function).forward(arrays)
    except Exception as error:  # whatever it asked for, real arrays will have it
        raise NotLowered(f"needs more than a placeholder offers ({error})") from error
    outputs = [y.view_now if isinstance(y, Placeholder) else constant(np.array(y)) for y in results]
    if [(y.shape, y.dtype) for y in outputs] != [types[slot][:2] for slot in step.writes]:
        raise NotLowered("gives another shape or dtype without values")

    primitives = needed_by([*(y.array for y in outputs), *trace.checks], start)
    if len(primitives) > _MOST_PRIMITIVES + _FOR_EACH_INPUT * len(inputs):
        raise NotLowered(f"is a long loop of {len(primitives)} array operations")
    for dtype in [x.dtype for x in inputs] + [x.dtype for x in primitives]:
        if dtype in unwanted:
            raise NotLowered(f"computes with {dtype}")
    for primitive in primitives:
        primitive.label = step.function.label
    return Lowered(outputs, trace.checks, primitives)
