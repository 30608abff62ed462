"""Scaled dot-product attention, composed of two matrix products and a softmax."""

import math

import numpy as np

from minichain.backend.arrays import Array, Shape, describe
from minichain.core.function_node import InvalidType
from minichain.core.variable import Variable
from minichain.functions.array.cast import cast, widen
from minichain.functions.array.where import mask as keep
from minichain.functions.array.where import where
from minichain.functions.constants import on_arrays, possibly
from minichain.functions.math.exact_zero import ZeroWins
from minichain.functions.math.matrix import matmul
from minichain.functions.math.softmax import softmax
from minichain.functions.operands import Operand, constant, floats, require_one_device


def attention(
    q: Operand, k: Operand, v: Operand, mask: Operand | None = None, causal: bool = False
) -> Variable:
    r"""Return :math:`\operatorname{softmax}(q k^T / \sqrt{d})\, v`, over the last two axes.

    The other axes, such as the batch and the heads, broadcast. A query that may attend to
    no key gives zeros. What a query may not attend to changes neither its result nor that
    result's derivatives, even if it is NaN or infinite. With a mask or ``causal``, such a
    value gives NaN to the queries that do attend to it.

    If n queries are the last of m positions, pass ``mask=np.tri(n, m, m - n, dtype=bool)`` in
    place of ``causal``.

    Args:
        q: The queries, (..., queries, d).
        k: The keys, (..., keys, d).
        v: A value for each key, (..., keys, size).
        mask: Booleans that broadcast to (..., queries, keys). True means "may attend".
        causal: Let query i attend only to keys 0 to i, also if there are more or fewer keys
            than queries. With a mask as well, both must allow a key.

    >>> q = k = np.ones((3, 4))
    >>> F.attention(q, k, np.array([[1.0], [3.0], [8.0]]), causal=True).T  # running means
    variable([[1., 2., 4.]])
    """
    q, k, v = floats(q, k, v)
    require_one_device("attention's arguments", q, k, v)
    allowed = _allowed_pairs(_shape_of_scores(q, k, v), mask, causal, like=q)
    wide = widen(q), widen(k), widen(v)
    y = _unmasked(*wide) if allowed is None else _masked(*wide, allowed)
    return cast(y, q.dtype)


def _scores(q: Variable, k: Variable) -> Variable:
    return matmul(q / math.sqrt(q.shape[-1] or 1), k, transb=True)


def _unmasked(q: Variable, k: Variable, v: Variable) -> Variable:
    return matmul(softmax(_scores(q, k), -1), v)


def _masked(q: Variable, k: Variable, v: Variable, allowed: Array) -> Variable:
    # A weight of 0 cannot hide a NaN or an inf in a matrix product. So zeros take their place,
    # and that of the padding, and the results that should have met one are spoiled at the end.
    asks, is_seen = _used_rows(allowed)
    q_ok, k_ok, v_ok = (on_arrays(np.isfinite, x) for x in (q, k, v))
    q, k, v = _only(q, q_ok & asks), _only(k, k_ok & is_seen), _only(v, v_ok & is_seen)

    # A row of only -inf has no softmax. It gets scores of 0, and then loses its weights.
    scores = where(allowed | ~asks, _scores(q, k), -math.inf)
    y = matmul(keep(softmax(scores, -1), allowed), v)

    bad_queries = on_arrays(_any, ~q_ok, (-1,)) & asks
    bad_values = on_arrays(_any, ~k_ok, (-1,)) | ~v_ok
    if not (possibly(bad_queries) or possibly(bad_values)):
        return y
    met = matmul(allowed.astype(y.dtype), bad_values.astype(y.dtype))
    factor = where(bad_queries | (met > 0), math.nan, y.xp.ones((), y.dtype))
    # A spoiled result that nothing uses has a gradient of 0, which must stay 0.
    return ZeroWins(False, False, True).apply((y, factor))[0]


def _allowed_pairs(
    shape: Shape, mask: Operand | None, causal: bool, like: Variable
) -> Array | None:
    """Tell which query may attend to which key, in scores of this shape. None means all."""
    if mask is None and not causal:
        return None
    xp, (queries, keys) = like.xp, shape[-2:]
    pairs = xp.arange(keys) <= xp.arange(queries)[:, None] if causal else xp.ones(shape[-2:], bool)
    if mask is None:
        return pairs
    given = constant(mask, like)
    if given.dtype != bool:
        raise InvalidType(
            f"attention needs a boolean mask, True for 'may attend', got {describe(given)}. "
            "Convert ones and zeros with mask == 1, and an additive mask with mask == 0."
        )
    if _broadcast(given.shape, shape) != shape:
        raise InvalidType(
            f"attention's mask must broadcast to (..., queries, keys) = {shape}, "
            f"got {given.shape}. For a padding mask (batch, keys), add axes in the middle."
        )
    return given & pairs


def _used_rows(allowed: Array) -> tuple[Array, Array]:
    """Return as columns: the queries that attend to a key, and the keys that a query attends to."""
    return on_arrays(_any, allowed, (-1,)), on_arrays(_any, allowed, (-2,)).swapaxes(-1, -2)


def _only(x: Variable, condition: Array) -> Variable:
    """Return x with zeros where the condition fails."""
    return keep(x, condition) if possibly(~condition) else x


def _any(x: Array, axes: tuple[int, ...]) -> Array:
    return x.any(axes, keepdims=True)


def _shape_of_scores(q: Variable, k: Variable, v: Variable) -> Shape:
    batch = _broadcast(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    if (
        batch is None
        or min(q.ndim, k.ndim, v.ndim) < 2
        or (q.shape[-1], v.shape[-2]) != (k.shape[-1], k.shape[-2])
    ):
        raise InvalidType(
            "attention needs q (..., queries, d), k (..., keys, d) and v (..., keys, size), "
            f"whose leading axes broadcast; got {describe(q, k, v)}"
        )
    return (*batch, q.shape[-2], k.shape[-2])


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
