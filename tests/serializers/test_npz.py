import io
import os
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

import minichain
from minichain import Link, Sequential, optimizers
from minichain import functions as F
from minichain import links as L
from minichain.serializers import CheckpointError, load_npz, save_npz

X = np.random.RandomState(0).randn(6, 3).astype(np.float32)
W, B = np.ones((4, 3), np.float32), np.ones(4, np.float32)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.npz"


def lazy_model():
    return Sequential(L.Linear(4), L.BatchNormalization(axis=0), L.PReLU(), L.Linear(2))


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.update(lambda: F.sum(F.sin(model(X))))


def state(obj):
    save_npz(buffer := io.BytesIO(), obj)
    buffer.seek(0)
    return dict(np.load(buffer, allow_pickle=False))


def assert_refused(file, obj, cause, **options):
    before = state(obj)
    with pytest.raises(CheckpointError, match=f"model.npz.*{cause}"):
        load_npz(file, obj, **options)
    np.testing.assert_equal(state(obj), before)


def test_keys_and_version():
    model = Sequential(L.Linear(3, 4), F.relu, L.BatchNormalization(4))
    meta = {"__minichain__/version", "__minichain__/unset", "__minichain__/order"}
    assert state(model).keys() - meta == {
        *("0/W", "0/b", "1/gamma", "1/beta", "1/avg_mean", "1/avg_var", "1/N")
    }
    optimizer = optimizers.Adam().setup(L.PReLU())
    optimizer.update()
    assert state(optimizer).keys() - meta == {"t", "epoch", "W/t", "W/m", "W/v"}
    assert state(optimizer)["__minichain__/version"] == 2


@pytest.mark.parametrize("make", [getattr(optimizers, name) for name in optimizers.__all__])
@pytest.mark.parametrize(("saved_at", "used_for"), [(0, 0), (3, 0), (3, 2)])
@pytest.mark.parametrize("order", [1, -1])
def test_training_resumes_bit_for_bit(make, saved_at, used_for, order):
    unbroken, resumed = [(model := lazy_model(), make().setup(model)) for _ in range(2)]
    train(*unbroken, saved_at)
    train(*resumed, used_for)
    files = io.BytesIO(), io.BytesIO()
    for file, obj in zip(files, unbroken, strict=True):
        save_npz(file, obj)
    for file, obj in list(zip(files, resumed, strict=True))[::order]:
        load_npz(file, obj)
    for pair in unbroken, resumed:
        minichain.seed(1)
        train(*pair, 3)
    np.testing.assert_equal([*map(state, resumed)], [*map(state, unbroken)])


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "make", [lambda: L.Linear(2), lambda: L.BatchNormalization(axis=0, use_gamma=False), lazy_model]
)
def test_a_file_from_before_the_first_call_does_not_reset_a_trained_layer(file, make, strict):
    save_npz(file, model := make())
    train(model, optimizers.SGD().setup(model), 1)
    assert_refused(file, model, "had no value yet", strict=strict)


def test_a_load_of_nothing_is_refused(file):
    save_npz(file, minichain.Chain(net=L.Linear(3, 4)))
    assert_refused(file, L.Linear(3, 4), "nothing to load.*path='net/'", strict=False)


def test_a_lazy_layer_takes_no_more_than_the_limit(file):
    np.savez_compressed(file, W=np.zeros((4, 2 * 10**6), np.float32), b=B)
    assert_refused(file, L.Linear(4), "'W' would inflate to 32,000,000 bytes")
    load_npz(file, layer := L.Linear(2 * 10**6, 4, initialW=1))
    assert not layer.W.array.any()


def test_lazy_shapes_must_agree(file):
    np.savez(file, gamma=B[:3], beta=B, avg_mean=B, avg_var=B, N=0)
    assert_refused(file, L.LayerNormalization(), "'gamma' has the shape", strict=False)
    assert_refused(file, L.BatchNormalization(axis=0), "differ in shape")


def test_two_values_are_not_saved_under_one_key(file):
    model = minichain.Chain(a=L.PReLU())
    model.add_persistent("a/W", "another")
    with pytest.raises(ValueError, match="one key 'a/W'"):
        save_npz(file, model)


