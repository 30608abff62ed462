"""The one test of whether a matrix is singular, which ``inv`` and ``solve`` share."""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array


def cancels_every_digit(a: Array, x: Array, dtype: Any) -> Array:
    """Tell for each matrix whether ``a @ x`` adds terms so large that ``dtype`` keeps no digit.

    LAPACK objects only to a pivot of exactly 0, which rounding usually hides. But if a's rows,
    scaled to size 1, give a result of size 1 only by cancelling huge terms, a is singular. That
    verdict does not depend on the units of rows or unknowns. Terms that are not finite give none.
    """
    rounding = abs(a) @ (abs(x) * float(np.finfo(dtype).eps))
    return ((rounding > 0.1) & (rounding < np.inf)).any((-2, -1))
