"""Safetensors files: ours, and those that other programs write."""

import io
import os
import sys

import numpy as np
import pytest

import minichain
import minichain.links as L
from minichain.serializers import CheckpointError, load_safetensors, save_safetensors
from tests.serializers.sample import make_model

package = pytest.importorskip("safetensors.numpy")
ml_dtypes = pytest.importorskip("ml_dtypes")

W = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.array([7, 8], np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my modèl.safetensors"


def written(path, arrays):
    package.save_file({key: np.asarray(x, order="C") for key, x in arrays.items()}, path)
    return path


def network():
    return minichain.Chain(body=minichain.Sequential(L.Linear(2), L.BatchNormalization(axis=0)))


def test_a_link_comes_back_with_its_persistent_values_and_lazy_shapes(path):
    saved, loaded = network(), network()
    saved.body[1](saved.body[0](W), finetune=True)
    for file in path, str(path), io.BytesIO():
        save_safetensors(file, saved)
        load_safetensors(file, loaded)
        with minichain.using_config("train", False):
            np.testing.assert_array_equal(loaded.body(W).array, saved.body(W).array, strict=True)
        assert loaded.body[1].N == 1 and type(loaded.body[1].N) is int
    names = "0.W 0.b 1.N 1.avg_mean 1.avg_var 1.beta 1.gamma"
    assert sorted(package.load_file(path)) == [f"body.{name}" for name in names.split()]
    loaded.body[0].W.array += 1  # it is the link's own, and not a view of the file


def test_a_link_without_shapes_comes_back_so(path):
    save_safetensors(path, network(), transpose="body.0.W")
    load_safetensors(path, loaded := network(), transpose="body.0.W")
    assert loaded.body[0].W.array is None and loaded.body(W).shape == (2, 2)


def test_lists_are_numbered_as_in_namedparams(path):
    """An npz file numbers a Sequential partly backwards, as Chainer does."""
    model = make_model()
    save_safetensors(path, model)
    stored = package.load_file(path)
    for name, param in model.namedparams():
        np.testing.assert_array_equal(stored[name[1:].replace("/", ".")], param.array)
    load_safetensors(path, other := make_model(minichain.functions.relu, weights=(0, 0, 0)))
    assert [link.b.array[1] for link in other.children()] == [1, 2, 3]


@pytest.mark.parametrize("transpose", ["weight", ["weight"], lambda key: key.endswith("t")])
def test_renaming_and_transposing_both_ways(path, transpose):
    written(path, {"weight": W.T, "b": B, "mask": np.ones(1)})
    for rename in {"weight": "W", "mask": None}, {"weight": "W", "b": "b"}.get:
        load_safetensors(path, link := L.Linear(2), rename=rename, transpose=transpose)
        assert link.W.array.tolist() == W.tolist() and link.W.array.flags.c_contiguous
    save_safetensors(path, link, rename={"W": "weight", "b": None}, transpose=transpose)
    assert {k: x.tolist() for k, x in package.load_file(path).items()} == {"weight": W.T.tolist()}


def test_any_memory_layout_is_saved_by_its_values(path):
    arrays = {"a": W.T, "b": W[::-1, ::2], "c": W.astype(">f4"), "d": np.array(3.0), "e": W[:0]}
    save_safetensors(path, arrays)
    for key, array in package.load_file(path).items():
        assert (array.shape, array.tolist()) == (arrays[key].shape, arrays[key].tolist())


@pytest.mark.parametrize("stored", [ml_dtypes.bfloat16, np.float16, np.float64])
@pytest.mark.parametrize("in_size, dtype", [(None, np.float32), (3, np.float64), (3, np.float16)])
def test_the_link_keeps_its_dtype(path, stored, in_size, dtype):
    written(path, {"W": (W / 4).astype(stored), "b": B.astype(stored)})
    load_safetensors(path, link := L.Linear(in_size, 2).astype(dtype))
    np.testing.assert_array_equal(link.W.array, (W / 4).astype(dtype), strict=True)


def test_a_file_from_pytorch(path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    layer = torch.nn.Linear(3, 2).bfloat16()
    theirs.save_model(layer, path, {"format": "pt"})
    load_safetensors(path, link := L.Linear(2), rename={"weight": "W", "bias": "b"})
    assert link.W.array.tolist() == layer.weight.tolist()

    theirs.save_file({"W": torch.ones(2, 3).to(torch.float8_e4m3fn), "b": torch.ones(2)}, path)
    with pytest.raises(CheckpointError, match="'W' has the dtype F8_E4M3"):
        load_safetensors(path, link)


def test_an_unreadable_entry_that_the_link_does_not_need(path):
    pytest.importorskip("safetensors", "0.7", reason="older ones cannot write complex numbers")
    written(path, {"fc.W": W, "fc.b": B, "turns": np.ones(2, np.complex64)})
    load_safetensors(path, link := L.Linear(2), path="fc")
    load_safetensors(path, model := minichain.Chain(fc=L.Linear(2)), strict=False)
    assert link.W.array.tolist() == model.fc.W.array.tolist() == W.tolist()


@pytest.mark.parametrize("options", [{}, {"path": "cf"}])
def test_a_load_of_nothing_is_refused(path, options):
    with pytest.raises(CheckpointError, match="nothing to load.*'fc"):
        load_safetensors(written(path, {"fc.W": W}), L.Linear(2), strict=False, **options)


@pytest.mark.parametrize("in_size", [None, 3])
def test_a_tied_parameter_needs_one_of_its_names(path, in_size):
    def tied():
        model = minichain.Chain(a=L.Linear(in_size, 2, True), b=L.Linear(in_size, 2, True))
        model.b.W = model.a.W
        return model

    for arrays in {"a.W": W}, {"b.W": W}, {"a.W": W, "b.W": W}:
        load_safetensors(written(path, arrays), model := tied())
        assert model.a.W is model.b.W and model.a.W.array.tolist() == W.tolist()
    save_safetensors(path, model)
    assert sorted(package.load_file(path)) == ["a.W", "b.W"]
    with pytest.raises(CheckpointError, match="'a.W' and 'b.W' differ"):
        load_safetensors(written(path, {"a.W": W, "b.W": -W}), tied())


def test_a_part_of_a_file(path):
    written(path, {"net.fc.W": W, "net.fc.b": B, "net.fc.extra": B, "other": B})
    for options in {"strict": False}, {"ignore_names": "net.fc.extra"}:
        load_safetensors(path, link := L.Linear(2), path="net.fc", **options)
        assert link.b.array.tolist() == B.tolist()
    written(path, {"weight": W, "bias": np.ones(9)})
    for ignored in "bias", "b":
        rename = {"weight": "W", "bias": "b"}
        load_safetensors(path, link := L.Linear(2), rename=rename, ignore_names=ignored)
        assert link.W.shape == (2, 3) and not link.b.array.any()


@pytest.mark.parametrize(
    "arrays, options, message",
    [
        ({"W": W}, {}, "no entry 'b'"),
        ({"W": W, "b": B, "x.y": B}, {}, r"nothing takes its entries \['x.y'\]"),
        ({"W": W, "b": B, "x": B}, {"rename": {"x": "y"}}, r"entries \['x' \(renamed to 'y'\)\]"),
        ({"W": W, "b": B[:1]}, {}, r"'b' has the shape \(1,\), but \(2,\)"),
        ({"w": W.T, "b": B}, {"rename": {"w": "W"}}, r"'w' \(renamed to 'W'\) has .* transpose"),
        ({"fc.W": W, "fc.b": B}, {}, "pass path='fc.'"),
        ({"weight": W, "bias": B}, {}, "no entry 'W'.*'weight'.*pass rename"),
        ({"W": W, "b": B, "c": B}, {"rename": {"c": "b"}}, "both 'b' and 'c' into 'b'"),
        ({"W": W, "b": B}, {"transpose": ["w"]}, r"transpose names \['w'\]"),
        ({"W": W, "b": np.array([1, 1e39])}, {}, "'b' holds a number .* too large for float32"),
        ({"W": W, "b": B}, {"path": {"w": "W"}}, "path must be a string"),
        ({"W": W, "b": B}, {"rename": ["W"]}, "a dict or a function"),
        ({"W": W, "b": B}, {"transpose": True}, "transpose takes keys"),
        ({"W": W, "b": B}, {"rename": {}.__getitem__}, "rename fails on 'W'"),
    ],
)
def test_what_does_not_fit_is_named_and_nothing_is_loaded(path, arrays, options, message):
    link = L.Linear(3, 2)
    before = [param.array for param in link.params()]
    with pytest.raises(CheckpointError, match=message) as caught:
        load_safetensors(written(path, arrays), link, **options)
    assert path.name in str(caught.value)
    assert all(p.array is array for p, array in zip(link.params(), before, strict=True))


def test_other_files_are_refused(path):
    whole = written(path, {"W": W, "b": B}).read_bytes()
    minichain.serializers.save_npz(npz := io.BytesIO(), L.Linear(3, 2))
    for data in b"", whole[:20], whole[:-1], npz.getvalue(), b"version https://git-lfs":
        path.write_bytes(data)
        with pytest.raises(CheckpointError, match="not a safetensors file, or it is truncated"):
            load_safetensors(path, L.Linear(3, 2))
    with pytest.raises(FileNotFoundError):
        load_safetensors(path.with_name("absent"), L.Linear(3, 2))
    with pytest.raises(TypeError, match=r"\(file, obj\)"):
        load_safetensors(L.Linear(3, 2), path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    old, link = written(path, {"W": W}).read_bytes(), L.Linear(3, 2)
    link.add_persistent("note", "text")
    with pytest.raises(TypeError, match="cannot save 'note'"):
        save_safetensors(path, link)
    with pytest.raises(CheckpointError, match=r"rename has \['weight'\].*from the link's names"):
        save_safetensors(path, L.Linear(3, 2), rename={"weight": "W"})
    with pytest.raises(CheckpointError, match="reserves the key"):
        save_safetensors(path, {"__metadata__": W})

    def disk_full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space left"):
        save_safetensors(path, L.Linear(3, 2))
    assert path.read_bytes() == old and os.listdir(path.parent) == [path.name]


def test_without_the_extra_the_error_says_how_to_get_it(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[safetensors\]"'):
        save_safetensors(path, L.Linear(3, 2))
