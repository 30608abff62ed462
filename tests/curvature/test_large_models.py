"""The ways in which a large model's product saves memory must not change its result."""

import tracemalloc

import numpy as np
import pytest

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import Variable
from minichain.backend.reduce import product
from minichain.curvature import GaussNewton, Hessian, StaleError
from minichain.curvature.term import BackwardMap


class Tied(minichain.Chain):
    def __init__(self, words=700, size=300):
        super().__init__(embed=L.EmbedID(words, size), mix=L.Linear(size, size))
        self.embed.W.array = self.embed.W.array / 10
        self.add_param("unused", 3, initializer=1)

    def forward(self, tokens):
        return F.linear(F.tanh(self.mix(self.embed(tokens))), self.embed.W)

    def loss(self, tokens, labels):
        return F.softmax_cross_entropy(self(tokens), labels)


@pytest.mark.parametrize("sizes", [[24], [20, 4]])
@pytest.mark.parametrize("kind", [Hessian, GaussNewton])
def test_products_written_in_place_are_those_of_eager_mode(kind, sizes):
    model, data = Tied(), [tuple(np.random.randint(700, size=(2, n))) for n in sizes]
    losses = (model.loss,) if kind is Hessian else (model, F.softmax_cross_entropy)
    H, eager = (kind(*losses, model, data=data, replay=replay) for replay in (True, False))
    rebuilt = kind(*losses, model, data=data * 2, memory_budget=0)  # which joins the parts
    vs = np.random.standard_normal((3, H.shape[0])).astype(np.float32)
    vs.flags.writeable = False
    for v, found in zip(vs, [H @ v for v in vs], strict=True):
        np.testing.assert_array_equal(found, eager @ v, strict=True)
        np.testing.assert_allclose(found, rebuilt @ v, atol=1e-5 * abs(found).max())
    np.testing.assert_allclose(H.gradient, rebuilt.gradient, atol=1e-7)


def test_fill_gives_every_kind_of_result():
    xs = a, b, c, d, e, _ = [Variable(np.ones((300, 300))) for _ in range(6)]
    shared = 2 * (a + b) + F.reshape(F.matmul(c, c.T), (300, 300)) + F.heaviside(e)
    backward = BackwardMap([shared, F.identity(d)], xs)
    for _ in range(3):
        vs, out = np.random.standard_normal((2, 300, 300)), np.full((6, 300, 300), np.nan)
        backward.fill(list(vs), list(out))
        for found, expected in zip(out, backward(list(vs)), strict=True):
            np.testing.assert_array_equal(found, 0 if expected is None else expected)


@pytest.mark.parametrize("order", "CF")
def test_a_sum_overwrites_only_what_nothing_else_sees(order):
    def f(x, y):
        twice, viewed, returned = x * y, x @ y, x * x
        view = viewed.T
        total = (twice + y) + (viewed + x) + (returned + y) + (F.reshape(x, x.shape) + y @ x)
        return total * twice + view, returned, F.sum(x[:1] * y[:1] + y * y + x, 0)

    compiled = minichain.jit(f)
    for _ in range(3):
        arrays = [np.random.standard_normal((300, 300)).copy(order) for _ in range(2)]
        for array in arrays:
            array.flags.writeable = False
        xs = [*map(Variable, arrays)]
        with minichain.no_backprop_mode():
            for found, expected in zip(compiled(*xs), f(*xs), strict=True):
                np.testing.assert_array_equal(found.array, expected.array)


@pytest.mark.parametrize("rows", [5, 64, 65])
@pytest.mark.parametrize("order", "CF")
def test_large_matrix_products(rows, order):
    a, b = (np.random.randint(-9, 9, shape) for shape in [(rows, 520), (520, 530)])
    y = product(a.astype(np.float32), b.astype(np.float32, order))
    assert y.flags.c_contiguous and (y == a @ b).all()


@pytest.mark.parametrize("fill", [0.0, -0.0, 2.0])
@pytest.mark.parametrize("index", [0, [0]])
def test_adding_into_a_repeated_number(fill, index):
    y = F.scatter_add(np.broadcast_to(fill, (2,)), index, 1.0).array
    assert y.tolist() == [fill + 1, fill] and np.signbit(y[1]) == np.signbit(fill)


def test_an_operator_holds_one_copy_of_a_large_model_and_still_sees_a_write():
    model = minichain.Sequential(*[L.Linear(1024, 1024, initialW=1e-3) for _ in range(9)])
    size, v = 4 * model.count_params(), np.ones(model.count_params(), np.float32)
    tracemalloc.start()
    try:
        H = Hessian(lambda: F.sum(model(np.ones((2, 1024))) ** 2), model)
        H @ v
        tracemalloc.reset_peak()
        H @ v
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1.1 * size and peak < 2.3 * size  # the gradient, and then the product
    model[4].W.array[5, 7] *= -1
    with pytest.raises(StaleError, match="has changed"):
        H @ v
