"""Switches that change how operations run, kept for each thread."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from minichain.checks.arguments import ENGINES_OWN, check_assignment, check_switch


class Checked(type):
    def __setattr__(cls, name: str, value: Any) -> None:
        check_assignment(cls, name, value)
        super().__setattr__(name, value)


class Defaults(metaclass=Checked):
    """The switches, with the values that a thread sees until it sets its own."""

    #: Whether operations record a graph.
    enable_backprop: bool = True
    #: Whether dropout, RReLU and batch normalization act as in training.
    train: bool = True
    #: Whether to look for the first NaN. Slow.
    debug: bool = False
    #: Whether a graph keeps copies of the arrays that you could write into.
    check_writes: bool = True
    #: The dtype of new parameters and of data sets.
    dtype: Any = np.dtype(np.float32)
    #: Whether activations on a GPU use cuDNN: "always", "auto" or "never".
    use_cudnn: str = "auto"
    #: True while a forward pass is being repeated: it must leave no trace.
    in_recomputing: bool = False

    # The engine's own: who is watching, whose backward is running, and whether a pass is.
    observers: tuple[Any, ...] = ()
    origin: Any = None
    in_pass: bool = False


class Config(Defaults, threading.local):
    """One thread's switches. What the thread has not set is inherited."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ENGINES_OWN:
            check_assignment(Defaults, name, value)
        self.__dict__[name] = value


config = Config()
global_config = Defaults


@contextmanager
def using_config(name: str, value: Any) -> Iterator[None]:
    """Set one switch for this thread, inside a ``with`` block.

    >>> with minichain.using_config("train", False):
    ...     minichain.config.train
    False
    """
    check_switch(Defaults, name, value, hasattr(config, name))
    own = vars(config)
    undo = partial(own.update, {name: own[name]}) if name in own else partial(own.pop, name, None)
    try:
        own[name] = value
        yield
        undo()  # here as well, since Ctrl-C may cut either call short
    finally:
        undo()


def no_backprop_mode() -> AbstractContextManager[None]:
    """Record no graph inside a ``with`` block, which saves time and memory."""
    return using_config("enable_backprop", False)


def force_backprop_mode() -> AbstractContextManager[None]:
    """Record a graph inside a ``with`` block, even within :func:`no_backprop_mode`."""
    return using_config("enable_backprop", True)
