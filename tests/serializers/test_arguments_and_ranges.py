"""What both formats refuse: numbers beyond a dtype's range, and things that are no file."""

import io

import numpy as np
import pytest

import minichain
import minichain.links as L
from minichain import serializers
from minichain.serializers import CheckpointError


@pytest.fixture(params=["npz", "safetensors"])
def save_and_load(request):
    if request.param == "safetensors":
        pytest.importorskip("safetensors")
        pytest.importorskip("ml_dtypes")
    return [getattr(serializers, f"{verb}_{request.param}") for verb in ("save", "load")]


@pytest.mark.parametrize(
    "fits, too_large, dtype",
    [
        (np.float32([65504, -np.inf, np.nan, 1e-30]), np.float32([0, 0, 0, -1e5]), np.float16),
        (np.array([3e38]), np.array([4e38]), np.float32),
        (np.array([2048]), np.array([70000]), np.float16),
        (np.array([-(2**31)]), np.array([2**31]), np.int32),
    ],
)
def test_a_number_beyond_the_dtype_is_refused(save_and_load, fits, too_large, dtype):
    (save, load), link = save_and_load, minichain.Link()
    link.add_persistent("x", np.zeros(fits.shape, dtype))
    save(good := io.BytesIO(), {"x": fits})
    save(bad := io.BytesIO(), {"x": too_large})
    load(good, link)
    with pytest.raises(CheckpointError, match=f"'x' holds .* too large for {dtype.__name__}"):
        load(bad, link)
    np.testing.assert_array_equal(link.x, fits.astype(dtype), strict=True)


@pytest.mark.parametrize("file", [None, b"contents", io.StringIO()])
def test_what_is_no_binary_file_is_refused(save_and_load, file):
    for function, mode in zip(save_and_load, ("wb", "rb"), strict=True):
        with pytest.raises(TypeError, match=f"a path, or a file opened with '{mode}'"):
            function(file, L.Linear(1, 1))


def test_wide_squares_load_into_an_optimizer_that_has_stepped():
    def stepped(gradient):
        link = L.Linear(1, 1, nobias=True)
        optimizer = minichain.optimizers.AdaGrad().setup(link)
        link.W.grad = np.full((1, 1), gradient, np.float32)
        optimizer.update()
        return optimizer

    serializers.save_npz(file := io.BytesIO(), stepped(2.0**100))
    serializers.load_npz(file, optimizer := stepped(1))
    assert optimizer.target.W.update_rule.state["h"].item() == 2.0**200


def test_a_text_is_not_cut_short():
    link = minichain.Link()
    link.add_persistent("words", np.array(["a", "b"]))
    serializers.save_npz(file := io.BytesIO(), {"words": np.array(["cat", "dog"])})
    with pytest.raises(CheckpointError, match="'words' holds a text that is too large"):
        serializers.load_npz(file, link)


@pytest.mark.parametrize("name, expected", [("beta", [[2, 4]]), ("gamma", [[-3, 3]])])
def test_a_lazy_layer_norm_keeps_the_one_parameter_that_was_loaded(name, expected):
    layer = L.LayerNormalization(eps=0)
    serializers.save_npz(file := io.BytesIO(), {name: np.float32([3, 3])})
    serializers.load_npz(file, layer, strict=False)
    assert layer(np.float32([[1, 3]])).array.tolist() == expected
