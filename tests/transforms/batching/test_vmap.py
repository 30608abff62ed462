"""vmap's axes, noise, loops and errors."""

import tracemalloc

import numpy as np
import pytest
from numpy import s_
from numpy.testing import assert_allclose, assert_array_equal

import minichain
import minichain.functions as F
import minichain.links as L
from minichain import FunctionNode, Variable, grad, jit, vmap
from tests.core.nodes import Product, SinCos
from tests.transforms.support import values

pytestmark = pytest.mark.usefixtures("replays_at_once")


def looped(f, *batches):
    results = [values(f(*row)) for row in zip(*batches, strict=True)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def check(f, *batches, reason=None, **options):
    batched = vmap(f, **options)
    for found, expected in zip(values(batched(*batches)), looped(f, *batches), strict=True):
        assert_allclose(found, expected, 1e-5 if found.dtype == "f" else 1e-12, 1e-7, strict=True)
    assert batched.fallback_reason is None if reason is None else reason in batched.fallback_reason


def test_axes_in_nested_containers():
    a, b, c = np.random.randn(2, 5), np.random.randn(5, 2), np.random.randn(2)

    def f(pair, table, n, *, scale):
        return {"sum": (pair[0] + pair[1] * table["c"]) * n * scale, "rest": [table["c"], None]}

    batched = vmap(f, ((1, -2), {"c": None}, None), {"sum": -1, "rest": None})
    found = batched((a, b), {"c": c}, 2, scale=np.arange(5.0))
    assert_allclose(found["sum"].array, ((a.T + b * c) * 2).T * np.arange(5))
    assert values(found["rest"][0])[0].shape == (2,) and found["rest"][1] is None


def test_a_function_that_ignores_its_argument_gives_copies():
    w = Variable(np.array([1.0, 2.0]))
    y, number, array = vmap(lambda x: (w * 2, 7, np.ones(2)))(np.zeros(3))
    assert (y.shape, number.tolist(), array.shape) == ((3, 2), [7, 7, 7], (3, 2))
    assert grad([y], [w])[0].array.tolist() == [6, 6]
    y.array[0] = 0
    assert y.array.tolist() == [[0, 0], [2, 4], [2, 4]]


@pytest.mark.parametrize("wrap", [lambda f: f, jit, vmap], ids=["plain", "jit", "nested"])
@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize(
    "noise", [F.dropout, lambda x: F.rrelu(-x), lambda x: F.gaussian(x, x)], ids=["d", "r", "g"]
)
@pytest.mark.parametrize("shared", [False, True])
def test_each_example_gets_its_own_noise(noise, chunk_size, wrap, shared):
    x = Variable(np.ones(60))
    inner = vmap(lambda z: noise(x if shared else z), chunk_size=chunk_size)
    batched = wrap(inner)
    batch = np.ones((2, 5, 60) if wrap is vmap else (10, 60))
    rows = np.concatenate([batched(batch).array.reshape(10, 60) for _ in range(3)])
    assert len(np.unique(rows, axis=0)) == 30 and inner.fallback_reason is None


def test_a_gradient_sees_its_own_examples_mask():
    w = Variable(np.ones(40))
    y, gw = vmap(lambda x: (y := F.dropout(w * x), *grad([y], [w])))(np.ones((4, 40)))
    assert_array_equal(y.array, gw.array)


def convolutional():
    return minichain.Sequential(
        L.Convolution2D(None, 4, 3, pad=1),
        L.PReLU(4),
        lambda h: F.max_pooling_2d(h, 2),
        L.Convolution2D(None, 6, 2, groups=2),
        F.relu,
        L.Deconvolution2D(None, 2, 2, stride=2),
        lambda h: F.average_pooling_2d(h, 2),
        L.Linear(5),
        L.LayerNormalization(),
        L.Linear(3),
    )


class Reader(minichain.Chain):
    def __init__(self):
        super().__init__(embed=L.EmbedID(7, 3), lstm=L.LSTM(3, 4), head=L.Linear(4, 3))

    def forward(self, words):
        self.lstm.reset_state()
        for i in range(words.shape[1]):
            h = self.lstm(self.embed(words[:, i]))
        return self.head(h)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("chunk_size", [None, 1, 4])
@pytest.mark.parametrize("make", [convolutional, Reader])
def test_per_example_gradients_of_a_link(make, chunk_size, monkeypatch):
    monkeypatch.setattr(minichain.global_config, "dtype", np.dtype(np.float64))
    model = L.Classifier(make())
    xs = np.random.randint(7, size=(6, 4)) if make is Reader else np.random.randn(6, 2, 6, 6)

    def gradients(x, t):
        return grad([model(x[None], t[None])], list(model.params()))

    labels = np.array([0, 2, -1, 1, 1, 0])
    check(gradients, xs, labels, chunk_size=chunk_size)
    compiled = jit(vmap(gradients, chunk_size=chunk_size))
    for _ in range(3):
        xs = xs[::-1].copy()
        found = values(compiled(xs, labels))
    assert compiled.fallback_reason is None
    for a, b in zip(found, looped(gradients, xs, labels), strict=True):
        assert_allclose(a, b, 1e-9, 1e-12)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, t: (x - x.mean(0)) * x.max() / 255,
        lambda x, t: x.reshape(-1)[None].astype("f"),
        lambda x, t: np.where((x > 0) & (x < 1), x.T.T, t[0]),
        lambda x, t: np.concatenate([x, x @ x.T], axis=1).ravel(),
        lambda x, t: x[t % 3, t[0] % 4] + np.einsum("ij->j", x)[0],
        lambda x, t: (x.argmax(1), x > 0, np.clip(x, 0, 1).sum()),
        lambda x, t: (F.accuracy(x, t, ignore_label=1), F.argmax(x), F.argmin(x, -1)),
        lambda x, t: F.max_pooling_2d(x[None, None], 2, return_indices=True),
        lambda x, t: F.softplus(x, F.exp(x[0, 0])),
    ],
)
def test_numpy_calls_and_counting_functions_need_no_loop(f):
    check(f, np.random.randn(5, 3, 4), np.random.randint(4, size=(5, 3)))


