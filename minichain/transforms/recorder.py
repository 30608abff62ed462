"""Writing a program down while eager code runs once.

A backward pass applies FunctionNodes too, so it is recorded like anything else. A step whose
inputs do not depend on the program's arguments is left out: its result is already known, and
becomes a constant.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from minichain.backend.arrays import Array, on_gpu
from minichain.backend.memory import same_bytes
from minichain.backend.select import has_nan
from minichain.checks.writes import frozen
from minichain.core.config import config, using_config
from minichain.core.function_node import FunctionNode, Gradients, Variables
from minichain.core.observer import Observer
from minichain.core.variable import Variable, VariableNode
from minichain.transforms.program import Program, Step, Type, unapplied
from minichain.transforms.simplify import simplified


class Recorder(Observer):
    """Records what depends on some Variables, such as the cotangents of a backward pass.

    One recording cannot reveal a branch, a random draw or a side effect, so nothing is
    guessed. Each node must have promised to have none, and no other code may look at a
    recorded value. Otherwise ``objection`` says what happened, and there is no program.
    """

    #: Whether this is all of a function, and not only a pass through a graph that exists.
    records_forward = False
    #: Whether each pass is to carry a live mask from the start: see live_mask.py.
    is_careful = False

    def __init__(self, arguments: Sequence[Variable]) -> None:
        self.steps: list[Step] = []
        self.constants: dict[int, Array] = {}
        self.types: list[Type] = []
        self.objection: str | None = None
        #: The steps that are also in a graph, by their functions' serial numbers.
        self.in_graph: dict[int, Step] = {}
        # Keyed by node, which holds no array: recording frees memory as eager mode does.
        self._slots: WeakKeyDictionary[VariableNode, int] = WeakKeyDictionary()
        self._constant_slots: dict[Any, int] = {}
        #: The constants that were copied from arrays of the user's, by the ids of those.
        self.copies: dict[int, Array] = {}
        self._errors = np.geterr()
        self.arguments = [self._new_slot(x) for x in arguments]

    def __enter__(self) -> Self:
        self._outer, config.recorder = config.recorder, self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        config.recorder = self._outer

    @property
    def chain(self) -> tuple[Any, ...]:
        """Who must hear of a step that the engine does not report: see ``on_arrays``."""
        return (self,)

    def program(self, results: Sequence[int | None]) -> Program:
        """Return the simplified program that computes these slots."""
        return simplified(Program(self.arguments, self.constants, self.steps, results, self.types))

    # Slots

    def varies(self, x: object) -> bool:
        """Whether x is a Variable that may have another value when the program runs."""
        return self.objection is None and isinstance(x, Variable) and self._find(x) is not None

    def slot(self, x: Variable) -> int:
        """Return the slot of x. If x does not vary, it becomes a constant here."""
        slot = self._find(x)
        return self.constant(x._array, x._exposed) if slot is None else slot

    def constant(self, array: Array, is_exposed: bool = True) -> int:
        """Return the slot of a constant. Small equal ones share a slot, so steps can merge."""
        if is_exposed:  # it may be a buffer that is about to be refilled
            if (own := self.copies.get(id(array))) is None or not same_bytes(own, array):
                own = self.copies[id(array)] = frozen(array)
            array = own
        is_small = not on_gpu(array) and array.size <= 16
        key = (array.shape, array.dtype, array.tobytes()) if is_small else id(array)
        if key not in self._constant_slots:
            self._constant_slots[key] = len(self.types)
            self.constants[len(self.types)] = array
            self.types.append(Type(array.shape, array.dtype, on_gpu(array)))
        return self._constant_slots[key]

    def _find(self, x: Variable) -> int | None:
        if x._array is None:
            return None
        node = x.node
        slot = self._slots.get(node)
        if slot is None and node.creator and (step := self.in_graph.get(node.creator.serial)):
            # A retained output whose node was dropped, and has been made again.
            slot = step.writes[[reference() for reference in node.creator.outputs].index(node)]
        return slot

    def _new_slot(self, x: Variable) -> int:
        self._slots[x.node] = len(self.types)
        self.types.append(Type(x.shape, x.dtype, on_gpu(x._array)))
        return len(self.types) - 1

    # What the engine reports

    def before_backward(self, function: FunctionNode, grad_outputs: Gradients) -> None:
        self._require_promise(function)

    def after_forward(self, function: FunctionNode, inputs: Variables, outputs: Variables) -> None:
        if any(map(self.varies, inputs)):
            self._require_promise(function)
            reads, writes = tuple(map(self.slot, inputs)), tuple(map(self._new_slot, outputs))
            errors, order = self._changed_errors(), config.origin.order if config.origin else 0
            self.steps.append(Step(unapplied(function), reads, writes, errors, order))
            if function.serial >= 0:
                self.in_graph[function.serial] = self.steps[-1]

    def made(self, x: Variable, source: Any) -> None:
        """x is a new Variable around ``source``: an array, or another Variable."""
        if self.varies(source):
            self._slots.setdefault(x.node, self.slot(source))

    def read(self, x: Variable) -> None:
        """Code other than a node has taken x's array."""
        if self.varies(x):
            self.refuse("reads the value of a Variable, or branches on it")

    def assigned(self, x: Variable) -> None:
        """x is about to get a new array."""
        self.refuse("assigns to a Variable's array")

    def unchained(self, node: VariableNode) -> None:
        """A node is about to lose its creator."""

    def differentiates(self, targets: set[VariableNode] | None) -> None:
        """A pass is about to start towards these nodes, or for None towards every leaf."""

    def expect_no_nan(self, results: Sequence[Variable], is_final: bool) -> bool:
        """A pass has ended. Say whether the program needs a live mask, even if this run does not.

        The slopes are constants here, so if this run is finite, no later one meets 0 * inf.
        """
        return not is_final and has_nan(*(x._array - x._array for x in results))  # as inf - inf is

    def fetch(self, source: Callable[..., Array], *arguments: Any) -> Array:
        self.refuse("draws noise")
        return source(*arguments)

    def perform(self, action: Callable[..., Any], *arguments: Any) -> None:
        self.refuse("has a side effect")
        action(*arguments)

    def refuse(self, reason: str) -> None:
        """Give up. Only the first reason is kept."""
        self.objection = self.objection or f"a backward {reason}"

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing inside a ``with`` block."""
        others = tuple(observer for observer in config.observers if observer is not self)
        with using_config("recorder", None), using_config("observers", others):
            yield

    def _require_promise(self, function: FunctionNode) -> None:
        if function._kind is None and not function._backward_is_pure:
            self.refuse_node(function)

    def refuse_node(self, function: FunctionNode) -> None:
        name = function.label if hasattr(function, "function") else type(function).__name__
        self.refuse(
            f"uses {name}, which has not promised to be pure, "
            f'as `class {name}(FunctionNode, kind="other")` would'
        )

    def _changed_errors(self) -> tuple[tuple[str, Any], ...]:
        now = np.geterr()
        if now == self._errors and config.origin is None:
            return ()
        # A backward pass always ignores these two, even if the caller happened to as well.
        always = ("divide", "invalid") if config.origin else ()
        return tuple((k, v) for k, v in now.items() if v != self._errors[k] or k in always)  # type: ignore[literal-required]
