"""Recording a whole function: its steps, its noise, its side effects and its refusals."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from minichain.backend.arrays import Array, describe
from minichain.backend.select import has_nan
from minichain.checks.frames import is_library, users_frame
from minichain.core.config import config
from minichain.core.function_node import FunctionNode, Gradients, Variables, clock
from minichain.core.variable import Variable, VariableNode
from minichain.functions.constants import TracedArray
from minichain.transforms.program import NoNans, Program, Step, unapplied
from minichain.transforms.recorder import Recorder
from minichain.transforms.simplify import simplified
from minichain.transforms.skeleton import Recompute, Skeleton, Stage

Action = tuple[Callable[..., Any], tuple[Any, ...]]


class FunctionRecorder(Recorder):
    """Records a function whose inputs are the arguments and the Variables that it closes over."""

    records_forward = True

    def __init__(self, inputs: Sequence[Variable], is_careful: bool) -> None:
        super().__init__(inputs)
        self.is_careful = is_careful
        #: Whether a pass without a live mask ended in NaN.
        self.met_nan = False
        self.start = next(clock)
        #: Calls that give an input before the program runs, such as a random key, with its slot.
        self.sources: list[tuple[Action, int]] = []
        #: Calls to make after it has run.
        self.effects: list[Action] = []
        #: The slots that gradients were taken for. None means every leaf.
        self.targets: set[int | None] | None = set()
        #: Whether a lazy Parameter got its first array, which will not happen again.
        self.initialized = False
        self.site: tuple[str, int] | None = None
        self._made_inside: WeakSet[VariableNode] = WeakSet()
        #: How many operations ran.
        self.count = 0
        self._serials: set[int] = set()
        self._changed: set[int] = set()
        self._overwritten: set[int] = set()
        self._running = False
        self._spans: list[tuple[int, dict[VariableNode, Variable]]] = []

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        self._require_finished()

    def refuse(self, reason: str) -> None:
        if self.objection is None:
            first = frame = users_frame()[0]
            while frame.f_back and is_library(frame.f_code.co_filename):
                frame = frame.f_back
            frame = first if is_library(frame.f_code.co_filename) else frame
            self.objection, self.site = reason, (frame.f_code.co_filename, frame.f_lineno)
            self.steps, self.constants, self.effects, self.copies = [], {}, [], {}

    def _find(self, x: Variable) -> int | None:
        slot = super()._find(x)
        if slot in self._overwritten:
            self.refuse("uses an array after a side effect has changed it")
        if slot is None and x._array is not None and not self.computed(x):
            self.refuse(
                f"uses {x.name or 'a Variable'}, {describe(x)}, which is not among its "
                "arguments, and which jit cannot find through its closure or its globals. "
                "Another thread may have computed it"
            )
        return slot

    # What the engine reports

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        self._require_finished()
        if function._kind is None:
            self.refuse_node(function)
        self._running = True
        self._note_in_spans(inputs)

    def after_forward(self, function: FunctionNode, inputs: Variables, outputs: Variables) -> None:
        self._running = False
        super().after_forward(function, inputs, outputs)
        self._made_inside.update(y.node for y in outputs)
        self._serials.add(function.serial)
        self.count += 1

    def before_backward(self, function: FunctionNode, grad_outputs: Gradients) -> None:
        if function.serial < self.start:
            self.refuse(OLDER_GRAPH)

    def made(self, x: Variable, source: Any) -> None:
        if x._array is not None:
            self._made_inside.add(x.node)
            super().made(x, source)

    def assigned(self, x: Variable) -> None:
        self.initialized |= x._array is None
        super().assigned(x)

    def unchained(self, node: VariableNode) -> None:
        if node.creator is not None and node.creator.serial < self.start:
            self.refuse("unchains a Variable that it did not compute")

    def differentiates(self, targets: set[VariableNode] | None) -> None:
        if config.origin is not None:
            return  # a pass inside a backward stays within its own node
        if targets is None or self.targets is None:
            self.targets = None
        else:
            self.targets.update(self._slots.get(n) for n in targets if n not in self._made_inside)

    def expect_no_nan(self, results: Sequence[Variable], is_final: bool) -> bool:
        found = has_nan(*(x._array for x in results))
        self.met_nan |= found and not is_final
        # A forgotten block's steps are about to run again, and must not fail.
        if (slots := tuple(map(self.slot, filter(self.varies, results)))) and not (
            found and self._spans
        ):
            self.steps.append(Step(NoNans(), slots, ()))
        return False

    def fetch(self, source: Callable[..., Array], *arguments: Any) -> Array:
        if arguments and id(arguments[0]) in self._changed:
            self.refuse(f"reads a {type(arguments[0]).__name__}'s state after changing it")
        with self.paused():
            array = source(*arguments)
        if self.objection is not None:
            return array
        value = TracedArray(array)
        self.sources.append(((source, arguments), self._new_slot(value)))
        return value

    def perform(self, action: Callable[..., Any], *arguments: Any) -> None:
        if self.objection is None:
            self.effects.append((action, arguments))
            self._changed.add(id(target := arguments[0]))
            if isinstance(target, TracedArray) and (slot := super()._find(target)) is not None:
                self._overwritten.add(slot)
        with self.paused():
            action(*arguments)

    def computed(self, x: Variable) -> bool:
        """Whether x came into being while the function ran, and in this thread."""
        is_new = x.creator is not None and x.creator.serial in self._serials
        return is_new or (x._array is not None and x.node in self._made_inside)

    def stop(self) -> None:
        """The function has returned, so what it overwrote can be looked up again."""
        self._overwritten = set()

    def _require_finished(self) -> None:
        if self._running:
            self.refuse("catches an operation's error, or applies a node inside a forward")

    # F.forget

    @contextmanager
    def forgetting(self) -> Iterator[Callable[[Variables], Variables]]:
        """Give a function that folds the steps of this ``with`` block into one."""
        start, first_step, given = next(clock), len(self.steps), dict[VariableNode, Variable]()
        self._spans.append((len(self.types), given))
        try:
            yield lambda outputs: self._fold(outputs, given, start, first_step)
        finally:
            self._spans.pop()

    def _note_in_spans(self, variables: Variables) -> None:
        """Keep what comes into a forgotten block from outside it: its inputs."""
        for first_slot, given in self._spans:
            keys = {slot for _, slot in self.sources}
            for x in variables:
                slot = self._find(x)
                if x.requires_grad if slot is None else slot < first_slot or slot in keys:
                    given[x.node] = x

    def _fold(
        self, outputs: Variables, given: dict[VariableNode, Variable], start: int, first_step: int
    ) -> Variables:
        self._note_in_spans(outputs)
        inputs = [x for x in given.values() if not (x.creator and x.creator.serial > start)]
        inputs += [x for x in given.values() if self.varies(x) and not any(x is y for y in inputs)]
        if self.objection is not None or not all(y.creator and y.requires_grad for y in outputs):
            return outputs
        nodes = [y.node for y in outputs]
        if len(set(nodes)) < len(nodes) or any(n.creator.serial < start for n in nodes):
            return outputs  # one of them is no new value, so there is nothing to stand in for
        skeleton = Skeleton(self, [x.node for x in inputs], nodes, start, staged=False)
        stage: Stage = skeleton.stages[0]
        numbers = dict(skeleton.sources)
        stage.inputs = [numbers.get(i, -1) for i in range(len(inputs))]
        stage.outputs = skeleton.results
        steps, slots = self.steps[first_step:], [*map(self.slot, outputs)]
        program = Program([*map(self.slot, inputs)], self.constants, steps, slots, self.types)
        saved = replace(program, results=skeleton.saved_slots())
        node = Recompute(simplified(program), simplified(saved), stage)
        # The steps stay, for a side effect may need some. Backward must not reuse those.
        for i, step in enumerate(steps, first_step):
            marked: Any = unapplied(step.function)
            marked.forgotten = True
            self.steps[i] = step._replace(function=marked)
        return node.apply(inputs)


OLDER_GRAPH = "takes a gradient through a graph that was built before the call"