@pytest.mark.parametrize(
    "index",
    [
        lambda i: s_[i],
        lambda i: s_[:, i],
        lambda i: s_[..., i[0]],
        lambda i: s_[None, 1:, i, 0],
        lambda i: s_[i, :, i[::-1]],
        lambda i: s_[0, ..., i[:, None]],
        lambda i: s_[:, i, np.array([True, False, False, True])],
        lambda i: s_[:, i[0], None, [0, 3, 1]],
    ],
)
@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
def test_every_place_for_an_index_array(index, in_axes):
    xs, picks = np.random.randn(5, 2, 3, 4), np.random.randint(2, size=(5, 2))

    def f(x, i):
        x = Variable(x)
        y = x[index(i)]
        return y, grad([y * y], [x])

    given = [a if axis == 0 else a[0] for a, axis in zip((xs, picks), in_axes, strict=True)]
    rows = [a if axis == 0 else [a[0]] * 5 for a, axis in zip((xs, picks), in_axes, strict=True)]
    batched = vmap(f, in_axes)
    for found, expected in zip(values(batched(*given)), looped(f, *rows), strict=True):
        assert_allclose(found, expected, strict=True)
    assert batched.fallback_reason is None


class Sorted(FunctionNode, kind="other"):
    def forward(self, inputs):
        return (np.sort(inputs[0]),)


class MaskOnItself(FunctionNode):
    def forward(self, inputs):
        self.mask = inputs[0] > 0
        return (inputs[0] * self.mask,)

    def backward(self, indexes, grad_outputs):
        return (grad_outputs[0] * self.mask,)


def slope(f):
    return lambda x: grad(f(z := Variable(x)), [z])


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: x * 2 if F.sum(x) > 0 else x * 3, "reads the value"),
        (lambda x: Sorted().apply((x,)), "Sorted, which loops"),
        (lambda x: np.subtract.reduce(x), "reduce, which loops"),
        (slope(lambda z: MaskOnItself().apply((z,))), "MaskOnItself"),
        (slope(lambda z: Product().apply((z, z))), "Product"),
        (lambda x: F.sum(F.identity(x)[x > 0]), "boolean mask"),
    ],
)
def test_anything_else_loops_and_says_why(f, reason):
    check(f, np.random.randn(6, 3), reason=reason)


