"""Running a Link with other values for its Parameters, without touching the Link."""

import copy
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from types import MethodType
from typing import Any

from minichain.backend.arrays import describe, peek
from minichain.backend.memory import memory_id
from minichain.backend.tree import unflatten
from minichain.core.aliases import on_use
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.operands import operands
from minichain.link import Link
from minichain.tracing.fingerprint.search import leaves_of
from minichain.tracing.stand_ins import is_variable


def functional_call(link: Link, params: Any, *args: Any, **kwargs: Any) -> Any:
    """Return ``link(*args, **kwargs)``, computed with ``params`` for its Parameters.

    The link itself is not changed, so threads may share it. Only batch normalization's
    statistics move, as in any call.

    Args:
        link: The model.
        params: An array or a Variable for each of ``link.params()``. Or a dict with the
            paths of ``link.namedparams()`` as keys, which may leave some out.
        args: For the link.
        kwargs: For the link.

    >>> layer = L.Linear(2, 1)
    >>> minichain.functional_call(layer, {"/W": np.ones((1, 2))}, np.array([[2.0, 3.0]]))
    variable([[5.]])
    """
    if not isinstance(link, Link):
        raise TypeError(f"functional_call takes a Link first, not {type(link).__name__}")
    values = []
    given = in_order(link, params, "params", partial=True)
    for (path, param), value in zip(link.namedparams(), given, strict=True):
        if value is not param and peek(param) is not None:
            value = value if is_variable(value) else operands(param, value)[1]
            if value.shape != param.shape:
                raise InvalidType(f"{path} is {describe(param)}, but params has {describe(value)}")
        values.append(value if value is param else operands(value)[0])
    variables = (x for x in leaves_of((values, args, kwargs))[0] if isinstance(x, Variable))
    passed = {memory_id(peek(x)) for x in variables}
    # By memory, so that a view that was taken earlier, such as W.T, counts as the Parameter.
    replaced = {memory_id(peek(p)): path for path, p in link.namedparams()}
    originals = [p for p in link.params() if memory_id(peek(p)) not in passed]
    thread, twin = threading.get_ident(), with_params(link, values)

    def refuse(x: Variable) -> None:
        path = replaced.get(memory_id(peek(x)))
        if path is not None and threading.get_ident() == thread:
            raise bypassed(path, "that use would get the old value")

    with ExitStack() as stack:
        for checks in map(on_use, originals):
            checks.append(refuse)
            stack.callback(checks.remove, refuse)
        return twin(*args, **kwargs)


def bypassed(path: str, harm: str) -> ValueError:
    """The error for using a link's own Parameter, where its copy has another."""
    return ValueError(
        f"The Parameter {path} is reached through a closure or a global, and not through the link "
        f"that was passed, so {harm}. Use that link's attributes: a layer that shares a "
        "weight can be a method of the link."
    )


def in_order(link: Link, values: Any, name: str, partial: bool = False) -> list[Any]:
    """Read a value for each Parameter, from a sequence or from a dict by path."""
    params = dict(link.namedparams())
    if not isinstance(values, Mapping):
        if isinstance(values, Variable) or hasattr(values, "shape"):
            raise TypeError(f"{name} must be a list with an entry for each Parameter, or a dict")
        if len(values := list(values)) != len(params):
            raise InvalidType(f"{name} has {len(values)} parts, but the link has {list(params)}")
        return values
    by_path = {"/" + str(path).lstrip("/"): value for path, value in values.items()}
    wrong = by_path.keys() - params.keys() if partial else by_path.keys() ^ params.keys()
    if wrong:
        raise KeyError(f"{name} and the link's paths {list(params)} differ in {sorted(wrong)}")
    return [by_path.get(path, param) for path, param in params.items()]


def with_params(link: Link, values: Sequence[Variable]) -> Any:
    """Return a shallow copy of a tree of links, with other Variables for its Parameters."""
    twins: dict[int, Any] = {id(part): copy.copy(part) for part in link.links()}
    others = twins | {id(param): x for param, x in zip(link.params(), values, strict=True)}

    def replaced(leaf: Any) -> Any:
        if isinstance(leaf, MethodType) and id(leaf.__self__) in twins:
            return MethodType(leaf.__func__, twins[id(leaf.__self__)])
        return others.get(id(leaf), leaf)

    for part in link.links():
        attributes = vars(twins[id(part)])
        for name, value in vars(part).items():
            leaves, structure = leaves_of(value)
            new = [*map(replaced, leaves)]
            if any(a is not b for a, b in zip(leaves, new, strict=True)):
                attributes[name] = unflatten(structure, new)
        attributes["_stands_for"] = part if part._stands_for is None else part._stands_for
    return twins[id(link)]
