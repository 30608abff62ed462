"""Checking, before each call, that what a program takes for granted still holds."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

from minichain.backend.tree import flatten
from minichain.core.access import node_if_any
from minichain.core.backprop import reachable
from minichain.core.variable import Variable
from minichain.parameter import Parameter
from minichain.tracing.fingerprint.search import Place, outline
from minichain.tracing.refusals import WatchedCall
from minichain.tracing.shortcut import Shortcut
from minichain.tracing.signature import Signature


class Guards:
    """A fingerprint, and the shapes that its Variables had when the program was recorded.

    Args:
        signature: That of the arguments. The Variables that the function closes over are added
            to it, so that its ``inputs`` become those of the program.
    """

    def __init__(self, run: WatchedCall, signature: Signature) -> None:
        recorder, fingerprint = run.recorder, run.fingerprint
        used: set[Any] = {slot for step in recorder.steps for slot in step.reads}
        used.update(recorder.slot(x) for x in run.left_behind() if recorder.varies(x))
        used.update(recorder.targets or ())

        def is_read(name: str, value: Any) -> bool:
            is_named = "." not in name or name.rpartition(".")[2] in fingerprint.sites
            variables = (x for x in flatten(value)[0] if isinstance(x, Variable))
            return is_named or any(
                isinstance(x, Parameter) or recorder.slot(x) in used for x in variables
            )

        #: What had changed, the last time that :meth:`inputs` gave None.
        self.changed = ""
        self._fingerprint, self._unread, self._getters, values = fingerprint, [], [], []
        for place, value in zip(fingerprint.state, run.changes.before, strict=True):
            if is_read(place.name, value):
                self._getters.append(place.get)
                values.append(value)
            else:  # such as a Classifier's last output, whose shape follows the last batch
                self._unread.append(place)
        leaves, self._structure = flatten(values)
        self._key = signature.add(leaves, arrays_too=False)
        self._keeps_alive = [x for x in leaves if not isinstance(x, Variable)]

        slots = [*map(recorder.slot, signature.inputs)]
        #: The positions of the inputs that the program reads.
        self.used = {i for i, slot in enumerate(slots) if slot in used}
        self._used_variables = [i for i in self.used if not signature.inputs[i].stands_for_array]
        targets = recorder.targets
        self._targets = targets and [i for i, slot in enumerate(slots) if slot in targets]

    def inputs(self, arguments: Signature) -> list[Any] | None:
        """Return the program's inputs for a call, or None if the program no longer holds."""
        name = self._fingerprint.difference()
        for place in self._unread if name is None else ():
            name = name or (place.name if _outline_of(place) != place.value else None)
        if name is not None:
            self.changed = f"`{name}`"
            return None
        leaves, structure = flatten([*map(call, self._getters)])
        signature = arguments.copy()
        if structure != self._structure or signature.add(leaves, arrays_too=False) != self._key:
            self.changed = "the shape of a Variable"
            return None
        return signature.inputs

    def shortcut(self, tree: Any) -> Callable[[Any], list[Any] | None]:
        """Return a quicker :meth:`inputs` for calls like this one, which has just passed."""
        shortcut = Shortcut()
        shortcut.like_arguments(tree)
        shortcut.keeps(self._fingerprint)
        for place in self._unread:
            shortcut.gives(partial(_outline_of, place), place.value)
        for get in self._getters:
            shortcut.like_state(get)
        return shortcut.function()

    def reaches_older_graph(self, inputs: Sequence[Any]) -> bool:
        """Whether a gradient taken inside the function would flow on, behind its inputs."""
        if self._targets is not None and not self._targets:
            return False
        nodes = map(node_if_any, map(inputs.__getitem__, self._used_variables))
        computed = [node for node in nodes if node and node.creator]
        if not computed or self._targets is None:
            return bool(computed)
        targets = {inputs[i].node for i in self._targets}
        oldest = min(node.creator.serial if node.creator else -1 for node in targets)
        return any(not targets.isdisjoint(f.inputs) for f in reachable(computed, oldest)[0])


def _outline_of(place: Place) -> Any:
    return outline(place.get())
