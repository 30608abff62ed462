"""Judging whether a program can replace a function, once it has been watched through a call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from minichain.backend.arrays import is_numeric_array
from minichain.backend.identity import is_plain
from minichain.backend.tree import flatten
from minichain.core.aliases import is_replaced
from minichain.core.variable import Variable
from minichain.tracing.fingerprint import Fingerprint
from minichain.tracing.fingerprint.changes import Changes
from minichain.tracing.fingerprint.description import BYTE
from minichain.tracing.function_recorder import Action, FunctionRecorder

# In microseconds: what a check may always take, and about what a program saves on each operation.
_FREE, _SAVED = 50, 5


class Refusal(NamedTuple):
    """Why a call gave no program."""

    #: What the function does, as in "draws from np.random itself".
    reason: str
    #: The user's file and line, if they are known.
    site: tuple[str, int] | None
    #: Whether this may have been a first call's setting up, as a lazy link does.
    may_pass: bool = False


class WatchedCall(NamedTuple):
    """All that was seen of one call."""

    result: Any
    recorder: FunctionRecorder
    fingerprint: Fingerprint
    changes: Changes
    drew_noise_itself: bool
    changed_arguments: bool
    #: The inputs that no ``+=`` had replaced before the call.
    usable: list[Variable]

    def effects(self) -> list[Action]:
        """List the calls that repeat its side effects."""
        stores = [(store.put, (store.new,)) for store in self.changes.stores]
        return [*stores, *self.recorder.effects]  # an optimizer's hook may read what was stored

    def left_behind(self) -> list[Any]:
        """List all that it returned, and then all that it stored."""
        return flatten((self.result, [arguments for _, arguments in self.effects()]))[0]


def refusal_of(run: WatchedCall) -> Refusal | None:
    """Return the first reason why no program can do what the call did, or None."""
    recorder = run.recorder
    for x in run.left_behind():
        recorder.varies(x)  # which objects to a Variable from nowhere
    if recorder.objection is not None:
        return Refusal(recorder.objection, recorder.site, recorder.initialized)
    for reason, name, may_pass in _objections(run):
        return Refusal(reason, run.fingerprint.site(name), may_pass or recorder.initialized)
    return None


def _objections(run: WatchedCall) -> Iterator[tuple[str, str, bool]]:
    """Yield each reason, the name in the user's code that is its cause, and ``may_pass``."""
    recorder, fingerprint = run.recorder, run.fingerprint
    if run.drew_noise_itself:
        yield "draws from np.random itself", fingerprint.np_random or "random", False
    if run.changed_arguments:
        yield "changes a list or a dict that it is given", "", False
    if any(map(is_replaced, run.usable)):
        yield "uses += or the like on a Variable that it did not make", "", False
    if name := run.changes.other:
        yield f"changes `{name}`", name, True
    for x in flatten(run.result)[0]:
        is_simple = is_plain(x) or is_numeric_array(x) or isinstance(x, Variable | type)
        if not is_simple and id(x) not in fingerprint.found:
            yield f"returns a {type(x).__name__}, which jit cannot build again", "", False
    # Eager mode has to go through the arrays that it computes with, too.
    read = sum(array.nbytes for array in recorder.copies.values())
    if sum(fingerprint.costs.values()) > _FREE + _SAVED * recorder.count + 4 * BYTE * read:
        yield *fingerprint.too_costly(), False
