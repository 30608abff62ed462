"""Checking, before each call, that what a program takes for granted still holds."""

from collections.abc import Callable
from operator import call
from typing import Any

from minichain.backend.tree import flatten
from minichain.core.variable import Variable
from minichain.parameter import Parameter
from minichain.tracing.fingerprint import Fingerprint, outline
from minichain.tracing.signature import Signature


class Guards:
    """A fingerprint, and the shapes that its Variables had when the program was recorded.

    Args:
        before: What each place of the fingerprint's state held then.
        is_used: Whether the program reads a Variable.
        signature: That of the arguments. The Variables are added to it.
    """

    def __init__(
        self,
        fingerprint: Fingerprint,
        before: list[Any],
        is_used: Callable[[Variable], bool],
        signature: Signature,
    ) -> None:
        self._fingerprint, self._unread, self._getters, values = fingerprint, [], [], []
        for place, value in zip(fingerprint.state, before, strict=True):
            variables = [x for x in flatten(value)[0] if isinstance(x, Variable)]
            is_named = "." not in place.name or place.name.rpartition(".")[2] in fingerprint.sites
            if is_named or any(isinstance(x, Parameter) or is_used(x) for x in variables):
                self._getters.append(place.get)
                values.append(value)
            else:  # such as a Classifier's last output, whose shape follows the last batch
                self._unread.append(place)
        leaves, self._structure = flatten(values)
        self._key = signature.add(leaves, arrays_too=False)
        self._keeps_alive = [x for x in leaves if not isinstance(x, Variable)]

    def inputs(self, arguments: Signature) -> list[Any] | str:
        """Return the program's inputs, or if it no longer holds, what has changed."""
        if (name := self._fingerprint.difference()) is not None:
            return f"`{name}`"
        for name, get, _, value in self._unread:
            if outline(get()) != value:
                return f"`{name}`"
        leaves, structure = flatten([*map(call, self._getters)])
        signature = arguments.copy()
        if structure != self._structure or signature.add(leaves, arrays_too=False) != self._key:
            return "the shape of a Variable"
        return signature.inputs
