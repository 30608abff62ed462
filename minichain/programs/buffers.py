"""Which steps of a program can put their result into memory that is already there.

A weight's gradient is often a sum of matrix products, each as large as the weight. Getting
new memory from the system for each term and each sum can take as long as computing them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from minichain.backend.arrays import Array
from minichain.programs.program import Program, Slots, Step

#: For each result's slot, the code that names the caller's arrays for it.
Destinations: TypeAlias = dict[int | None, list[str]]

# With fewer elements, a new array costs next to nothing.
_LARGE = 2**16


class Buffers:
    """Says for each step of a program where its result may go."""

    def __init__(self, program: Program, places: Destinations) -> None:
        self._types = types = program.types
        large = {
            step.writes[0]: step
            for step in program.steps
            if step.function._makes_new_array
            and step.writes
            and math.prod(types[step.writes[0]].shape) >= _LARGE
            and not types[step.writes[0]].on_gpu
        }
        uses = Counter([*program.results, *(slot for step in program.steps for slot in step.reads)])
        # Only one user ever sees each of these arrays, so that user may overwrite it.
        self._spare = {slot: step for slot, step in large.items() if uses[slot] == 1}
        self._places: dict[Slots, str] = {}
        for result, (place, *_) in places.items():
            # A sum shares its place with its earliest term, and that with its own, and so on.
            slot = result
            while slot in self._spare and self._spare[slot].function._takes_out:
                self._places[slot,] = place
                slot = min(self._spare_terms(self._spare[slot]), default=None)

    def place_for(self, step: Step) -> str | None:
        """Return the caller's array that this step may write into."""
        return self._places.get(step.writes)

    def sum_in_place(self, step: Step) -> Slots | None:
        """For a sum that may overwrite a term, return that term and then the other."""
        spare = self._spare_terms(step)
        return None if not spare else step.reads if spare[0] == step.reads[0] else step.reads[::-1]

    def _spare_terms(self, step: Step) -> list[int]:
        if not step.function._is_sum:
            return []
        total = self._types[step.writes[0]]
        return [slot for slot in step.reads if slot in self._spare and self._types[slot] == total]


def has_own_memory(program: Program, slots: Sequence[int | None]) -> bool:
    """Whether each of these results is sure to be a new array, of which no other is a view."""
    new, viewed = set[int](), set[int]()
    for step in program.steps:
        if step.function._makes_new_array:
            new.update(step.writes)
        elif step.writes:
            viewed.update(step.reads)
    counts = Counter(program.results)
    return all(slot in new and slot not in viewed and counts[slot] == 1 for slot in slots)


def add_onto(a: Array, b: Array) -> Array:
    """Return a + b, in a's memory if it would lie the same way: later sums round by that."""
    return np.add(a, b, out=a) if a.flags.c_contiguous and b.flags.c_contiguous else a + b
