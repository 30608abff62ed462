"""Variable, the array that users hold, and VariableNode, its place in the graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, ArrayHolder, Shape, as_array, get_array_module
from minichain.backend.device import Device, beside, get_device, get_device_from_array, to_cpu
from minichain.checks.arguments import require_fit
from minichain.checks.frames import ignores_values
from minichain.core.aliases import check_use
from minichain.core.config import config
from minichain.core.observer import perform, refuse_recording
from minichain.core.operators import Operators
from minichain.core.writes import hand_out


class VariableNode:
    """What the graph remembers of a Variable: everything but its array.

    The graph holds these in place of Variables, so an intermediate array is freed as
    soon as the user drops it, unless a function asked to retain it.
    """

    __slots__ = "creator shape dtype requires_grad name severed_at variable __weakref__".split()

    def __init__(self, variable: Variable, creator: Any = None) -> None:
        #: The FunctionNode that computed the value, or None for a leaf.
        self.creator = creator
        self.shape: Shape = variable._array.shape
        self.dtype = variable._array.dtype
        self.requires_grad = variable._requires_grad
        self.name = variable._name
        #: For a gradient that was computed without a graph: the serial number of that moment.
        self.severed_at: int | None = None
        # Weak, because x.grad_var can have a graph that leads back to this node.
        self.variable: Callable[[], Variable | None] = weakref.ref(variable)

    def unchain(self) -> None:
        """Cut the edge between this node and its creator, in both directions."""
        for observer in config.observers:
            observer.before_unchain(self)
        if (function := self.creator) is not None:
            function.outputs = [gone if ref() is self else ref for ref in function.outputs]
            self.creator = None


def gone() -> None:
    """Stand in for a weak reference whose target has been freed."""


class Variable(ArrayHolder, Operators):
    """An array that remembers how it was computed.

    The graph and your code never share an array: whichever comes to it second gets a copy. Results
    that you never look at, and weights that an optimizer has made, are not copied. The ``array``
    of a view such as ``W[0]`` may be read-only, so write into ``W.array[0]``.

    You may write into ``grad``, but that or assigning to it cuts the gradient from its graph.
    ``x.grad_var *= 2`` keeps the graph. So do ``copy.copy`` and ``copy.deepcopy`` of a result.

    Args:
        data: A NumPy or CuPy array. It is not copied.
        name: Shown when the Variable is printed or drawn.
        grad: The initial gradient.
        requires_grad: If false, the Variable is a constant.

    >>> x = minichain.Variable(np.array(3.0))
    >>> (x * x).backward()
    >>> x.grad
    array(6.)
    """

    # These six are read at every operation, and Python does that much faster if the class has no
    # default for them. So each Variable is given them, here or by `new_variable`.
    _array: Array
    _name: str | None
    _requires_grad: bool
    _node: VariableNode | None
    # For writes.py: whether the user may hold the array.
    _exposed: bool
    # For aliases.py: what to call at each use.
    _on_use: list[Any] | None

    _grad_var: Variable | None = None
    # False for an operation's result.
    _is_given = False
    # For writes.py: the array before the user took it.
    _before: tuple[Array, str] | None = None
    # For aliases.py: whether the array is a view of a leaf's.
    _views_leaf = False

    #: See gradients.py, which defines it, since it needs the rest of the engine.
    backward: Callable[..., None]

    def __init__(
        self,
        data: Array = None,
        *,
        name: str | None = None,
        grad: Array = None,
        requires_grad: bool = True,
    ) -> None:
        self._array = None if data is None else as_array(data)
        self._requires_grad, self._exposed = requires_grad, True
        self._node, self._name, self._on_use = None, name, None
        self._is_given = True
        for observer in config.observers:
            observer.after_wrap(self, data)
        if grad is not None:
            self.grad = grad

    # The graph

    @property
    def requires_grad(self) -> bool:
        """False for a constant, and for what was computed from constants alone."""
        return self._requires_grad

    @property
    def node(self) -> VariableNode:
        """This Variable's place in the graph, made when first needed."""
        if self._node is None:
            self._node = VariableNode(self)
        return self._node

    @property
    def creator(self) -> Any:
        """The FunctionNode that computed this Variable, or None for a leaf."""
        return None if self._node is None else self._node.creator

    creator_node = creator

    # The gradient

    @property
    def grad_var(self) -> Variable | None:
        """The gradient as a Variable, which has a graph after double backprop."""
        refuse_recording("reads a .grad")
        return self._grad_var

    @grad_var.setter
    def grad_var(self, grad: Variable | None) -> None:
        refuse_recording("assigns to a .grad")
        if grad is not None:
            require_fit(grad, self)
        self._grad_var = grad

    @property
    def grad(self) -> Array:
        """The gradient as an array, or None. Backward passes add to it."""
        return None if (gradient := self.grad_var) is None else hand_out(gradient)

    @grad.setter
    def grad(self, grad: Array) -> None:
        old, new = self._grad_var, None if grad is None else Variable(grad)
        self.grad_var = new
        if old is not None and new is not None and grad is old._array:
            # x.grad *= 2 ends here. It is still a computed gradient, but without a graph.
            new.node.severed_at = old.creator.serial if old.creator else old.node.severed_at

    def cleargrad(self) -> None:
        """Drop the gradient, so that the next backward pass starts afresh."""
        perform(setattr, self, "_grad_var", None)

    def zerograd(self) -> None:
        """Set the gradient to zeros."""
        perform(Variable._store_zeros, self)

    def _store_zeros(self) -> None:
        with beside(self._array):
            self.grad = None if self._array is None else self.xp.zeros_like(self._array)

    # The value

    @property
    def array(self) -> Array:
        """The value. Assigning a new one leaves existing graphs as they were."""
        if (observers := config.observers) and ignores_values():
            return self._array
        if observers or self._on_use:
            self._values()
        if self._array is None or not config.check_writes:
            return self._array
        return hand_out(self)

    @array.setter
    def array(self, array: Array) -> None:
        for observer in config.observers:
            observer.before_assign(self)
        old, new = self._array, None if array is None else as_array(array)
        if new is not old:
            self._before, self._on_use, self._views_leaf = None, None, False
        self._array, self._exposed = new, True
        if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
            # Gradients from existing graphs would no longer fit.
            if self._node is not None:
                self._node.variable = gone
            self._node = self._grad_var = None

    data = array

    def _values(self) -> Array:
        """Return the array to library code that only reads it, such as ``print``."""
        for observer in config.observers:
            observer.before_read(self)
        if self._on_use:
            check_use(self)
        return self._array

    # Cutting the graph

    def unchain(self) -> None:
        """Forget the creator: this Variable becomes a leaf."""
        self.node.unchain()
        self.node.severed_at = None  # a gradient without a graph is now a constant on purpose

    def unchain_backward(self) -> None:
        """Cut up the whole graph behind this Variable, as truncated BPTT needs."""
        refuse_recording("calls unchain_backward")
        nodes = [self.node]
        while nodes:
            node = nodes.pop()
            if node.creator is not None:
                node.creator._unfold()
            if function := node.creator:
                for output in [ref() for ref in function.outputs]:
                    if output is not None:
                        output.unchain()
                nodes += function.inputs
                function.inputs = ()

    # Describing, moving and printing. None of this concerns derivatives.

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    def __len__(self) -> int:
        return len(self._array)

    def item(self) -> Any:
        """Return the only element as a Python number, which has no graph."""
        return self._values().item()

    @property
    def name(self) -> str | None:
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if self._node is not None:
            self._node.name = name

    @property
    def xp(self) -> Any:
        """The module that computes on the array: ``numpy`` or ``cupy``."""
        return get_array_module(self._array)

    @property
    def device(self) -> Device:
        return get_device_from_array(self._array)

    def to_device(self, device: Device | int | str) -> None:
        """Move the array and its gradient in place. A graph does not come along."""
        device = get_device(device)
        if self._array is not None and device != self.device:
            grad, array = self.grad, device.send(self._array)
            self.array = None
            self.array = array
            self.grad = None if grad is None else device.send(grad)

    def to_cpu(self) -> None:
        """Move to the CPU in place."""
        self.to_device(-1)

    def to_gpu(self, device: Device | int | str | None = None) -> None:
        """Move to a GPU in place: the first one, unless ``device`` names another."""
        self.to_device(0 if device is None else device)

    def __repr__(self) -> str:
        return self._format(", ")

    def __str__(self) -> str:
        return self._format(" ")

    def _format(self, separator: str) -> str:
        prefix = f"variable {self._name}(" if self._name else "variable("
        if self._array is None:
            return f"{prefix}None)"
        if separator != " " and self.size == 0 and self.shape != (0,):
            return f"{prefix}[], shape={self.shape})"
        array = to_cpu(self._values())
        return f"{prefix}{np.array2string(array, separator=separator, prefix=prefix)})"

    def __getstate__(self) -> dict[str, Any]:
        # A pickle, or a copy of a leaf, is a new leaf.
        # On a GPU, __deepcopy__ keeps the array on its own card, and copy() would not.
        grad_var = None if self.grad_var is None else Variable(self.grad.__deepcopy__({}))
        state = {**vars(self), "_array": self.array, "_node": None, "_grad_var": grad_var}
        left_out = "_exposed", "_before", "_on_use", "_views_leaf"
        return {name: value for name, value in state.items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(new_variable(None, True, True, None)) | state)


