"""FunctionNode: one operation, which adds itself to the graph as it runs."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.checks import forward as checks
from minichain.checks.forward import InputTypes as InputTypes
from minichain.checks.forward import InvalidType as InvalidType
from minichain.core import aliases, writes
from minichain.core.config import config
from minichain.core.debug import watching
from minichain.core.traits import Traits
from minichain.core.variable import Variable, VariableNode, as_variable, variable_at

Arrays: TypeAlias = tuple[Array, ...]
Variables: TypeAlias = tuple[Variable, ...]
Indexes: TypeAlias = tuple[int, ...]
Gradients: TypeAlias = Sequence[Variable | None]

# A function is recorded after those that made its inputs, so the order of these
# serial numbers is a topological order of every graph.
clock = itertools.count()


class Origin(NamedTuple):
    """The function whose backward made a node. It does not keep that function alive."""

    label: str
    serial: int
    site: str
    #: 1 for the backward of a forward pass, 2 for the backward of that, and so on.
    order: int


class FunctionNode(Traits):
    """One use of a differentiable operation.

    A subclass defines :meth:`forward` on arrays and :meth:`backward` on Variables.
    Because backward applies FunctionNodes itself, it builds a graph just as forward
    does, and the gradient can be differentiated again.

    >>> class Cube(minichain.FunctionNode, kind="elementwise"):
    ...     def forward(self, inputs):
    ...         self.retain_inputs((0,))
    ...         return (inputs[0] ** 3,)
    ...     def backward(self, indexes, grad_outputs):
    ...         (x,) = self.get_retained_inputs()
    ...         return (3 * x**2 * grad_outputs[0],)
    >>> minichain.check_grad(lambda x: Cube().apply((x,))[0], np.array([1.0, 2.0]), order=4)

    ``kind`` is "elementwise", "linear", "multilinear" or "other". Any of them promises
    that the node is *pure*, which :func:`jit` needs: its attributes are settings and never
    data, forward changes nothing, and backward computes only with FunctionNodes.
    A subclass does not inherit the promise.
    """

    # Defaults live on the class, so a subclass need not call super().__init__().
    #: The nodes of the inputs, once the function is in a graph.
    inputs: tuple[VariableNode, ...] = ()
    #: References to the nodes of the outputs: weak, since those point back here.
    outputs: list[Callable[[], VariableNode | None]] = []
    retained_inputs: dict[int, Array] = {}
    retained_outputs: dict[int, Array] = {}
    #: When it was recorded, by ``clock``.
    serial = -1
    #: For a node that a backward applied: whose backward that was.
    origin: Origin | None = None
    #: Under config.debug, the user's line.
    site = "  (unknown: config.debug was off when it ran)"
    # For writes.py: the arrays among a user's node's attributes, each with a copy.
    _watched: Sequence[Any] = ()
    _applied = False
    _inputs_to_retain: Sequence[int] = ()
    _outputs_to_retain: Sequence[int] = ()

    @property
    def label(self) -> str:
        """The name shown in errors and drawings."""
        return type(self).__name__

    def apply(self, inputs: Iterable[Variable | Array]) -> Variables:
        """Run the operation on a tuple of inputs and return a tuple of outputs."""
        if self._applied or (type(inputs) is not tuple and hasattr(inputs, "shape")):
            raise checks.misapplied(self)
        variables, arrays, requires_grad, exposed = _unwrap(inputs, self._gives_views)
        observers = watching()
        for observer in observers:
            observer.before_forward(self, variables)
        outputs = self._compute(arrays, requires_grad)
        if exposed or self._gives_views or self._is_users:
            _note_shared_memory(self, variables, outputs)
        if config.enable_backprop:
            self._record(variables, outputs)
        for observer in observers:
            observer.after_forward(self, variables, outputs)
        return outputs

    # What a subclass defines

    def check_type_forward(self, in_types: InputTypes) -> None:
        """Raise :class:`InvalidType` if the inputs do not fit."""

    def forward(self, inputs: Arrays) -> Arrays:
        """Compute a tuple of output arrays. Never write into ``inputs``.

        Put any check of the inputs' values here, so that it also runs in a recorded program.
        """
        if get_array_module(*inputs) is np:
            return self.forward_cpu(inputs)
        return self.forward_gpu(inputs)

    def forward_cpu(self, inputs: Arrays) -> Arrays:
        """Compute on NumPy arrays, if :meth:`forward` is not defined."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu")

    def forward_gpu(self, inputs: Arrays) -> Arrays:
        """Compute on CuPy arrays, if :meth:`forward` is not defined.

        A CuPy kernel object holds its compiled code, so make it once and not in every call.
        """
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu")

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        """Turn the gradients of the outputs into those of the inputs.

        ``self.inputs[i].shape`` and ``.dtype`` are there without retaining. Only what stays the
        same when the inputs move a little, such as an index or a mask, may be a constant. A node
        that is applied here needs a kind, or masked entries are not tracked through it. NumPy's
        warnings for division by zero and invalid values are off.

        Args:
            indexes: The inputs whose gradients are wanted, in rising order.
            grad_outputs: One for each output. With several outputs, an unused one
                has None.

        Returns:
            A Variable or None (zero) for each of ``indexes``, or for each input.
        """
        raise NotImplementedError(f"{self.label} defines no backward, so it has no derivative")

    # What a subclass calls

    def retain_inputs(self, indexes: Sequence[int]) -> None:
        """In forward, ask that these inputs be kept for backward."""
        self._inputs_to_retain = tuple(indexes)

    def retain_outputs(self, indexes: Sequence[int]) -> None:
        """In forward, ask that these outputs be kept for backward."""
        self._outputs_to_retain = tuple(indexes)

    def get_retained_inputs(self) -> Variables:
        """In backward, get the retained inputs, each in its old place in the graph."""
        if not self.retained_inputs:
            checks.require_retained(self, "inputs")
        variables = []
        for index in self._inputs_to_retain:
            variables.append(variable_at(self.inputs[index], self.retained_inputs[index]))
        return tuple(variables)

    def get_retained_outputs(self) -> Variables:
        """In backward, get the retained outputs, each in its old place in the graph."""
        if not self.retained_outputs:
            checks.require_retained(self, "outputs")
        variables = []
        for index in self._outputs_to_retain:
            array, node = self.retained_outputs[index], self.outputs[index]()
            if node is None:
                # The caller dropped this output. It still depends on the inputs, so
                # as a constant it would make the next derivative wrong.
                node = VariableNode(Variable(array), self)
                self.outputs[index] = weakref.ref(node)
            variables.append(variable_at(node, array))
        return tuple(variables)

    # The steps of apply

    def _compute(self, inputs: Arrays, requires_grad: bool) -> Variables:
        """Call forward, and make a Variable of each array that it returns."""
        try:
            if type(self).check_type_forward is not FunctionNode.check_type_forward:
                self.check_type_forward(InputTypes(inputs))
            results = writes.users_forward(self, inputs) if self._is_users else self.forward(inputs)
        except (ValueError, TypeError, IndexError) as error:
            raise checks.in_context(self, error, inputs) from error.__cause__
        self._applied = True
        if not isinstance(results, tuple):
            raise checks.not_a_tuple(self, results)
        outputs = []
        for array in results:
            if type(array) is not np.ndarray:
                array = checks.checked_output(self, array, inputs)
            y = object.__new__(Variable)  # as new_variable does, but this is the hot path
            y._array, y._requires_grad, y._exposed = array, requires_grad, False
            y._node = y._name = y._on_use = None
            outputs.append(y)
        return tuple(outputs)

    def _record(self, inputs: Variables, outputs: Variables) -> None:
        """Add the edges: each output points to this function, and it to each input."""
        if self.serial != -1 or self.origin is not None:
            raise checks.reserved_attribute(self)
        self.serial, self.origin = next(clock), config.origin
        nodes, references = [], []
        for x in inputs:
            nodes.append(x._node or x.node)
        for y in outputs:
            y._node = node = VariableNode(y, self)
            references.append(weakref.ref(node))
        self.inputs, self.outputs = tuple(nodes), references  # type: ignore[assignment]
        # Arrays, not Variables: assigning to x.array later must not change this graph.
        try:
            if self._inputs_to_retain:
                self.retained_inputs = self._kept(self._inputs_to_retain, inputs)
            if self._outputs_to_retain:
                self.retained_outputs = self._kept(self._outputs_to_retain, outputs)
        except (TypeError, IndexError):
            raise checks.wrong_indexes(self) from None
        if self._is_users and config.check_writes:
            writes.watch_attributes(self)

    def _kept(self, indexes: Sequence[int], variables: Variables) -> dict[int, Array]:
        """Return the arrays to retain. One that the user could write into is copied."""
        arrays = {}
        for index in indexes:
            x = variables[index]
            # Our own operations have copied their labels and masks already.
            at_risk = x._exposed and (x._array.dtype.kind == "f" or self._is_users)
            arrays[index] = writes.frozen(x._array) if at_risk and config.check_writes else x._array
        return arrays


