"""Batch and layer normalization.

They are composed of other operations, so the mean and the variance are in the graph.
A fused node that saved them as constants would be wrong from the third derivative on.
"""

from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape, as_array, describe, get_array_module, peek
from minichain.backend.scale import unit_for
from minichain.checks.frames import warn
from minichain.core.config import config
from minichain.core.function_node import Arrays, InvalidType, Variables
from minichain.core.observer import perform
from minichain.core.variable import Variable, as_variable
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.reshape import axes_of, reshape
from minichain.functions.constants import as_constant, on_arrays, possibly, updates_statistics
from minichain.functions.math import reduction
from minichain.functions.math.power import rsqrt
from minichain.functions.math.reduction import Axis
from minichain.functions.operands import Operand, floats, require_one_device
from minichain.tracing.stand_ins import is_variable


def batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    eps: float = 2e-5,
    running_mean: Array = None,
    running_var: Array = None,
    decay: float = 0.9,
    axis: Axis = None,
) -> Variable:
    """Return ``gamma * (x - mean) / sqrt(var + eps) + beta``, with the batch's statistics.

    With one value for each channel it warns, since the result does not depend on x.

    Args:
        x: The input, (batch, channels, ...).
        gamma: A scale for each channel.
        beta: A shift for each channel.
        eps: Keeps the division finite.
        running_mean: An array that is moved in place towards the batch's mean, except
            while :func:`forget` or a Hessian repeats a forward pass, or if the batch has
            only one value for each channel.
        running_var: Likewise, towards the batch's unbiased variance.
        decay: The share of the running statistics that is kept.
        axis: The axes to average over. By default, all but those of gamma, which
            start at axis 1.

    >>> F.batch_normalization(np.array([[1.0], [3.0]]), np.ones(1), np.zeros(1), eps=0)
    variable([[-1.],
              [ 1.]])
    """
    running = [array for array in (running_mean, running_var) if array is not None]
    y, statistics = normalize_batch(x, gamma, beta, eps, axis, running)
    for average, latest in zip((running_mean, running_var), statistics, strict=False):
        if average is not None:
            perform(blend, average, latest, decay)
    return y


def normalize_batch(
    x: Operand, gamma: Operand, beta: Operand, eps: float, axis: Axis, running: list[Array]
) -> tuple[Variable, Variables]:
    """Return the result, and the batch's mean and unbiased variance if those are to count."""
    x, gamma, beta = _operands(x, gamma, beta)
    if any(is_variable(array) or array.dtype.kind != "f" for array in running):
        raise InvalidType("running_mean and running_var must be plain arrays of floats")
    require_one_device("batch_normalization's arguments", x, gamma, beta, *running)
    axes, shape = _layout(x, axis, gamma, beta, *running)
    if not x.size:
        return x * reshape(cast(gamma + beta, x.dtype), shape), ()
    count = x.size // gamma.size
    if count == 1 and not config.in_recomputing:
        warn(
            f"batch normalization of x {x.shape} has one value for each channel, so the result "
            "is beta and x gets no gradient. Use a larger batch, or evaluate with "
            'using_config("train", False).'
        )
    centred, factor, moments = _standardized(widen(x), axes, eps)
    y = cast(centred * (reshape(gamma, shape) * factor) + reshape(beta, shape), x.dtype)
    if config.in_recomputing or not running or count == 1:  # one value has no variance
        return y, ()
    return y, tuple(map(as_constant, on_arrays(_statistics, *moments, count)))


def _statistics(mean: Array, var: Array, origin: Array, unit: Array, count: int) -> Arrays:
    """Return the mean and the unbiased variance, in the units of x."""
    return mean * unit + origin, var * (count / (count - 1)) * unit * unit


@updates_statistics
def blend(average: Array, latest: Variable, decay: float) -> None:
    """Move a running average towards a batch's statistic, in place."""
    average = as_array(average)
    average[...] = decay * average + (1 - decay) * peek(latest).reshape(average.shape)


