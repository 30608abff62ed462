"""GRU, NStepLSTM, NegativeSampling and BinaryHierarchicalSoftmax."""

import numpy as np
import pytest

import minichain
from minichain import InvalidType, Variable
from minichain import functions as F
from minichain import links as L

pytestmark = pytest.mark.usefixtures("replays_at_once")

TREE = ((0, 1), (2, (4, 5)))
WORDS = np.array([5, 0, 2])


def gru(link, x):
    link.reset_state()
    return [link(x[t : t + 1]) for t in range(3)][-1]


def lstm(link, x):
    hy, cy, ys = link(None, None, [x[:1], x[1:]])
    return F.concat([*hy, *cy, *ys], 0)


#: How to make each link, and how to call it on x of shape (3, 2).
USES = {
    "GRU": (lambda: L.GRU(2, 2), gru),
    "NStepLSTM": (lambda: L.NStepLSTM(2, 2, 1, 0.25), lstm),
    "NegativeSampling": (
        lambda: L.NegativeSampling(2, [3, 1, 2, 0, 5, 1], 2),
        lambda link, x: link(x, link.xp.asarray([5, -1, 2]), "no"),
    ),
    "BinaryHierarchicalSoftmax": (
        lambda: L.BinaryHierarchicalSoftmax(2, TREE),
        lambda link, x: link(x, link.xp.asarray(WORDS)),
    ),
}


def prepared(name, dtype=np.float64):
    minichain.seed(0)
    with minichain.using_config("dtype", dtype):
        link = USES[name][0]()
    for param in link.params():
        param.array = np.random.randn(*param.shape).astype(dtype)
    return link, lambda x: USES[name][1](link, x), np.random.randn(3, 2).astype(dtype)


def seeded(f, *arguments):
    minichain.seed(1)
    return f(*arguments)


@pytest.mark.parametrize("name", USES)
def test_derivatives_in_the_input_and_the_weights(name):
    link, f, x = prepared(name)
    path, weight = next((path, p) for path, p in link.namedparams() if p.ndim == 2)
    owner = dict(link.namedlinks())[path.rpartition("/")[0] or "/"]

    def of_both(x, w):
        setattr(owner, weight.name, w)
        return seeded(f, x)

    minichain.check_grad(of_both, x, weight.array, order=3)


@pytest.mark.parametrize("name", USES)
@pytest.mark.filterwarnings("error")
def test_transforms(name):
    link, f, x = prepared(name)
    if name == "GRU":  # a function that leaves a state behind runs eagerly

        def f(x):
            y = gru(link, x)
            link.reset_state()
            return y

    compiled = minichain.jit(f)
    for point in x, x + 1, 2 * x:
        np.testing.assert_allclose(seeded(compiled, point).array, seeded(f, point).array)
    assert compiled.fallback_reason is None
    t = Variable(np.array(0.0))
    y = F.sum(seeded(f, x + t * x))
    for term in seeded(minichain.taylor, lambda x: F.sum(f(x)), x, x, 3):
        assert term.item() == pytest.approx(y.item())
        (y,) = minichain.grad([y], [t], enable_double_backprop=True)
    with minichain.using_config("train", False):
        each = minichain.vmap(f)(np.stack([x, x, 2 * x])).array
        if name == "NegativeSampling":
            assert not np.allclose(each[0], each[1])  # each has its own draws
        else:
            np.testing.assert_allclose(each, [f(point).array for point in (x, x, 2 * x)])


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_dtype_stays(name, dtype):
    _, f, x = prepared(name, dtype)
    assert f(x.astype(np.float64)).dtype == minichain.vjp(lambda x: F.sum(f(x)), x).dtype == dtype


def test_n_step_lstm_runs_each_sequence_as_if_alone():
    link = L.NStepLSTM(2, 2, 3, 0)
    xs = [np.random.default_rng(n).normal(size=(n, 2)) for n in (2, 0, 4, 1)]
    h, c = np.random.default_rng(0).normal(size=(2, 2, 4, 3))
    hy, cy, ys = link(h, c, xs)
    for i, x in enumerate(xs):
        alone = link(h[:, i : i + 1], c[:, i : i + 1], [x])
        found = hy[:, i : i + 1], cy[:, i : i + 1], ys[i]
        for a, b in zip(found, (*alone[:2], *alone[2]), strict=True):
            np.testing.assert_allclose(a.array, b.array, atol=1e-6)
    np.testing.assert_allclose(cy.array[:, 1], c[:, 1], rtol=1e-6)
    assert link.copy("copy").ws[1][7] is not link.ws[1][7] is link[1].w7


def test_the_chances_of_a_trees_words_add_up_to_one():
    link, _, x = prepared("BinaryHierarchicalSoftmax")
    assert sum(np.exp(-link(x[:1], [word]).item()) for word in (0, 1, 2, 4, 5)) == pytest.approx(1)
    assert L.BinaryHierarchicalSoftmax(2, 0)(x, [0, 0, 0]).item() == 0
    deep = L.BinaryHierarchicalSoftmax.create_huffman_tree(dict.fromkeys(range(1100), 0))
    assert L.BinaryHierarchicalSoftmax(2, deep)(0 * x[:1], [0]).item() == pytest.approx(
        1099 * np.log(2)
    )


