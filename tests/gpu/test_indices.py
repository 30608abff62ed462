"""Where CuPy is laxer or stricter than NumPy, minichain keeps NumPy's rules."""

import numpy as np
import pytest
from numpy import s_

import minichain
import minichain.functions as F
from minichain import Variable

X = np.arange(24.0).reshape(2, 3, 4)
WRONG = [
    *(1.5, np.float32(1), s_[0, 1.0], [0.5], np.array([1.0]), np.array(1.0), "a"),
    *([2], [-3], np.array([0, 2]), range(3), s_[:, [3]], s_[..., [[0], [4]]], s_[None, [0], 3]),
    *(s_[[True, False], [3]], s_[np.ones((2, 3), bool), 4], s_[0, 0, 0, [0]], 2, s_[..., -5]),
]
RIGHT = [[-2, 1], s_[:, [2]], s_[..., [[3], [-4]]], s_[None, [1], 2], s_[[True, False], [2]], []]


def test_cupy_itself_lets_wrong_indices_pass(gpu):
    x = gpu.arange(3)
    assert (x[1.5].item(), x[gpu.asarray([4, -5])].tolist()) == (1, [1, 1])


@pytest.mark.parametrize("index", WRONG, ids=repr)
@pytest.mark.parametrize("f", [F.get_item, lambda x, index: F.scatter_add(x, index, 1.0)])
def test_a_wrong_index_from_the_host_is_numpys_error(gpu, f, index):
    for x in X, gpu.asarray(X):
        with pytest.raises(IndexError):
            f(x, index)


@pytest.mark.parametrize("index", RIGHT, ids=repr)
def test_indices_at_the_very_ends_are_right(gpu, index):
    np.testing.assert_array_equal(F.get_item(gpu.asarray(X), index).array.get(), X[index])


def test_a_slice_of_floats_and_an_array_of_floats_on_the_gpu(gpu):
    x = Variable(gpu.asarray(X))
    with pytest.raises(TypeError, match="slice indices must be integers"):
        x[:1.5]
    with pytest.raises(IndexError, match="must be integers, slices or booleans, not float64"):
        x[gpu.ones(1)]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[i],
        lambda x, i: x[..., i],
        lambda x, i: F.scatter_add(x, i, 1.0),
        lambda x, i: F.embed_id(i, x),
        F.select_item,
    ],
)
@pytest.mark.parametrize("transform", [lambda f: f, minichain.jit], ids=["eager", "jit"])
def test_a_wrong_index_on_the_gpu_shows_as_nan_and_debug_mode_names_it(
    gpu, no_host_copies, f, transform
):
    x, right, wrong = Variable(gpu.ones((2, 2))), gpu.asarray([0, 1]), gpu.asarray([0, 2])
    f = transform(f)
    f(x, right), f(x, right)
    with no_host_copies():
        results = [f(x, i).array for i in (right, wrong)]
    assert np.isfinite(results[0].get()).all() and np.isnan(results[1].get()).all()
    with (
        minichain.using_config("debug", True),
        pytest.raises((IndexError, minichain.InvalidType), match="index 2 is out of|got 2"),
    ):
        f(x, wrong)


def test_a_negative_id_or_column_does_not_count_from_the_end(gpu):
    x, indices = gpu.ones((2, 2)), np.int8([0, -1])
    for y in F.embed_id(indices, x), F.embed_id(indices, x, -2), F.select_item(x, indices):
        assert np.isnan(y.array.get()).all()
    assert F.embed_id(indices, x, -1).array.tolist() == [[1, 1], [0, 0]]


def test_expand_dims_takes_a_list(gpu):
    assert F.expand_dims(gpu.ones(3), [0, -1]).shape == (1, 3, 1)


@pytest.mark.parametrize("x, y", [(1.0, 0.0), (1, 0), (np.float32(1), 0), ([1.0, 2.0], 0.5)])
@pytest.mark.parametrize("transform", [lambda f: f, minichain.jit], ids=["eager", "jit"])
def test_numbers_follow_wheres_mask_to_the_gpu(gpu, x, y, transform):
    mask, f = np.array([True, False]), transform(lambda mask: F.where(mask, x, y))
    for _ in range(2):
        found = f(gpu.asarray(mask)).array.get()
        np.testing.assert_array_equal(found, F.where(mask, x, y).array, strict=True)
