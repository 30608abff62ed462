"""Fusion: primitives share a loop, so that the values between them never reach memory.

The primitives are taken from last to first. Each joins the first loop that needs it, if that
loop goes through its elements in the same order. Otherwise it starts a new loop.
"""

from collections import defaultdict
from itertools import accumulate, pairwise
from operator import mul

from minichain.backend.arrays import Shape
from minichain.native.primitives import (
    Blank,
    Constant,
    Gather,
    Given,
    Map,
    Primitive,
    Product,
    Reduce,
    Scatter,
)
from minichain.native.views import View

# A longer loop runs out of registers, and repeats of it are less likely to share their code.
_MOST_LINES, _MOST_VIEWS = 48, 16
# To wait for a later loop keeps a primitive's operands alive. This many bytes more may be.
_SPARE_BYTES = 2**15
# These take so long that they must fill the processor's vectors, which a short row does not.
_COSTLY, _SHORT_ROW = {"exp", "expm1", "tanh", "log", "log1p", "sin", "cos", "ndtr"}, 16


class Loop:
    """Primitives that are computed together, one element of each at a time."""

    def __init__(self, last: Primitive) -> None:
        self.primitives = [last]
        self.size = last.target.size
        # The numbers of turns after which some view jumps. An inner loop ends at each.
        self._cuts = _cuts(last)

    @property
    def shape(self) -> Shape:
        """The lengths of its nested loops, outermost first."""
        return tuple(a // b for a, b in pairwise(sorted(self._cuts, reverse=True)))

    def admit(self, new: Primitive) -> bool:
        """Put a primitive at the start of this loop, if it fits there."""
        members, cuts = self.primitives, sorted(self._cuts | _cuts(new))
        if new.target.size != self.size or any(b % a for a, b in pairwise(cuts)):
            return False
        if isinstance(new, Scatter | Product) or isinstance(members[-1], Product):
            return False
        if isinstance(new, Reduce) and _is_larger_than_its_operands(new.views[0].array):
            return False  # its operand must find room in the loop, or it would fill the memory
        everyone = [new, *members]
        for member in members:
            own = [view for view in member.views if view.array is new]
            if new in (*member.sources, member.base) or not all(view.is_flat for view in own):
                return False  # it needs other elements than the one of this turn
            if (own and isinstance(new, Reduce)) or (member.base and member.base in new.reads):
                return False
        sums = {tuple(p.target.runs()) for p in everyone if isinstance(p, Reduce)}
        if len(sums) + isinstance(members[-1], Scatter) > 1:
            return False
        views = {view for p in everyone for view in p.views if view.array not in everyone}
        if len(everyone) > _MOST_LINES or len(views) > _MOST_VIEWS:
            return False
        is_short = self.size > 4 * _SHORT_ROW and cuts[1] < _SHORT_ROW
        if is_short and any(_is_costly(p) and min(_cuts(p) - {1}) > cuts[1] for p in everyone):
            return False
        self.primitives, self._cuts = everyone, set(cuts)
        return True


def _cuts(primitive: Primitive) -> set[int]:
    views: list[View] = [primitive.target, *primitive.views]
    views += [primitive.place] if isinstance(primitive, Gather) else []
    lengths = ([n for n, _ in reversed(view.runs())] for view in views)
    return {1, *(cut for own in lengths for cut in accumulate(own, mul))}


def _is_larger_than_its_operands(primitive: Primitive) -> bool:
    sizes = [x.nbytes for x in primitive.reads]
    return isinstance(primitive, Map) and primitive.nbytes > _SPARE_BYTES + 2 * sum(sizes)


def _is_costly(primitive: Primitive) -> bool:
    return isinstance(primitive, Map) and primitive.formula.name in _COSTLY


def fused_loops(primitives: list[Primitive]) -> list[Loop]:
    """Return the loops that compute the primitives, in the order in which they must run."""
    loops: list[Loop] = []  # the last one first
    readers: dict[Primitive, list[int]] = defaultdict(list)
    for primitive in reversed(primitives):
        if isinstance(primitive, Given | Constant | Blank):
            continue
        first, reader = len(loops) - 1, max(readers[primitive], default=-1)
        may_wait = reader >= 0 and _cost_of_waiting(primitive, reader, readers) <= _SPARE_BYTES
        choices = [reader] * may_wait + [first] * (first >= 0)
        number = next((n for n in dict.fromkeys(choices) if loops[n].admit(primitive)), first + 1)
        if number > first:
            loops.append(Loop(primitive))
        for array in primitive.reads:
            readers[array].append(number)
    return loops[::-1]


def _cost_of_waiting(primitive: Primitive, until: int, readers: dict[Primitive, list[int]]) -> int:
    """Return the bytes that stay in use if a primitive is computed only in a later loop."""
    temporaries = {x for x in primitive.reads if not isinstance(x, Given | Constant)}
    kept = (x for x in temporaries if min(readers[x], default=until + 1) > until)
    return sum(x.nbytes for x in kept) - primitive.nbytes
