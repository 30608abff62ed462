"""The ways in which a question about curvature can have no answer, or make no sense."""

import math
from collections.abc import Collection

import numpy as np

from minichain.backend.krylov import ConvergenceError as ConvergenceError


class StaleError(RuntimeError):
    """The parameters or the data are no longer those that the operator was built from."""


class NegativeCurvatureError(np.linalg.LinAlgError):
    """A solve met a direction in which the damped matrix does not curve upwards."""


def require_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def require_tolerance(name: str, value: float) -> None:
    if not isinstance(value, float | np.floating) or not 0 < value < 1:
        raise ValueError(f"{name} must be a number between 0 and 1, not {value!r}")


def require_bytes(name: str, value: float) -> None:
    if not isinstance(value, int | float | np.number) or not value >= 0:
        raise ValueError(f"{name} is a number of bytes, not {value!r}")


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r:.40}")


def require_damping(value: float) -> None:
    if np.ndim(value):
        raise ValueError(f"damping must be one number, but has shape {np.shape(value)}")
    if not math.isfinite(value):
        raise ValueError(f"damping must be finite, not {value}")


def require_room(n: int, dtype: np.dtype, max_size: int, instead: str) -> None:
    if n > max_size:
        raise ValueError(
            f"The dense matrix is {n:,} by {n:,}: it would need {n:,} products and "
            f"{n * n * dtype.itemsize / 1e9:,.3g} GB. Pass max_size={n} to go ahead, "
            f"or use {instead}."
        )
