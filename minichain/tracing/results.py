"""Putting a function's result together again, from the arrays that its program gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minichain.backend.arrays import Array, is_numeric_array, peek
from minichain.backend.tree import assembler, flatten
from minichain.core.variable import Variable, new_variable
from minichain.tracing.stand_ins import TracedArray


class Output(NamedTuple):
    """How to wrap one of the program's arrays."""

    #: A class of Variable, or None for a plain array.
    cls: type[Variable] | None
    requires_grad: bool = False
    name: str | None = None


class Results(NamedTuple):
    """Each leaf of a result is an input, an output of the program, or always the same value."""

    outputs: list[Output]
    fixed: list[Any]
    #: From a list of the inputs, then the outputs, then the fixed values, this builds the
    #: function's result and the arguments of each of its side effects.
    assemble: Callable[[list[Any]], Any]
    #: Whether a side effect takes an argument that is a plain array, and so needs its stand-in.
    stores_arguments: bool

    def wrapped(self, arrays: list[Array]) -> list[Any]:
        for i, (cls, requires_grad, name) in enumerate(self.outputs):
            if cls is not None:
                arrays[i] = y = new_variable(arrays[i], requires_grad, False, None, cls)
                if name is not None:
                    y.name = name
        return arrays


def sort_results(result: Any, stored: Any, inputs: Sequence[Any]) -> tuple[Results, list[Any]]:
    """Sort the leaves that a run returned or stored. Also list those that must be computed."""
    n_returned = len(flatten(result)[0])
    leaves, structure = flatten((result, stored))
    passed = {id(x): i for i, x in enumerate(inputs)}
    new: dict[int, tuple[Any, bool]] = {}
    for position, x in enumerate(leaves):
        is_returned = position < n_returned
        if isinstance(x, Variable) and peek(x) is not None:
            if id(x) not in passed or (is_returned and x.stands_for_array):
                new.setdefault(id(x), (x, is_returned))
        elif is_returned and is_numeric_array(x):
            new.setdefault(id(x), (x, True))
    fixed = [x for x in leaves if id(x) not in new and id(x) not in passed]
    places = {key: i for i, key in enumerate([*passed, *new, *map(id, fixed)])}
    picks = [
        passed[id(x)] if i >= n_returned and id(x) in passed else places[id(x)]
        for i, x in enumerate(leaves)
    ]
    outputs = [_output(*item) for item in new.values()]
    stores = any(inputs[i].stands_for_array for i in picks if i < len(inputs))
    results = Results(outputs, fixed, assembler(structure, iter(picks)), stores)
    return results, [x for x, _ in new.values()]


def _output(x: Any, is_returned: bool) -> Output:
    if not isinstance(x, Variable) or (is_returned and type(x) is TracedArray):
        return Output(None)
    return Output(type(x), x.requires_grad, x.name)
