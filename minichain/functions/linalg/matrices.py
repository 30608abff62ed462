"""What the linear algebra shares: checks of its arguments, and the parts of a matrix."""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape, describe, get_array_module
from minichain.core.function_node import FunctionNode, InvalidType
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.cast import widen
from minichain.functions.array.reshape import swapaxes
from minichain.functions.array.where import mask
from minichain.functions.operands import Operand, floats


class MatrixFunction(FunctionNode):
    """A node that works on the last two axes of its one input, so that vmap only adds an axis."""

    _axis_settings = ()
    _checks_values = True


def matrices(a: Operand, name: str, square: bool = True) -> tuple[Variable, Any]:
    """Return an argument in a dtype that LAPACK has, and the dtype for the results."""
    (a,) = floats(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "a square matrix" if square else "a matrix"
        raise InvalidType(f"{name} needs {kind} or a stack of them, but got {describe(a)}")
    return widen(a), a.dtype


def transposed(a: Operand) -> Variable:
    return swapaxes(a, -1, -2)


def eye(n: int, like: Variable) -> Variable:
    return as_variable(like.xp.eye(n, dtype=like.dtype))


def triangle(a: Variable, lower: bool, k: int = 0) -> Variable:
    """Put zeros outside a triangle, which ends ``k`` diagonals above the main one."""
    edge, columns = a.xp.arange(a.shape[-2])[:, None] + k, a.xp.arange(a.shape[-1])
    return mask(a, columns <= edge if lower else columns >= edge)


def mirrored(a: Variable, lower: bool) -> Variable:
    """Return the symmetric matrix that shares one triangle with ``a``."""
    return triangle(a, lower) + transposed(triangle(a, lower, -1 if lower else 1))


def symmetrized(a: Variable) -> Variable:
    """Average a matrix with its transpose. Halving comes first, so that the sum cannot overflow."""
    half = a * 0.5
    return half + transposed(half)


def refuse(wrong: Array, message: str) -> None:
    """Raise if any matrix is ``wrong``, which has a truth value for each. Name it in a stack."""
    if wrong.any():
        raise np.linalg.LinAlgError(message + in_stack(int(wrong.argmax()), wrong.shape))


def in_stack(position: int, stack: Shape) -> str:
    """Say which matrix of a stack is meant, from its position in the flattened stack."""
    place = np.unravel_index(position, stack) if stack else ()
    return f" (matrix {', '.join(map(str, place))} of the stack)" if place else ""


def require_finite(a: Array, name: str) -> None:
    """LAPACK may otherwise fail to converge, or never return."""
    refuse(~get_array_module(a).isfinite(a).all((-2, -1)), f"{name} got a NaN or an infinity.")


def require_in_range(result: Array, name: str) -> None:
    message = f"{name} overflows {result.dtype} on this matrix. Scale it down."
    refuse(get_array_module(result).isinf(result).any((-2, -1)), message)


def diagonal_of(a: Array) -> Array:
    return a.diagonal(0, -2, -1)


def irregular(rows: int, columns: int, like: Array, start: int = 1) -> Array:
    """Return fixed numbers that serve as random ones: no real matrix is aligned with them."""
    xp = get_array_module(like)
    counts = xp.arange(start, start + rows * columns, dtype=np.float64).reshape(rows, columns)
    return xp.cos(counts * counts).astype(like.dtype)
