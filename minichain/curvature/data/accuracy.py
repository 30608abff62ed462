"""How far a product is from the true one: by rounding, or by a wrong ``backward``.

A product's size does not tell its rounding error. Where large terms cancel, a small product keeps
their large errors. So the loss is run again in float64, with the same noise, and the products are
compared. That takes one pass through the data, or two if the error is large.

A wrong ``backward`` shows against finite differences, which need first derivatives only.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from scipy.linalg import norm

from minichain.backend import random
from minichain.backend.arrays import Array, peek
from minichain.backend.device import to_cpu
from minichain.core.access import undoing
from minichain.core.config import config, using_config
from minichain.core.function_node import InvalidType
from minichain.curvature.data.graphs import Graphs
from minichain.curvature.data.lending import exclusive, lending
from minichain.curvature.layout import FlatLayout
from minichain.curvature.solvers.matrix import errors_by_multiples, finite
from minichain.curvature.term import arrays_of, through
from minichain.tracing.repeating import interruptible

Times: TypeAlias = Callable[[np.ndarray], np.ndarray]

# A pass in float64 takes twice the graph's memory and a dozen vectors more. Past this many
# params, that would decide whether a model fits.
_MOST_TO_WIDEN = 2**22


def can_widen(layout: FlatLayout) -> bool:
    return layout.eps > float(np.finfo(np.float64).eps) and layout.size <= _MOST_TO_WIDEN


def errors_by_widening(
    times: Times, rebuild: Callable[..., np.ndarray | None], vs: np.ndarray, eps: float
) -> np.ndarray:
    """Return about how large the error is in each entry of ``times(v)``, for each row v."""
    if (wide := rebuild(vs, np.float64)) is not None:
        products = np.array([finite(times(v)) for v in vs])
        if (gap := norm(wide - products)) <= 100 * eps * norm(wide):
            return abs(wide - products)
        # So large a gap is rounding only if loss_fn still computes what it did.
        if (again := rebuild(vs, None)) is not None and norm(again - products) <= gap / 2:
            return abs(wide - products)
    return errors_by_multiples(times, vs)


@interruptible
def rebuilt_products(graphs: Graphs, vs: np.ndarray, dtype: type | None) -> np.ndarray | None:
    """Multiply with new graphs, from the Parameters in ``dtype``. Return None if that fails."""
    parameters, total = graphs.point.variables, None
    # The noise can be kept as it was only if all of it was drawn in float32.
    is_mixed = graphs.noise.keys and any(x.dtype == np.float64 for x in parameters)
    if not is_mixed:
        arrays = [peek(x).astype(dtype or x.dtype) for x in parameters]
        # A loss may refuse float64 in any way, and then the other measure will do.
        with suppress(Exception), lending(parameters, arrays):
            total = _products(graphs, vs, dtype)
    if any(graphs.loss.from_all_shards("measuring rounding", [total is None])):
        return None
    return graphs.total(total)


def _products(graphs: Graphs, vs: np.ndarray, dtype: type | None) -> np.ndarray | None:
    first, layout, sums = graphs.first_pass, FlatLayout(graphs.layout.variables), np.zeros(vs.shape)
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


# Finite differences


@interruptible
def distance_from_differences(
    graphs: Graphs, v: np.ndarray, product: np.ndarray, enough: float
) -> float:
    """Return the relative distance of ``product`` from central differences along v."""
    parameters = graphs.point.variables
    with exclusive(parameters):
        error = _try_steps(graphs, graphs.layout, v, product, enough)
        if error > enough and graphs.layout.eps > np.finfo(np.float64).eps:
            # In float32, a network of ReLUs often has no good step.
            widened = [x.array.astype(np.float64) for x in parameters]
            # A loss that mixes in float32 Variables of its own cannot be widened.
            with suppress(InvalidType), lending(parameters, widened):
                layout = FlatLayout(graphs.layout.variables)
                error = min(error, _try_steps(graphs, layout, v, product, enough))
    return error


def _try_steps(
    graphs: Graphs, layout: FlatLayout, v: np.ndarray, product: np.ndarray, enough: float
) -> float:
    """No one step suits every loss: a long one crosses kinks, a short one drowns in rounding."""
    scale = (float(norm(to_cpu(layout.point()))) or 1.0) / float(norm(v))
    best = np.inf
    for factor in 1, 0.1, 0.01, 10, 0.001, 0.0001:
        step = factor * layout.eps ** (1 / 3) * scale
        with np.errstate(all="ignore"):  # a step may leave the loss's domain
            change = _difference(graphs, layout, layout.device.send(step * v.astype(layout.dtype)))
            estimate = to_cpu(change) / (2 * step)
        # Steps that are lost in rounding give zero, and so would confirm a product of zero.
        if np.isfinite(estimate).all() and (factor == 1 or estimate.any()):
            best = min(best, norm(estimate - product) / (max(norm(estimate), norm(product)) or 1))
        if best <= enough:
            break
    return float(best)


def _difference(graphs: Graphs, layout: FlatLayout, offset: Array) -> Array:
    """Return how much the slopes change from ``point - offset`` to ``point + offset``."""
    params, build, point = layout.variables, graphs.first_pass.build, layout.point()
    total = layout.xp.zeros_like(point)
    with graphs.first_pass.repeating():
        for batch, weight in graphs.first_pass.batches_again():
            ends = []
            for end in point + offset, point - offset:
                with random.replaying(random.get_state()), lending(params, layout.split(end)):
                    ends.append(arrays_of(build(batch).slopes))
            changes = [
                None if a is None or b is None else layout.xp.asarray(a - b)
                for a, b in zip(*ends, strict=True)
            ]
            centre = build(batch)
            total += weight * layout.join(through(centre.after_slopes, changes))
    return graphs.total(total)
