"""The input of eigh and cholesky, which are functions of symmetric matrices only."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module
from minichain.backend.scale import largest
from minichain.core.variable import Variable
from minichain.functions.constants import checks_values, on_arrays
from minichain.functions.linalg.matrices import diagonal_of, refuse, symmetrized

_is_trial_step = ContextVar("is_trial_step", default=False)


def symmetric_part(a: Variable, dtype: Any, name: str) -> Variable:
    """Refuse triangles that differ by more than ``dtype``'s rounding explains, and average them.

    LAPACK reads one triangle. Reading both makes the gradient symmetric, and still true.
    """
    on_arrays(_require_symmetric, a, float(np.finfo(dtype).eps), name)
    return symmetrized(a)


@contextmanager
def trial_step() -> Iterator[None]:
    """Accept any matrix, since a finite difference moves one triangle without the other."""
    token = _is_trial_step.set(True)
    try:
        yield
    finally:
        _is_trial_step.reset(token)


@checks_values
def _require_symmetric(a: Array, eps: float, name: str) -> None:
    if _is_trial_step.get():
        return
    xp, size = get_array_module(a), largest(a, (a.ndim - 2, a.ndim - 1))
    with np.errstate(invalid="ignore", over="ignore"):
        # Entry (i, j) has the units of its two diagonal entries. Half its digits must agree.
        roots = xp.sqrt(abs(diagonal_of(a)))
        scale = xp.maximum(roots[..., None] * roots[..., None, :], abs(a))
        differs = abs(a - a.swapaxes(-1, -2)) > eps**0.5 * scale + 8 * eps * size
    lower = "np.tril(a) + np.tril(a, -1).mT" if name == "cholesky" else 'UPLO="L"'
    refuse(
        differs.any((-2, -1)),
        f"{name} got a matrix that is not symmetric. To read only its lower triangle, as NumPy "
        f"does, pass {lower}. If the difference is rounding error, pass (a + a.mT) / 2.",
    )
