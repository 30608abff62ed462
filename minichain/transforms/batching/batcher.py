"""Batching: while a function runs on one example, repeat each operation on the whole batch.

Each value that depends on the example has a *shadow*: its values for all the examples, along a
new first axis. A backward pass applies nodes too, so gradients get shadows like anything else.
Shadows are computed with FunctionNodes, so they can be differentiated and transformed again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

from minichain.backend import random
from minichain.backend.arrays import Array
from minichain.backend.memory import same_bytes
from minichain.backend.tree import flatten, unflatten
from minichain.checks.writes import to_keep
from minichain.core.config import config
from minichain.core.function_node import FunctionNode, Gradients, Variables, clock
from minichain.core.observer import Observer, perform
from minichain.core.variable import Variable, VariableNode, as_variable, detached
from minichain.functions.array.broadcast import broadcast_to
from minichain.functions.constants import ArrayCall, TracedArray, as_constant, as_traced, fetch
from minichain.reporter import _report, current_observation
from minichain.transforms.batching import rules
from minichain.transforms.batching.call import Call
from minichain.transforms.program import unapplied


class Batcher(Observer):
    """Keeps the shadows. It takes a recorder's place, and passes all on to the one outside.

    Where shadows cannot follow, it gives up. The run then goes on as that of the one example.
    """

    sees_everything, records_forward = True, False

    def __init__(self, size: int) -> None:
        self.size = size
        #: The first node that had to loop over the examples.
        self.looped: str | None = None
        #: Why it gave up, or None.
        self.objection: str | None = None
        #: Whether a lazy Parameter got its first array.
        self.initialized = False
        #: Each operation on shadows, and the arrays in them that all the examples share.
        self.steps: list[tuple[Any, ...]] = []
        self.shared: list[Array] = []
        #: The nodes of the Variables that the run has used.
        self.used: WeakSet[VariableNode] = WeakSet()
        #: The calls of ``report``, to be made again with the last example's values.
        self.reports: list[tuple[Any, ...]] = []
        self._observation = current_observation()
        self._start, self._serials = next(clock), set[int]()
        self._taken: dict[int, tuple[Variable, Array]] = {}
        self._shadows: WeakKeyDictionary[VariableNode, Variable] = WeakKeyDictionary()
        self._retained: WeakKeyDictionary[FunctionNode, dict[int, Any]] = WeakKeyDictionary()
        #: The nodes that picked this example from the arguments.
        self.pickers: WeakSet[FunctionNode] = WeakSet()

    def __enter__(self) -> Self:
        self._outer, self._outer_observers = config.recorder, config.observers
        self.is_careful: bool = getattr(self._outer, "is_careful", False)
        config.recorder = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        config.recorder = self._outer
        if not all(same_bytes(x._array, then) for x, then in self._taken.values()):
            self.give_up("writes into an array that the examples share")

    @property
    def chain(self) -> tuple[Any, ...]:
        return *getattr(self._outer, "chain", ()), self

    def give(self, example: Variable, batch: Variable) -> None:
        """Start from an argument: one example that was picked from a batch."""
        self._shadows[example.node] = batch
        if example.creator is not None:
            self.pickers.add(example.creator)

    def shadow(self, x: Variable) -> Variable | None:
        """Return x for all the examples, or None if it is the same for each."""
        if x._array is None or self.objection:
            return None
        node = x.node
        shadow = self._shadows.get(node)
        if shadow is None and node.creator in self._retained:
            # A retained output whose node was dropped, and has been made again.
            index = [reference() for reference in node.creator.outputs].index(node)
            shadow = self._retained[node.creator].get(index)
        if shadow is not None and node.severed_at is not None:
            shadow.node.severed_at = node.severed_at
        return shadow

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Compute where neither this batcher nor a transform inside it can see."""
        inside = config.recorder, config.observers
        try:
            config.recorder, config.observers = self._outer, self._outer_observers
            yield
        finally:
            config.recorder, config.observers = inside

    # What the engine reports

    def before_forward(self, function: FunctionNode, inputs: Variables) -> None:
        if function._kind is None and any(self.shadow(x) is not None for x in inputs):
            self.give_up(f"uses {function.label}, which has not declared its kind")

    def after_forward(self, function: FunctionNode, inputs: Variables, outputs: Variables) -> None:
        self._serials.add(function.serial)
        shadows = [self.shadow(x) for x in inputs]
        shared = [x for x, shadow in zip(inputs, shadows, strict=True) if shadow is None]
        self.note_uses(shared)
        if len(shared) == len(inputs) or self.objection:
            return
        self.steps.append((unapplied(function), *[shadow is None for shadow in shadows]))
        self.shared += [x._array for x in shared]
        with self.outside():
            call = Call(function, inputs, outputs, shadows, self.size)
            results = self._batched(call)
        self._shadows.update((y.node, z) for y, z in zip(outputs, results, strict=True))
        if function.retained_outputs:
            self._retained[function] = {i: results[i] for i in function.retained_outputs}

    def note_uses(self, values: Sequence[Any]) -> None:
        """Take in Variables that have no shadow, and are therefore the same for each example."""
        for x in values:
            if isinstance(x, Variable) and (node := x._node) is not None:
                self.used.add(node)
                serial = node.creator.serial if node.creator else -1
                if serial > self._start and serial not in self._serials:
                    self.give_up("uses a Variable that another thread computed")

    def _batched(self, call: Call) -> Sequence[Variable]:
        results = rules.batched(call)
        if callable(results):
            results = self._through(results, call)
        if results is None:
            self.looped = (
                self.looped or f"uses {call.function.label}, which loops over the examples"
            )
            results = rules.in_a_loop(call)
        return results

    def _through(self, rewrite: Callable[..., Any], call: Call) -> Sequence[Variable] | None:
        """Batch a node by batching the same computation, spelled with other operations."""
        with Batcher(self.size) as inner:
            for x, shadow in zip(call.inputs, call.shadows, strict=True):
                if shadow is not None:
                    inner._shadows[x.node] = shadow
            try:
                outputs = rewrite(*call.inputs)
            except (TypeError, AttributeError):
                if not isinstance(call.function, ArrayCall):
                    raise
                return None  # NumPy code that has no counterpart among the operations
        if inner.objection:
            return None
        self.looped = self.looped or inner.looped
        outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
        shadows = [(inner.shadow(y), y) for y in map(as_variable, outputs)]
        return call.like_outputs(
            [broadcast_to(y, (self.size, *y.shape)) if z is None else z for z, y in shadows]
        )

    def before_backward(self, function: FunctionNode, grad_outputs: Gradients) -> None:
        if function in self.pickers:
            self.give_up("takes a gradient that flows on into the graph behind an argument")

    # What a recorder is told

    def varies(self, x: object) -> bool:
        if isinstance(x, Variable) and self.shadow(x) is not None:
            return True
        return self._outer is not None and self._outer.varies(x)

    def made(self, x: Variable, source: Any) -> None:
        if self._outer is not None:
            self._outer.made(x, source)
        if isinstance(source, Variable) and source._node is not None:
            self.used.add(source._node)
        if isinstance(source, Variable) and (shadow := self.shadow(source)) is not None:
            with self.outside():
                self._shadows.setdefault(x.node, detached(shadow, x.requires_grad))

    def read(self, x: Variable) -> None:
        if self.shadow(x) is not None:
            self.give_up("reads the value of a Variable, or branches on it")
        elif x._array is not None and not self.objection and id(x) not in self._taken:
            self.used.add(x.node)
            self._taken[id(x)] = x, to_keep(x)
        if self._outer is not None:
            self._outer.read(x)

    def assigned(self, x: Variable) -> None:
        if self._outer is not None:
            self._outer.assigned(x)
        if x._array is None:
            self.initialized = True
        else:
            self.give_up("assigns to a Variable's array")

    def unchained(self, node: VariableNode) -> None:
        if self._outer is not None:
            self._outer.unchained(node)
        if node in self._shadows and not self.objection:
            with self.outside():
                self._shadows[node].unchain()

    def differentiates(self, targets: set[VariableNode] | None) -> None:
        if targets is None:
            self.give_up("calls backward()")
        if self._outer is not None:
            self._outer.differentiates(targets)

    def refuse(self, reason: str) -> None:
        self.give_up(reason)
        if self._outer is not None:
            self._outer.refuse(reason)

    def give_up(self, reason: str) -> None:
        self.objection = self.objection or reason
        self._shadows.clear()
        self._retained.clear()

    def fetch(self, source: Callable[..., Array], *arguments: Any) -> Array:
        with self.outside():
            value = fetch(source, *arguments)
            if source is not random.draw or self.objection:
                return value
            # Each example gets its own noise: the shadow is a key for one larger draw.
            *rest, shape = arguments
            key = value if isinstance(value, Variable) else TracedArray(value)
            self._shadows[key.node] = as_constant(fetch(source, *rest, (self.size, *shape)))
        return key

    def perform(self, action: Callable[..., Any], *arguments: Any) -> None:
        if getattr(action, "updates_statistics", False):
            raise RuntimeError(
                "vmap cannot update batch normalization's running statistics, since each example "
                'would move them. Use it under using_config("train", False), call '
                "F.batch_normalization without them, or use layer normalization."
            )
        if action is _report:
            if current_observation() is self._observation and (
                self._outer or self._observation is not None
            ):
                self.reports.append(arguments)
        elif any(
            isinstance(x, Variable) and self.shadow(x) is not None for x in flatten(arguments)[0]
        ):
            self.give_up("stores a gradient in .grad")
        with self.outside():
            perform(action, *arguments)

    def as_last(self, tree: Any) -> Any:
        """Put the last example's values in the place of the first's, as a loop would leave them."""
        leaves, structure = flatten(tree)
        for i, x in enumerate(leaves):
            if isinstance(x, Variable) and (shadow := self.shadow(x)) is not None and self.size:
                leaves[i] = (
                    as_traced(shadow[-1], type(x)) if isinstance(x, TracedArray) else shadow[-1]
                )
        return unflatten(structure, leaves)
