"""Initializers: callables that fill a new array with a Parameter's first values.

The random ones draw on the CPU from ``np.random``, or from ``rng`` if it is given, so a
seed gives the same weights on every device. Each takes a ``dtype`` for the array, which
is ``config.dtype`` by default.
"""

import math
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, Shape, is_array
from minichain.backend.device import Device, get_device, get_device_from_array, to_cpu
from minichain.core.config import config
from minichain.core.variable import Variable

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LeCunNormal",
    "LeCunUniform",
    "NaN",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Zero",
    "generate_array",
]


class Initializer:
    """The base class. A subclass defines ``__call__(array)``, which fills it in place."""

    dtype: Any = None

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype

    def __call__(self, array: Array) -> None:
        values = np.asarray(self._values(array.shape))
        array[...] = get_device_from_array(array).send(values)

    def _values(self, shape: Shape) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(array)")


class Constant(Initializer):
    """Fill with a number, or with an array that broadcasts to the shape."""

    def __init__(self, fill_value: Any, dtype: Any = None) -> None:
        super().__init__(dtype)
        self.fill_value = fill_value

    def _values(self, shape: Shape) -> Any:
        values = to_cpu(self.fill_value)
        try:
            return np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(
                f"initial values of shape {np.shape(values)} do not fit the shape {shape}"
            ) from None


class Zero(Constant):
    """Fill with 0."""

    def __init__(self, dtype: Any = None) -> None:
        super().__init__(0.0, dtype)


class One(Constant):
    """Fill with 1."""

    def __init__(self, dtype: Any = None) -> None:
        super().__init__(1.0, dtype)


class NaN(Constant):
    """Fill with NaN, which shows if the values are used before they are set."""

    def __init__(self, dtype: Any = None) -> None:
        super().__init__(np.nan, dtype)


class Identity(Initializer):
    """Make a square matrix ``scale`` times the identity."""

    def __init__(self, scale: float = 1.0, dtype: Any = None) -> None:
        super().__init__(dtype)
        self.scale = scale

    def _values(self, shape: Shape) -> Any:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"Identity needs a square matrix, not the shape {shape}")
        return self.scale * np.eye(shape[0])


