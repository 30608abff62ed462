"""The one way to watch the engine. jit, vmap, hooks and ``config.debug`` are all observers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from minichain.backend.arrays import Array
from minichain.core.config import config, using_config


class Observer:
    """Inside its ``with`` block, hears of each step that this thread takes.

    There is a method for each event. Override those that you need. Where ``with`` blocks are
    nested, the outermost observer hears first, except of an effect.
    """

    #: Whether it must see every operation, so that ``F.forget`` only calls its function.
    sees_everything = False
    #: Whether it repeats the computation on other values, as jit's and vmap's observers do.
    is_tracer = False

    def __enter__(self) -> Self:
        config.observers = (*config.observers, self)
        return self

    def __exit__(self, *exception: object) -> None:
        config.observers = tuple(other for other in config.observers if other is not self)

    # An operation

    def before_forward(self, function: Any, inputs: Any) -> None:
        """``function`` is about to compute on a tuple of Variables."""

    def after_forward(self, function: Any, inputs: Any, outputs: Any) -> None:
        """``function`` has computed, and is in the graph if one is being recorded."""

    # A backward pass

    def before_gradient(self, targets: set[Any] | None) -> None:
        """Gradients are asked for at these nodes, or for None at every leaf."""

    def before_pass(self, pending: dict[Any, Any], targets: set[Any]) -> None:
        """The walk to ``targets`` starts. ``pending`` is its live table of gradients."""

    def before_backward(self, function: Any, grad_outputs: Any) -> None:
        """The backward of ``function`` is about to run."""

    def after_backward(self, function: Any, grad_outputs: Any, grad_inputs: Any) -> None:
        """It returned ``grad_inputs``: one for each input, None where there is none."""

    def after_accumulate(self, node: Any, addend: Any, total: Any) -> None:
        """``addend`` reached ``node``. If it is the first to do so, it is ``total``."""

    def after_pass(self, results: dict[Any, Any]) -> None:
        """The walk has ended without an error."""

    def before_merge(self) -> None:
        """The next operation adds a pass's result to a gradient that was there before."""

    # What code does besides applying operations. Only a tracer needs to know.

    def after_wrap(self, x: Any, source: Any) -> None:
        """x is a new Variable around ``source``: an array, or another Variable."""

    def before_read(self, x: Any) -> None:
        """Code other than an operation takes x's array, and may branch on its values."""

    def before_assign(self, x: Any) -> None:
        """x is about to get a new array."""

    def before_unchain(self, node: Any) -> None:
        """A node is about to lose its creator."""

    def before_effect(self, action: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        """:func:`perform` is about to make a call that changes something."""

    def before_update(self, runs_users_code: Callable[[], bool]) -> bool:
        """An optimizer is about to give Parameters new arrays. Return whether to fuse that."""
        return False

    def after_announce(self, name: str, get: Callable[[], Any]) -> None:
        """Code has read a value that no fingerprint watches. ``get`` reads it again."""

    def after_fetch(self, value: Any, source: Callable[..., Array], arguments: Any) -> Any:
        """:func:`fetch` got ``value``. Return it, or a Variable to take its place."""
        return value

    def refuse(self, reason: str) -> None:
        """The code does something that cannot be repeated without its Python."""


def tracers() -> list[Any]:
    """List the observers that repeat the computation, outermost first."""
    return [observer for observer in config.observers if observer.is_tracer]


def perform(action: Callable[..., Any], *arguments: Any) -> None:
    """Call ``action``, which may change its first argument, so that jit repeats the call too."""
    if not config.observers:
        action(*arguments)
        return
    for observer in reversed(config.observers):  # an inner one may raise, and then nothing is done
        observer.before_effect(action, arguments)
    with _untraced():
        action(*arguments)


def fetch(source: Callable[..., Array], *arguments: Any) -> Array:
    """Return ``source(*arguments)``, such as noise, so that jit asks anew at each call."""
    if not config.observers:
        return source(*arguments)
    with _untraced():
        value = source(*arguments)
    for observer in config.observers:
        value = observer.after_fetch(value, source, arguments)
    return value


def refuse_recording(reason: str) -> None:
    """Tell jit and vmap, if they are watching, why they must run the function as it is."""
    for observer in config.observers:
        observer.refuse(reason)


def _untraced() -> AbstractContextManager[None]:
    """A tracer repeats such a call whole, so it must not also see the steps inside it."""
    others = tuple(observer for observer in config.observers if not observer.is_tracer)
    return nullcontext() if others == config.observers else using_config("observers", others)
