"""Seeding."""

import numpy as np

from minichain.backend import random
from minichain.backend.arrays import Array
from minichain.core.observer import fetch


def seed(value: int | None) -> None:
    """Seed initializers, shuffling and noise on every device, and ``np.random``.

    >>> minichain.seed(0); first = F.dropout(np.ones(50)).array
    >>> minichain.seed(0); np.array_equal(first, F.dropout(np.ones(50)).array)
    True
    """
    fetch(_reseed, value)  # so that a compiled function seeds again, between the same draws


def _reseed(value: int | None) -> Array:
    random.own_use(np.random.seed, value)
    return np.empty(0)