class _Random(Initializer):
    def __init__(self, scale: float = 1.0, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(dtype)
        self.scale = scale
        self.rng = rng

    def _normal(self, shape: Shape, deviation: float) -> Any:
        return (self.rng or np.random).normal(0.0, deviation, shape)

    def _uniform(self, shape: Shape, limit: float) -> Any:
        return (self.rng or np.random).uniform(-limit, limit, shape)

    def _fans(self, shape: Shape) -> tuple[int, int]:
        """Count the inputs that feed one output, and the outputs that one input feeds."""
        if len(shape) < 2:
            raise ValueError(f"{type(self).__name__} needs two axes or more, not the shape {shape}")
        window = math.prod(shape[2:])
        return max(1, shape[1] * window), max(1, shape[0] * window)


class Normal(_Random):
    """Draw from a normal distribution with mean 0 and standard deviation ``scale``."""

    def __init__(self, scale: float = 0.05, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _values(self, shape: Shape) -> Any:
        return self._normal(shape, self.scale)


class LeCunNormal(_Random):
    """Normal with deviation ``scale * sqrt(1 / fan_in)``: the default for weights."""

    def _values(self, shape: Shape) -> Any:
        return self._normal(shape, self.scale * math.sqrt(1 / self._fans(shape)[0]))


class GlorotNormal(_Random):
    """Normal with deviation ``scale * sqrt(2 / (fan_in + fan_out))``."""

    def _values(self, shape: Shape) -> Any:
        return self._normal(shape, self.scale * math.sqrt(2 / sum(self._fans(shape))))


class HeNormal(_Random):
    """Normal with deviation ``scale * sqrt(2 / fan)``, which suits ReLU.

    ``fan_option`` says which fan: ``"fan_in"`` or ``"fan_out"``.

    >>> layer = L.Linear(200, 300, initialW=minichain.initializers.HeNormal())
    >>> print(f"{layer.W.array.std():.2f}")
    0.10
    """

    def __init__(
        self, scale: float = 1.0, dtype: Any = None, fan_option: str = "fan_in", *, rng: Any = None
    ) -> None:
        if fan_option not in ("fan_in", "fan_out"):
            raise ValueError(f"fan_option must be 'fan_in' or 'fan_out', not {fan_option!r}")
        super().__init__(scale, dtype, rng=rng)
        self.fan_option = fan_option

    def _values(self, shape: Shape) -> Any:
        fan_in, fan_out = self._fans(shape)
        fan = fan_in if self.fan_option == "fan_in" else fan_out
        return self._normal(shape, self.scale * math.sqrt(2 / fan))


class Uniform(_Random):
    """Draw uniformly between ``-scale`` and ``scale``."""

    def __init__(self, scale: float = 0.05, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _values(self, shape: Shape) -> Any:
        return self._uniform(shape, self.scale)


class LeCunUniform(_Random):
    """Uniform with the limit ``scale * sqrt(3 / fan_in)``."""

    def _values(self, shape: Shape) -> Any:
        return self._uniform(shape, self.scale * math.sqrt(3 / self._fans(shape)[0]))


class GlorotUniform(_Random):
    """Uniform with the limit ``scale * sqrt(6 / (fan_in + fan_out))``."""

    def _values(self, shape: Shape) -> Any:
        return self._uniform(shape, self.scale * math.sqrt(6 / sum(self._fans(shape))))


class HeUniform(_Random):
    """Uniform with the limit ``scale * sqrt(6 / fan_in)``."""

    def _values(self, shape: Shape) -> Any:
        return self._uniform(shape, self.scale * math.sqrt(6 / self._fans(shape)[0]))


class Orthogonal(_Random):
    """Draw a matrix with orthonormal rows or columns, times ``scale``.

    Axes after the first count as one. ``mode`` can insist on no more outputs than
    inputs (``"projection"``), no fewer (``"embedding"``) or as many (``"basis"``).
    """

    def __init__(
        self, scale: float = 1.1, dtype: Any = None, mode: str = "auto", *, rng: Any = None
    ) -> None:
        if mode not in ("auto", "projection", "embedding", "basis"):
            raise ValueError(f"mode must be auto, projection, embedding or basis, not {mode!r}")
        super().__init__(scale, dtype, rng=rng)
        self.mode = mode

    def _values(self, shape: Shape) -> Any:
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        fits = {
            "projection": rows <= columns,
            "embedding": rows >= columns,
            "basis": rows == columns,
        }
        if not fits.get(self.mode, True):
            raise ValueError(f"the shape {shape} cannot hold an orthogonal {self.mode}")
        noise = self._normal((rows, columns), 1.0)
        q, r = np.linalg.qr(noise if rows >= columns else noise.T)
        # QR's own choice of signs would make some orthogonal matrices likelier than others.
        q = q * np.copysign(self.scale, r.diagonal())
        return (q if rows >= columns else q.T).reshape(shape)


def as_initializer(spec: Any, default: Any = None) -> Any:
    """Read a link's ``initialW`` and the like: None, a number, an array or a callable."""
    spec = default if spec is None else spec
    if spec is None:
        return LeCunNormal()
    if callable(spec):
        return spec
    is_traced = isinstance(spec, Variable) and spec.stands_for_array  # an argument under jit
    if isinstance(spec, int | float | np.generic) or is_array(spec) or is_traced:
        return Constant(spec)
    raise TypeError(
        f"an initializer is a number, an array or a callable, not {type(spec).__name__}"
    )


def generate_array(
    initializer: Any,
    shape: int | Shape,
    xp: Any = np,
    dtype: Any = None,
    device: Device | int | str | None = None,
) -> Array:
    """Return a new array, filled by ``initializer``, on ``device`` or else of module ``xp``."""
    choices = dtype, getattr(initializer, "dtype", None), config.dtype
    array = np.empty(shape, next(choice for choice in choices if choice is not None))
    initializer(array)
    return xp.asarray(array) if device is None else get_device(device).send(array)