def fixed_batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    mean: Operand,
    var: Operand,
    eps: float = 2e-5,
    axis: Axis = None,
) -> Variable:
    """Do :func:`batch_normalization` with a given mean and variance, as in evaluation.

    >>> one = np.ones(1)
    >>> F.fixed_batch_normalization(np.array([[5.0]]), one, one, one, 4 * one, eps=0)
    variable([[3.]])
    """
    x, *parameters = _operands(x, gamma, beta, mean, var)
    _, shape = _layout(x, axis, *parameters)
    gamma, beta, mean, var = (reshape(parameter, shape) for parameter in parameters)
    centred, var = widen(x) - mean, var + eps
    if possibly((unit := on_arrays(_unit_of_root, var)) != 1):  # as in _standardized
        centred, var = centred / unit, var / unit / unit
    return cast(centred * (gamma * rsqrt(var)) + beta, x.dtype)


def _unit_of_root(var: Array) -> Array:
    return unit_for(abs(var) ** 0.5)


def layer_normalization(x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5) -> Variable:
    """Return ``gamma * (x - mean) / sqrt(var + eps) + beta``, with each row's statistics.

    x is (batch, ..., units), and gamma and beta are (units,).

    With a single unit it warns, since the result does not depend on x.

    >>> F.layer_normalization(np.array([[1.0, 3.0]]), np.ones(2), np.zeros(2), eps=0)
    variable([[-1.,  1.]])
    """
    x, gamma, beta = _operands(x, gamma, beta)
    if x.ndim < 2 or not gamma.shape == beta.shape == x.shape[-1:]:
        raise InvalidType(
            "layer_normalization needs x (batch, ..., units), and gamma and beta (units,); "
            f"got {describe(x, gamma, beta)}"
        )
    if not x.size:
        return x * cast(gamma + beta, x.dtype)
    if x.shape[-1] == 1 and not config.in_recomputing:
        warn(
            f"layer normalization of x {x.shape} has one value in each row, so the result is "
            "beta and x gets no gradient. The units go on the last axis."
        )
    centred, factor, _ = _standardized(widen(x), (x.ndim - 1,), eps)
    return cast(centred * factor * gamma + beta, x.dtype)


def _standardized(x: Variable, axes: tuple[int, ...], eps: float) -> tuple[Variable, Variable, Any]:
    """Return two factors of (x - mean) / sqrt(var + eps), and what :func:`_statistics` needs.

    Their product is the same from any constant origin and in any constant unit. In these,
    x is near 1, so the mean keeps its digits and the powers of var stay in range.
    """
    origin, unit = on_arrays(_origin_and_unit, x, axes, eps)
    if possibly(origin != 0):
        x = x - origin
    if possibly(unit != 1):
        x = x / unit
    mean = reduction.mean(x, axes, keepdims=True)
    centred = x - mean
    var = reduction.mean(centred * centred, axes, keepdims=True)
    return centred, rsqrt(var + eps / unit / unit), (mean, var, origin, unit)


def _origin_and_unit(x: Array, axes: tuple[int, ...], eps: float) -> Arrays:
    xp, low, high = get_array_module(x), x.min(axes, keepdims=True), x.max(axes, keepdims=True)
    origin = xp.maximum(low, 0) + xp.minimum(high, 0)  # the point between them nearest to 0
    size = xp.maximum(xp.maximum(high - origin, origin - low), abs(eps) ** 0.5)
    return origin, unit_for(size.astype(x.dtype, copy=False))


def _operands(x: Any, *parameters: Any) -> Variables:
    """Apply the dtype rule, except that float16 input may have float32 parameters."""
    if not is_variable(x):
        x = floats(x, *[p for p in parameters if is_variable(p)][:1])[0]
    if x.dtype != np.float16:
        return floats(x, *parameters)
    wide = [widen(p) if is_variable(p) else p for p in parameters]
    return x, *floats(as_variable(x.xp.empty(0, np.float32)), *wide)[1:]


def _layout(x: Variable, axis: Axis, *parameters: Any) -> tuple[tuple[int, ...], Shape]:
    """Return the axes to average over, and the shape that lines the parameters up with x."""
    axes = axes_of(x, (0, *range(parameters[0].ndim + 1, x.ndim)) if axis is None else axis)
    channels = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    if any(parameter.shape != channels for parameter in parameters):
        raise InvalidType(
            f"batch normalization of x {x.shape} over axes {axes} needs parameters and "
            f"statistics of shape {channels}, got {describe(*parameters)}"
        )
    return axes, tuple(1 if i in axes else n for i, n in enumerate(x.shape))
