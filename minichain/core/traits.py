"""What a FunctionNode can declare about itself, so that no transform needs a list of classes.

The names are private, since a user's node may have attributes of any other name.
"""

import copy
from typing import Any, ClassVar, TypeVar

from minichain.backend.identity import identity_of
from minichain.backend.tree import flatten
from minichain.checks.forward import require_kind

Node = TypeVar("Node", bound="Traits")

# What the engine writes on a node. Its other attributes are its settings.
_GRAPH_ATTRIBUTES = {
    *("inputs", "outputs", "retained_inputs", "retained_outputs", "serial", "origin"),
    *("site", "_watched", "_applied", "_inputs_to_retain", "_outputs_to_retain"),
}


class Traits:
    """Each default is the safe answer, so a node declares only what it gains by."""

    #: From ``class Cube(FunctionNode, kind="elementwise")``. None promises nothing.
    _kind: ClassVar[str | None] = None
    #: Whether its code is the user's own, which may keep or write into any array that it sees.
    _is_users = False

    # For the engine

    #: Whether NumPy's version of it gives a view of the first input.
    _gives_views = False
    #: Whether it picks a part of its first input, and has a ``backward_of_many``: see sums.py.
    _reads_a_part = False

    # For programs

    #: Whether forward may refuse a value, as it does a wrong label. Then no program skips it.
    _checks_values = False
    #: Whether it has no kind, but stands in for a graph of nodes that have one.
    _backward_is_pure = False
    #: Whether its results are never views, so that a later step may overwrite them.
    _makes_new_array = False
    #: Whether forward takes a second argument: an array to put its result in.
    _takes_out = False
    #: Whether it adds its two inputs, so that its result may overwrite either.
    _is_sum = False
    #: Whether its forward calls those of other nodes, which may be a user's.
    _runs_other_nodes = False
    #: For generated code, its C or its CUDA C++.
    _generated_source = ""

    # For vmap

    #: The names of the settings that hold axes, if to shift those is enough to batch it.
    #: () says that it works on the last axes, however many come before them.
    _axis_settings: tuple[str, ...] | None = None

    # For forward mode and Taylor mode

    #: For a multilinear node, how many inputs are factors, if not all. The next is a bias.
    _n_factors: int | None = None
    #: n, if it is proportional to its last input to the power n.
    _last_power: float = 0

    def __init_subclass__(cls, kind: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        require_kind(cls, kind)
        cls._kind, cls._is_users = kind, not cls.__module__.startswith("minichain.")
        if cls._is_users:  # a subclass of one of our nodes may compute anything
            cls._makes_new_array = cls._takes_out = cls._is_sum = False

    def _unfold(self) -> None:
        """If this node stands in for a whole graph, put that graph in its place."""


def unapplied(function: Node) -> Node:
    """Return a node with the same settings, which is in no graph and holds no data."""
    # copy.copy is slow, and needed only for attributes outside __dict__.
    has_slots = hasattr(function, "__slots__")
    fresh = copy.copy(function) if has_slots else object.__new__(type(function))
    fresh.__dict__ = {k: v for k, v in vars(function).items() if k not in _GRAPH_ATTRIBUTES}
    return fresh


def settings_of(function: Traits) -> Any:
    """Return a key that unapplied nodes share if they compute the same function."""
    if not vars(function):
        return type(function)
    leaves, structure = flatten(vars(function))
    return type(function), structure, *map(identity_of, leaves)
