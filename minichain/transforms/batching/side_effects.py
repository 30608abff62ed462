"""Deciding whether one run of a function can stand for the runs on all the examples.

It can if the function leaves nothing behind that the next example would see. No run is wasted:
if a loop has to follow, the runs so far count as its first examples.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from operator import is_
from typing import Any, NamedTuple
from weakref import WeakSet

from minichain import functions as F
from minichain.backend import random
from minichain.backend.arrays import Array, is_numeric_array, peek
from minichain.backend.identity import is_plain
from minichain.backend.memory import same_bytes
from minichain.backend.tree import LONGEST, flatten, is_branch, rebuilt, unflatten
from minichain.core.access import node_if_any
from minichain.core.function_node import FunctionNode, Variables
from minichain.core.observer import perform, tracers
from minichain.core.traits import unapplied
from minichain.core.variable import Variable, VariableNode
from minichain.core.writes import to_keep
from minichain.functions.constants import UPDATES_STATISTICS
from minichain.reporter import _report, current_observation
from minichain.tracing.arguments import Arguments
from minichain.tracing.fingerprint import Fingerprint
from minichain.tracing.fingerprint.changes import Changes, Store
from minichain.tracing.fingerprint.search import outline
from minichain.tracing.stand_ins import ArrayArgument, TracedArray, as_traced, is_variable
from minichain.tracing.transcript import Transcript
from minichain.transforms.batching.batcher import Batcher

# The microseconds that a check for changes may take: for a call, and for each example.
_FREE, _SAVED = 5000, 500
_DIFFERS = "does something else for each example, perhaps through a hidden random generator"


class WatchfulBatcher(Batcher):
    """A batcher that also notes what one example could pass on to the next."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        #: Each operation on shadows, and the arrays in them that all the examples share.
        self.steps: list[tuple[Any, ...]] = []
        self.shared: list[Array] = []
        #: The nodes of the shared Variables that the run has used.
        self.used: WeakSet[VariableNode] = WeakSet()
        #: The calls of ``report``, to be made again with the last example's values.
        self.reports: list[tuple[Any, ...]] = []
        self._observation = current_observation()
        self._is_heard = self._observation is not None or bool(tracers())
        self._taken: dict[int, tuple[Variable, Array]] = {}

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        if not all(same_bytes(peek(x), then) for x, then in self._taken.values()):
            self.refuse("writes into an array that the examples share")

    def follow(
        self, function: FunctionNode, inputs: Variables, tags: list[Any], outputs: Variables
    ) -> Sequence[Variable]:
        self.steps.append((unapplied(function), *[tag is None for tag in tags]))
        self.shared += [peek(x) for x, tag in zip(inputs, tags, strict=True) if tag is None]
        return super().follow(function, inputs, tags, outputs)

    def note_constants(self, constants: Sequence[Variable]) -> None:
        for node in filter(None, map(node_if_any, constants)):
            self.used.add(node)
            if node.creator and node.creator.serial > self.start and not self.saw(node.creator):
                self.refuse("uses a Variable that another thread computed")

    def after_wrap(self, x: Variable, source: Any) -> None:
        if isinstance(source, Variable) and (node := node_if_any(source)) is not None:
            self.used.add(node)
        super().after_wrap(x, source)

    def before_read(self, x: Variable) -> None:
        super().before_read(x)
        if peek(x) is not None and not self.objection and id(x) not in self._taken:
            self.used.add(x.node)
            self._taken[id(x)] = x, to_keep(x)

    def before_effect(self, action: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        if action in UPDATES_STATISTICS:
            raise RuntimeError(
                "vmap cannot update batch normalization's running statistics, since each example "
                'would move them. Use it under using_config("train", False), call '
                "F.batch_normalization without them, or use layer normalization."
            )
        if action is _report:
            if self._is_heard and current_observation() is self._observation:
                self.reports.append(arguments)
        elif any(map(self.varies, flatten(arguments)[0])):
            self.refuse("stores a gradient in .grad")

    def as_last(self, tree: Any) -> Any:
        """Put the last example's values in the place of the first's, as a loop would leave them."""
        leaves, structure = flatten(tree)
        for i, x in enumerate(leaves):
            if isinstance(x, Variable) and (shadow := self.tag_of(x)) is not None and self.size:
                leaves[i] = (
                    as_traced(shadow[-1], type(x)) if isinstance(x, TracedArray) else shadow[-1]
                )
        return unflatten(structure, leaves)


class Run(NamedTuple):
    result: Any
    batcher: WatchfulBatcher
    stores: list[Store]
    #: What the run changed that the next one may see. A first call may be setting something up.
    change: str | None

    def transcript(self) -> Transcript:
        leaves, structure = flatten(self.result)
        leaves = [peek(x) if self._is_shared(x) else x for x in leaves]
        return Transcript(self.batcher.steps, (structure, leaves, self.batcher.shared))

    def _is_shared(self, x: Any) -> bool:
        return isinstance(x, Variable) and self.batcher.tag_of(x) is None


class Runs:
    """The runs of f for one call of a batched function.

    Args:
        tree: The call's arguments.
        mapped: The positions of the leaves that hold the examples.
        checked: The attribute of that name from an earlier call, to save a search.
        is_pure: Whether f is minichain's own, and known to change nothing.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        tree: Any,
        mapped: list[int],
        size: int,
        checked: Any,
        is_pure: bool,
    ) -> None:
        #: Why the examples need a loop, or None.
        self.why: str | None = None
        #: The objects among the arguments, and a fingerprint of those and of f.
        self.checked = checked
        self._f, self._watched, self._budget = f, None if is_pure else f, _FREE + _SAVED * size
        leaves = flatten(tree)[0]
        self._holes = {i: object() for i in mapped}
        self._are_variables = [is_variable(leaves[i]) for i in mapped]
        #: The ids of the containers with holes. Each example gets its own copy of those.
        self._own: set[int] = set()
        self._template = self._with_holes(tree, iter(range(len(leaves))))
        self._objects = [
            x
            for x in flatten(self._template, LONGEST)[0]
            if not (
                is_plain(x) or is_numeric_array(x) or isinstance(x, Variable) or type(x) is object
            )
        ]

    def _with_holes(self, tree: Any, positions: Iterator[int]) -> Any:
        if not is_branch(tree):
            return self._holes.get(next(positions), tree)
        if (new := rebuilt(tree, lambda item: self._with_holes(item, positions))) is not tree:
            self._own.add(id(new))
        return new

    def over(self, batches: list[Variable]) -> tuple[Batcher | None, list[Any]]:
        """Return a batcher with the result that it has shadows for, or None with every result."""
        size, runs = len(batches[0]), list[Run]()
        while self.why is None and len(runs) < 2:
            fingerprint, is_new = self._fingerprint()
            if fingerprint.obstacle:
                self.why = fingerprint.obstacle[0]
                break
            runs.append(run := self._run(batches, len(runs), fingerprint))
            self.why = run.batcher.objection or (run.change if len(runs) == 2 else None)
            # A second run tells a first call's setting up from a lasting change or a hidden one.
            if size < 2 or not (run.change or (is_new and fingerprint.uses_packages)):
                break
        if (
            not self.why
            and len(runs) == 2
            and not runs[0].transcript().agrees(runs[1].transcript())
        ):
            self.why, self.checked = runs[0].change or _DIFFERS, None
        if size < 2:  # which has tested nothing
            self.checked = None
        if self.why is None:
            result, batcher, stores, _ = runs[-1] if runs[0].change else runs[0]
            for store in stores:
                store.put(batcher.as_last(store.new))
            for arguments in batcher.reports:
                perform(_report, *batcher.as_last(arguments))
            return batcher, [result]
        results = [run.result for run in runs]
        with WatchfulBatcher(size) as loop:  # which still refuses to update running statistics
            loop.refuse(self.why)
            for examples in list(zip(*map(F.separate, batches), strict=True))[len(runs) :]:
                results.append(self._call(examples)[0])
        return None, results

    def _fingerprint(self) -> tuple[Fingerprint, bool]:
        """Return a fingerprint that holds, and whether it is a new one."""
        if self.checked is not None:
            objects, old = self.checked
            if len(objects) == len(self._objects) and all(map(is_, objects, self._objects)):
                is_alike = all(outline(get()) == then for _, get, _, then in old.state)
                if is_alike and old.difference() is None:
                    return old, False
        new = Fingerprint(self._watched, self._objects, self._budget)
        self.checked = None if new.obstacle else (self._objects, new)
        return new, True

    def _run(self, batches: list[Variable], index: int, fingerprint: Fingerprint) -> Run:
        size, changes = len(batches[0]), Changes(fingerprint)
        examples = [x[index] if size else F.sum(x, 0) for x in batches]
        with random.Watch() as watch, WatchfulBatcher(size) as batcher:
            for x, batch in zip(examples, batches, strict=True):
                batcher.give(x, batch)
            result, changed_arguments = self._call(examples)
        changes.find()
        left = flatten((result, [_replaced(store.new, store.old) for store in changes.stores]))[0]
        batcher.note_constants(
            [x for x in left if isinstance(x, Variable) and batcher.tag_of(x) is None]
        )
        change = changes.other and f"changes `{changes.other}`"
        if changed_arguments:
            change = "changes a list or a dict that it is given"
        elif watch.noticed or batcher.initialized:
            change = "draws from np.random itself"
        for _, new, old in changes.stores:
            if any(node_if_any(x) in batcher.used for x in _replaced(old, new)):
                batcher.refuse("stores a Variable that the next example uses")
            elif _shapes(new) != _shapes(old):
                change = change or "stores Variables of other shapes for each example"
        return Run(result, batcher, changes.stores, change)

    def _call(self, examples: Any) -> tuple[Any, bool]:
        """Return f's result for one example, and whether f changed what the examples share."""
        given = {
            id(hole): x if own else as_traced(x, ArrayArgument)
            for hole, x, own in zip(
                self._holes.values(), examples, self._are_variables, strict=True
            )
        }
        arguments = Arguments(self._template, given, self._own)
        return arguments.call(self._f), arguments.changed


def _replaced(tree: Any, other: Any) -> list[Variable]:
    """List the Variables in one nest that another does not have at the same position."""
    pairs = zip_longest(flatten(tree)[0], flatten(other)[0])
    return [x for x, y in pairs if x is not y and isinstance(x, Variable)]


def _shapes(tree: Any) -> Any:
    return outline(tree), [(x.shape, x.dtype) for x in _replaced(tree, None) if peek(x) is not None]
