"""Under ``config.debug``, each result of a program is compared with eager mode's."""

from typing import Any

import numpy as np

from minichain.backend.arrays import describe, is_numeric_array, unwrapped
from minichain.backend.device import to_cpu
from minichain.backend.identity import identity_of
from minichain.backend.tree import flatten


def require_agreement(name: str, compiled: Any, eager: Any) -> None:
    (ours, structure), (theirs, expected) = flatten(compiled), flatten(eager)
    pairs = enumerate(zip(ours, theirs, strict=False))
    wrong = next((f"result {i}, {_shown(b)}," for i, (a, b) in pairs if not _agree(a, b)), "")
    if wrong or structure != expected:
        raise RuntimeError(
            f"The program of {name} is stale: its {wrong or 'result'} differs from "
            "eager mode's. The function reads something that has changed, and that jit "
            "cannot see, such as a file. Pass that in as an argument."
        )


def _agree(a: Any, b: Any) -> bool:
    a, b = (to_cpu(unwrapped(x)) for x in (a, b))
    if not (is_numeric_array(a) and is_numeric_array(b)):
        return identity_of(a) == identity_of(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind != "f":
        return a.dtype == b.dtype and np.array_equal(a, b)
    # Not equality: a sum's rounding can depend on the layout, and on a GPU on chance.
    slack = 16 * np.finfo(a.dtype).eps * np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=slack, equal_nan=True))


def _shown(value: Any) -> str:
    return describe(value) if is_numeric_array(unwrapped(value)) else repr(value)
