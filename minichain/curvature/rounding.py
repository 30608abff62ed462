"""How far rounding has moved a product from the true one.

Its size does not tell. Where large terms cancel, a small product keeps their large errors.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from scipy.linalg import norm

from minichain.backend import random
from minichain.backend.arrays import peek
from minichain.backend.device import to_cpu
from minichain.core.access import undoing
from minichain.core.config import config, using_config
from minichain.curvature.graphs import Graphs
from minichain.curvature.layout import Layout
from minichain.curvature.term import through
from minichain.curvature.turns import lending
from minichain.tracing.repeating import interruptible

Times: TypeAlias = Callable[[np.ndarray], np.ndarray]

# A pass in float64 takes twice the graph's memory and a dozen vectors more. Past this many
# params, that would decide whether a model fits.
_MOST_TO_WIDEN = 2**22


def can_widen(layout: Layout) -> bool:
    return layout.eps > float(np.finfo(np.float64).eps) and layout.size <= _MOST_TO_WIDEN


def by_widening(
    times: Times, rebuild: Callable[..., np.ndarray | None], vs: np.ndarray, eps: float
) -> np.ndarray:
    """Return about how large the error is in each entry of ``times(v)``, for each row v."""
    if (wide := rebuild(vs, np.float64)) is not None:
        products = np.array([times(v) for v in vs])
        if (gap := norm(wide - products)) <= 100 * eps * norm(wide):
            return abs(wide - products)
        # So large a gap is rounding only if loss_fn still computes what it did.
        if (again := rebuild(vs, None)) is not None and norm(again - products) <= gap / 2:
            return abs(wide - products)
    return by_multiples(times, vs)


def by_multiples(times: Times, vs: np.ndarray) -> np.ndarray:
    """The matrix is linear and rounding is not, so a multiple of v meets other, like errors."""
    errors = np.zeros_like(vs)
    for error, v in zip(errors, vs, strict=True):
        product = times(v)
        for c in 3 / 4, 5 / 8, 7 / 8:
            np.maximum(error, 2 * abs(times(c * v) / c - product), out=error)
    return errors


@interruptible
def rebuilt(graphs: Graphs, vs: np.ndarray, dtype: type | None) -> np.ndarray | None:
    """Multiply with new graphs, from the Parameters in ``dtype``. Return None if that fails."""
    parameters, total = graphs.snapshot.variables, None
    # The noise can be kept as it was only if all of it was drawn in float32.
    is_mixed = graphs.noise.keys and any(x.dtype == np.float64 for x in parameters)
    if not is_mixed:
        arrays = [peek(x).astype(dtype or x.dtype) for x in parameters]
        # A loss may refuse float64 in any way, and then the other measure will do.
        with suppress(Exception), lending(parameters, arrays):
            total = _products(graphs, vs, dtype)
    if any(graphs.ranks.gather("measuring rounding", total is None)):
        return None
    return graphs.ranks.sum(total)


def _products(graphs: Graphs, vs: np.ndarray, dtype: type | None) -> np.ndarray | None:
    first, layout, sums = graphs.first_pass, Layout(graphs.layout.variables), np.zeros(vs.shape)
    with (
        first.repeating(),
        using_config("dtype", np.dtype(dtype or config.dtype)),
        undoing(lambda: setattr(random.thread, "widest", np.float64)),
    ):
        random.thread.widest = np.float32
        for batch, weight in first.batches_again():
            factors = first.build(batch).factors
            for row, v in zip(sums, vs, strict=True):
                parts = through(factors, layout.split(layout.device.send(v)))
                row += weight * to_cpu(layout.join(parts))
    return sums if np.isfinite(sums).all() else None
