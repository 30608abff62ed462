"""+, -, * and /, with broadcasting. ``operators.py`` binds them to Variable."""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.scale import fits, quotient
from minichain.core.function_node import Arrays, FunctionNode, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import unbroadcast
from minichain.functions.array.cast import cast
from minichain.functions.operands import Operand, operands

NUMBERS = {int, float, np.int32, np.int64, np.float16, np.float32, np.float64}


class Identity(FunctionNode, kind="linear"):
    _axis_settings = ()

    def forward(self, inputs: Arrays) -> Arrays:
        return tuple(inputs)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return grad_outputs


class Neg(FunctionNode, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        return (-inputs[0],)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (-grad_outputs[0],)


class Add(FunctionNode, kind="elementwise"):
    _is_sum = _makes_new_array = _takes_out = True

    def forward(self, inputs: Arrays, out: Array = None) -> Arrays:
        a, b = inputs
        return (a + b if out is None else np.add(a, b, out=out),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, b), (gy,) = self.inputs, grad_outputs
        return (
            unbroadcast(gy, a) if 0 in indexes else None,
            unbroadcast(gy, b) if 1 in indexes else None,
        )


class Sub(FunctionNode, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0] - inputs[1],)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, b), (gy,) = self.inputs, grad_outputs
        return (
            unbroadcast(gy, a) if 0 in indexes else None,
            -unbroadcast(gy, b) if 1 in indexes else None,
        )


class Mul(FunctionNode, kind="elementwise"):
    _makes_new_array = True

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (inputs[0] * inputs[1],)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, b), (gy,) = self.get_retained_inputs(), grad_outputs
        return (
            unbroadcast(gy * b, self.inputs[0]) if 0 in indexes else None,
            unbroadcast(gy * a, self.inputs[1]) if 1 in indexes else None,
        )


class Div(FunctionNode, kind="elementwise"):
    # The output is proportional to this power of the last input, which helps Taylor mode.
    _last_power = -1

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (inputs[0] / inputs[1],)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, b), (gy,) = self.get_retained_inputs(), grad_outputs
        ga = gb = None
        if 0 in indexes:
            ga = unbroadcast(gy / b, self.inputs[0])
        if 1 in indexes:
            gb = unbroadcast(DivGrad(-1.0, 2).apply((gy, a, b))[0], self.inputs[1])
        return ga, gb


class DivGrad(FunctionNode, kind="elementwise"):
    """number * (the product of the other inputs) / (the last input)**power.

    It is -gy * a / b**2 at first, and each derivative has the same form. As separate
    nodes, the steps would overflow or underflow much sooner than the result does.
    """

    def __init__(self, number: float, power: int) -> None:
        self.number, self.power, self._last_power = number, power, -power

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        return (quotient(self.number, inputs[:-1], inputs[-1], self.power),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        xs, number, power = self.get_retained_inputs(), self.number, self.power
        gradients = []
        for i in indexes:
            if i == len(xs) - 1:
                (gx,) = DivGrad(-power * number, power + 1).apply((*grad_outputs, *xs))
            else:
                (gx,) = DivGrad(number, power).apply((*grad_outputs, *xs[:i], *xs[i + 1 :]))
            gradients.append(unbroadcast(gx, self.inputs[i]))
        return gradients


class WithConstant(FunctionNode):
    """An operation with a number. It needs no second input and often retains nothing."""

    def __init__(self, value: Any) -> None:
        # A NumPy scalar would widen a float32 array. A Python number adapts to it.
        self.value = value.item() if isinstance(value, np.generic) else value

    def of(self, x: Any) -> Variable:
        """Apply to x. 100000 is inf in float16, so such a number is met in float64."""
        inputs = operands(x)
        if 1e-4 < abs(self.value) < 6e4 or fits(self.value, inputs[0].dtype):
            return self.apply(inputs)[0]
        return cast(self.apply((cast(inputs[0], np.float64),))[0], inputs[0].dtype)

    @property
    def label(self) -> str:
        return f"{type(self).__name__}({self.value:g})"


class AddConstant(WithConstant, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0] + self.value,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return grad_outputs


class MulConstant(WithConstant, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0] * self.value,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (grad_outputs[0] * self.value,)


class DivConstant(WithConstant, kind="elementwise"):
    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0] / self.value,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        return (grad_outputs[0] / self.value,)


def identity(*inputs: Operand) -> Any:
    """Return the inputs unchanged, at a new place in the graph.

    >>> F.identity(np.ones(2))
    variable([1., 1.])
    """
    outputs = Identity().apply([operands(x)[0] for x in inputs])
    return outputs[0] if len(outputs) == 1 else outputs


def neg(x: Operand) -> Variable:
    return Neg().apply(operands(x))[0]


def add(a: Operand, b: Operand) -> Variable:
    if type(b) in NUMBERS:
        return AddConstant(b).of(a)
    if type(a) in NUMBERS:
        return AddConstant(a).of(b)
    return Add().apply(operands(a, b))[0]


def sub(a: Operand, b: Operand) -> Variable:
    return apply_binary(Sub(), a, b)


def mul(a: Operand, b: Operand) -> Variable:
    if type(b) in NUMBERS:
        return MulConstant(b).of(a)
    if type(a) in NUMBERS:
        return MulConstant(a).of(b)
    return Mul().apply(operands(a, b))[0]


def div(a: Operand, b: Operand) -> Variable:
    if type(b) in NUMBERS:
        return DivConstant(b).of(a)
    return apply_binary(Div(), a, b)


def apply_binary(node: FunctionNode, a: Any, b: Any) -> Variable:
    """Apply a node to two operands, in float64 if one is a number that needs it."""
    for number, x in (a, b), (b, a):
        if type(number) in NUMBERS and not fits(float(number), (x := operands(x)[0]).dtype):
            wide = [v if v is number else cast(x, np.float64) for v in (a, b)]
            return cast(node.apply(operands(*wide))[0], x.dtype)
    return node.apply(operands(a, b))[0]