def test_a_loop_can_be_differentiated():
    minichain.check_grad(vmap(lambda x: SinCos().apply((x,))), np.random.randn(3, 2), order=3)


def test_draws_from_np_random_differ_by_example():
    batched = vmap(lambda x: x * np.random.rand())
    assert len(set(batched(np.ones(4)).array)) == 4 and "np.random" in batched.fallback_reason


def test_backward_inside_adds_up_as_in_a_loop():
    w = Variable(np.array(1.0))
    vmap(lambda x: (w * x).backward())(np.array([1.0, 2.0, 4.0]))
    assert w.grad == 7


def test_a_gradient_that_flows_into_the_graph_behind_an_argument():
    w = Variable(np.array(2.0))
    batched = vmap(lambda x: grad([x * w], [w])[0])
    assert batched(w * np.array([1.0, 3.0])).array.tolist() == [4, 12]


def test_gradients_without_a_graph_stay_so():
    w = Variable(np.array(2.0))
    for f in lambda x: grad([x * w**2], [w])[0], lambda x: grad([x * w**2], [w])[0] * 2:
        with pytest.raises(RuntimeError, match="enable_double_backprop"):
            grad([vmap(f)(np.ones(3))], [w])


def test_an_empty_batch():
    layer = L.Linear(3, 2)
    gW, gb = vmap(lambda x: grad([F.tanh(layer(x[None]))], [layer.W, layer.b]))(np.ones((0, 3)))
    assert (gW.shape, gb.shape) == ((0, 2, 3), (0, 2))


def test_chunks_bound_the_memory():
    def peak(chunk_size):
        f = vmap(lambda x: F.sum(F.sin(x[:, None] * x)), chunk_size=chunk_size)
        tracemalloc.start()
        with minichain.no_backprop_mode():
            f(np.ones((64, 100)))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(4) < peak(None) / 8


@pytest.mark.parametrize("branch", [False, True])
def test_running_statistics_are_refused_and_left_alone(branch):
    layer = L.BatchNormalization(2)

    def f(x):
        return layer(x if not branch or F.sum(x) > 0 else -x)

    with pytest.raises(RuntimeError, match="running statistics"):
        vmap(f)(np.random.randn(3, 4, 2))
    assert not layer.avg_mean.any() and minichain.config.observers == ()
    with minichain.using_config("train", False):
        check(layer, np.random.randn(3, 4, 2))


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: vmap(F.maximum)(np.ones(3), np.ones(4)), r"different sizes.*\[3, 4\]"),
        (lambda: vmap(F.sin, 2)(np.ones((3, 4))), r"axis 2 .* \(3, 4\)"),
        (lambda: vmap(F.sin, None)(np.ones(3)), "None for them all"),
        (lambda: vmap(F.maximum, (0,))(np.ones(3), np.ones(3)), "in_axes has .* tuple of 2"),
        (lambda: vmap(F.maximum)(np.ones(3), 2.0), "map over a float"),
        (lambda: vmap(F.sin, out_axes=None)(np.ones(3)), "depends on the example"),
        (lambda: vmap(F.sin, out_axes=3)(np.ones(3)), "axis 3"),
        (lambda: vmap(lambda x: "text")(np.ones(3)), "cannot stack a str"),
        (lambda: vmap(F.sin, chunk_size=0), "chunk_size"),
        (lambda: vmap(F.embed_id, (0, None))(np.array([0, 9]), np.ones((2, 2))), "0 to 1, got 9"),
    ],
)
def test_bad_calls_are_explained(call, says):
    with pytest.raises((TypeError, ValueError), match=says):
        call()


def test_a_mean_of_squares_that_overflow():
    xs = np.float32([[2e19, 0, 0, 0], [2, 0, 0, 0]])
    assert_allclose(vmap(F.mean_squared_error)(xs, 0 * xs).array, [1e38, 1], 1e-6)
