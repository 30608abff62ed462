"""Multi-head attention."""

from typing import Any

import numpy as np

from minichain import functions as F
from minichain.backend.arrays import Array
from minichain.core.variable import Variable
from minichain.link import Chain
from minichain.links.linear import Linear, require_axes


class MultiHeadAttention(Chain):
    """Several :func:`~minichain.functions.attention` heads side by side.

    The Linear links ``query``, ``key`` and ``value`` map the inputs to ``size`` numbers, of
    which each head takes an equal share. The Linear link ``output`` mixes the heads' results.

    Args:
        size: The length of a query's row, and of a result's.
        n_heads: It must divide ``size``.
        key_size: The length of a key's row; ``size`` by default.
        value_size: The length of a value's row; ``key_size`` by default.
        nobias: Leave out the four biases.
        initialW: For each of the four weights; LeCunNormal by default.
        initial_bias: 0 by default.

    >>> layer = L.MultiHeadAttention(8, n_heads=2)
    >>> layer(np.ones((4, 5, 8), np.float32), causal=True).shape
    (4, 5, 8)
    """

    def __init__(
        self,
        size: int,
        n_heads: int,
        *,
        key_size: int | None = None,
        value_size: int | None = None,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        is_whole = all(isinstance(n, int | np.integer) and n > 0 for n in (size, n_heads))
        if not is_whole or size % n_heads:
            raise ValueError(
                "size and n_heads must be positive integers, and size a multiple of n_heads; "
                f"got size={size!r} and n_heads={n_heads!r}"
            )
        self.size, self.n_heads = size, n_heads
        settings = size, nobias, initialW, initial_bias
        with self.init_scope():
            self.query = Linear(size, *settings)
            self.key = Linear(key_size or size, *settings)
            self.value = Linear(value_size or key_size or size, *settings)
            self.output = Linear(size, *settings)

    def forward(
        self,
        query: Variable | Array,
        key: Variable | Array | None = None,
        value: Variable | Array | None = None,
        mask: Array | None = None,
        causal: bool = False,
    ) -> Variable:
        """Return a row for each query.

        A mask with two axes is always (queries, keys), so give a padding mask as (batch, 1, keys).

        Args:
            query: (..., queries, size).
            key: (..., keys, key_size). By default ``query``, which is self-attention.
            value: (..., keys, value_size). By default ``key``.
            mask: Booleans, True for "may attend". A mask that broadcasts to (..., queries, keys)
                holds for all heads. With one axis more, it is (..., heads, queries, keys).
            causal: Let query i attend only to keys 0 to i.
        """
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = map(self._heads, ("query", "key", "value"), (query, key, value))
        if mask is not None and 2 < np.ndim(mask) < max(q.ndim, k.ndim, v.ndim):
            mask = np.expand_dims(mask, -3)
        y = F.swapaxes(F.attention(q, k, v, mask, causal), -2, -3)
        return self.output(F.reshape(y, (*y.shape[:-2], self.size)), y.ndim - 2)

    def _heads(self, name: str, x: Variable | Array) -> Variable:
        """Map (..., rows, any size) to (..., heads, rows, a head's share)."""
        require_axes(self, x, 0)
        linear = self[name]
        if x.ndim < 2 or x.shape[-1] != linear.in_size:
            raise ValueError(
                f"{type(self).__name__} takes a {name} of shape (..., rows, {linear.in_size}), "
                f"not {x.shape}"
            )
        shape = (*x.shape[:-1], self.n_heads, self.size // self.n_heads)
        return F.swapaxes(F.reshape(linear(x, x.ndim - 1), shape), -2, -3)
