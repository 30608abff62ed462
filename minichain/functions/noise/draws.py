"""Plain noise, drawn so that jit draws it anew at each call, and vmap for each example."""

from typing import Any

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array, Shape
from minichain.core.observer import fetch
from minichain.functions.constants import on_arrays
from minichain.functions.noise.gaussian import _normal_noise


def standard_normal(xp: Any, shape: Shape, dtype: Any) -> Array:
    """Draw from the normal distribution with mean 0 and variance 1."""
    return on_arrays(_normal_noise, fetch(random.draw, "normal", xp, shape), xp, shape, dtype)


def standard_uniform(xp: Any, shape: Shape) -> Array:
    """Draw from [0, 1), finely enough to choose among millions of outcomes."""
    return on_arrays(_uniform_noise, fetch(random.draw, "uniform", xp, shape), xp, shape)


def _uniform_noise(key: Array, xp: Any, shape: Shape) -> Array:
    return random.uniform(xp, shape, np.float64, key).astype(np.float64, copy=False)
