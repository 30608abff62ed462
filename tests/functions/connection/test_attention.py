"""Attention's masks and its link. The sweeps cover its derivatives and transforms."""

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable
from minichain.core.function_node import InvalidType
from tests.functions.orders import derivatives

pytestmark = pytest.mark.usefixtures("replays_at_once")


def noise(*shapes):
    return [np.random.standard_normal(shape) for shape in shapes]


def one_by_one(q, k, v, allowed):
    """Each query with only the keys that it may attend to."""
    y = np.zeros((len(q), v.shape[1]))
    for i, keys in enumerate(allowed):
        weights = np.exp(k[keys] @ q[i] / np.sqrt(q.shape[1]))
        y[i] = weights / weights.sum() @ v[keys]
    return y


def assert_same_derivatives(f, arrays, clean):
    found, expected = (sum(derivatives(lambda *xs: (f(*xs),), a, 4), []) for a in (arrays, clean))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("shape", [(), (5,), (4, 1), (4, 5), (3, 1, 5), (2, 1, 4, 5)])
@pytest.mark.parametrize("causal", [False, True])
def test_masks_and_leading_axes_broadcast(shape, causal):
    q, k, v = noise((2, 3, 4, 6), (3, 5, 6), (2, 1, 5, 2))
    mask = np.asarray(np.random.random(shape) < 0.7)
    allowed = np.broadcast_to(mask & (np.tri(4, 5, dtype=bool) | (not causal)), (2, 3, 4, 5))
    y = F.attention(q, k, v, mask, causal).array
    for b, h in np.ndindex(2, 3):
        np.testing.assert_allclose(y[b, h], one_by_one(q[b, h], k[h], v[b, 0], allowed[b, h]))


@pytest.mark.parametrize("queries, means", [(2, [1, 2]), (5, [1, 2, 4, 4, 4])])
def test_causal_counts_from_the_first_key(queries, means):
    y = F.attention(np.ones((queries, 1)), np.ones((3, 1)), [[1.0], [3], [8]], causal=True)
    np.testing.assert_allclose(y.array[:, 0], means)


def test_a_wholly_masked_row_is_zero_and_every_derivative_is_finite():
    mask, arrays = np.array([[True, True], [False, False]]), noise((2, 3), (2, 3), (2, 3))
    orders = derivatives(lambda *xs: (F.attention(*xs, mask),), arrays, 4)
    assert orders[0][0][0].all() and not orders[0][0][1].any()
    assert all(np.isfinite(array).all() for array in sum(orders, []))
    assert not any(order[0][1].any() for order in orders[1:])  # that query has no effect


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 1e308])
@pytest.mark.parametrize("wrap", [lambda f: f, minichain.jit], ids=["eager", "jit"])
def test_padding_may_hold_anything(junk, wrap):
    mask = np.outer([1, 0, 1], [1, 1, 0]).astype(bool)
    clean = noise((3, 2), (3, 2), (3, 2))
    f, (q, k, v) = wrap(lambda *xs: F.attention(*xs, mask)), map(np.copy, clean)
    f(*map(Variable, clean))  # a recording must not assume that all is finite
    q[1] = k[2] = v[2] = junk
    assert_same_derivatives(f, [q, k, v], clean)


@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize("which", range(3), ids=list("qkv"))
def test_a_later_position_does_not_reach_the_earlier_ones(junk, which):
    clean = noise((4, 2), (4, 2), (4, 2))
    arrays = [x.copy() for x in clean]
    arrays[which][2, 0] = junk
    assert_same_derivatives(lambda *xs: F.attention(*xs, causal=True)[:2], arrays, clean)

    xs = [*map(Variable, arrays)]
    y = F.attention(*xs, causal=True)
    spoiled = [[1, 1], [0, 0]], [[1, 1], [1, 1]], [[1, 0], [1, 0]]
    np.testing.assert_array_equal(np.isnan(y.array[2:]), spoiled[which])
    assert np.isnan(minichain.grad([F.sum(y)], xs)[2].array).any()


