"""Matrix products and inverses."""

import math
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, describe, get_array_module, on_gpu
from minichain.backend.reduce import product
from minichain.backend.singular import cancels_every_digit
from minichain.core.function_node import (
    Arrays,
    FunctionNode,
    Gradients,
    Indexes,
    InputTypes,
    InvalidType,
    Variables,
)
from minichain.core.variable import Variable
from minichain.functions.array.broadcast import as_shape
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of, expand_dims, moveaxis, reshape, squeeze
from minichain.functions.operands import Operand, floats, operands


class MatMul(FunctionNode, kind="multilinear"):
    """a @ b for stacks of matrices. The flags spare backward a node for each transpose."""

    _makes_new_array = _takes_out = True

    def __init__(self, transa: bool = False, transb: bool = False) -> None:
        self.transa, self.transb = transa, transb

    def forward(self, inputs: Arrays, out: Array = None) -> Arrays:
        a, b = inputs
        self.retain_inputs((0, 1))
        if self.transa:
            a = a.swapaxes(-1, -2)
        if self.transb:
            b = b.swapaxes(-1, -2)
        if a.shape[-1] != b.shape[-2]:
            raise InvalidType(f"the inner lengths {a.shape[-1]} and {b.shape[-2]} differ")
        return (product(a, b, out=out),)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a, b), (gy,) = self.get_retained_inputs(), grad_outputs
        ta, tb = self.transa, self.transb
        ga = gb = None
        if 0 in indexes:
            ga = MatMul(tb, True).summed(b, gy, a) if ta else MatMul(False, not tb).summed(gy, b, a)
        if 1 in indexes:
            gb = MatMul(True, ta).summed(gy, a, b) if tb else MatMul(not ta, False).summed(a, gy, b)
        return ga, gb

    def summed(self, a: Variable, b: Variable, like: Variable) -> Variable:
        """Apply this node, and sum over the axes of the stack along which ``like`` was broadcast.

        Those axes join the inner one, so that the stack of products is never stored.
        """
        if like.shape[:-2] == a.shape[:-2] == b.shape[:-2]:
            return self.apply((a, b))[0]
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        own = (1,) * (len(stack) + 2 - like.ndim) + like.shape[:-2]
        axes = [i for i, n in enumerate(stack) if n != own[i]]

        def folded(x: Variable, inner: int) -> Variable:
            x = reshape(x, (1,) * (len(stack) + 2 - x.ndim) + x.shape)
            shape = [1 if i in axes else n for i, n in enumerate(x.shape)]
            shape[inner] *= math.prod(stack[i] for i in axes)
            return reshape(moveaxis(x, axes, range(inner - len(axes), inner)), shape)

        if axes:
            a, b = folded(a, -2 if self.transa else -1), folded(b, -1 if self.transb else -2)
        return reshape(self.apply((a, b))[0], like.shape)


class Inv(FunctionNode, kind="other"):
    _axis_settings = ()
    _checks_values = True  # a matrix may be singular

    def check_type_forward(self, in_types: InputTypes) -> None:
        (a,) = in_types
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise InvalidType("only square matrices have an inverse")

    def forward(self, inputs: Arrays) -> Arrays:
        (a,) = inputs
        self.retain_outputs((0,))
        y = get_array_module(a).linalg.inv(a)
        if a.size and on_gpu(a):  # an error would make the host wait
            y = get_array_module(a).where(_is_singular(a, y, a.dtype)[..., None, None], math.nan, y)
        elif a.size and _is_singular(a, y, np.float64).any():  # NumPy inverts in float64
            raise np.linalg.LinAlgError("Singular matrix: only rounding keeps a pivot from 0.")
        return (y,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (y,) = self.get_retained_outputs()
        return (-matmul(matmul(y, grad_outputs[0], transa=True), y, transb=True),)


def _is_singular(a: Array, inverse: Array, dtype: Any) -> Array:
    rows = abs(a).max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        return cancels_every_digit(a / rows, inverse * rows.swapaxes(-1, -2), dtype)


def matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """Return ``a @ b``, with NumPy's rules for vectors and stacks of matrices.

    ``transa`` and ``transb`` transpose a matrix first. The gradients are
    ``gy @ b.T`` and ``a.T @ gy``.

    >>> F.matmul(np.ones((2, 3)), np.ones(3))
    variable([3., 3.])
    """
    a, b = operands(a, b)
    if a.ndim == 0 or b.ndim == 0:
        raise InvalidType(f"matmul needs vectors or matrices, got {describe(a, b)}; use *")
    if a.ndim > 1 and b.ndim > 1:
        return MatMul(transa, transb).apply((a, b))[0]
    left = a.shape[-2 if transa and a.ndim > 1 else -1]
    if left != b.shape[-1 if transb or b.ndim == 1 else -2]:
        raise InvalidType(f"matmul got {describe(a, b)}: the inner lengths differ")
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1), transa=transa), -1)
    return squeeze(matmul(expand_dims(a, 0), b, transb=transb), -2)


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Variable:
    """Sum products over the last ``axes`` of a and the first of b, or over two lists of axes.

    >>> F.tensordot(np.ones((2, 3, 4)), np.ones((4, 3)), axes=([1, 2], [1, 0]))
    variable([12., 12.])
    """
    a, b = operands(a, b)
    if isinstance(axes, (int, np.integer)) and not 0 <= axes <= min(a.ndim, b.ndim):
        raise InvalidType(f"tensordot got {describe(a, b)}: it cannot sum over {axes} axes")
    both = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    a_axes, b_axes = axes_of(a, as_shape(both[0])), axes_of(b, as_shape(both[1]))
    summed = [a.shape[i] for i in a_axes]
    if summed != [b.shape[i] for i in b_axes]:
        raise InvalidType(f"tensordot got {describe(a, b)}: the lengths at axes {axes} differ")
    n, inner = len(summed), math.prod(summed)
    a, b = moveaxis(a, a_axes, range(-n, 0)), moveaxis(b, b_axes, range(n))
    rows, columns = a.shape[: a.ndim - n], b.shape[n:]
    y = matmul(reshape(a, (math.prod(rows), inner)), reshape(b, (inner, math.prod(columns))))
    return reshape(y, rows + columns)


def inv(a: Operand) -> Variable:
    """Invert a matrix, or each in a stack. The gradient is ``-y.T @ gy @ y.T``.

    A singular matrix is an error, as in :func:`solve`. Here the limit is 1e15 in float32 too.

    >>> F.inv(np.array([[2.0, 0.0], [0.0, 4.0]]))
    variable([[0.5 , 0.  ],
              [0.  , 0.25]])
    """
    (a,) = floats(a)
    return cast(Inv().apply((widen(a),))[0], a.dtype)  # LAPACK has no float16
