"""Arithmetic on vectors as long as a model, piece by piece.

That needs no temporary array of their size, and a long float32 sum does not drift.
"""

from collections.abc import Iterator

import numpy as np

_PIECE = 2**14


def _pieces(size: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE) for start in range(0, size, _PIECE))


def inner(rows: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return ``rows @ w`` in float64."""
    total = np.zeros(rows.shape[:-1])
    for piece in _pieces(len(w)):
        total += rows[..., piece] @ w[piece]
    return total


def subtract(w: np.ndarray, amounts: np.ndarray | float, rows: np.ndarray) -> None:
    """Do ``w -= amounts @ rows``, or the same for one amount and one vector."""
    amounts, rows = np.array(amounts, w.dtype, ndmin=1), np.atleast_2d(rows)
    for piece in _pieces(len(w)):
        w[piece] -= amounts @ rows[:, piece] if len(rows) != 1 else amounts * rows[0, piece]


def mix(rows: np.ndarray, amounts: np.ndarray) -> None:
    """Overwrite the first rows with ``amounts @ rows``."""
    amounts = amounts.astype(rows.dtype)
    for piece in _pieces(rows.shape[1]):
        rows[: len(amounts), piece] = amounts @ rows[:, piece]
