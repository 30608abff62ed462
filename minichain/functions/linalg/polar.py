"""The polar decomposition.

Its orthogonal factor is U @ Vh from the SVD. Where singular values tie, U and Vh have no
derivative, but their product has one. So this backward never looks at them.
"""

from typing import NamedTuple

from minichain.backend.arrays import get_array_module
from minichain.core.function_node import Arrays, Gradients, Indexes, Variables
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast
from minichain.functions.linalg.matrices import (
    MatrixFunction,
    matrices,
    refuse,
    require_finite,
    symmetrized,
    transposed,
)
from minichain.functions.linalg.solve import Solve
from minichain.functions.linalg.ties import rounding
from minichain.functions.math.matrix import matmul
from minichain.functions.operands import Operand


class PolarResult(NamedTuple):
    U: Variable
    P: Variable


class Polar(MatrixFunction, kind="other"):
    """The orthogonal factor of a matrix with at least as many rows as columns."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        require_finite(inputs[0], "polar")
        u, _, vt = get_array_module(*inputs).linalg.svd(inputs[0], full_matrices=False)
        return (u @ vt,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (a,), (u,), (gu,) = self.get_retained_inputs(), self.get_retained_outputs(), grad_outputs
        p, inside = symmetrized(matmul(u, a, transa=True)), matmul(u, gu, transa=True)
        # The columns of U turn among themselves, and out of their span if there is room.
        (turn,) = Lyapunov().apply((p, inside))
        ga = u @ turn
        if a.shape[-2] == a.shape[-1]:
            return (ga,)
        return (ga + transposed(Solve().apply((p, transposed(gu - u @ inside)))[0]),)


class Lyapunov(MatrixFunction, kind="other"):
    """x with p @ x + x @ p = c - c.T, for the symmetric factor p.

    In the basis of p's eigenvectors, this divides by sums of eigenvalues and never by gaps.
    """

    def forward(self, inputs: Arrays) -> Arrays:
        p, c = inputs
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        w, v = get_array_module(p).linalg.eigh(p)
        refuse(
            (w <= rounding(w) * w[..., -1:]).any(-1),
            "polar has no derivative here: the matrix is singular, so U is not unique.",
        )
        vt = v.swapaxes(-1, -2)
        c = vt @ c @ v
        return (v @ ((c - c.swapaxes(-1, -2)) / (w[..., None] + w[..., None, :])) @ vt,)

    def backward(self, indexes: Indexes, grad_outputs: Variables) -> Gradients:
        (p,), (x,) = self.get_retained_inputs(), self.get_retained_outputs()
        (gc,) = Lyapunov().apply((p, grad_outputs[0]))
        if 0 not in indexes:
            return None, gc
        return symmetrized(gc @ x), gc


def polar(a: Operand, side: str = "right") -> PolarResult:
    """Return U and a symmetric P with ``U @ P = a``, as ``scipy.linalg.polar`` does.

    U is the matrix with orthonormal columns, or rows, that is nearest to ``a``. With
    ``side="left"``, ``P @ U`` is ``a``. For a square matrix the gradient through U is ``U @ X``,
    where ``P @ X + X @ P = U.T @ gU - gU.T @ U``. Repeated singular values do no harm, at any
    order. At a singular matrix U is not unique, and differentiating is an error.

    >>> F.polar(np.array([[0.0, -2.0], [3.0, 0.0]])).P
    variable([[3., 0.],
              [0., 2.]])
    """
    if side not in ("right", "left"):
        raise ValueError(f'polar\'s side must be "right" or "left", not {side!r}')
    a, dtype = matrices(a, "polar", square=False)
    is_tall = a.shape[-2] >= a.shape[-1]
    u = Polar().apply((a,))[0] if is_tall else transposed(Polar().apply((transposed(a),))[0])
    p = matmul(u, a, transa=True) if side == "right" else matmul(a, u, transb=True)
    return PolarResult(cast(u, dtype), cast(symmetrized(p), dtype))