def test_float16_scores_may_pass_its_range():
    x = np.array([[300, 300], [-300, 300]], np.float16)
    np.testing.assert_array_equal(F.attention(x, x, x).array, x, strict=True)


@pytest.mark.parametrize(
    "shapes, mask, message",
    [
        ([(3,), (4, 3), (4, 3)], None, "needs q"),
        ([(2, 3), (4, 2), (4, 3)], None, "needs q"),
        ([(2, 3), (4, 3), (5, 3)], None, "needs q"),
        ([(2, 2, 3), (3, 4, 3), (4, 3)], None, "leading axes broadcast"),
        ([(2, 3), (4, 3), (4, 3)], np.zeros((2, 4)), "boolean mask"),
        ([(2, 3), (4, 3), (4, 3)], np.ones((2, 4), int), "boolean mask"),
        ([(2, 3), (4, 3), (4, 3)], np.ones((4, 2), bool), r"\(2, 4\), got \(4, 2\)"),
        ([(5, 2, 3), (4, 3), (4, 3)], np.ones((5, 1, 1, 4), bool), "must broadcast"),
    ],
)
def test_what_does_not_fit_is_named(shapes, mask, message):
    with pytest.raises(InvalidType, match=message):
        F.attention(*noise(*shapes), mask)


def test_gelu_names_its_approximations():
    with pytest.raises(ValueError, match='"none" or "tanh", not True'):
        F.gelu(np.ones(2), approximate=True)


@pytest.mark.parametrize("mask_shape", [(5,), (4, 5), (2, 1, 5), (2, 4, 5), (1, 2, 4, 5)])
def test_each_head_attends_with_its_share(mask_shape):
    """There are as many heads as examples, so a mask for each could be taken for the other."""
    link = L.MultiHeadAttention(6, 2, key_size=3, value_size=7, initial_bias=0.5).astype(float)
    inputs, mask = noise((2, 4, 6), (2, 5, 3), (2, 5, 7)), np.random.random(mask_shape) < 0.7
    allowed = np.broadcast_to(mask[:, None] if mask.ndim == 3 else mask, (2, 2, 4, 5))
    maps = zip((link.query, link.key, link.value), inputs, strict=True)
    projected = [x @ linear.W.array.T + 0.5 for linear, x in maps]
    y = link(*inputs, mask=mask).array
    for b in range(2):
        shares = zip(*(np.hsplit(x[b], 2) for x in projected), allowed[b], strict=True)
        heads = np.hstack([one_by_one(*share) for share in shares])
        np.testing.assert_allclose(y[b], heads @ link.output.W.array.T + 0.5)


def test_the_link_takes_any_batch_axes_and_every_transform():
    link, (x,) = L.MultiHeadAttention(4, 2).astype(float), noise((2, 3, 5, 4))
    mask = np.random.random((2, 3, 1, 5)) < 0.7

    def f(x, mask):
        return link(x, mask=mask, causal=True)

    y = f(x, mask).array
    np.testing.assert_allclose(f(x[1, 2], mask[1, 2]).array, y[1, 2])
    np.testing.assert_allclose(f(x, mask.tolist()).array, y)
    for transformed in minichain.jit(f), minichain.vmap(f):
        transformed(x, ~mask)
        np.testing.assert_allclose(transformed(x, mask).array, y)
        assert transformed.fallback_reason is None


@pytest.mark.parametrize("size, n_heads", [(8, 3), (8, 0), (None, 2), (8.0, 2)])
def test_the_heads_must_divide_the_size(size, n_heads):
    with pytest.raises(ValueError, match="multiple of n_heads"):
        L.MultiHeadAttention(size, n_heads)


def test_the_link_names_the_input_that_does_not_fit():
    with pytest.raises(ValueError, match=r"key of shape \(\.\.\., rows, 4\), not \(5, 3\)"):
        L.MultiHeadAttention(4, 2)(*noise((5, 4), (5, 3)))