def test_words_are_drawn_by_their_counts():
    minichain.seed(0)
    counts = np.array([1, 0, 81, 16, 16, 256])
    link = L.NegativeSampling(1, counts, 40_000)
    _, samples = link(np.ones((1, 1)), [2], return_samples=True)
    shares = np.bincount(samples[0, 1:]) / 40_000
    np.testing.assert_allclose(shares, np.array([1, 0, 27, 8, 8, 64]) / 108, atol=0.006)
    assert samples[0, 0] == 2 and shares[1] == 0


def test_an_ignored_example_adds_nothing_even_if_it_is_nan():
    link, _, x = prepared("NegativeSampling")
    x[1] = np.nan
    losses = link(x, [0, -1, 1], "no")
    F.sum(losses).backward()
    assert losses.array[1] == 0 and np.isfinite(link.W.grad).all()


def test_a_link_takes_a_dtype_with_each_shape():
    link = minichain.Link(a=(2, 3), b=((2, 3), "d"), c=(4, np.float16), d=(None, "d"))
    link.d.initialize(1)
    found = [(p.shape, p.dtype.char) for p in link.params()]
    assert found == [((2, 3), "f"), ((2, 3), "d"), ((4,), "e"), ((1,), "d")]


X = np.ones((3, 2), np.float32)


def second_batch():
    link = L.GRU(2, 2)
    link(X[:1]), link(X)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (second_batch, "reset_state"),
        (lambda: L.NStepLSTM(1, None, 2, 0), "an in_size"),
        (lambda: L.NStepLSTM(1, 2, 2, 0)(None, None, X[None]), "a list of sequences"),
        (lambda: L.NStepLSTM(1, 3, 2, 0)(None, None, [X]), r"sequences \(length, 3\)"),
        (lambda: L.NStepLSTM(1, 2, 2, 0)(X, None, [X]), r"hx and cx \(1, 1, 2\)"),
        (lambda: L.NegativeSampling(2, [0, 0], 1), "not all 0"),
        (lambda: L.NegativeSampling(2, {0: 5, 1: 2}, 1), "a number for each word"),
        (lambda: L.NegativeSampling(2, [1, 1], 1)(X, WORDS), "from 0 to 1, got 5"),
        (lambda: L.NegativeSampling(3, [1] * 6, 1)(X, WORDS), r"x \(N, 3\)"),
        (lambda: L.BinaryHierarchicalSoftmax(2, (0, 1, 2)), "two trees"),
        (lambda: L.BinaryHierarchicalSoftmax(2, (0, (1, 0))), "word 0 twice"),
        (lambda: L.BinaryHierarchicalSoftmax(2, TREE)(X, [0, 3, 1]), "no word 3"),
        (lambda: L.BinaryHierarchicalSoftmax(2, TREE)(X, [0, -1, 1]), "got -1"),
        (lambda: L.BinaryHierarchicalSoftmax.create_huffman_tree({}), "at least one word"),
        (lambda: F.transpose_sequence([X[:1], X]), "longest first"),
        (lambda: F.transpose_sequence([X, X[0]]), "only in the first axis"),
        (lambda: F.resize_images(X, (2, 2)), "needs images"),
        (lambda: F.resize_images(X[None, None], (2, 2), mode="cubic"), "'cubic'"),
        (lambda: F.resize_images(X[None, None], (0, 2)), "output_shape"),
        (lambda: F.unpooling_2d(X[None, None], 2, outsize=(9, 4)), "pools to"),
        (lambda: F.local_response_normalization(X, 0), "at least 1"),
        (lambda: F.binary_accuracy(X[:, :1], WORDS * 0), "equal shapes"),
        (lambda: F.binary_accuracy(X[:, 0], WORDS), "from 0 to 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(attempt, cause):
    with pytest.raises((InvalidType, TypeError, ValueError), match=cause):
        attempt()


@pytest.mark.filterwarnings("error")
def test_labels_may_be_arguments_of_a_transform():
    link, _, x = prepared("BinaryHierarchicalSoftmax")

    def scores(x, t):
        return link(x, t), F.binary_accuracy(x[:, 0], t % 3 - 1)

    compiled, labels = minichain.jit(scores), np.array([WORDS, [1, 4, 4], [0, 0, 0]])
    expected = [[y.item() for y in scores(x, t)] for t in labels]
    np.testing.assert_allclose([[y.item() for y in compiled(x, t)] for t in labels], expected)
    batched = minichain.vmap(scores)(np.stack([x] * 3), labels)
    np.testing.assert_allclose(F.stack(batched, 1).array, expected)
    with pytest.raises(InvalidType, match="no word 3"):
        compiled(x, np.array([0, 3, 1]))


def test_n_step_lstm_flattens_steps_with_several_axes():
    layer, x = L.NStepLSTM(1, 6, 2, 0.0), np.linspace(-1, 1, 24, dtype=np.float32)
    flat, shaped = (layer(None, None, [x.reshape(s)])[2][0] for s in ((4, 6), (4, 2, 3)))
    np.testing.assert_array_equal(shaped.array, flat.array)


def test_resize_images_takes_whole_floats_as_sizes():
    x = np.arange(16.0).reshape(1, 1, 4, 4)
    assert F.resize_images(x, (4 / 2, 4 / 2)).array.tolist() == [[[[0, 3], [12, 15]]]]
    with pytest.raises(ValueError, match="integers"):
        F.resize_images(x, (2.5, 2))
