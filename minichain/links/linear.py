"""The fully connected layer."""

import math
from typing import Any

from minichain import functions as F
from minichain.backend.arrays import Array, peek
from minichain.core.variable import Variable
from minichain.initializers import as_initializer
from minichain.link import Link
from minichain.parameter import Parameter


class Linear(Link):
    """``y = x @ W.T + b``, with ``W`` of shape ``(out_size, in_size)``.

    Args:
        in_size: The size of an input, or None. ``Linear(n)`` is ``Linear(None, n)``.
        out_size: The size of an output.
        nobias: Leave out ``b``.
        initialW: LeCunNormal by default.
        initial_bias: 0 by default.

    >>> layer = L.Linear(None, 2, initialW=1)
    >>> layer(np.array([[1, 2, 3]], np.float32)), layer.W.shape
    (variable([[6., 6.]]), (2, 3))
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        self.in_size, self.out_size = in_and_out(in_size, out_size)
        shape = None if self.in_size is None else (self.out_size, self.in_size)
        with self.init_scope():
            self.W = Parameter(as_initializer(initialW), shape)
            self.b = None if nobias else Parameter(as_initializer(initial_bias, 0), self.out_size)

    def forward(self, x: Variable | Array, n_batch_axes: int = 1) -> Variable:
        """Apply the layer. The axes after the first ``n_batch_axes`` count as one."""
        if peek(self.W) is None:
            require_axes(self, x, n_batch_axes + 1)
            self.W.initialize((self.out_size, math.prod(x.shape[n_batch_axes:])))
        return F.linear(x, self.W, self.b, n_batch_axes=n_batch_axes)

    @property
    def printable_specs(self) -> list[tuple[str, Any]]:
        return [("in_size", self.in_size), ("out_size", self.out_size), ("nobias", self.b is None)]

    def _lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return (self.out_size, None) if name == "W" else None


def in_and_out(in_size: int | None, out_size: int | None) -> tuple[int | None, int]:
    """Read the sizes of a link whose first argument may be left out."""
    if out_size is not None:
        return in_size, out_size
    if in_size is None:
        raise ValueError("the output size is needed: only the input size can be None")
    return None, in_size


def require_axes(link: Link, x: Variable | Array, least: int) -> None:
    """Refuse a wrong first input before it fixes a lazy shape for good."""
    if not hasattr(x, "shape"):
        raise TypeError(
            f"{type(link).__name__} takes an array or a Variable, not {type(x).__name__}"
        )
    if x.ndim < least:
        raise ValueError(
            f"{type(link).__name__} takes a batch with at least {least} axes, not the shape "
            f"{x.shape}. For a single example, pass x[None]."
        )
