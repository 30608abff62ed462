"""A function beside its textbook formula.

``ours`` takes one vector for each argument, and gives one result for each position in them.
``exact`` takes one Series for each argument.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import minichain.functions as F

NOTHING_WIDER = "Nothing wider than float64"
LAST_FACTOR = {"The ends of the range": lambda *_: 0}


@dataclass(eq=False)
class Formula:
    #: The public function, and after a space whatever tells its formulas apart.
    name: str
    ours: Callable
    exact: Callable
    #: Which inputs are tried; None for all that are finite.
    domain: Callable | None = None
    #: Whether an infinite input gives the limit. See "No limit" in docs/api/accuracy.md.
    limits: bool = True
    #: Whether scaling all inputs scales the result. If not, large inputs count as exact.
    homogeneous: bool = False
    #: For rows of the table of exceptions in docs/api/accuracy.md, a function of the order and the
    #: inputs. It gives the size of the steps, whose rounding or range then counts as well.
    exceptions: dict[str, Callable] = field(default_factory=dict)

    def __repr__(self):
        return self.name

    @property
    def arity(self):
        return self.exact.__code__.co_argcount


def rows(*columns):
    return F.stack(columns, 1)


def each(f):
    """For a function that mixes all of its elements: call it on one position after another."""
    return lambda *columns: F.stack([F.sum(f(row)) for row in rows(*columns)])


def image(*columns):
    return rows(*columns)[:, None, None]


def labels(x, label):
    return np.full(len(x), label)


def cancelling(length):
    """For a function that changes by about 1 when its inputs move by ``length(*inputs)``."""
    return {"Terms that cancel": lambda n, *xs: n and math.factorial(n) / length(*xs) ** n}
