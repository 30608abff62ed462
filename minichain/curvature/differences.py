"""A product by finite differences, which needs first derivatives only."""

from contextlib import suppress

import numpy as np
from scipy.linalg import norm

from minichain.backend import random
from minichain.backend.arrays import Array
from minichain.backend.device import to_cpu
from minichain.core.function_node import InvalidType
from minichain.curvature.graphs import Graphs
from minichain.curvature.layout import Layout
from minichain.curvature.term import arrays_of, through
from minichain.curvature.turns import exclusive, lending
from minichain.tracing.repeating import interruptible


@interruptible
def smallest_error(graphs: Graphs, v: np.ndarray, product: np.ndarray, enough: float) -> float:
    """Return the relative distance of ``product`` from central differences along v."""
    parameters = graphs.snapshot.variables
    with exclusive(parameters):
        error = _try_steps(graphs, graphs.layout, v, product, enough)
        if error > enough and graphs.layout.eps > np.finfo(np.float64).eps:
            # In float32, a network of ReLUs often has no good step.
            widened = [x.array.astype(np.float64) for x in parameters]
            # A loss that mixes in float32 Variables of its own cannot be widened.
            with suppress(InvalidType), lending(parameters, widened):
                layout = Layout(graphs.layout.variables)
                error = min(error, _try_steps(graphs, layout, v, product, enough))
    return error


def _try_steps(
    graphs: Graphs, layout: Layout, v: np.ndarray, product: np.ndarray, enough: float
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


def _difference(graphs: Graphs, layout: Layout, offset: Array) -> Array:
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
    return graphs.ranks.sum(total)