def new_variable(
    array: Array, requires_grad: bool, exposed: bool, node: Any, cls: type[Variable] = Variable
) -> Variable:
    """Make a Variable quickly, from an array that needs no checks."""
    x = object.__new__(cls)
    x._array, x._requires_grad, x._exposed = array, requires_grad, exposed
    x._node, x._name, x._on_use = node, None, None
    return x


def as_variable(value: Variable | Array) -> Variable:
    """Return a Variable as it is, and wrap an array as a constant."""
    if isinstance(value, Variable):
        return value
    return Variable(as_array(value), requires_grad=False)


def detached(x: Variable, requires_grad: bool = False) -> Variable:
    """Return a new leaf that shares x's array. No gradient flows from it to x."""
    leaf = new_variable(x._array, requires_grad, x._exposed, None)
    leaf._on_use = x._on_use
    for observer in config.observers:
        observer.after_wrap(leaf, x)
    return leaf


def variable_at(node: VariableNode, array: Array, exposed: bool = False) -> Variable:
    """Join an array to a node: the result takes that node's place in new graphs."""
    return new_variable(array, node.requires_grad, exposed, node)


def twin(x: Variable) -> Variable:
    """Return another Variable with x's array and x's place in the graph."""
    return variable_at(x.node, x._array, x._exposed)
