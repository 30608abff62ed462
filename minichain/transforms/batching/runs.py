"""Deciding whether one run of a function can stand for the runs on all the examples.

It can if the function leaves nothing behind that the next example would see. No run is wasted:
if a loop has to follow, the runs so far count as its first examples.
"""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from operator import is_
from typing import Any, NamedTuple

from minichain import functions as F
from minichain.backend import random
from minichain.backend.tree import LONGEST, flatten, is_branch, rebuilt
from minichain.core.observer import perform
from minichain.core.variable import Variable
from minichain.functions.constants import ArrayArgument, as_traced, is_variable
from minichain.reporter import _report
from minichain.tracing.changes import Changes, Store
from minichain.tracing.fingerprint import Fingerprint, outline
from minichain.tracing.signature import is_array, is_plain
from minichain.tracing.trace import Trace
from minichain.transforms.arguments import Arguments
from minichain.transforms.batching.batcher import Batcher

# The microseconds that a check for changes may take: for a call, and for each example.
_FREE, _SAVED = 5000, 500
_DIFFERS = "does something else for each example, perhaps through a hidden random generator"


class Run(NamedTuple):
    result: Any
    batcher: Batcher
    stores: list[Store]
    #: What the run changed that the next one may see. A first call may be setting something up.
    change: str | None

    def trace(self) -> Trace:
        leaves, structure = flatten(self.result)
        leaves = [x._array if self._is_shared(x) else x for x in leaves]
        return Trace(self.batcher.steps, (structure, leaves, self.batcher.shared))

    def _is_shared(self, x: Any) -> bool:
        return isinstance(x, Variable) and self.batcher.shadow(x) is None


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
            if not (is_plain(x) or is_array(x) or isinstance(x, Variable) or type(x) is object)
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
        if not self.why and len(runs) == 2 and not runs[0].trace().agrees(runs[1].trace()):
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
        with Batcher(size) as loop:  # which still refuses to update running statistics
            loop.give_up(self.why)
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
        with random.Watch() as watch, Batcher(size) as batcher:
            for x, batch in zip(examples, batches, strict=True):
                batcher.give(x, batch)
            result, changed_arguments = self._call(examples)
        changes.find()
        left = flatten((result, [_replaced(store.new, store.old) for store in changes.stores]))[0]
        batcher.note_uses(
            [x for x in left if isinstance(x, Variable) and batcher.shadow(x) is None]
        )
        change = changes.other and f"changes `{changes.other}`"
        if changed_arguments:
            change = "changes a list or a dict that it is given"
        elif watch.noticed or batcher.initialized:
            change = "draws from np.random itself"
        for _, new, old in changes.stores:
            if any(x._node in batcher.used for x in _replaced(old, new)):
                batcher.give_up("stores a Variable that the next example uses")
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
    return outline(tree), [
        (x.shape, x.dtype) for x in _replaced(tree, None) if x._array is not None
    ]
