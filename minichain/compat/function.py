"""The old-style Function, whose backward computes on arrays and so builds no graph."""

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minichain.backend.arrays import get_array_module, peek
from minichain.core.access import values_of
from minichain.core.config import config
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InputTypes,
    Variables,
)
from minichain.core.variable import Variable, gone, variable_at
from minichain.core.writes import hand_out, watch_attributes

__all__ = ["Function"]


class Function:
    """An operation with a first derivative only. Call it on Variables.

    A subclass defines ``forward(inputs)`` and ``backward(inputs, grad_outputs)``, or their
    ``_cpu`` and ``_gpu`` forms. All take and return tuples of arrays.
    """

    _latest: Callable[[], Any] = staticmethod(gone)

    def __call__(self, *inputs: Any) -> Any:
        if (earlier := self._latest()) is not None:
            # This call will overwrite what forward stored for the earlier one's backward.
            earlier.function = copy.copy(self)
            earlier.function._latest = self._latest
        node = FunctionAdapter(self)
        self._latest = weakref.ref(node)
        for x in inputs:
            if isinstance(x, Variable) and peek(x) is not None:
                hand_out(x)  # since old code may work in place
        outputs = node.apply(inputs)
        if config.enable_backprop and config.check_writes:
            watch_attributes(node)
        return outputs[0] if len(outputs) == 1 else outputs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_latest"}

    @property
    def label(self) -> str:
        return type(self).__name__

    @property
    def node(self) -> Any:
        """The FunctionNode of the latest call."""
        return self._latest()

    @property
    def inputs(self) -> Any:
        return self.node.inputs

    @property
    def outputs(self) -> Any:
        return self.node.outputs

    @property
    def output_data(self) -> Arrays:
        """The outputs that were retained, with None for the others."""
        return tuple(self.node.retained_outputs.get(i) for i in range(len(self.node.outputs)))

    def retain_inputs(self, indexes: Sequence[int]) -> None:
        """Keep only these inputs. Backward gets None for the others."""
        self.node.retain_inputs(indexes)

    def retain_outputs(self, indexes: Sequence[int], retain_after_backward: bool = False) -> None:
        """Keep these outputs in :attr:`output_data`."""
        self.node.retain_outputs(indexes)

    def check_type_forward(self, in_types: InputTypes) -> None:
        """Raise InvalidType if the inputs do not fit."""

    def forward(self, inputs: Arrays) -> Arrays:
        return self._for_device("forward", inputs)(inputs)

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Arrays:
        return self._for_device("backward", (*inputs, *grad_outputs))(inputs, grad_outputs)

    def _for_device(self, step: str, arrays: Arrays) -> Any:
        name = f"{step}_cpu" if get_array_module(*arrays) is np else f"{step}_gpu"
        if not hasattr(self, name):
            raise NotImplementedError(f"{self.label} defines neither {step} nor {name}")
        return getattr(self, name)


class FunctionAdapter(FunctionNode):
    """One call of a Function, as a node of the graph."""

    def __init__(self, function: Function) -> None:
        self.function = function

    @property
    def label(self) -> str:
        return self.function.label

    def check_type_forward(self, in_types: InputTypes) -> None:
        self.function.check_type_forward(in_types)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        return self.function.forward(tuple(inputs))

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        arrays = tuple(map(self.retained_inputs.get, range(len(self.inputs))))
        # Copies: old code often scales these in place, and other branches may share them.
        gys = tuple(None if gy is None else values_of(gy).copy() for gy in grad_outputs)
        gxs = self.function.backward(tuple(x if x is None else x.copy() for x in arrays), gys)
        if not isinstance(gxs, tuple | list) or len(gxs) != len(arrays):
            raise ValueError(
                f"{self.label}.backward must return a tuple of {len(arrays)} gradients"
            )
        found = {i: gxs[i] for i in indexes if gxs[i] is not None}

        # The gradients may depend on any input, retained or not. Saying so makes a second
        # pass reach the node below and fail, where it would otherwise miss a term.
        xp = get_array_module(*gys)
        inputs = [
            variable_at(node, xp.broadcast_to(xp.zeros((), node.dtype), node.shape))
            if array is None
            else variable_at(node, array)
            for node, array in zip(self.inputs, arrays, strict=True)
        ]
        inputs += [gy for gy in grad_outputs if gy is not None]
        results = FirstOrderOnly(self.label, tuple(found.values())).apply(inputs)
        by_index = dict(zip(found, results, strict=True))
        return [by_index.get(i) for i in indexes]


class FirstOrderOnly(FunctionNode):
    """Gives a Function's gradients a place in the graph, and refuses to go further."""

    def __init__(self, name: str, gradients: Arrays) -> None:
        self.name, self.gradients = name, gradients

    @property
    def label(self) -> str:
        return f"{self.name}Grad"

    def forward(self, inputs: Arrays) -> Arrays:
        gradients, self.gradients = self.gradients, ()
        return gradients

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        raise RuntimeError(
            f"{self.name} is an old-style Function: its backward computes on arrays, so it has "
            "no second derivative. Rewrite it as a FunctionNode whose backward uses Variables."
        )
