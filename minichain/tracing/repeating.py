"""Running a forward pass again as it ran the first time, for forget and for curvature."""

import functools
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import ParamSpec, TypeVar

import numpy as np

from minichain.backend import random
from minichain.core.access import store_gradient, stored_gradient, undoing
from minichain.core.config import config, using_config
from minichain.core.observer import Observer
from minichain.core.variable import Variable, VariableNode

P = ParamSpec("P")
T = TypeVar("T")


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function leave this thread's settings as they were, wherever Ctrl-C stops it.

    A ``with`` block is not enough, since the interrupt may come while it is entered or left.
    """

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        switches, noise, errors = dict(vars(config)), dict(vars(random.thread)), np.geterr()
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            # The traceback keeps such a block alive. Freeing it makes it clean up now.
            traceback.clear_frames(interrupt.__traceback__)
            vars(config).clear()
            vars(config).update(switches)
            random.recover(noise)
            np.seterr(**errors)
            raise

    return guarded


class Switches:
    """Those of config's switches that change what a pass computes, as they are now."""

    def __init__(self) -> None:
        self._values = {name: getattr(config, name) for name in ("train", "dtype", "use_cudnn")}
        self._values.update(enable_backprop=True, in_recomputing=True, in_pass=False)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Run under them again, record a graph, and leave no trace in the model."""
        with ExitStack() as stack:
            for name, value in self._values.items():
                stack.enter_context(using_config(name, value))
            yield


class _Gradients(Observer):
    """Notes each ``.grad`` before a backward pass adds to it."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.before = {x: stored_gradient(x) for x in variables}

    def after_pass(self, results: dict[VariableNode, Variable]) -> None:
        for node in results:
            if (x := node.variable()) is not None:
                self.before.setdefault(x, stored_gradient(x))

    def restore(self) -> None:
        for x, gradient in self.before.items():
            store_gradient(x, gradient)


@contextmanager
def keeping_grads(variables: Iterable[Variable] = ()) -> Iterator[None]:
    """Undo what a ``backward()`` inside a repeated function does to ``.grad``."""
    gradients = _Gradients(variables)
    with undoing(gradients.restore), gradients:
        yield