def test_loading_leaves_an_existing_graph_right(file):
    layer = L.Linear(1, 1, initialW=3)
    y = F.sum(layer.W * layer.W)
    save_npz(file, L.Linear(1, 1, initialW=5))
    load_npz(file, layer)
    y.backward()
    assert (layer.W.item(), layer.W.grad.item()) == (5, 6)


@pytest.mark.parametrize("in_size", [3, None])
@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"W": W[:1], "b": B}, r"'W' has the shape \(1, 3\), but \(4, "),
        ({"W": W, "b": B[:1]}, "'b' has the shape"),
        ({"W": W}, "no entry 'b'"),
        ({"net/W": W, "net/b": B}, "path='net/'"),
        ({"W": W, "b": B, "c": B}, r"nothing takes its entries \['c'\]"),
        ({"W": W, "b": B.astype(str)}, "'b' has the dtype"),
        ({"W": W, "b": B * 1j}, "'b' has the dtype"),
        ({"W": W, "b": B, "__minichain__/version": 3}, "format version 3"),
        ({"W": W, "b": B, "__minichain__/order": "[1"}, "order' is damaged"),
        ({"W": W, "b": B, "__minichain__/order": '{"": [["0", "0"], []]}'}, "numbered once"),
        ({}, "no entry 'W'"),
    ],
)
def test_a_mismatch_is_refused_and_changes_nothing(file, in_size, arrays, cause):
    np.savez(file, **arrays)
    assert_refused(file, L.Linear(in_size, 4), cause)


def test_a_failed_load_restores_a_shared_parameter(file):
    layer = L.Linear(3, 4, nobias=True)
    np.savez(file, **{"0/W": W, "1/W": W})
    assert_refused(file, minichain.ChainList(layer, layer, L.PReLU()), "no entry '2/W'")


@pytest.mark.parametrize(
    ("saved", "loaded"), [("Adam", "MomentumSGD"), ("MomentumSGD", "Adam"), ("SGD", "RMSprop")]
)
def test_another_optimizers_state_is_refused(file, saved, loaded):
    optimizer = getattr(optimizers, saved)().setup(model := lazy_model())
    train(model, optimizer, 1)
    save_npz(file, optimizer)
    assert_refused(file, getattr(optimizers, loaded)().setup(lazy_model()), "")


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_objects_are_never_unpickled(file, tmp_path, shape):
    witness = tmp_path / "unpickled"
    np.savez(file, W=np.full(shape, MakesFolder(str(witness))), b=B)
    assert_refused(file, L.Linear(4), "'W' holds Python objects", strict=False)
    assert not witness.exists()


def test_a_pickled_none_means_not_initialized(file):
    np.savez(file, W=np.array(None), b=B)
    load_npz(file, layer := L.Linear(4))
    assert layer.W.array is None and layer.b.array.tolist() == [1] * 4


METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]


def repacked(obj, method):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for key, array in state(obj).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


@pytest.mark.parametrize("method", METHODS)
def test_damage_deep_inside_a_compressed_array_is_named(file, method):
    content = bytearray(repacked(L.Linear(300, 300), method))
    content[300_000:300_100] = bytes(100)
    file.write_bytes(content)
    assert_refused(file, L.Linear(300), "it is damaged")


@pytest.mark.parametrize("method", METHODS)
def test_any_cut_or_changed_byte_is_refused_or_harmless(method):
    whole = repacked(L.PReLU(3, np.array([1.0, 2.0, 3.0])), method)
    flipped = [whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in range(len(whole))]
    for content in flipped + [whole[:i] for i in range(0, len(whole), 7)]:
        target, expected = L.PReLU(3), [1, 2, 3]
        try:
            load_npz(io.BytesIO(content), target)
        except CheckpointError:
            expected = [0.25] * 3
        assert target.W.array.tolist() == expected


def test_foreign_files(file):
    with open(file, "wb") as stream:
        np.save(stream, W)
    assert_refused(file, L.Linear(4), "not an npz file")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"anything")
    assert_refused(file, L.Linear(4), "'archive/data.pkl' is not a NumPy array")


