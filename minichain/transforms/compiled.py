"""One recorded call of a function, ready to be made again with other values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minichain.backend.arrays import Array
from minichain.backend.memory import memory_id
from minichain.backend.tree import flatten, unflatten
from minichain.core.backprop import reachable
from minichain.core.function_node import check_usable
from minichain.core.variable import Variable
from minichain.functions.constants import ArrayArgument, TracedArray
from minichain.tracing.fingerprint import Fingerprint
from minichain.tracing.signature import Signature, is_array
from minichain.transforms.function_recorder import Action, FunctionRecorder
from minichain.transforms.guards import Guards
from minichain.transforms.program import Program
from minichain.transforms.runner import runner, unshared
from minichain.transforms.skeleton import Skeleton


class Output(NamedTuple):
    """How to wrap one of the program's results."""

    #: A class of Variable, or None for a plain array.
    kind: type[Variable] | None
    requires_grad: bool = False
    name: str | None = None


class Compiled:
    """A program, with what must happen before and after it.

    Args:
        recorder: Has just watched the function run.
        before: What the places of the fingerprint's state held before that.
        arguments: The signature of the arguments, as the function received them.
        result: What the function returned.
        effects: The calls that repeat its side effects.
    """

    def __init__(
        self,
        name: str,
        recorder: FunctionRecorder,
        fingerprint: Fingerprint,
        before: list[Any],
        arguments: Signature,
        result: Any,
        effects: Sequence[Action],
    ) -> None:
        self.name = name
        #: What the recording held, until a second one has agreed with it.
        self.unconfirmed: Any = None
        self.met_nan = False
        self._actions = [action for action, _ in effects]
        n_returned = len(flatten(result)[0])
        leaves, self._structure = flatten((result, [values for _, values in effects]))
        used: set[Any] = {slot for step in recorder.steps for slot in step.reads}
        used.update(recorder.slot(x) for x in leaves if recorder.varies(x))
        used.update(recorder.targets or ())
        self.guards = Guards(fingerprint, before, lambda x: recorder.slot(x) in used, arguments)
        inputs, given = arguments.inputs, [*map(recorder.slot, arguments.inputs)]
        self.draws = bool(recorder.sources)
        self._sources = [source for source, _ in recorder.sources]
        self._targets = recorder.targets and [
            i for i, s in enumerate(given) if s in recorder.targets
        ]
        self._used = {i for i, slot in enumerate(given) if slot in used}

        # Each leaf is an input, a new array or Variable, or a value that is always the same.
        passed = {id(x): i for i, x in enumerate(inputs)}
        new: dict[int, Any] = {}
        for position, x in enumerate(leaves):
            is_returned = position < n_returned
            if isinstance(x, Variable) and x._array is not None:
                if id(x) not in passed or (is_returned and x.stands_for_array):
                    new.setdefault(id(x), (x, is_returned))
            elif is_returned and is_array(x):
                new.setdefault(id(x), (x, True))
        self._outputs = [_output(*item) for item in new.values()]
        self._plain = [x for x in leaves if id(x) not in new and id(x) not in passed]
        order = [*passed, *new, *map(id, self._plain)]
        places = {key: position for position, key in enumerate(order)}
        self._picks = [
            passed[id(x)] if i >= n_returned and id(x) in passed else places[id(x)]
            for i, x in enumerate(leaves)
        ]

        values = [x for x, _ in new.values()]
        self._in_graph = [i for i, output in enumerate(self._outputs) if output.requires_grad]
        nodes = [values[i].node for i in self._in_graph]
        sources = [x.node for x in inputs]
        self._skeleton = Skeleton(recorder, sources, nodes, recorder.start, staged=True)
        self._skeleton.sources = [s for s in self._skeleton.sources if sources[s[0]].requires_grad]
        slots = [
            recorder.slot(x) if isinstance(x, Variable) else recorder.constant(x) for x in values
        ]
        recorder.arguments = [*given, *(slot for _, slot in recorder.sources)]
        self.recorded = recorder.program([*slots, *self._skeleton.saved_slots()])
        self.optimize(lambda program: program)

    def optimize(self, optimized: Callable[[Program], Program]) -> None:
        """From now on run the recorded program, and its backward passes, as this rewrites them."""
        self.program = optimized(self.recorded)
        self._run = runner(self.program)
        self._constants = set(map(memory_id, self.program.constants.values()))
        for stage in self._skeleton.stages:
            stage.optimized = optimized

    def reaches_older_graph(self, inputs: Sequence[Any]) -> bool:
        """Whether a gradient taken inside the function would flow on, behind its inputs."""
        if self._targets is not None and not self._targets:
            return False
        computed = [inputs[i].node for i in self._used if getattr(inputs[i], "creator", None)]
        if not computed or self._targets is None:
            return bool(computed)
        targets = {inputs[i].node for i in self._targets}
        oldest = min(node.creator.serial if node.creator else -1 for node in targets)
        return any(not targets.isdisjoint(f.inputs) for f in reachable(computed, oldest)[0])

    def run(self, inputs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """Return the function's result, and the arguments of its side effects."""
        arrays, exposed = [], set()
        for i, x in enumerate(inputs):
            if not isinstance(x, Variable):
                exposed.add(memory_id(x))
            elif x._exposed or x._on_use:
                if i in self._used:
                    check_usable(x)
                exposed.update([memory_id(x._array)] * x._exposed)
            arrays.append(getattr(x, "_array", x))
        for source, arguments in self._sources:
            arrays.append(source(*arguments))
        results = self._run(arrays)
        count = len(self._outputs)
        saved = results[count:]
        taken = {*self._constants, *map(memory_id, arrays), *map(memory_id, saved)}
        outputs = [*map(_wrap, unshared(results[:count], taken), self._outputs)]
        if self._in_graph:
            in_graph = [outputs[i] for i in self._in_graph]
            self._skeleton.connect(self.name, inputs, in_graph, saved, exposed)
        if self._actions:
            inputs = [x if isinstance(x, Variable) else ArrayArgument(x) for x in inputs]
        values = [*inputs, *outputs, *self._plain]
        return unflatten(self._structure, [values[i] for i in self._picks])

    def perform(self, effects: Sequence[Any]) -> None:
        for action, arguments in zip(self._actions, effects, strict=True):
            action(*arguments)


def _output(x: Any, is_returned: bool) -> Output:
    if not isinstance(x, Variable) or (is_returned and type(x) is TracedArray):
        return Output(None)
    return Output(type(x), x.requires_grad, x.name)


def _wrap(array: Array, output: Output) -> Any:
    if output.kind is None:
        return array
    y = object.__new__(output.kind)
    y._array, y._requires_grad, y._name = array, output.requires_grad, output.name
    y._exposed = False
    return y
