"""The point x at which a function is differentiated: an array, a tuple of them, or a Link."""

from collections.abc import Callable, Sequence
from typing import Any

from minichain.checks.frames import warn
from minichain.core.backprop import reachable
from minichain.core.config import config, force_backprop_mode
from minichain.core.function_node import InvalidType, clock
from minichain.core.variable import Variable, detached
from minichain.functions.math.arithmetic import identity
from minichain.functions.operands import floats
from minichain.link import Link
from minichain.parameter import Parameter
from minichain.transforms.functional import bypassed, in_order, with_params
from minichain.transforms.stream import NeedsGraph, Stream


class Point:
    """``xs`` has a Variable for each part of x. Derivatives are taken with respect to those."""

    def __init__(self, x: Any) -> None:
        if any(isinstance(observer, Stream) for observer in config.observers):
            raise NeedsGraph  # a derivative inside the function needs a graph to work on
        self._given = x
        parts = list(x.params()) if isinstance(x, Link) else each(x)
        if not parts:
            raise ValueError("x is empty: there is nothing to differentiate by")
        with force_backprop_mode():
            self._originals = [floats(part)[0] for part in parts]
            # Fresh nodes, so that only f's own arguments are varied: not another argument
            # that is the same Variable, and not an outer x that f closes over.
            self.xs = [
                identity(p if p.requires_grad else detached(p, True)) for p in self._originals
            ]
        #: Every function that f applies has a higher serial number.
        self.start = next(clock)

    def evaluate(self, f: Callable[..., Any]) -> tuple[list[Variable], Any]:
        """Return f's result as a list, and as it is."""
        is_link = isinstance(self._given, Link)
        with force_backprop_mode():
            result = f(with_params(self._given, self.xs)) if is_link else f(*self.xs)
        for y in each(result):
            if not isinstance(y, Variable):
                raise TypeError(
                    f"f must return a Variable or a tuple of them, not {type(y).__name__}. "
                    "Compute with minichain.functions, and do not take .array inside f."
                )
        ys = list(each(result))
        self._check_bypass(ys)
        return ys, result

    def leads_out(self, ys: list[Variable]) -> bool:
        """Whether f's results depend on any Variable that the caller could differentiate by."""
        pairs = zip(self._originals, self.xs, strict=True)
        own = {x.creator.inputs[0] for p, x in pairs if not p.requires_grad}
        return any(leaf.requires_grad for leaf in reachable([y.node for y in ys])[1] - own)

    def like(self, values: Sequence[Any]) -> Any:
        """Shape one value for each input as x is shaped."""
        return tuple(values) if isinstance(self._given, Link) else like(self._given, values)

    def matching(self, v: Any) -> list[Variable]:
        """Read a direction v that is shaped like x."""
        is_link = isinstance(self._given, Link)
        return matching(tuple(in_order(self._given, v, "v")) if is_link else v, self.xs, "x")

    def _check_bypass(self, ys: list[Variable]) -> None:
        """``hvp(lambda W: loss(model), model.W, v)`` is zero, which is rarely what was meant."""
        is_link = isinstance(self._given, Link)
        pairs = [*zip(self._originals, self.xs, strict=True)]
        if not (pairs := [(p, x) for p, x in pairs if is_link or isinstance(p, Parameter)]):
            return
        functions, _ = reachable([y.node for y in ys], self.start)
        used = {y.node for y in ys}.union(*(function.inputs for function in functions))
        used.update(*(o.used for o in config.observers if isinstance(o, Stream)))
        for node in list(used) if is_link else ():  # a view that was taken earlier, such as W.T
            while node.creator and node.creator._gives_views and node.creator.serial < self.start:
                used.add(node := node.creator.inputs[0])
        for path, p in self._given.namedparams() if is_link else ():
            if p.node in used:
                raise bypassed(path, "the derivative would leave that use out")
        reached = {p.node for p, x in pairs if x.node in used}
        for p, _ in pairs:
            if p.node in used and p.node not in reached:
                warn(
                    f"f uses the Parameter {p.name or '(unnamed)'} directly and ignores the "
                    "argument that stands for it, so this derivative is zero. For a model's own "
                    "Parameters, pass the Link as x and use the link that f is given, or use "
                    "minichain.grad or minichain.curvature.Hessian."
                )


def each(value: Any) -> Sequence[Any]:
    return value if _is_many(value) else [value]


def like(pattern: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if _is_many(pattern) else values[0]


def matching(v: Any, likes: list[Variable], what: str) -> list[Variable]:
    vs = each(v)
    if len(vs) != len(likes):
        raise InvalidType(f"v has {len(vs)} parts, but {what} has {len(likes)}")
    vs = [floats(like, part)[1] for like, part in zip(likes, vs, strict=True)]
    given, expected = [part.shape for part in vs], [like.shape for like in likes]
    if given != expected:
        raise InvalidType(f"v must be shaped like {what}, {expected}, but is {given}")
    return vs


def _is_many(value: Any) -> bool:
    # A list of numbers is one array; a list of arrays is several.
    if isinstance(value, list):
        return any(isinstance(item, Variable) or getattr(item, "ndim", 0) for item in value)
    return isinstance(value, tuple)