def test_an_absurd_size_is_refused_from_the_header(file):
    with zipfile.ZipFile(file, "w") as archive, archive.open("W.npy", "w") as member:
        npy.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (4, 10**15)}
        )
    assert_refused(file, L.Linear(4), "claims the shape .* but has 0")


@pytest.mark.parametrize("in_size", [3, None])
def test_other_layouts_and_dtypes_are_converted(file, in_size):
    weights = np.arange(12).reshape(4, 3)
    np.savez(file, W=np.asfortranarray(weights, ">f8"), b=B)
    load_npz(file, layer := L.Linear(in_size, 4))
    assert layer.W.array.tolist() == weights.tolist()
    assert layer.W.dtype == np.float32 and layer.b.array.flags.writeable


def test_loading_a_part(file):
    save_npz(file, Sequential(L.Linear(3, 4, initialW=1, initial_bias=2), L.PReLU()))
    for options in {"ignore_names": "0/b"}, {"ignore_names": [lambda key: key.endswith("b")]}:
        load_npz(file, layer := L.Linear(3, 4), path="0", **options)
        assert (layer.W.array[0, 0], layer.b.array[0]) == (1, 0)
    load_npz(file, model := Sequential(L.Linear(3, 4)), strict=False)
    assert model[0].b.array[0] == 2


class Custom(Link):
    def __init__(self, value):
        super().__init__()
        self.add_persistent("best", value)
        self.table = np.full(2, value, float)

    def serialize(self, serializer):
        serializer("table", self.table)
        super().serialize(serializer)


def test_a_users_serialize_fills_arrays_in_place_and_is_undone(file):
    save_npz(file, Custom(0.5))
    load_npz(file, link := Custom(0))
    assert (link.best, link.table.tolist()) == (0.5, [0.5, 0.5])
    np.savez(file, table=np.ones(2))
    assert_refused(file, link, "no entry 'best'")


def test_a_failed_save_keeps_the_old_file(file, monkeypatch):
    save_npz(file, link := Custom(1))
    old = file.read_bytes()
    link.best = {"a": 1}
    with pytest.raises(TypeError, match="'best', a dict"):
        save_npz(file, link)

    def disk_full(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(npy, "write_array", disk_full)
    with pytest.raises(OSError, match="No space"):
        save_npz(file, Custom(2))
    assert file.read_bytes() == old and os.listdir(file.parent) == [file.name]


@pytest.mark.parametrize("through_link", [False, True])
def test_a_read_only_file_is_not_replaced_even_by_root(file, through_link):
    save_npz(file, Custom(1))
    old, path = file.read_bytes(), file.with_name("link") if through_link else file
    if through_link:
        path.symlink_to(file)
    file.chmod(0o444)
    with pytest.raises(PermissionError, match=f"read-only.*{path.name}"):
        save_npz(path, Custom(2))
    assert file.read_bytes() == old and set(file.parent.iterdir()) == {file, path}
    file.chmod(0o644)
    save_npz(path, Custom(2))
    assert np.load(io.BytesIO(file.read_bytes()))["best"] == 2


def test_a_file_that_only_others_may_write_is_not_replaced(file, monkeypatch):
    file.write_text("theirs")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with pytest.raises(PermissionError, match="read-only"):
        save_npz(file, Custom(2))
    assert file.read_text() == "theirs"


def test_wrong_arguments(file):
    with pytest.raises(TypeError, match=r"\(file, obj\)"):
        save_npz(L.PReLU(), file)
    with pytest.raises(FileNotFoundError, match="no folder"):
        save_npz(file / "deeper", L.PReLU())
    with pytest.raises(FileNotFoundError, match="model.npz"):
        load_npz(file, L.PReLU())


def test_two_values_for_one_tied_weight_are_refused(file):
    model = minichain.Chain(a=L.Linear(1, 1, initialW=1), b=L.Linear(1, 1, initialW=2))
    save_npz(file, minichain.Chain(net=model))
    model.b.W = model.a.W
    model.a.W.array = np.zeros((1, 1), np.float32)
    with pytest.raises(CheckpointError, match="'net/a/W' and 'net/b/W' differ"):
        load_npz(file, model, path="net/")
    assert model.a.W.item() == 0
    load_npz(file, model, path="net/", ignore_names="net/b/W")
    assert model.b.W.item() == 1
