"""Turning one call of a user's function into a program, and all that must go with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from minichain.backend import random
from minichain.backend.arrays import is_numeric_array, peek
from minichain.backend.tree import LONGEST, flatten, unflatten
from minichain.core.aliases import is_replaced
from minichain.core.variable import Variable
from minichain.programs.nan_check import NoNans
from minichain.programs.program import Program
from minichain.tracing.arguments import Arguments
from minichain.tracing.fingerprint import Fingerprint
from minichain.tracing.fingerprint.changes import Changes
from minichain.tracing.fingerprint.search import switches
from minichain.tracing.function_recorder import Action, FunctionRecorder
from minichain.tracing.guards import Guards
from minichain.tracing.refusals import Refusal, WatchedCall, refusal_of
from minichain.tracing.repeating import interruptible
from minichain.tracing.results import Results, sort_results
from minichain.tracing.signature import Signature
from minichain.tracing.skeleton import Skeleton
from minichain.tracing.stand_ins import TracedArray
from minichain.tracing.transcript import Transcript

# In microseconds: the longest check for changes that any program is worth.
_LONGEST_CHECK = 50_000


class Recording(NamedTuple):
    """What a later call needs in the place of the function."""

    #: Takes the inputs and then what ``sources`` give. Returns the outputs that ``results``
    #: wraps, and then the arrays that the skeleton's graph retains.
    program: Program
    #: Whether the program still holds, and what its inputs are.
    guards: Guards
    #: The calls to make before the program, such as for a random key,
    sources: list[Action]
    #: and those to make after it, such as storing a gradient.
    effects: list[Callable[..., Any]]
    results: Results
    skeleton: Skeleton
    #: Whether a derivative was NaN, so that the function should be recorded with a live mask.
    met_nan: bool
    #: What the run did, to compare with another's.
    transcript: Transcript


@interruptible
def record(
    f: Callable[..., Any], tree: Any, is_careful: bool, fuse: bool
) -> tuple[Any, Recording | Refusal]:
    """Call f with ``tree``, its arguments and its keyword arguments. Also return its result."""
    # The program's inputs are the arguments, and then the Variables that f can reach otherwise.
    given, arguments = Arguments(tree), Signature()
    leaves = flatten(given.tree, LONGEST)[0]
    arguments.add(leaves, arrays_too=False)
    fingerprint = Fingerprint(f, leaves, _LONGEST_CHECK, listens=True)
    if fingerprint.obstacle:
        reason, name = fingerprint.obstacle
        return given.call(f), Refusal(reason, fingerprint.site(name))
    changes, everything = Changes(fingerprint), arguments.copy()
    everything.add(flatten(changes.before)[0], arrays_too=False)
    usable = [x for x in everything.inputs if not is_replaced(x)]

    recorder = FunctionRecorder(everything.inputs, is_careful, fuse)
    before = switches()
    recorder.has_changed_anything = lambda: bool(fingerprint.difference()) or switches() != before
    with random.Watch() as noise, recorder:
        result = given.call(f)

    fingerprint.facts += recorder.announced
    for _, (target, *_) in recorder.effects:
        if id(target) not in recorder.copies:
            fingerprint.release(target)
    changes.find()
    run = WatchedCall(result, recorder, fingerprint, changes, noise.noticed, given.changed, usable)
    return _without_stand_ins(result), refusal_of(run) or _recording_of(run, arguments)


def _recording_of(run: WatchedCall, signature: Signature) -> Recording:
    recorder, effects, transcript = run.recorder, run.effects(), _transcript_of(run)
    guards = Guards(run, signature)
    inputs, sources = signature.inputs, [source for source, _ in recorder.sources]
    results, outputs = sort_results(run.result, [arguments for _, arguments in effects], inputs)

    starts = [x.node for x in inputs]
    ends = [y.node for y, how in zip(outputs, results.outputs, strict=True) if how.requires_grad]
    skeleton = Skeleton(recorder, starts, ends, recorder.start, staged=True)
    skeleton.sources = [(i, number) for i, number in skeleton.sources if starts[i].requires_grad]

    slots = [recorder.slot(y) if isinstance(y, Variable) else recorder.constant(y) for y in outputs]
    recorder.arguments = [*map(recorder.slot, inputs), *(slot for _, slot in recorder.sources)]
    program = recorder.program([*slots, *skeleton.saved_slots()])
    actions = [action for action, _ in effects]
    return Recording(
        program, guards, sources, actions, results, skeleton, recorder.met_nan, transcript
    )


def _without_stand_ins(result: Any) -> Any:
    leaves, structure = flatten(result)
    return unflatten(structure, [peek(x) if type(x) is TracedArray else x for x in leaves])


def _transcript_of(run: WatchedCall) -> Transcript:
    """Which equal constants share a slot is a matter of chance, so they go in by value."""
    recorder, (returned, structure), left = run.recorder, flatten(run.result), run.left_behind()
    ends = [recorder.slot(x) for x in left if isinstance(x, Variable) and peek(x) is not None]
    ends += [recorder.constant(x) for x in returned if is_numeric_array(x)]
    constants = recorder.constants
    computed = (slot for slot in range(len(recorder.types)) if slot not in constants)
    numbers = {slot: i for i, slot in enumerate(computed)}
    steps = [step for step in recorder.steps if type(step.function) is not NoNans]
    reads = [*(slot for step in steps for slot in step.reads), *ends]
    others = [x for x in left if not is_numeric_array(x)]
    values = structure, others, [constants[slot] for slot in reads if slot in constants]
    marked = ((step.function, *map(numbers.get, step.reads), step.errors) for step in steps)
    return Transcript(marked, (values, [*map(numbers.get, ends)]))
