"""Where each array lives. Temporaries share one block of memory, the *arena*."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Sequence

from minichain.native.loops import Loop
from minichain.native.primitives import Constant, Given, Primitive


def aligned(nbytes: int) -> int:
    """Round up to a cache line, which is also the longest vector."""
    return -(-nbytes // 64) * 64


def last_reads(loops: Sequence[Loop]) -> dict[Primitive, int]:
    """Return the last loop to read each array from memory. Other values stay in registers."""
    return {
        x: number
        for number, loop in enumerate(loops)
        for primitive in loop.primitives
        for x in primitive.reads
        if x not in loop.primitives
    }


class Arena:
    """A plan for the memory of some loops. Each result has an array of its own.

    Args:
        scratch: For each loop, the bytes that it needs only while it runs.
    """

    def __init__(
        self, loops: Sequence[Loop], results: Collection[Primitive], scratch: Sequence[int]
    ) -> None:
        last_read = last_reads(loops)
        # A primitive that changes a few elements of its base takes over that one's memory.
        self._heirs: dict[Primitive, Primitive] = {}
        for number, loop in reversed(list(enumerate(loops))):
            heir = loop.primitives[-1]
            base, reads = heir.base, [x for p in loop.primitives for x in p.reads]
            if not base or isinstance(base, Given | Constant) or base in results:
                continue
            if last_read[base] == number and reads.count(base) == 1:
                self._heirs[base] = self.owner(heir)

        #: In bytes: where each temporary starts, where each loop's scratch does, and the total.
        self.offsets: dict[Primitive, int] = {}
        self.scratch: list[int] = []
        self.size = 0
        self._taken: list[tuple[int, int]] = []
        ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for number, loop in enumerate(loops):
            for x in (x for primitive in loop.primitives for x in (*primitive.reads, primitive)):
                owner = self.owner(x)
                is_temporary = not isinstance(owner, Given | Constant) and owner not in results
                if x in last_read and is_temporary and owner not in self.offsets:
                    ending[last_read[owner]].append(block := self._take(owner.nbytes))
                    self.offsets[owner] = block[0]
            ending[number].append(block := self._take(scratch[number]))
            self.scratch.append(block[0])
            for block in ending.pop(number):
                self._taken.remove(block)

    def owner(self, array: Primitive) -> Primitive:
        """Return the last array to use this one's memory."""
        return self._heirs.get(array, array)

    def _take(self, nbytes: int) -> tuple[int, int]:
        """Return the start and the end of the first gap that is large enough."""
        nbytes, start = aligned(nbytes), 0
        for taken, end in self._taken:
            if taken - start >= nbytes:
                break
            start = max(start, end)
        insort(self._taken, block := (start, start + nbytes))
        self.size = max(self.size, block[1])
        return block
