"""``chainer.computational_graph``, drawn by :mod:`minichain.explain`."""

from collections.abc import Sequence
from typing import Any

from minichain.core.variable import Variable

__all__ = ["ComputationalGraph", "build_computational_graph"]


class ComputationalGraph:
    """What :func:`build_computational_graph` returns."""

    def __init__(self, dot: str) -> None:
        self._dot = dot

    def dump(self, format: str = "dot") -> str:
        """Return the graph as DOT text."""
        if format != "dot":
            raise NotImplementedError(f"the only format is 'dot', not {format!r}")
        return self._dot


def build_computational_graph(
    outputs: Variable | Sequence[Variable],
    remove_split: bool = True,
    variable_style: Any = "default",
    function_style: Any = "default",
    rankdir: str = "TB",
    remove_variable: bool = False,
    show_name: bool = True,
) -> ComputationalGraph:
    """Draw the graph behind ``outputs``. The other arguments only set a style, and are unused."""
    from minichain.explain import draw  # here, so that the rest works without it

    if rankdir not in ("TB", "BT", "LR", "RL"):
        raise ValueError(f"rankdir must be 'TB', 'BT', 'LR' or 'RL', not {rankdir!r}")
    if any(isinstance(x, str) and x != "default" for x in (variable_style, function_style)):
        raise ValueError("a style must be a dict, None or 'default'")
    if remove_variable:
        raise NotImplementedError("minichain lacks Chainer's remove_variable=True")
    variables = [outputs] if isinstance(outputs, Variable) else outputs
    return ComputationalGraph(draw(*variables).to_dot())