def _unwrap(inputs: Iterable[Any], only_views: bool) -> tuple[Variables, Arrays, bool, bool]:
    """Return the inputs as Variables, their arrays, and two facts about them.

    Those are whether any requires a gradient, and whether any is *exposed*: see writes.py.
    """
    variables, arrays, requires_grad, exposed = [], [], False, False
    for x in inputs:
        if not isinstance(x, Variable):
            x, exposed = as_variable(x), True
        elif x._array is None:
            raise checks.uninitialized(x)
        elif x._exposed or x._on_use:
            check_usable(x, only_views)
            exposed = exposed or x._exposed
        variables.append(x)
        arrays.append(x._array)
        requires_grad = requires_grad or x._requires_grad
    return tuple(variables), tuple(arrays), requires_grad, exposed


def check_usable(x: Variable, only_views: bool = False, needs_graph: bool = False) -> None:
    """Raise if x is not what the user takes it for, after a ``+=`` or a write."""
    if x._on_use:
        aliases.check_use(x, only_views)
    if x._exposed:
        writes.take_back(x, needs_graph or config.enable_backprop)


def _note_shared_memory(function: FunctionNode, inputs: Variables, outputs: Variables) -> None:
    writes.note_exposure(function, inputs, outputs)
    if function._gives_views:
        aliases.note_views(inputs[0], outputs)
