"""``retained_bytes``: the memory that a graph holds on to."""

from collections import defaultdict
from dataclasses import dataclass

from minichain.checks.held import held_memory
from minichain.core.backprop import reachable
from minichain.core.variable import Variable
from minichain.explain.drawing import require_variables
from minichain.explain.text import printable, table


@dataclass(frozen=True, repr=False)
class RetainedBytes:
    """The report of :func:`retained_bytes`. It prints as a table."""

    #: The bytes that the operations of each class retain, largest first.
    by_operation: dict[str, int]
    #: How many operations of each class the graph has.
    counts: dict[str, int]
    #: The bytes of the whole graph. Memory that classes share is counted once.
    total: int

    def __repr__(self) -> str:
        rows = [(printable(name), self.counts[name], n) for name, n in self.by_operation.items()]
        rows.append(("whole graph", sum(self.counts.values()), self.total))
        cells = [(name, f"{count:,}", f"{n:,}") for name, count, n in rows]
        return table([("operation", "count", "bytes"), *cells], "<>>")


def retained_bytes(*variables: Variable) -> RetainedBytes:
    """Count the bytes that the graph behind ``variables`` keeps alive, for each operation.

    Retained inputs and outputs count, parameters among them, and so do arrays that a
    node holds as attributes. A view counts as all of the array that it keeps alive.

    >>> from minichain import explain
    >>> y = F.exp(minichain.Variable(np.zeros(1000)))
    >>> explain.retained_bytes(F.sum(y * y))
    operation    count  bytes
    Exp              1  8,000
    Mul              1  8,000
    Sum              1      0
    whole graph      3  8,000
    """
    require_variables("retained_bytes", variables)
    functions = reachable(x.node for x in variables)[0]
    classes = defaultdict(list)
    for function in functions:
        classes[type(function).__name__].append(function)
    sizes = {name: sum(held_memory(members).values()) for name, members in classes.items()}
    largest_first = dict(sorted(sizes.items(), key=lambda item: -item[1]))
    counts = {name: len(members) for name, members in classes.items()}
    return RetainedBytes(largest_first, counts, sum(held_memory(functions).values()))
