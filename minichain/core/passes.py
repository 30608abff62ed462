"""What every pass has in common, whether it carries derivatives backward or forward."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minichain.core.config import config
from minichain.core.function_node import Origin
from minichain.core.variable import Variable, VariableNode

#: A pass, as a function from its seeds to its results.
Carry: TypeAlias = Callable[[list[Variable]], dict[Any, Variable]]
Supervisor: TypeAlias = Callable[[Carry, list[Variable], Sequence[VariableNode]], Any]

_supervisor: Supervisor


def run_pass(
    carry: Carry,
    seeds: list[Variable],
    roots: Sequence[VariableNode],
    origin: Origin | None,
    record: bool,
) -> dict[Any, Variable]:
    """Return ``carry(seeds)``: derivatives of the values at ``roots``, with a graph if ``record``.

    A pass inside another is part of that one, so only the outermost is supervised.
    """
    is_inner = config.in_pass
    with InPass(origin, record):
        return carry(seeds) if is_inner else _supervisor(carry, seeds, roots)


def supervise_with(supervisor: Supervisor) -> None:
    """Name the function that calls each pass, and may call it again if it ends in NaN.

    That is ``transforms/live_mask.py``. It computes with operations, so like the operators it
    is built on the engine, and has to be named afterwards.
    """
    global _supervisor
    _supervisor = supervisor


class InPass:
    """Sets a pass's switches. An infinity may yet be masked, so NumPy must not warn of it."""

    def __init__(self, origin: Origin | None, record: bool) -> None:
        self._switches = {"origin": origin, "in_pass": True, "enable_backprop": record}
        self._quiet = np.errstate(divide="ignore", invalid="ignore")

    def __enter__(self) -> None:
        self._outer = {
            name: value for name, value in vars(config).items() if name in self._switches
        }
        self._quiet.__enter__()
        vars(config).update(self._switches)

    def __exit__(self, *exception: Any) -> None:
        own = vars(config)
        for name in self._switches:
            own.pop(name, None)
        own.update(self._outer)
        self._quiet.__exit__(*exception)
