"""The Cholesky factor."""

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.core.function_node import Arrays, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast
from minichain.functions.linalg.matrices import (
    MatrixFunction,
    diagonal_of,
    in_stack,
    matrices,
    mirrored,
    require_finite,
    transposed,
)
from minichain.functions.linalg.solve import Solve, smallest_singular_value
from minichain.functions.linalg.symmetric import symmetric_part
from minichain.functions.math.matrix import matmul
from minichain.functions.operands import Operand


class Cholesky(MatrixFunction, kind="other"):
    def forward(self, inputs: Arrays) -> Arrays:
        (a,), xp = inputs, get_array_module(*inputs)
        self.retain_outputs((0,))
        require_finite(a, "cholesky")
        try:
            factor = xp.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            raise _not_positive(a) from None
        # Rounding may let a singular matrix through. CuPy leaves a bad pivot, and no error.
        lowest = smallest_singular_value(factor.swapaxes(-1, -2)) ** 2
        if not ((lowest > 4 * np.finfo(a.dtype).eps).all() and (diagonal_of(factor) > 0).all()):
            raise _not_positive(a)
        return (factor,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (factor,) = self.get_retained_outputs()
        upper = transposed(factor)
        middle = mirrored(matmul(upper, grad_outputs[0]), lower=True) * 0.5
        (left,) = Solve(lower=False).apply((upper, middle))
        return Solve(lower=False).apply((upper, transposed(left)))


def _not_positive(a: Array) -> Exception:
    values = get_array_module(a).linalg.eigvalsh(a).reshape(-1, a.shape[-1])
    worst = int((values[:, 0] / (abs(values).max(-1) + np.finfo(a.dtype).tiny)).argmin())
    return np.linalg.LinAlgError(
        f"cholesky needs a matrix that is positive definite to {a.dtype} precision, but its "
        f"eigenvalues run from {float(values[worst, 0]):.3g} to {float(values[worst, -1]):.3g}"
        f"{in_stack(worst, a.shape[:-2])}. If rounding is the cause, add a little to its diagonal."
    )


def cholesky(a: Operand, *, upper: bool = False) -> Variable:
    """Return the lower triangular L with ``L @ L.T = a``, or its transpose if ``upper``.

    ``a`` must be symmetric and positive definite. The gradient is symmetric: it is
    ``inv(L).T @ M @ inv(L) / 2``, where M is the lower triangle of ``L.T @ gL`` mirrored.

    Triangles that disagree in the first half of their digits are an error. If you have only the
    lower one, pass ``np.tril(a) + np.tril(a, -1).mT``. In finite differences of your own, move
    both together.

    >>> F.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    variable([[2., 0.],
              [1., 3.]])
    """
    a, dtype = matrices(a, "cholesky")
    (factor,) = Cholesky().apply((symmetric_part(a, dtype, "cholesky"),))
    return cast(transposed(factor) if upper else factor, dtype)
