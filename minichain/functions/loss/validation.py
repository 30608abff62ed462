"""What the losses share: no broadcasting, and the ``reduce`` argument."""

from minichain.backend.arrays import describe
from minichain.core.function_node import InvalidType, Variables
from minichain.functions.operands import Operand, floats


def same_shape(name: str, *values: Operand) -> Variables:
    """Apply the dtype rule, and refuse to broadcast: (3, 1) against (3,) is a mistake."""
    variables = floats(*values)
    if len({x.shape for x in variables}) > 1:
        raise InvalidType(
            f"{name} needs equal shapes, got {describe(*variables)}. "
            "Broadcasting would compare the wrong pairs, so reshape one of them."
        )
    return variables


def check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
