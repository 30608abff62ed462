"""Running a function once under a recorder, and judging whether a program can replace it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from minichain.backend import random
from minichain.backend.tree import LONGEST, flatten, unflatten
from minichain.checks.aliases import is_replaced
from minichain.core.variable import Variable
from minichain.functions.constants import TracedArray
from minichain.functions.repeating import interruptible
from minichain.tracing.changes import Changes
from minichain.tracing.fingerprint import BYTE, Fingerprint
from minichain.tracing.signature import Signature, is_array, is_plain
from minichain.tracing.trace import Trace
from minichain.transforms.arguments import Arguments
from minichain.transforms.compiled import Compiled
from minichain.transforms.function_recorder import FunctionRecorder
from minichain.transforms.program import NoNans

# In microseconds: the longest check that any program is worth, what a check may always take,
# and about what a program saves on each operation.
_LONGEST_CHECK, _FREE, _SAVED = 50_000, 50, 5


class Refusal(NamedTuple):
    """Why a call gave no program."""

    #: What the function does, as in "updates an optimizer".
    reason: str
    #: The user's file and line, if they are known.
    site: tuple[str, int] | None
    #: Whether this may have been a first call's setting up, as a lazy link does.
    may_pass: bool = False


@interruptible
def record(
    f: Callable[..., Any], name: str, tree: Any, is_careful: bool
) -> tuple[Any, Compiled | Refusal]:
    """Call f, and return its result with the program for later calls."""
    given, arguments = Arguments(tree), Signature()
    arguments.add(leaves := flatten(given.tree, LONGEST)[0], arrays_too=False)
    fingerprint = Fingerprint(f, leaves, _LONGEST_CHECK)
    if fingerprint.obstacle:
        reason, place = fingerprint.obstacle
        return given.call(f), Refusal(reason, fingerprint.site(place))
    changes, everything = Changes(fingerprint), arguments.copy()
    everything.add(flatten(changes.before)[0], arrays_too=False)
    usable = [x for x in everything.inputs if not is_replaced(x)]

    with random.Watch() as watch, FunctionRecorder(everything.inputs, is_careful) as recorder:
        result = given.call(f)
    recorder.stop()

    for _, (target, *_) in recorder.effects:
        if id(target) not in recorder.copies:
            fingerprint.release(target)
    changes.find()
    effects = [*recorder.effects, *((store.put, (store.new,)) for store in changes.stores)]
    returned, shape = flatten(result)
    left = flatten((returned, [values for _, values in effects]))[0]
    for x in left:
        recorder.varies(x)  # which refuses a Variable from nowhere
    plain_result = unflatten(shape, [x._array if type(x) is TracedArray else x for x in returned])

    def objections() -> Iterator[tuple[str, str | None, bool]]:
        """Yield each reason, with the name in the user's code that is its cause."""
        if recorder.objection is not None:
            yield recorder.objection, None, False
        if watch.noticed:
            yield "draws from np.random itself", fingerprint.np_random or "random", False
        if given.changed:
            yield "changes a list or a dict that it is given", "", False
        if any(map(is_replaced, usable)):
            yield "uses += or the like on a Variable that it did not make", "", False
        if changes.other:
            yield f"changes `{changes.other}`", changes.other, True
        for x in returned:
            is_simple = is_plain(x) or is_array(x) or isinstance(x, Variable | type)
            if not is_simple and id(x) not in fingerprint.found:
                yield f"returns a {type(x).__name__}, which jit cannot build again", "", False
        # Eager mode has to go through the arrays that it computes with, too.
        read = sum(array.nbytes for array in recorder.copies.values())
        if sum(fingerprint.costs.values()) > _FREE + _SAVED * recorder.count + 4 * BYTE * read:
            yield *fingerprint.too_costly(), False

    for reason, cause, may_pass in objections():
        site = recorder.site if cause is None else fingerprint.site(cause)
        return plain_result, Refusal(reason, site, may_pass or recorder.initialized)
    trace = _trace(recorder, shape, returned, left[len(returned) :])
    compiled = Compiled(name, recorder, fingerprint, changes.before, arguments, result, effects)
    compiled.unconfirmed, compiled.met_nan = trace, recorder.met_nan
    return plain_result, compiled


def _trace(recorder: FunctionRecorder, shape: Any, returned: list[Any], stored: list[Any]) -> Trace:
    """Which equal constants share a slot is a matter of chance, so they go in by value."""
    ends = [
        recorder.slot(x) for x in (*returned, *stored) if getattr(x, "_array", None) is not None
    ]
    ends += [recorder.constant(x) for x in returned if is_array(x)]
    constants = recorder.constants
    numbers = {
        s: i for i, s in enumerate(s for s in range(len(recorder.types)) if s not in constants)
    }
    steps = [step for step in recorder.steps if type(step.function) is not NoNans]
    reads = [*(slot for step in steps for slot in step.reads), *ends]
    others = [x for x in (*returned, *stored) if not is_array(x)]
    values = shape, others, [constants[slot] for slot in reads if slot in constants]
    marked = ((step.function, *map(numbers.get, step.reads), step.errors) for step in steps)
    return Trace(marked, (values, [*map(numbers.get, ends)]))
