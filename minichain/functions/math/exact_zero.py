"""A product in which a factor of exactly 0 wins over an infinity or a NaN."""

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.select import keep
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables


class ZeroWins(FunctionNode, kind="elementwise"):
    """a * b for equal shapes. The flags say whose zeros win: a's, b's, and gy's in backward."""

    def __init__(self, a: bool = True, b: bool = True, gy: bool = True) -> None:
        self.wins = a, b, gy

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (times(inputs[0], inputs[1], *self.wins[:2]),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        xs, (gy,), wins = self.get_retained_inputs(), grad_outputs, self.wins
        # gy takes the place of one factor, and that factor's flag goes to the output.
        return [ZeroWins(wins[2], wins[1 - i], wins[i]).apply((gy, xs[1 - i]))[0] for i in indexes]


def times(a: Array, b: Array, a_wins: bool = True, b_wins: bool = True) -> Array:
    with np.errstate(invalid="ignore"):
        y = a * b
    y = keep(y, a != 0) if a_wins else y
    return keep(y, b != 0) if b_wins else y
